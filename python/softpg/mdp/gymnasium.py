"""Reading Gymnasium's ``P`` tables."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces, wrappers
from gymnasium.envs.registration import EnvSpec

from softpg.mdp import outcomes, trial
from softpg.mdp.finite import FiniteMDP
from softpg.mdp.layers import TAXI, TOY_TEXT, beyond_table, defined_in, layers, unknown_wrapper


def read(env: Any, kind: type[FiniteMDP]) -> FiniteMDP:
    """The table, if it is known to be true or, for a class of the user's own, passes a trial."""
    env = gymnasium.make(env) if isinstance(env, str | EnvSpec) else env
    core = layers(env)[-1]
    if not all(hasattr(core, name) for name in ("P", "initial_state_distrib")):
        raise ValueError(f"env must have a P table and an initial_state_distrib, got {env}")
    pair = core.observation_space, core.action_space
    if not all(isinstance(space, spaces.Discrete) for space in pair):
        raise ValueError(f"env must have Discrete observations and actions, got {pair}")
    if part := unknown_wrapper(env):
        raise ValueError(
            f"env may not be described by its P table, which leaves out {part}. "
            "For the task without its wrappers, pass env.unwrapped"
        )
    is_own = all(f"{x.__module__}.{x.__name__}" not in TOY_TEXT for x in type(core).__mro__)
    if part := _replaced_method(core) if is_own else beyond_table(core):
        raise ValueError(
            f"env may not be described by its P table, which leaves out {part}. "
            "Make the change in P itself, or give FiniteMDP the arrays"
        )
    mdp = _table(env, kind, is_own or defined_in(core, "step") == TAXI)
    if is_own and defined_in(core, "step") != "gymnasium.core.Env":  # Else it is only a table.
        trial.check(core, mdp)
    return mdp


def _replaced_method(core: Any) -> str | None:
    """A ``step`` or ``reset`` that stands in for the one that the table was written with."""
    for name in ("step", "reset"):
        writers = [x for x in type(core).__mro__ if name in vars(x) and x is not gymnasium.Env]
        if len(writers) > 1 or name in vars(core):
            return f"the {name} of {type(core).__name__}"
    return None


def _table(env: Any, kind: type[FiniteMDP], may_mask: bool) -> FiniteMDP:
    *outer, core = layers(env)
    pair = core.observation_space, core.action_space
    states, actions = (range(int(x.start), int(x.start) + int(x.n)) for x in pair)
    mask = None
    if may_mask and callable(getattr(core, "action_mask", None)):
        mask = np.array([core.action_mask(state) for state in states])
    mdp = kind.__new__(kind)
    mdp._build(
        outcomes.from_table(core.P, states, actions), *pair, core.initial_state_distrib, mask
    )
    limits = [x._max_episode_steps for x in outer if isinstance(x, wrappers.TimeLimit)]
    mdp.max_episode_steps = min(limits, default=None)
    return mdp
