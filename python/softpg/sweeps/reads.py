"""Noting which of the user's files and modules some code reads."""

import contextlib
import functools
import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from softpg._support import files
from softpg.sweeps import user_code

_EVENTS = ("open", "import", "sqlite3.connect")
# The hook hears every thread, and so also the one that writes results.
_NOT_DATA = (".py", ".pyc", ".nbi", ".nbc", files.PARTIAL)
_SYSTEM = ("/proc/", "/sys/", "/etc/", "/usr/share/")

_listeners: dict[int, set[tuple[str, str]]] = {}


@functools.cache
def _listen() -> None:
    """A hook cannot be removed, so there is only ever one."""

    def hook(event: str, arguments: Any) -> None:
        if _listeners and event in _EVENTS and isinstance(arguments[0], str | bytes | os.PathLike):
            name = os.fsdecode(arguments[0])
            for heard in list(_listeners.values()):
                heard.add((event, name if event == "import" else os.path.abspath(name)))

    sys.addaudithook(hook)


@contextlib.contextmanager
def noted() -> Iterator[list[Path]]:
    """Yields a list that ends up with those files, less any that were written meanwhile."""
    _listen()
    found: list[Path] = []
    heard: set[tuple[str, str]] = set()
    started, _listeners[id(heard)] = time.time() - 0.005, heard  # File times lag the clock.
    try:
        yield found
    finally:
        del _listeners[id(heard)]
    paths = {Path(name) for event, name in heard if event != "import" and _is_data(name)}
    modules = {name for event, name in heard if event == "import"} & sys.modules.keys()
    paths |= {user_code.file_of(x) for x in modules - {"__main__"} if user_code.is_users_module(x)}
    found += sorted(x for x in paths if x.is_file() and x.stat().st_mtime < started)


def _is_data(name: str) -> bool:
    is_ours = name.endswith(_NOT_DATA) or name.startswith(_SYSTEM)
    return not is_ours and user_code.is_users_file(name)
