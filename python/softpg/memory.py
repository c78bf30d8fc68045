"""Refusing at once what could never fit in memory."""

import os
import resource
from pathlib import Path


def limit() -> int:
    """The bytes that this process may use: the least of the machine's, container's and ulimit's."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    limits += [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    limits += [int(text) for text in _control_group_limits() if text.isdigit()]
    return min(size for size in limits if size > 0)


def _control_group_limits() -> list[str]:
    groups = Path("/proc/self/cgroup")
    files = []
    for entry in groups.read_text().splitlines() if groups.exists() else []:
        _, controller, group = entry.split(":", 2)
        if controller in ("", "memory"):
            name = "memory.limit_in_bytes" if controller else "memory.max"
            path = Path(group.lstrip("/"))
            files += [Path("/sys/fs/cgroup", controller, up, name) for up in (path, *path.parents)]
    return [file.read_text().strip() for file in files if os.access(file, os.R_OK)]


def describe(size: float) -> str:
    for unit in ("bytes", "kB", "MB", "GB", "TB"):
        if size < 999.5 or unit == "TB":
            break
        size /= 1000
    return f"{size:.3g} {unit}"


def require(size: int, what: str, advice: str) -> None:
    if size > 2**26 and size > limit():
        raise MemoryError(
            f"{what} would take {describe(min(size, 10**300))}, but this process may use "
            f"{describe(limit())}. {advice}"
        )
