"""Finite MDPs: their tables, and exact answers about them."""

from softpg.mdp.finite import FiniteMDP
from softpg.mdp.phases import Phases

__all__ = ["FiniteMDP", "Phases"]
