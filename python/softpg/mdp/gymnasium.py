"""Reading Gymnasium's ``P`` tables."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces, wrappers

from softpg.lanes import Array
from softpg.mdp import outcomes

_TOY_TEXT = {"FrozenLakeEnv", "CliffWalkingEnv", "TaxiEnv"}
_HARMLESS = (
    wrappers.TimeLimit,
    wrappers.OrderEnforcing,
    wrappers.PassiveEnvChecker,
    wrappers.RecordEpisodeStatistics,
)


def _layers(env: Any) -> list[Any]:
    return [env, *_layers(env.env)] if isinstance(env, gymnasium.Wrapper) else []


def beyond_table(env: Any) -> str | None:
    """What the environment does that its table leaves out, as far as can be told."""
    if getattr(env.unwrapped, "fickle_passenger", False):
        return "the fickle passenger"
    changing = (gymnasium.ObservationWrapper, gymnasium.ActionWrapper, gymnasium.RewardWrapper)
    altering = [layer for layer in _layers(env) if isinstance(layer, changing)]
    return f"the wrapper {type(altering[0]).__name__}" if altering else None


def is_fully_described(env: Any) -> bool:
    """Whether simulating the table is known to be the same as running the environment."""
    kind = type(env.unwrapped)
    return (
        kind.__module__.startswith("gymnasium.envs.toy_text")
        and kind.__name__ in _TOY_TEXT
        and all(type(layer) in _HARMLESS for layer in _layers(env))
        and beyond_table(env) is None
        and env.render_mode is None
    )


def read(env: Any) -> tuple[outcomes.Outcomes, tuple[Any, Any], Array, Array | None, int | None]:
    """The outcomes, the two spaces, the start distribution, the mask and the time limit."""
    env = gymnasium.make(env) if isinstance(env, str) else env
    core: Any = getattr(env, "unwrapped", None)
    if not all(hasattr(core, name) for name in ("P", "initial_state_distrib")):
        raise ValueError(f"env must have a P table and an initial_state_distrib, got {env}")
    pair = core.observation_space, core.action_space
    if not all(isinstance(space, spaces.Discrete) for space in pair):
        raise ValueError(f"env must have Discrete observations and actions, got {pair}")
    if missing := beyond_table(env):
        raise ValueError(f"env is not described by its P table, which leaves out {missing}")
    states, actions = (range(space.start, space.start + space.n) for space in pair)
    mask = None
    if callable(getattr(core, "action_mask", None)):
        mask = np.array([core.action_mask(state) for state in states])
    limits = [x._max_episode_steps for x in _layers(env) if isinstance(x, wrappers.TimeLimit)]
    table = outcomes.from_table(core.P, states, actions)
    return table, pair, core.initial_state_distrib, mask, min(limits, default=None)
