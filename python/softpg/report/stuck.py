"""Runs that ended inside an episode that would not end, whose last returns are therefore NaN."""

import numpy as np

from softpg._engine.buffers import Array


def earned(returns: Array, rewards: Array, edges: Array) -> tuple[Array, Array]:
    """From [runs, bins] curves: what each run earned in the bins that have no return, and whether
    it thrived there. It did if it earned more than in any finished episode, as when a pole never falls.
    """
    missing = np.isnan(returns)
    total = np.where(missing, rewards * np.diff(edges, prepend=0), 0).sum(axis=-1)
    best = np.where(missing, 0, returns).max(axis=-1, initial=0)
    # A last bin that is NaN by itself may also hold the rewards of finished episodes.
    return total, (total > best) & (missing.sum(axis=-1) > 1) & ~missing.all(axis=-1)
