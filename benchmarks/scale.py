"""Large studies from end to end, in new processes, with their peak memory."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

import softpg as pg
from benchmarks.timing import OURS, Row, race
from softpg._support import memory

_STUDY = """
agent = "ActorCritic"
env = "softpg/Chain-v0"
seeds = {seeds}
steps = {steps}
bins = {bins}
[grid]
estimator = ["reg", "guarded"]
lr = {{ from = 0.01, to = 2, count = 10 }}
critic_lr = {{ from = 0.01, to = 1, count = 5 }}
"""


def _watched(case: str, *arguments: object) -> Row:
    """Memory is the proportional set size of the process and its workers, sampled every 0.2 s."""
    started, peak = time.perf_counter(), 0
    process = psutil.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL)
    while process.poll() is None:
        try:
            peak = max(
                peak, sum(each.memory_full_info().pss for each in (process, *process.children()))
            )
            process.wait(0.2)
        except (psutil.Error, subprocess.TimeoutExpired):
            continue
    assert not process.returncode
    return Row(
        "scale", case, {OURS: time.perf_counter() - started}, f"peak {memory.describe(peak)}"
    )


def studies() -> Iterator[Row]:
    for runs, steps, bins in [(10**6, 1000, 100), (10**7, 100, 10)]:
        with tempfile.TemporaryDirectory() as folder:
            file, out = Path(folder, "study.toml"), Path(folder, "results")
            file.write_text(_STUDY.format(seeds=runs // 100, steps=steps, bins=bins))
            sweep = "-m", "softpg", "sweep", file, "--out", out
            row = _watched(f"sweep {runs:,} runs of {steps:,} steps", *sweep)
            row.note += (
                f", {memory.describe(sum(path.stat().st_size for path in out.rglob('*')))} on disk"
            )
            yield row
            yield _watched("  the same again, with nothing to do", *sweep)
            yield _watched(
                "  load_results", "-c", f"import softpg; softpg.load_results({str(out)!r})"
            )
            yield _watched("  report", "-m", "softpg", "report", out, "--metric", "final_return")


def cores() -> Iterator[Row]:
    """The caller's own processor time is the part of a sweep that more cores cannot share."""
    count, options = pg.get_num_threads(), {"seeds": 4000, "steps": 30_000}
    caller = []

    def run(workers: int) -> None:
        pg.set_num_threads(workers)
        started = time.process_time()
        pg.sweep(pg.ActorCritic, "softpg/MountainCar-v0", **options)
        caller.append(time.process_time() - started)

    seconds = race({"one core": lambda: run(1), OURS: lambda: run(count)}, 2, warm=False)
    yield Row(
        "cores",
        f"MountainCar, 4,000 × 30,000 on {count}",
        seconds,
        f"serial share {caller[-1] / seconds['one core']:.2%}",
    )


def odds_and_ends() -> Iterator[Row]:
    def start(code: str) -> None:
        subprocess.run([sys.executable, "-c", code], check=True)

    seconds = race(
        {OURS: lambda: start("import softpg"), "floor": lambda: start("import gymnasium")}, 8
    )
    yield Row(
        "import",
        "python -c 'import softpg'",
        {OURS: seconds[OURS]},
        f"of which Gymnasium {seconds['floor'] * 1e3:.0f} ms",
    )
    for states in (500, 100_000):
        mdp = pg.envs.tasks.Chain(states).mdp
        seconds = race({OURS: lambda m=mdp: m.gradient([0, 0.1], 0.99)}, 2)
        yield Row("exact gradient", f"a chain of {states:,} states", seconds)
    seconds = race({OURS: lambda: pg.sweep(pg.PPO, "softpg/Chain-v0", seeds=1000, steps=4096)}, 2)
    yield Row(
        "PPO sweep", "chain, 1,000 × 4,096", seconds, f"{4.096 / seconds[OURS]:.3g} M steps/s"
    )
