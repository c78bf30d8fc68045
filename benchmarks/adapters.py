"""The adapters, against the libraries that they stand in for."""

import functools
import resource
import subprocess
import sys
from collections.abc import Iterator

import numpy as np
import stable_baselines3 as sb3
import torch
from gymnasium import spaces
from scipy import special
from stable_baselines3.common.env_util import make_vec_env

from benchmarks.timing import OURS, Row, race
from softpg.interop import sb3 as our_sb3
from softpg.interop import scipy as our_scipy
from softpg.interop.torch import policy_loss

rng = np.random.default_rng(0)
VOCABULARY = (4, 128, 150_000)


def scipy() -> Iterator[Row]:
    cases = [
        ((10,), None),
        ((1000,), None),
        ((4096, 10), -1),
        ((512, 1000), -1),
        ((1000, 512), 0),
        ((64, 50_000), -1),
    ]
    for name in ("softmax", "log_softmax", "logsumexp"):
        for dtype in (np.float32, np.float64):
            for shape, axis in cases:
                x = rng.standard_normal(shape, dtype)
                calls = {
                    who: functools.partial(getattr(module, name), x, axis)
                    for who, module in ((OURS, our_scipy), ("SciPy", special))
                }
                yield Row(
                    f"SciPy, {'one row' if x.ndim == 1 else 'batches'}",
                    f"{name} {shape} axis {axis} {x.dtype}",
                    race(calls),
                )


def stable_baselines() -> Iterator[Row]:
    arguments = 2048, spaces.Discrete(2), spaces.Discrete(2), "cpu", 0.95, 0.99, 8
    calls = {}
    for name, module in ((OURS, our_sb3), ("SB3", sb3.common.buffers)):
        buffer = module.RolloutBuffer(*arguments)
        buffer.rewards[:], buffer.values[:] = rng.normal(size=(2, 2048, 8))
        buffer.episode_starts[:] = rng.random((2048, 8)) < 0.02
        calls[name] = functools.partial(
            buffer.compute_returns_and_advantage, torch.zeros(8, 1), np.zeros(8, bool)
        )
    yield Row("SB3 advantages", "2,048 steps × 8", race(calls))

    def learn(module) -> None:
        module.PPO("MlpPolicy", make_vec_env("CartPole-v1", 8), seed=0).learn(16_384)

    yield Row(
        "SB3 training",
        "PPO on CartPole, 16,384 steps",
        race({OURS: lambda: learn(our_sb3), "SB3": lambda: learn(sb3)}, 3),
    )


def _eager_loss(logits, actions, advantages):
    return -(advantages * logits.log_softmax(-1).gather(-1, actions[..., None])[..., 0]).mean()


def _cross_entropy_loss(logits, actions, advantages):
    losses = torch.nn.functional.cross_entropy(
        logits.flatten(0, -2), actions.flatten(), reduction="none"
    )
    return (advantages.flatten() * losses).mean()


def _step(loss, shape):
    logits = torch.randn(shape, requires_grad=True)
    seen = torch.randint(shape[-1], shape[:-1]), torch.randn(shape[:-1])
    return lambda: torch.autograd.grad(loss(logits, *seen), logits)


def print_peak(name: str) -> None:
    """The growth of this process's peak memory in one step, in units of the logits' size."""
    loss = {OURS: policy_loss, "eager": _eager_loss}[name]
    _step(loss, (2, 2, 100))()
    step, before = _step(loss, VOCABULARY), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    step()
    growth = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
    print(f"{growth * 1024 / (4 * np.prod(VOCABULARY)):.2f}")


def _peak(name: str) -> str:
    # Through a shell, as a process inherits the peak of the one that it was forked from.
    code = f"from benchmarks.adapters import print_peak; print_peak({name!r})"
    return subprocess.check_output(
        ["sh", "-c", '"$@"; true', "-", sys.executable, "-c", code], text=True
    ).strip()


def pytorch() -> Iterator[Row]:
    for shape in (VOCABULARY, (2, 16, 50_257), (4096, 6), (64, 6)):
        losses = {OURS: policy_loss, "eager": _eager_loss, "cross_entropy": _cross_entropy_loss}
        losses["torch.compile"] = torch.compile(_eager_loss, dynamic=False)
        seconds = race({name: _step(loss, shape) for name, loss in losses.items()})
        note = (
            f"extra memory {_peak(OURS)} × the logits; eager {_peak('eager')}"
            if shape == VOCABULARY
            else ""
        )
        yield Row(
            f"policy_loss, {'wide' if shape[-1] > 1000 else 'narrow'}",
            f"{shape} forward and backward",
            seconds,
            note,
        )
