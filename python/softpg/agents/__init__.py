"""Agents: populations of independent learners that step together, under some algorithm."""

from softpg._engine.options import PerLearner, Range
from softpg._engine.values import Value
from softpg.agents.agent import Agent, off_policy_value
from softpg.agents.algorithm import Algorithm
from softpg.learning.learner import Learner
from softpg.learning.state import State, Weights
from softpg.learning.steps import Observation, Step

__all__ = [
    "Agent",
    "Algorithm",
    "Learner",
    "Observation",
    "PerLearner",
    "Range",
    "State",
    "Step",
    "Value",
    "Weights",
    "off_policy_value",
]
