"""What a Dataset remembers of the request that made it."""

import dataclasses
import json
from typing import TYPE_CHECKING, Any, Self

if TYPE_CHECKING:
    import xarray

KEY = "softpg"
"""In the Dataset's ``encoding``, which xarray carries through selections and leaves out of files."""


@dataclasses.dataclass(repr=False, eq=False)
class Origin:
    plan: dict[str, Any]
    experiment: Any = None
    """Only in the process that ran the sweep: a pickle gets no code."""

    def __getstate__(self) -> dict[str, Any]:
        return {"plan": self.plan}

    def __deepcopy__(self, memo: object) -> Self:
        return self


def of(dataset: "xarray.Dataset") -> Origin:
    """Where xarray has dropped it, the plan has only what the attributes tell."""
    found: Origin | None = dataset.encoding.get(KEY)
    return found or from_attributes(dataset)


def from_attributes(dataset: "xarray.Dataset") -> Origin:
    return Origin({"identity": json.loads(dataset.attrs.get("experiment", "{}"))})
