"""Finite MDPs: their tables, and exact answers about them."""

from softpg.mdp.finite import FiniteMDP

__all__ = ["FiniteMDP"]
