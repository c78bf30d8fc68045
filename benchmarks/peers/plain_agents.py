"""One learner at a time, as people usually write it in NumPy."""

import numpy as np


class NumpyAgent:
    """Actor-critic with REG. ``active`` maps an observation to its row, or its rows of tiles."""

    def __init__(self, height, actions, active=None):
        self.logits, self.values = np.zeros((height, actions)), np.zeros(height)
        self.active, self.rng = active, np.random.default_rng(0)

    def act(self, observation):
        self.rows = observation if self.active is None else self.active(observation)
        logits = (
            self.logits[self.rows]
            if self.active is None
            else self.logits[self.rows].sum(0) / len(self.rows)
        )
        weights = np.exp(logits - logits.max())
        self.probs = weights / weights.sum()
        self.action = int(self.probs.cumsum().searchsorted(self.rng.random()))
        return self.action

    def observe(self, reward, observation):
        if self.active is None:
            step = 0.1 * (reward + 0.99 * self.values[observation] - self.values[self.rows])
        else:
            gain = 0.99 * self.values[self.active(observation)].sum() - self.values[self.rows].sum()
            step = 0.1 * (reward + gain / len(self.rows)) / len(self.rows)
        gradient = -step * self.probs
        gradient[self.action] += step
        self.logits[self.rows] += gradient
        self.values[self.rows] += step


def numpy_tiles(tiles=4, tilings=8):
    """For observations in [0, 1]². The last row is a bias."""
    shifts = np.vstack([np.outer(range(tilings), [1, 3]) % tilings / tilings, [0, 0]])
    strides, firsts = np.array([tiles + 1, 1]), np.arange(tilings + 1) * (tiles + 1) ** 2
    scale = np.append(np.full(tilings, tiles), 0)[:, None]
    return NumpyAgent(
        firsts[-1] + 1, 3, lambda x: (x * scale + shifts).astype(int) @ strides + firsts
    )
