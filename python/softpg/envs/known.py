"""The finite MDP that a set of Gymnasium environments is known to be."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from softpg.mdp import FiniteMDP
from softpg.mdp.layers import beyond_table, layers, unknown_part, unknown_wrapper

_NATIVE = {"softpg.envs.gymnasium.NativeEnv", "softpg.envs.gymnasium.NativeVectorEnv"}
_SYNC = {"gymnasium.vector.sync_vector_env.SyncVectorEnv"}

_Known = tuple[FiniteMDP | None, list[float]]
"""An MDP, and the steps at which the order of its actions is reversed."""


def shared_mdp(envs: list[Any]) -> FiniteMDP | None:
    """None unless every layer of every copy is known to follow one and the same table."""
    tables = (table for env in envs for table in _tables(env))
    first, first_swap = next(tables)
    if first is None:
        return None
    arrays = _exact_parts(first)
    for mdp, swap in tables:
        if mdp is None or swap != first_swap:
            return None
        other = _exact_parts(mdp)
        if other.keys() != arrays.keys() or not all(
            np.array_equal(arrays[name], other[name]) for name in arrays
        ):
            return None
    return first


def _exact_parts(mdp: FiniteMDP) -> dict[str, Any]:
    return {name: x for name, x in mdp.to_arrays().items() if name != "max_episode_steps"}


def _tables(env: Any) -> Iterator[_Known]:
    core = layers(env)[-1]
    if unknown_wrapper(env):
        yield None, []
    elif unknown_part(core, _SYNC) is None:
        for single in core.envs:
            yield from _tables(single)
    elif unknown_part(core, _NATIVE) is None:
        yield core.simulator.task.mdp, core.simulator.task.swaps.tolist()
    else:
        yield _table(env), [np.inf]


def _table(env: Any) -> FiniteMDP | None:
    if beyond_table(env):
        return None
    try:
        return FiniteMDP.from_gymnasium(env)
    except ValueError:  # An edited table can be run although, say, its chances do not sum to 1.
        return None
