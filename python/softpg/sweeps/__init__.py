"""Running a grid of settings over many seeds."""

from softpg.sweeps.api import sweep

__all__ = ["sweep"]
