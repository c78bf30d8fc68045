"""A folder keeps the defaults that it began with. The first ones were those of softpg 0.1.0."""

from typing import Any

from softpg import spaces
from softpg.models import Tabular

MARK = {"defaults_version": 2}
"""In the identity of every later experiment, and so in each of its plans, blocks and checkpoints."""

NOTICE = (
    "{} was begun with softpg 0.1.0, and keeps its defaults, which are those of normalize=False. "
    "For today's defaults, choose another folder"
)


def apply_to(identity: dict[str, Any]) -> bool:
    return not MARK.keys() & identity.keys()


def check(path: object, params: dict[str, Any], grid: dict[str, list[Any]]) -> None:
    """Refuses a request for the later defaults."""
    for key, later in (("normalize", True), ("estimator", "default")):
        given = grid.get(key, [params.get(key)])
        if any(isinstance(x, bool | str) and x == later for x in given):
            raise ValueError(f"{key}={later!r} cannot be added here: {NOTICE.format(path)}")


def identity(later: dict[str, Any]) -> dict[str, Any]:
    params = {key: x for key, x in later["params"].items() if key != "normalize"}
    return {key: x for key, x in later.items() if key not in MARK} | {"params": params}


def options(given: dict[str, Any], observation_space: Any) -> dict[str, Any]:
    """Discrete observations always had a table, with a row for each of them."""
    model = given.get("model")
    if model in (None, Tabular()) and spaces.Layout(observation_space).discrete.all():
        model = Tabular(keeps_mask=True)
    return given | {"model": model, "normalize": False}
