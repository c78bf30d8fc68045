"""What a Dataset remembers of the request that made it."""

from typing import Any, Self


class Origin(str):
    """The text of the attribute "experiment", which xarray carries through every selection.

    A file gets only the text, and a pickle no code.
    """

    plan: dict[str, Any]
    experiment: Any = None
    """Only in the process that ran the sweep."""

    def __getstate__(self) -> dict[str, Any]:
        return {"plan": self.plan}

    def __deepcopy__(self, memo: object) -> Self:
        return self
