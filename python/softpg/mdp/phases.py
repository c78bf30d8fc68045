"""Finite MDPs that take turns."""

import reprlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from softpg._support import checks
from softpg.mdp.finite import FiniteMDP


class Phases:
    """A task that moves to the next MDP every so many steps, and cycles.

    An episode carries on across a change, from the state that it is in.

    Args:
        mdps: FiniteMDPs with the same states and actions.
        steps: The length of each phase, counted across episodes.
        max_episode_steps: The time limit, or -1 for none. By default, the one that they share.
    """

    def __init__(
        self, mdps: Sequence[FiniteMDP], steps: int, *, max_episode_steps: int | None = None
    ) -> None:
        if not (isinstance(mdps, Sequence) and all(isinstance(x, FiniteMDP) for x in mdps)):
            raise TypeError(f"mdps must be a list of FiniteMDPs, got {reprlib.repr(mdps)}")
        if not mdps:
            raise ValueError("mdps must list at least one FiniteMDP")
        self.mdps = tuple(mdps)
        self.steps = checks.whole("steps", steps)
        self.observation_space, self.action_space = spaces = _spaces(mdps[0])
        for mdp in mdps:
            if _spaces(mdp) != spaces:
                raise ValueError(
                    f"mdps must have the same states and actions, got {spaces} and {_spaces(mdp)}"
                )
        if max_episode_steps is None:
            if len(limits := {mdp.max_episode_steps for mdp in mdps}) > 1:
                raise ValueError(
                    f"mdps have the time limits {limits}: pass max_episode_steps, for all of them"
                )
            max_episode_steps = limits.pop()
        self.max_episode_steps = None
        if max_episode_steps not in (None, -1):
            self.max_episode_steps = checks.whole("max_episode_steps", max_episode_steps)

    def stacked(self) -> dict[str, Any]:
        """The tables one after another, as the native simulator reads them."""
        first, tables = self.mdps[0], [mdp.table for mdp in self.mdps]
        starts = np.cumsum([0, *(table["offsets"][-1] for table in tables[:-1])])
        columns = ("probabilities", "below", "next_states", "payoffs", "endings")
        found = first.table | {x: np.concatenate([table[x] for table in tables]) for x in columns}
        found["offsets"] = (np.array([x["offsets"] for x in tables]) + starts[:, None]).ravel()
        if any(mdp.mask is not None for mdp in self.mdps):
            found["legal"] = np.concatenate([mdp.legal for mdp in self.mdps])
        return found

    def __repr__(self) -> str:
        return f"Phases({len(self.mdps)} of {self.mdps[0]}, steps={self.steps})"


def _spaces(mdp: FiniteMDP) -> tuple[Any, Any]:
    return mdp.observation_space, mdp.action_space
