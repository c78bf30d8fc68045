"""Rules that hold the project together."""

import ast
import platform
import re
import subprocess
from pathlib import Path

import softpg as pg

LAYERS = [
    "__main__", "__init__", "cli", "interop", "paper", "recovery", "report", "sweeps", "rollout",
    "algorithms", "rivals",
    "agents", "learning", "critics", "estimators", "envs", "models", "mdp", "storage", "kernels", "spaces",
    "actions", "_engine", "_support", "_core",
]  # fmt: skip


def imported_layers(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom) and node.module.split(".")[0] == "softpg":
            yield from node.module.split(".")[1:2] or [alias.name for alias in node.names]


def test_imports_run_one_way():
    home = Path(pg.__file__).parent
    for path in home.rglob("*.py"):
        layer = path.relative_to(home).parts[0].removesuffix(".py")
        for other in imported_layers(path):
            assert LAYERS.index(other) >= LAYERS.index(layer), f"{path} imports {other}"
            assert other != "interop" or layer == "interop"


def test_the_import_is_light_and_leaves_subnormals_alone(python):
    script = """
import sys, softpg
heavy = {"scipy", "xarray", "pandas", "matplotlib", "torch", "tqdm"}
print(sorted(heavy & set(sys.modules)), sys.float_info.min / 2 > 0)
"""
    assert python(script) == "[] True"


def test_instruction_sets_share_no_function():
    """The linker keeps one copy of a shared inline function, which might be the AVX-512 one."""
    library = Path(pg.get_cmake_dir()).parents[1] / "libsoftpg.a"
    symbols = subprocess.check_output(["nm", "--demangle", library], text=True)
    members = re.split(r"\n\S+\.o:\n", symbols)
    newer = [text for text in members if re.search(r" T .*execute<\(softpg::Target\)[12]", text)]
    assert bool(newer) == (platform.machine() == "x86_64")
    for member in newer:
        for name in re.findall(r"^\w+ W (.*)", member, re.M):
            assert re.search(r"avx2|avx512|__clang_call_terminate", name), name


def test_the_stubs_name_all_of_the_native_module():
    stubs = (Path(pg.__file__).parent / "_core.pyi").read_text()
    named = re.findall(r"^(?:def |class )?([a-zA-Z]\w*)[(:]", stubs, re.M)
    assert sorted(named) == [name for name in dir(pg._core) if not name.startswith("_")]
    assert (Path(pg.__file__).parent / "py.typed").exists()
