"""Expected updates and sample paths on the simplex of three actions."""

import itertools
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from softpg import kernels
from softpg._engine.buffers import Array
from softpg.algorithms import ActorCritic
from softpg.envs.tasks import Bandit
from softpg.report import drawing
from softpg.rollout import train

_MEANS = (1.0, 2.0, 3.0)
_CORNERS = np.array([[0, 0], [1, 0], [0.5, 0.75**0.5]])
_BASELINES = {
    "pessimistic baseline, -4": -4.0,
    "exact baseline": None,
    "optimistic baseline, +4": 4.0,
}
_ESTIMATORS = ("reg", "alt", "guarded")
_STARTS = np.log([[0.9, 0.05, 0.05], [0.05, 0.9, 0.05], [0.34, 0.33, 0.33]]).repeat(2, axis=0)


def figure() -> Figure:
    whole = Figure((10.5, 9.5), layout="constrained")
    cases = itertools.product(_ESTIMATORS, _BASELINES.items())
    for axes, (estimator, (title, baseline)) in zip(whole.subplots(3, 3).flat, cases, strict=True):
        _frame(axes, f"{estimator}, {title}")
        _field(axes, estimator, baseline)
        for path in _paths(estimator, baseline):
            axes.plot(*(path @ _CORNERS).T, color=drawing.colour(estimator, 0), linewidth=0.9)
            axes.plot(*path[-1] @ _CORNERS, "o", color="black", markersize=3.5)
    whole.suptitle(
        "Expected update from centred logits (arrows), and runs of 3,000 steps that end at the dots"
    )
    return whole


def _frame(axes: Axes, title: str) -> None:
    axes.plot(*_CORNERS[[0, 1, 2, 0]].T, color="#888888", linewidth=0.8)
    for corner, mean in zip(_CORNERS, _MEANS, strict=True):
        axes.text(
            corner[0], corner[1] + (0.04 if corner[1] else -0.08), f"r = {mean:g}", ha="center"
        )
    axes.set(title=title, aspect="equal", xlim=(-0.1, 1.1), ylim=(-0.1, 0.98))
    axes.set_axis_off()


def _field(axes: Axes, estimator: str, baseline: float | None, parts: int = 12) -> None:
    probs = (
        np.array([(i, j, parts - i - j) for i in range(1, parts) for j in range(1, parts - i)])
        / parts
    )
    logits = np.log(probs) - np.log(probs).mean(axis=1, keepdims=True)
    mdp = Bandit(_MEANS).mdp
    steps = np.array([mdp.estimator_moments(z, 1, baseline, estimator).mean[0] for z in logits])
    motion = kernels.softmax(logits + 1e-3 * steps) - probs
    axes.quiver(
        *(probs @ _CORNERS).T, *(motion @ _CORNERS).T, color="#777777", angles="xy", pivot="middle"
    )


def _paths(estimator: Any, baseline: float | None) -> Array:
    """[runs, time, actions]."""
    agent = ActorCritic(
        1,
        3,
        estimator=estimator,
        lr=0.01,
        critic="exact" if baseline is None else "fixed",
        critic_init=baseline or 0,
        logits_init=_STARTS,
        learners=len(_STARTS),
        seed=0,
    )
    path = [kernels.softmax(_STARTS)]
    for _ in range(100):
        train(agent, "softpg/Bandit-v0", 30, env_params={"means": _MEANS}, progress=False)
        path.append(kernels.softmax(agent.weights[:, 0]))
    return np.stack(path, axis=1)
