"""One learner at a time, as people usually write it in NumPy and PyTorch."""

import gymnasium
import numpy as np
import torch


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


def torch_actor_critic(steps):
    """The paper's networks on DotReacher, on one core."""
    torch.set_num_threads(1)

    def network(outputs):
        linear, relu = torch.nn.Linear, torch.nn.ReLU
        return torch.nn.Sequential(
            linear(2, 10), relu(), linear(10, 10), relu(), linear(10, outputs)
        )

    actor, critic, env = network(9), network(1), gymnasium.make("softpg:softpg/DotReacher-v0")
    optimizer = torch.optim.Adam([*actor.parameters(), *critic.parameters()], 3e-4, fused=True)
    here = torch.from_numpy(env.reset(seed=0)[0])
    for _ in range(steps):
        log_probs = actor(here).log_softmax(0)
        action = int(torch.multinomial(log_probs.exp(), 1))
        there, reward, terminated, truncated, _ = env.step(action)
        with torch.no_grad():
            target = reward + (0 if terminated else critic(torch.from_numpy(there)))
        delta = target - critic(here)
        optimizer.zero_grad()
        (delta**2 / 2 - delta.detach() * log_probs[action]).backward()
        optimizer.step()
        here = torch.from_numpy(env.reset()[0] if terminated or truncated else there)
