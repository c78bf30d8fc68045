"""The loop that runs agents in environments."""

from softpg.rollout.evaluation import evaluate
from softpg.rollout.train import History, train

__all__ = ["History", "evaluate", "train"]
