"""Which keys a sweep's grid and fixed options may have, and which agent each goes to."""

from typing import Any

from softpg import estimators
from softpg._engine.options import options_of
from softpg._support import checks
from softpg.agents import Algorithm
from softpg.algorithms import agent_class
from softpg.sweeps import arguments, contenders
from softpg.sweeps.cells import SETTING
from softpg.sweeps.design import Design, Grid

_SET_BY_THE_SWEEP = {"seed", "learners"}


def within(owner: str, options: dict[str, Any]) -> dict[str, Any]:
    prefix = f"{owner}."
    return {key.removeprefix(prefix): v for key, v in options.items() if key.startswith(prefix)}


def _names(kind: type[Algorithm]) -> list[str]:
    return [name for name in options_of(kind) if name not in _SET_BY_THE_SWEEP]


def params_of(kind: type[Algorithm], params: dict[str, Any]) -> dict[str, Any]:
    """A fixed option goes to the agents that have it."""
    known = options_of(kind)
    return {key: arguments.option(known, key, x) for key, x in params.items() if key in known}


def checked_params(kinds: list[type[Algorithm]], params: Any) -> dict[str, Any]:
    params = arguments.table("params", params)
    for key in params:
        checks.one_of("a key of params", key, dict.fromkeys(x for y in kinds for x in _names(y)))
    return params | {key: x for kind in kinds for key, x in params_of(kind, params).items()}


def check(design: Design, params: dict[str, Any], env_params: dict[str, Any]) -> None:
    """Every agent of a grid must have each of its keys, or it would run the same thing twice."""
    for grid in design.grids:
        kinds = design.agents(grid)
        fixed = {f"env.{key}" for x in grid.get("env", []) for key in x["options"]}
        fixed |= {f"env.{key}" for key in env_params}
        rules = [*grid.get("estimator", [params.get("estimator")])]
        for agent in grid.get("agent", []):
            fixed |= checked_params([agent_class(agent["choice"])], agent["options"]).keys()
            rules.append(agent["options"].get("estimator"))
        for key in (key for key in grid if key not in contenders.KEYS):
            _check_key(key, kinds, [x for rule in rules for x in estimators.option_names(rule)])
            if key in params or key in fixed:
                raise ValueError(f"{key!r} is in the grid and also has a fixed value: keep one")


def _check_key(key: str, kinds: list[type[Algorithm]], of_estimators: list[str]) -> None:
    owner, _, inner = key.partition(".")
    known = dict.fromkeys(name for kind in kinds for name in _names(kind) if name != SETTING)
    if inner and owner == "estimator":
        if not of_estimators:
            raise ValueError(f"the grid varies {key}, but no estimator has options")
        checks.one_of("an option of an estimator", inner, dict.fromkeys(of_estimators))
    elif key not in known and key in of_estimators:
        raise ValueError(f"{key} is an option of an estimator: write it as estimator.{key}")
    elif not (inner and owner in ("env", "model")):
        checks.one_of("a key of grid", key, [*known, "env.NAME", "model.NAME", "estimator.NAME"])
        if lacking := [kind.__name__ for kind in kinds if key not in _names(kind)]:
            raise ValueError(
                f"the grid varies {key}, which {lacking[0]} does not have. Give a list of grids, "
                'and name the agents of each with the key "agent"'
            )


def varying(design: Design) -> list[str]:
    """The keys in which the learners of one population may differ."""
    return [key for key, items in design.values.items() if _may_vary(design, key, items)]


def _may_vary(design: Design, key: str, items: list[Any]) -> bool:
    if key.startswith("estimator."):
        return True
    grids: list[Grid] = [grid for grid in design.grids if key in grid]
    options = (options_of(x).get(key) for x in {x for y in grids for x in design.agents(y)})
    is_per_learner = key in ("estimator", "logits_init") or all(
        x and x.per_learner for x in options
    )
    return is_per_learner and not any(map(_is_default, items))


def _is_default(value: Any) -> bool:
    """A default may bring other defaults with it, so its runs stay apart."""
    return value is None or (isinstance(value, str) and value == "default")
