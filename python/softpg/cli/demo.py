"""Swap MountainCar's actions halfway, and see which estimators recover."""

import argparse
import time
from pathlib import Path
from typing import Any

from softpg.algorithms import ActorCritic
from softpg.sweeps import sweep

_STEPS = 200_000
_SWAP = _STEPS // 2
_WINDOW = 5_000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, default="softpg-demo.png", help="the picture to write")
    parser.add_argument("--seeds", type=int, default=30, help="runs per estimator (default: 30)")


def run(options: argparse.Namespace) -> None:
    started = time.perf_counter()
    results = sweep(
        ActorCritic,
        "softpg/MountainCar-v0",
        grid={"estimator": ["default", "reg", "alt", "guarded"]},
        params={"gamma": 1},  # The default model and step sizes of REG and ALT are the paper's.
        env_params={"swap_actions_at": _SWAP},
        seeds=options.seeds,
        steps=_STEPS,
        bins=2 * _STEPS // _WINDOW,
    )
    seconds = time.perf_counter() - started
    print(f"MountainCar, with left and right swapped after {_SWAP:,} of {_STEPS:,} steps.")
    print(f"{results['diverged'].size} learners took {seconds:.1f} s.\n")
    _print_table(results)
    _draw(results, options.out)
    print(f"\nWrote {options.out}")


def _print_table(results: Any) -> None:
    from softpg.report import interval

    print(f"Mean return over {_WINDOW:,} steps, with its 95% interval over seeds:")
    print(f"{'':<9}{'before the swap':>24}{'at the end':>24}")
    for name in results["estimator"].values:
        returns = results["episode_return"].sel(estimator=name)
        windows = [returns.sel(step=slice(end - _WINDOW + 1, end)) for end in (_SWAP, _STEPS)]
        cells = ["{:.0f} ({:.0f} to {:.0f})".format(*interval(x.mean("step"))) for x in windows]
        print(f"{name:<9}{cells[0]:>24}{cells[1]:>24}")


def _draw(results: Any, path: Path) -> None:
    from softpg.report import drawing

    with drawing.style():
        figure, panels = drawing.panels(2)
        for axes, curve in zip(panels, ("episode_return", "entropy"), strict=True):
            for index, name in enumerate(results["estimator"].values):
                runs = results[curve].sel(estimator=name).values
                drawing.band(axes, results["step"].values, runs, name, index)
            axes.axvline(_SWAP, color="grey", linestyle=":")
            drawing.label_time(axes, "step")
        panels[0].set(ylabel="episode return", title="After the swap, all but REG recover")
        panels[1].set(
            ylabel="policy entropy (nats)", title="They explore again; REG stays saturated"
        )
        panels[0].annotate("actions swapped ", (_SWAP, -600), ha="right", color="#555555")
        panels[1].legend(title=f"mean of {results.sizes['seed']} seeds, 95% band")
    drawing.save(figure, path)
