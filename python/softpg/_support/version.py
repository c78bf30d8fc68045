"""What produced a result."""

from softpg import _core

__version__: str = _core.VERSION


def made_by() -> dict[str, str]:
    return {"softpg_version": __version__, "instruction_set": _core.instruction_set()}
