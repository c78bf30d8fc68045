"""Learning algorithms. Each agent is a population of independent learners that step together."""

from softpg.agents.actor_critic import ActorCritic
from softpg.agents.agent import Agent
from softpg.agents.exact_ascent import ExactAscent
from softpg.agents.ppo import PPO
from softpg.agents.reinforce import Reinforce

AGENTS: dict[str, type[Agent]] = {
    agent.__name__: agent for agent in (ActorCritic, Reinforce, PPO, ExactAscent)
}

__all__ = ["AGENTS", "PPO", "ActorCritic", "Agent", "ExactAscent", "Reinforce"]
