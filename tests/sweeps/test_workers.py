"""A user's code in workers: it runs as it would in the caller, and no error or work is lost."""

import os
import queue
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import gymnasium
import numpy as np
import pytest

import softpg as pg
from softpg.sweeps import runs
from softpg.sweeps.folder import Folder

OWN = np.random.default_rng(0)


class Paying(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Discrete(1), gymnasium.spaces.Discrete(2)

    def __init__(self, pay=float):
        self.pay = pay

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        return 0, self.pay(self), True, False, {}


def sweep(pay, **options):
    options = {"seeds": 6, "steps": 20, "bins": 1} | options
    return pg.sweep("ActorCritic", Paying, env_params={"pay": pay}, **options)["reward"].values[
        ..., 0
    ]


def from_torch(_):
    import torch

    return torch.rand(()).item()


DRAWS = {
    "numpy": lambda _: np.random.random(),  # noqa: NPY002
    "random": lambda _: random.random(),
    "torch": from_torch,
    "own": lambda _: OWN.random(),
    "rarely": lambda env: random.random() if env.np_random.random() < 0.3 else 0,
}


@pytest.mark.parametrize("pay", DRAWS.values(), ids=DRAWS)
def test_shared_generators_give_distinct_runs_that_follow_from_their_seeds(pay):
    pg.set_num_threads(1)
    alone = sweep(pay)
    assert len(set(alone)) == 6
    assert list(sweep(pay, seeds=[4, 1])) == [alone[4], alone[1]]
    pg.set_num_threads(2)
    assert list(sweep(pay)) == list(alone)
    with ThreadPoolExecutor(3) as threads:
        assert list(sweep(pay, executor=threads)) == list(alone)


class Countdown(Paying):
    """It keeps its episode in an object that every copy is given."""

    def reset(self, *, seed=None, options=None):
        self.pay["left"] = 10
        return 0, {}

    def step(self, action):
        self.pay["left"] -= 1
        return 0, 1.0, self.pay["left"] <= 0, False, {}


@pytest.mark.parametrize("workers", [1, 2])
def test_runs_that_change_a_shared_object_do_not_step_together(workers):
    pg.set_num_threads(workers)
    request = {"env_params": {"pay": {"left": 10}}, "seeds": 6, "steps": 100, "bins": 1}
    assert (pg.sweep("ActorCritic", Countdown, **request)["episode_return"] == 10).all()


def test_a_script_with_threads_jax_and_its_own_id_runs_in_fresh_processes(python):
    script = """
import functools, os, warnings, gymnasium, jax, numba, softpg as pg
from concurrent.futures import ThreadPoolExecutor
warnings.simplefilter("error", UserWarning)
jax.config.update("jax_enable_x64", True)
threads, parent = ThreadPoolExecutor(1), os.getpid()
@numba.njit(parallel=True)
def total(count):
    result = 0
    for i in numba.prange(count): result += i
    return result
@functools.cache
def third(): return float(jax.numpy.ones(()) / 3)
def pay(): return threads.submit(total, 3).result() * third() + (os.getpid() != parent)
class Task(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Discrete(1), gymnasium.spaces.Discrete(2)
    def reset(self, *, seed=None, options=None): return 0, {}
    def step(self, action): return 0, pay(), True, False, {}
gymnasium.register("Task-v0", Task)
pay(), pg.set_num_threads(2)
results = pg.sweep("ActorCritic", lambda: gymnasium.make("Task-v0"), seeds=2, steps=1)
print(results["reward"].values.tolist())
"""
    assert python(script) == "[[2.0], [2.0]]"


def test_a_module_that_sweeps_as_it_is_imported(python, tmp_path):
    (tmp_path / "study.py").write_text("""
import gymnasium, softpg as pg
pg.set_num_threads(2)
def make(): return gymnasium.make("CartPole-v1")
results = pg.sweep("ActorCritic", make, seeds=2, steps=5)
""")
    assert python("import study; print(study.results['reward'].mean().item())") == "1.0"


def test_what_cannot_be_sent_runs_here(tmp_path):
    pg.set_num_threads(2)
    with (tmp_path / "log").open("w") as log, pytest.warns(UserWarning, match="on one core"):
        assert (sweep(lambda _: log.write("x")) == 1).all()


class OddError(Exception):
    def __init__(self, first, second):
        super().__init__(f"{first} and {second}")


def unlucky(fault):
    """It fails in the runs whose first draw is low."""

    def pay(env):
        if not hasattr(env, "luck"):
            env.luck = env.np_random.random()
        return fault() if env.luck < 0.2 else env.luck

    return pay


def throw(error):
    raise error


FAULTS = {
    "empty queue": (lambda: queue.Queue().get(timeout=0), queue.Empty, ""),
    "stop": (lambda: next(iter([])), StopIteration, ""),
    "exit": (lambda: throw(SystemExit(0)), RuntimeError, "SystemExit"),
    "no pickle": (lambda: throw(OddError(1, 2)), RuntimeError, "1 and 2"),
    "crash": (lambda: os._exit(3), RuntimeError, "worker process died"),
}


@pytest.mark.parametrize(("fault", "kind", "message"), FAULTS.values(), ids=FAULTS)
def test_a_run_that_fails_is_named_and_the_others_are_stored(tmp_path, fault, kind, message):
    pg.set_num_threads(1)
    luck = sweep(unlucky(lambda: 0), seeds=12)
    seed = np.flatnonzero(luck == 0)[0]
    pg.set_num_threads(2)
    with pytest.raises(kind, match=rf"(?s){message}.*the run with lr=0.5, seed={seed}\."):
        sweep(unlucky(fault), seeds=12, grid={"lr": [0.5]}, out=tmp_path)
    with pytest.warns(UserWarning, match="have not finished"):
        stored = pg.load_results(tmp_path)["reward"].values.ravel()
    np.testing.assert_array_equal(stored, np.where(luck == 0, np.nan, luck))


def test_without_a_folder_the_error_holds_the_other_runs():
    def fussy(logits, probs, actions, advantages):
        return throw(ArithmeticError()) if (advantages > 3).any() else probs

    request = {"grid": {"estimator": ["reg", fussy]}, "seeds": 200, "steps": 10}
    with pytest.raises(ArithmeticError, match="estimator=fussy") as caught:
        pg.sweep("ActorCritic", "softpg/Bandit-v0", **request)
    finished = caught.value.results["finished"]
    assert finished[0].all()
    assert 100 < finished[1].sum() < 200
    assert (caught.value.results["final_value"].notnull() == finished).all()


def test_a_sweep_in_which_every_run_fails_gives_up():
    with pytest.raises(ZeroDivisionError, match="the rest were not tried"):
        pg.sweep("ActorCritic", "softpg/Bandit-v0", params={"estimator": lambda *_: 1 / 0},
                 seeds=10**5, steps=1)  # fmt: skip


def test_a_runaway_episode_is_named_and_the_others_are_stored(tmp_path):
    waiting = pg.FiniteMDP([[[1], [1]]], [[0, 0]], terminated=[[0, 1]])
    grid = {"logits_init": [[0, 0], [99, 0]]}
    with pytest.raises(RuntimeError, match=r"(?s)max_episode_steps.*logits_init=\[99, 0\], seed=0"):
        pg.sweep(
            "ActorCritic", waiting, grid=grid, params={"lr": 0}, seeds=2, episodes=3, out=tmp_path
        )
    with pytest.warns(UserWarning, match="2 of 4 runs"):
        assert pg.load_results(tmp_path)["finished"][0].all()


class KilledError(KeyboardInterrupt):
    pass


def kill_at_checkpoint(monkeypatch, number, method="checkpoint"):
    """Makes every pause of a run a checkpoint, and dies just after one of them."""
    write, written = getattr(Folder, method), []

    def dying(folder, block, state):
        write(folder, block, state)
        written.append(block)
        if len(written) == number:
            raise KilledError

    monkeypatch.setattr(runs, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(Folder, method, dying)


CHAIN = {"env": "softpg/Chain-v0", "env_params": {"swap_actions_at": 150}}
CHECKPOINTED = {
    "tiles": {"agent": "ActorCritic", "env": "softpg/MountainCar-v0", "steps": 2000},
    "traces": {"agent": "ActorCritic", **CHAIN, "steps": 400, "params": {"lam": 0.5}},
    "average": {"agent": "ActorCritic", **CHAIN, "steps": 400, "params": {"average_reward": True}},
    "exact": {"agent": "ActorCritic", **CHAIN, "steps": 400, "params": {"critic": "exact"}},
    "packed": {"agent": "Reinforce", **CHAIN, "episodes": 60, "seeds": 40},
    "masked": {"agent": "Reinforce", "env": "Taxi-v4", "steps": 700},
    "ppo": {"agent": "PPO", **CHAIN, "episodes": 60, "params": {"optimizer": "adam"}},
    "network": {"agent": "PPO", **CHAIN, "steps": 600, "params": {"model": pg.MLP([4])}},
}
CHECKPOINTED |= {
    f"default {name}": request | {"grid": None} for name, request in CHECKPOINTED.items()
} | {
    f"statistics {agent}": {"agent": agent, "env": "softpg/CartPole-v0", "steps": 700}
    | {"grid": None, "params": {"model": model}}
    for agent, model in [("Reinforce", "Tiles"), ("PPO", "Linear"), ("ActorCritic", pg.MLP([4]))]
}


@pytest.mark.parametrize("request_", CHECKPOINTED.values(), ids=CHECKPOINTED)
def test_a_native_run_goes_on_from_its_checkpoint(tmp_path, monkeypatch, request_):
    pg.set_num_threads(1)
    request_ = {"seeds": 3, "grid": {"estimator": ["reg", "alt"]}} | request_
    expected = pg.sweep(**request_)
    with monkeypatch.context() as patch:
        kill_at_checkpoint(patch, 5)
        with pytest.raises(KilledError):
            pg.sweep(**request_, out=tmp_path)
    spent = []
    restore = runs._Run.restore

    def watch(run, state):
        restore(run, state)
        spent.append(run._curves.newly_done())

    monkeypatch.setattr(runs._Run, "restore", watch)
    assert pg.sweep(**request_, out=tmp_path).identical(expected)
    assert spent[0] > 0
    assert not list(tmp_path.glob("checkpoints/*"))


def test_a_checkpoint_serves_a_larger_request_and_a_damaged_one_is_ignored(tmp_path, monkeypatch):
    pg.set_num_threads(1)
    request = {"agent": "ActorCritic", **CHAIN, "steps": 500}
    larger = request | {"grid": {"lr": [2, 0.2, 0.1]}, "seeds": 5}
    for folder in (tmp_path / "whole", tmp_path / "damaged"):
        with monkeypatch.context() as patch:
            kill_at_checkpoint(patch, 3)
            with pytest.raises(KilledError):
                pg.sweep(**request, grid={"lr": [0.1, 0.2]}, seeds=3, out=folder)
        (path,) = folder.glob("checkpoints/*")
        if folder.name == "damaged":
            path.write_bytes(path.read_bytes().replace(b"\xf0\x3f", b"\xf1\x3f"))
        assert pg.sweep(**larger, out=folder).identical(pg.sweep(**larger))
        assert (folder / "blocks" / f"{path.stem}.nc").exists()


def test_an_executor_hands_its_checkpoints_back(tmp_path, monkeypatch):
    request = {"agent": "Reinforce", **CHAIN, "seeds": 4, "steps": 30}
    kill_at_checkpoint(monkeypatch, 5)
    with ThreadPoolExecutor(1) as threads:
        with pytest.raises(KilledError):
            pg.sweep(**request, out=tmp_path, executor=threads)
        assert list(tmp_path.glob("checkpoints/*"))
        assert pg.sweep(**request, out=tmp_path, executor=threads).identical(pg.sweep(**request))


def test_finished_runs_of_a_python_environment_do_not_wait_for_the_rest(tmp_path, monkeypatch):
    pg.set_num_threads(1)
    request = {"agent": "ActorCritic", "env": "CartPole-v1", "episodes": 14}
    request |= {"grid": {"logits_init": [[0, 0], [9, 0]]}, "params": {"lr": 0}, "seeds": 3}
    expected = pg.sweep(**request)
    with monkeypatch.context() as patch:
        kill_at_checkpoint(patch, 1, "accept")
        with pytest.raises(KilledError):
            pg.sweep(**request, out=tmp_path)
    with pytest.warns(UserWarning, match="have not finished"):
        assert pg.load_results(tmp_path)["finished"].any()
    assert pg.sweep(**request, out=tmp_path).identical(expected)


def test_dask_workers_that_join_late_get_work():
    from distributed import Client, LocalCluster

    def pay(_):
        threading.Event().wait(0.02)
        return os.getpid()

    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(n_workers=1, **options) as cluster, Client(cluster) as client:
        threading.Timer(0.5, cluster.scale, [2]).start()
        assert len(set(sweep(pay, seeds=400, steps=1, executor=client))) == 2
        drawn = sweep(DRAWS["random"], executor=client)
    pg.set_num_threads(1)
    assert list(drawn) == list(sweep(DRAWS["random"]))
