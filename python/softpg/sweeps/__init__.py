"""Running a grid of settings over many seeds."""

from softpg.sweeps.api import load_results, sweep
from softpg.sweeps.retraining import retrain

__all__ = ["load_results", "retrain", "sweep"]
