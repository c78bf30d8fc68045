"""The manual's examples run, and its links lead somewhere."""

import importlib
import inspect
import operator
import os
import re
import shlex
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def script_of(page):
    """A page's blocks in order: Python as it is, TOML saved as study.toml, and softpg commands."""
    lines = []
    for language, code in re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.M | re.S):
        if language == "python":
            lines.append(code)
        elif language == "toml":
            lines.append(f"open('study.toml', 'w').write({code!r})")
        elif language == "sh":
            for command in re.findall(r"^softpg (?!paper)(.*)", code, re.M):
                lines.append(
                    f"import softpg.cli; assert softpg.cli.main({shlex.split(command, True)}) == 0"
                )
    return "\n".join(lines)


@pytest.mark.parametrize("page", [page for page in PAGES if script_of(page)], ids=os.path.basename)
def test_examples(page, python):
    assert python(script_of(page) + "\nprint('finished')").endswith("finished")


@pytest.mark.parametrize("page", PAGES, ids=os.path.basename)
def test_links(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.M)
            assert anchor in [
                re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings
            ]


def signature(function):
    whole = inspect.signature(getattr(function, "py_func", function))
    bare = [x.replace(annotation=x.empty) for x in whole.parameters.values() if x.name != "self"]
    return str(inspect.Signature(bare)).replace("'", '"')


REFERENCE = dict(
    re.findall(r"^## `(.*?)`(.*?)(?=^## )", (ROOT / "docs/api.md").read_text(), re.M | re.S)
)


@pytest.mark.parametrize("name", REFERENCE)
def test_the_reference_has_every_name_with_its_signature(name):
    module = importlib.import_module(name)
    for public in module.__all__:
        assert re.search(rf"`(pg\.)?{public}\b", REFERENCE[name]), public
    for path, shown in re.findall(r"^\| `([\w.]+)(\(.*?\))` \|", REFERENCE[name], re.M):
        assert shown == signature(operator.attrgetter(path)(module)), path
