"""Refusing at once what could never fit in memory."""

import os
import resource
from pathlib import Path

_SPARE_BYTES = 2**26  # For the buffers and modules that come with any large allocation.


def limit() -> int:
    """The bytes that this process may use: the least of the machine's, container's and ulimit's."""
    return min(size for size, _ in _allowances())


def _allowances() -> list[tuple[int, int]]:
    """Each limit, and how much of it this process has taken."""
    page = os.sysconf("SC_PAGE_SIZE")
    mapped, resident, *_, data, _ = (
        page * int(x) for x in Path("/proc/self/statm").read_text().split()
    )
    pairs = [
        (os.sysconf("SC_PHYS_PAGES") * page, resident),
        (resource.getrlimit(resource.RLIMIT_AS)[0], mapped),
        (resource.getrlimit(resource.RLIMIT_DATA)[0], data),
        *((int(text), resident) for text in _control_group_limits() if text.isdigit()),
    ]
    return [pair for pair in pairs if pair[0] > 0]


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
    if size <= _SPARE_BYTES:
        return
    allowed, taken = min(_allowances(), key=lambda pair: pair[0] - pair[1])
    if size + taken + _SPARE_BYTES > allowed:
        raise MemoryError(
            f"{what} would take {describe(min(size, 10**300))}, but this process may use "
            f"{describe(allowed)} and needs {describe(taken + _SPARE_BYTES)} of that already. {advice}"
        )
