"""Results on disk: nothing is lost, redone or mixed up."""

import contextlib
import errno
import itertools
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import xarray
from gymnasium.envs.registration import EnvSpec

import softpg as pg
from softpg.cli import main
from softpg.sweeps import file, loading

SMALL = {"agent": pg.Reinforce, "env": "softpg/Chain-v0", "episodes": 20, "bins": 5, "seeds": 4}
GRID = {"estimator": ["reg", "alt"], "lr": [0.25, 1], "env.noise": [0, 1]}

# Many short blocks, since each value of an environment's option needs its own.
LONG = f"""
agent = "ActorCritic"
env = "softpg/Chain-v0"
seeds = 8
steps = 60_000
grid = {{ lr = [0.1, 0.5], env.noise = {[n / 10 for n in range(24)]} }}
"""


def stored(folder):
    return {path.name: path.stat().st_mtime_ns for path in Path(folder).glob("blocks/*.nc")}


def runs_in(folder):
    return sum(
        xarray.load_dataset(path).sizes["learner"] for path in Path(folder).glob("blocks/*.nc")
    )


def test_a_folder_gives_what_memory_does(tmp_path):
    expected = pg.sweep(**SMALL, grid=GRID)
    assert pg.sweep(**SMALL, grid=GRID, out=tmp_path).identical(expected)
    assert pg.load_results(tmp_path).identical(expected)


def test_xarray_opens_a_block_by_itself(tmp_path):
    results = pg.sweep(**SMALL, grid=GRID, params={"gamma": 0.9}, out=tmp_path)
    block = xarray.load_dataset(next(tmp_path.glob("blocks/*.nc")))
    assert block.attrs["softpg_version"] == pg.__version__
    assert json.loads(block.attrs["experiment"])["params"] == {"gamma": 0.9}
    assert block["diverged"].dtype == bool
    run = block.isel(learner=5)
    same = results.sel({key: run[key].item() for key in [*GRID, "seed"]})
    np.testing.assert_array_equal(run["episode_return"], same["episode_return"])


def test_more_seeds_and_values_run_only_what_is_new(tmp_path):
    pg.sweep(**SMALL, grid=GRID, out=tmp_path)
    before = stored(tmp_path)
    larger = SMALL | {
        "seeds": 6,
        "grid": {"lr": [2, 1.0, 0.25], "env.noise": [0, 1], "estimator": ["alt", "guarded", "reg"]},
    }
    expected = pg.sweep(**larger)
    assert pg.sweep(**larger, out=tmp_path).identical(expected)
    assert before.items() < stored(tmp_path).items()
    assert runs_in(tmp_path) == expected["diverged"].size
    assert pg.sweep(**SMALL, grid=GRID, out=tmp_path).identical(pg.sweep(**SMALL, grid=GRID))
    assert pg.load_results(tmp_path).identical(pg.sweep(**SMALL, grid=GRID))
    assert pg.load_results(tmp_path, everything=True).identical(expected)
    pg.sweep(**SMALL, grid=GRID, params={"gamma": 0.99}, out=tmp_path)  # A default, spelt out.


def test_an_id_that_is_registered_anew_is_another_experiment(tmp_path, monkeypatch):
    def run(slippery):
        entry = "gymnasium.envs.toy_text:FrozenLakeEnv"
        spec = EnvSpec("Mine-v0", entry, kwargs={"is_slippery": slippery})
        monkeypatch.setitem(gymnasium.registry, "Mine-v0", spec)
        pg.sweep(**SMALL | {"env": "Mine-v0"}, out=tmp_path)

    run(True), run(True)
    with pytest.raises(ValueError, match="different experiment: env is"):
        run(False)


def test_a_sweep_that_fails_at_once_leaves_its_folder_free(tmp_path):
    with pytest.raises(ZeroDivisionError):
        pg.sweep(**SMALL, params={"estimator": lambda *_: 1 / 0}, out=tmp_path)
    assert pg.sweep(**SMALL, out=tmp_path).identical(pg.sweep(**SMALL))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"episodes": 21}, "episodes is 20 there, but 21 here"),
        ({"params": {"gamma": 0.5}}, "params.gamma is not given there, but 0.5 here"),
        ({"agent": pg.ActorCritic}, "agent is"),
        ({"grid": {"lr": [1]}}, "grid_keys is"),
        ({"env": pg.FiniteMDP(np.ones((1, 1, 1)), [[1]], max_episode_steps=1)}, "env is"),
    ],
)
def test_another_experiment_is_refused(tmp_path, change, message):
    pg.sweep(**SMALL, out=tmp_path)
    before = sorted(tmp_path.rglob("*"))
    with pytest.raises(ValueError, match=f"different experiment: {message}"):
        pg.sweep(**SMALL | change, out=tmp_path)
    assert sorted(tmp_path.rglob("*")) == before


def test_a_changed_function_or_table_is_another_experiment(tmp_path):
    def scaled(factor):
        return {"estimator": lambda logits, probs, actions, advantages: factor * probs}

    def paying(reward):
        return SMALL | {"env": pg.FiniteMDP(np.ones((1, 2, 1)), [[0, reward]], max_episode_steps=2)}

    for _ in range(2):
        pg.sweep(**paying(1), params=scaled(1), out=tmp_path)
    for reward, factor in [(1, 2), (2, 1)]:
        with pytest.raises(ValueError, match="different experiment"):
            pg.sweep(**paying(reward), params=scaled(factor), out=tmp_path)


def test_a_block_from_elsewhere_is_not_mixed_in(tmp_path):
    pg.sweep(**SMALL, out=tmp_path / "a"), pg.sweep(**SMALL | {"episodes": 30}, out=tmp_path / "b")
    shutil.copy(next(tmp_path.glob("b/blocks/*.nc")), tmp_path / "a/blocks/stray.nc")
    with pytest.raises(ValueError, match=r"stray\.nc belongs to a different experiment"):
        pg.load_results(tmp_path / "a")


@pytest.mark.parametrize(
    "damage", [lambda b: b[:-50], lambda b: b"", lambda b: b[:-300] + bytes(300)]
)
def test_a_damaged_block_is_named_and_can_be_redone(tmp_path, damage):
    expected = pg.sweep(**SMALL, out=tmp_path)
    path = next(tmp_path.glob("blocks/*.nc"))
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(ValueError, match=f"{path.name} is damaged"):
        pg.load_results(tmp_path)
    path.unlink()
    assert pg.sweep(**SMALL, out=tmp_path).identical(expected)


def test_a_newer_format_and_an_empty_folder_are_explained(tmp_path):
    with pytest.raises(FileNotFoundError, match="holds no sweep"):
        pg.load_results(tmp_path)
    (tmp_path / "plan-0.json").write_text('{"format": 3}')
    with pytest.raises(ValueError, match=r"format 3.*upgrade"):
        pg.load_results(tmp_path)


def test_a_full_disk(tmp_path, monkeypatch):
    synced = []

    def fsync(descriptor):
        synced.append(descriptor)
        if len(synced) > 3:  # The plan, the pointer to it, and one block.
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        with pytest.raises(OSError, match=r"cannot write .* No space left"):
            pg.sweep(**SMALL, grid=GRID, out=tmp_path)
    assert len(list((tmp_path / "blocks").iterdir())) == 1
    with pytest.warns(UserWarning, match="16 of 32 runs .* have not finished"):
        partial = pg.load_results(tmp_path)
    assert (partial["final_value"].isnull() == ~partial["finished"]).all()
    assert pg.sweep(**SMALL, grid=GRID, out=tmp_path).identical(pg.sweep(**SMALL, grid=GRID))


def test_large_results_are_read_lazily(tmp_path, monkeypatch):
    expected = pg.sweep(**SMALL, grid=GRID, out=tmp_path)
    monkeypatch.setattr(loading, "_EAGER_BYTES", 0)
    lazy = pg.load_results(tmp_path)
    for selection in [
        {"lr": 1, "episode": -1},
        {"seed": [3, 0], "episode": slice(None, None, -2)},
        {"seed": []},
    ]:
        assert lazy.isel(selection).identical(expected.isel(selection))
    assert lazy.chunk(seed=2).compute().identical(expected)
    shutil.rmtree(tmp_path / "blocks")
    with pytest.raises(FileNotFoundError):
        lazy["entropy"].load()


@pytest.fixture(scope="module")
def long_sweep(tmp_path_factory):
    path = tmp_path_factory.mktemp("long") / "sweep.toml"
    path.write_text(LONG)
    return path, pg.sweep(**file.read(path))


def start(path, folder, *more):
    command = [sys.executable, "-m", "softpg", "sweep", path, "--out", folder, *more]
    heed_ctrl_c = ["env", "--default-signal=INT"]  # A shell's background jobs ignore it.
    return subprocess.Popen(
        heed_ctrl_c + command, stderr=subprocess.PIPE, text=True, start_new_session=True
    )


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


@pytest.mark.parametrize("accident", ["ctrl-c", "kill -9", "dead worker"])
def test_an_interrupted_sweep_resumes_bit_for_bit(tmp_path, long_sweep, accident):
    import psutil

    path, expected = long_sweep
    process = start(path, tmp_path, "--workers", "2")
    wait_until(lambda: stored(tmp_path))
    workers = psutil.Process(process.pid).children()
    if accident == "ctrl-c":
        os.killpg(process.pid, signal.SIGINT)
    else:
        (process if accident == "kill -9" else workers[0]).kill()
    errors = process.communicate(timeout=60)[1]  # Returns only once no worker holds the pipe.
    assert {"ctrl-c": "interrupted", "kill -9": "", "dead worker": "worker process died"}[
        accident
    ] in errors
    assert "Traceback" not in errors
    before = stored(tmp_path)
    assert len(workers) == 2
    assert len(before) < 24
    assert main(["sweep", str(path), "--out", str(tmp_path)]) == 0
    assert before.items() < stored(tmp_path).items()
    assert runs_in(tmp_path) == expected["diverged"].size
    assert pg.load_results(tmp_path).identical(expected)


def test_processes_may_share_a_folder(tmp_path, long_sweep):
    path, expected = long_sweep
    processes = [
        start(path, tmp_path, *more) for more in (["--shard", "1/2"], ["--shard", "2/2"], [])
    ]
    assert [process.wait(120) for process in processes] == [0, 0, 0]
    assert pg.load_results(tmp_path).identical(expected)


@pytest.mark.parametrize("first", [0, 1])
def test_shards_cover_a_sweep_once(tmp_path, first):
    for part in range(first, first + 3):
        results = pg.sweep(**SMALL, grid=GRID, out=tmp_path, shard=(part, 3))
    assert runs_in(tmp_path) == 32
    assert results.identical(pg.sweep(**SMALL, grid=GRID))


def test_a_dask_cluster_that_loses_a_worker(tmp_path, long_sweep):
    from distributed import Client, LocalCluster

    path, expected = long_sweep
    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": None,
    }
    with LocalCluster(**options) as cluster, Client(cluster) as client:
        victim = next(iter(client.run(os.getpid).values()))
        process = start(path, tmp_path, "--scheduler", cluster.scheduler_address)
        wait_until(lambda: stored(tmp_path))
        os.kill(victim, signal.SIGKILL)
        assert len(stored(tmp_path)) < 24
        assert process.wait(180) == 0, process.stderr.read()
        assert pg.sweep(**SMALL, executor=client).identical(pg.sweep(**SMALL))
    assert pg.load_results(tmp_path).identical(expected)


@pytest.mark.parametrize("kind", ["threads", "processes"])
def test_any_executor(kind):
    import multiprocessing
    from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

    options = SMALL | {"grid": {"estimator": ["reg", lambda logits, probs, *_: probs * [1, 0]]}}
    spawn = multiprocessing.get_context("spawn")
    with ThreadPoolExecutor(2) if kind == "threads" else ProcessPoolExecutor(2, spawn) as executor:
        assert pg.sweep(**options, executor=executor).identical(pg.sweep(**options))


def test_no_flipped_bit_loads_as_other_numbers(tmp_path):
    expected = pg.sweep(**SMALL | {"seeds": 1, "bins": 1}, grid={"lr": [2, 3]}, out=tmp_path)
    (path,) = tmp_path.glob("blocks/*.nc")
    intact = path.read_bytes()
    for place in range(len(intact)):
        path.write_bytes(intact[:place] + bytes([intact[place] ^ 1]) + intact[place + 1 :])
        with contextlib.suppress(ValueError):
            assert pg.load_results(tmp_path).equals(expected), place


def test_keys_and_values_in_any_script(tmp_path):
    pg.set_num_threads(1)
    request = SMALL | {"env": lambda **_: gymnasium.make("softpg/Chain-v0"), "episodes": 5}
    request["grid"] = {"env.α": [1, 2**70], "env.需求": ["é", "高"]}
    assert pg.sweep(**request, out=tmp_path).identical(pg.sweep(**request))


def test_loading_tells_of_diverged_runs(tmp_path):
    request = {"params": {"critic_lr": 1e300}, "seeds": 2, "steps": 9, "out": tmp_path}
    with pytest.warns(UserWarning, match="2 of 2 runs diverged"):
        pg.sweep("ActorCritic", "softpg/Bandit-v0", **request)
    with pytest.warns(UserWarning, match="2 of 2 runs diverged"):
        pg.load_results(tmp_path)


@pytest.mark.parametrize(
    "change",
    [
        {"seeds": range(10**30)},
        {"seeds": itertools.count()},
        {"grid": {"lr": range(10**12)}},
        {"grid": {"env.noise": range(1000), "env.states": range(3, 1003)}},
    ],
)
def test_huge_requests_are_refused(change):
    with pytest.raises(ValueError, match="at most"):
        pg.sweep(**SMALL | change)
