"""softpg's own algorithms. Each is written only with public names, as a user's would be."""

import os
import sys
from typing import Any

from softpg import rivals
from softpg._support import checks
from softpg.agents import Algorithm, from_export, saving
from softpg.algorithms.actor_critic import ActorCritic
from softpg.algorithms.exact_ascent import ExactAscent
from softpg.algorithms.ppo import PPO
from softpg.algorithms.reinforce import Reinforce
from softpg.storage import export

__all__ = ["AGENTS", "PPO", "ActorCritic", "ExactAscent", "Reinforce", "agent_class", "load"]

AGENTS: dict[str, type[Algorithm]] = {
    kind.__name__: kind for kind in (ActorCritic, Reinforce, PPO, ExactAscent)
}
_ESTIMATORS = {name: getattr(rivals, name) for name in rivals.__all__}

# Pickles from 0.1 name these modules as they were then.
for _module in {kind.__module__ for kind in AGENTS.values()}:
    sys.modules[_module.replace("algorithms", "agents")] = sys.modules[_module]


def agent_class(agent: Any) -> type[Algorithm]:
    if isinstance(agent, type) and issubclass(agent, Algorithm):
        return agent
    if not isinstance(agent, str):
        raise TypeError(
            f"agent must be a class such as softpg.ActorCritic, or its name, got {agent!r}"
        )
    return AGENTS[checks.one_of("agent", agent, AGENTS)]


def load(
    path: str | os.PathLike[str],
    *,
    algorithm: type[Algorithm] | None = None,
    estimator: Any = None,
    features: Any = None,
    observation_space: Any = None,
    action_space: Any = None,
    seed: int | None = None,
    **functions: Any,
) -> Algorithm:
    """The agent that ``save`` wrote. A file holds no code, so hand back by name any that is yours.

    An export, or a file that C or C++ saved, gives an ``ActorCritic``. It holds no random stream,
    so it takes a ``seed``, and its spaces are flat unless you hand back the original ones.
    """
    functions |= {"estimator": estimator, "features": features}
    for_export = {
        "observation_space": observation_space,
        "action_space": action_space,
        "seed": seed,
    }
    if export.is_policy(path):
        return from_export.load(
            path, ActorCritic, functions | for_export | {"algorithm": algorithm}
        )
    for name, value in for_export.items():
        if value is not None:
            raise ValueError(f"{name} is only for an export, and {path} is not one")
    return saving.load(path, AGENTS, _ESTIMATORS, algorithm, functions)
