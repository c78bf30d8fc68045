"""A whole study: three algorithms, each with its own grid, on two tasks that keep changing.

Run it with a folder's name, and open report/report.html there. A second run only draws the report.
"""

import sys
from typing import Annotated, Any

import numpy as np
import xarray

import softpg as pg

STOPS = 6


class Restless(pg.Algorithm):
    """An actor-critic whose logits leak towards 0, so that no habit becomes too firm to break."""

    leak: Annotated[pg.PerLearner, pg.Range(0, 1)] = 0.001

    def update(self, learner: pg.Learner, step: pg.Step) -> None:
        target = step.reward + step.discount * learner.value(step.next_observation)
        td_error = target - learner.value(step.observation)
        ascent = self.lr * td_error * (step.one_hot - learner.probs(step.observation))
        learner.apply(
            step.observation,
            policy=ascent - self.leak * learner.logits(step.observation),
            value=self.critic_lr * td_error,
        )


def ring_road(market: int) -> pg.FiniteMDP:
    """A van on a ring of stops drives on, drives back, or sets up its stall. One stop has a market."""
    here = np.eye(STOPS)
    anywhere = np.full((STOPS, STOPS), 1 / STOPS)  # Where the next day starts.
    moves = np.stack([np.roll(here, 1, axis=1), np.roll(here, -1, axis=1), anywhere], axis=1)
    takings = np.zeros((STOPS, 3))
    takings[:, 2] = np.where(np.arange(STOPS) == market, 1, 0.05)
    return pg.FiniteMDP(moves, takings, start=anywhere[0], max_episode_steps=50)


def run(phase: int = 20_000, seeds: int = 20, **options: Any) -> xarray.Dataset:
    tasks = {
        "moving market": pg.Phases([ring_road(market) for market in (0, 2, 4)], steps=phase),
        "crossed wires": (ring_road(0), {"swap_actions_at": [phase, 2 * phase, 3 * phase]}),
    }
    grids = [
        {"agent": "ActorCritic", "lr": 2.0 ** np.arange(-6, 2), "entropy": [0, 2**-6, 2**-3]},
        {"agent": "PPO", "lr": 2.0 ** np.arange(-2, 6), "entropy": [0, 2**-6, 2**-3]},
        {"agent": Restless, "lr": 2.0 ** np.arange(-2, 5), "leak": 2.0 ** np.arange(-12, -3, 2)},
    ]
    return pg.sweep(
        [pg.ActorCritic, pg.PPO, Restless],
        tasks,
        grid=grids,
        params={"gamma": 0.9},
        record=["regret", "best_action"],
        seeds=seeds,
        steps=4 * phase,
        **options,
    )


if __name__ == "__main__":
    folder = sys.argv[1] if len(sys.argv) > 1 else "changing-tasks"
    study = pg.report.Study(run(out=folder), metric="mean_regret")
    print(pg.report.overall(study).to_string(index=False))
    print(f"Wrote {pg.report.write(study, f'{folder}/report')}")
