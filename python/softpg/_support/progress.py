"""Progress bars."""

import sys
from typing import Any


def bar(total: int, unit: str, show: bool | None) -> Any:
    """With ``show`` None, it appears only in a terminal or a notebook, and only if work lasts."""
    from tqdm import tqdm

    class Bar(tqdm):  # type: ignore[misc]
        monitor_interval = 0  # No thread of its own, as a sweep is about to fork.

    in_notebook = "ipykernel" in sys.modules  # Its output is no terminal, but shows a bar well.
    hide = (False if in_notebook else None) if show is None else not show
    delay = 0 if show else 0.3
    return Bar(total=total, unit=unit, unit_scale=True, disable=hide, delay=delay, miniters=0)
