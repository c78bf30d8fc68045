"""Learning algorithms. Each agent is a population of independent learners that step together."""

import os
from typing import Any

from softpg.agents import saving
from softpg.agents.actor_critic import ActorCritic
from softpg.agents.agent import AGENTS, Agent
from softpg.agents.exact_ascent import ExactAscent
from softpg.agents.ppo import PPO
from softpg.agents.reinforce import Reinforce

AGENTS.update({agent.__name__: agent for agent in (ActorCritic, Reinforce, PPO, ExactAscent)})

__all__ = ["AGENTS", "PPO", "ActorCritic", "Agent", "ExactAscent", "Reinforce", "load"]


def load(path: str | os.PathLike[str], *, estimator: Any = None, features: Any = None) -> Agent:
    """The agent that ``save`` wrote. If it had functions of yours, hand them back by name."""
    return saving.load(path, AGENTS, {"estimator": estimator, "features": features})
