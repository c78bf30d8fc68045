"""Run the sweep in a TOML file. What the folder holds already is not run again."""

import argparse
import contextlib
import datetime
import math
import re
import shlex
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from softpg import kernels
from softpg._support import extras, memory
from softpg.sweeps import file, running, workers
from softpg.sweeps.estimate import estimate
from softpg.sweeps.experiment import Experiment
from softpg.sweeps.folder import Folder


def _shard(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"(\d+)/(\d+)", text)):
        raise argparse.ArgumentTypeError(f"must be I/N, such as 3/16, got {text!r}")
    return int(match[1]), int(match[2])


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, help="the sweep, in TOML")
    parser.add_argument("--out", type=Path, metavar="FOLDER", help="where results are kept")
    parser.add_argument(
        "--dry-run", action="store_true", help="only give the size, memory and time"
    )
    parser.add_argument(
        "--accept-changes", action="store_true", help="add to the folder although your code changed"
    )
    parser.add_argument("--workers", type=int, metavar="N", help="default: one per core")
    parser.add_argument("--scheduler", metavar="ADDRESS", help="run on this Dask cluster")
    parser.add_argument(
        "--shard", type=_shard, metavar="I/N", help="run part I of N; count from 0 or from 1"
    )
    parser.add_argument(
        "--progress", action=argparse.BooleanOptionalAction, help="default: in a terminal"
    )


def run(options: argparse.Namespace) -> None:
    if options.out is None and not options.dry_run:
        raise ValueError("--out FOLDER is needed, to keep the results in")
    if options.workers is not None:
        kernels.set_num_threads(options.workers)
    experiment = file.experiment(options.file)
    folder = None if options.out is None else Folder(options.out)
    budget, seeds = experiment.budget, len(experiment.seeds)
    print(
        f"{experiment.learners // seeds:,} settings x {seeds:,} seeds = "
        f"{experiment.learners:,} runs of {budget.amount:,} {budget.unit}s",
        flush=True,
    )
    if folder is None or options.dry_run:
        _dry_run(experiment, folder, options.shard)
        return
    started = time.perf_counter()
    with _executor(options.scheduler) as executor:
        runs = running.run_into(
            folder, experiment, executor, options.shard, options.progress, options.accept_changes
        )
    seconds = time.perf_counter() - started
    rate = runs * budget.amount / seconds
    print(f"Ran {runs:,} runs in {seconds:.1f} s ({rate:,.0f} {budget.unit}s a second).")
    _print_state(folder, experiment, options.out)


def _print_state(folder: Folder, experiment: Experiment, shown: Path) -> None:
    from softpg.sweeps import loading

    index = folder.index(experiment.plan)
    finished = int((index.file >= 0).sum())
    diverged = loading.count_diverged(index)
    print(f"{shown} holds {finished:,} of {experiment.learners:,} runs; {diverged:,} diverged.")
    if finished == experiment.learners:
        print(f"Next: softpg report {shlex.quote(str(shown))}")


def _dry_run(experiment: Experiment, folder: Folder | None, shard: tuple[int, int] | None) -> None:
    wanted = running.missing_from(folder, experiment, shard)
    count = workers.local_workers()
    cost = estimate(experiment, wanted, count)
    print(f"to run   {int(wanted.sum()):,} runs, in {cost.blocks:,} blocks")
    print(f"memory   about {memory.describe(cost.memory)}")
    print(f"disk     about {memory.describe(cost.disk)}")
    duration = datetime.timedelta(seconds=math.ceil(min(cost.seconds, 1e13)))
    print(f"time     about {duration} on this machine's {count} worker(s)")


@contextlib.contextmanager
def _executor(address: str | None) -> Iterator[Any]:
    if address is None:
        yield None
        return
    with extras.needed("distributed", "dask", "--scheduler").Client(address, timeout=20) as client:
        yield client
