"""The loop that runs agents in environments."""

from softpg.rollout.train import History, train

__all__ = ["History", "train"]
