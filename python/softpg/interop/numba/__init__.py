"""softpg under ``@njit``, through the same compiled kernels.

Importing this makes ``softpg.softmax``, ``sample``, ``tabular_update``, ``linear_update`` and
``reward_to_go`` callable in jitted code. ``learner(agent)`` brings in an agent's policy and critic,
tile coding included, for ``act`` and ``observe``, or for ``encode``, ``decide``, ``value`` and
``update``.
"""

from softpg._support import extras

extras.needed("numba", "numba", "softpg.interop.numba")

from softpg.interop.numba import arrays, prange  # noqa: E402, F401
from softpg.interop.numba.learners import (  # noqa: E402
    Decision,
    Learner,
    act,
    decide,
    encode,
    learner,
    new_decision,
    observe,
    update,
    value,
)

__all__ = [
    "Decision",
    "Learner",
    "act",
    "decide",
    "encode",
    "learner",
    "new_decision",
    "observe",
    "update",
    "value",
]
