"""Running a grid of settings over many seeds."""

from softpg.sweeps.api import load_results, sweep

__all__ = ["load_results", "sweep"]
