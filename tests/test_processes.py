import shutil
import subprocess
import sys

import pytest

SWEEP = 'pg.sweep(pg.ActorCritic, "softpg/Chain-v0", seeds=64, steps=20_000)["final_value"].values.tolist()'


def test_a_threaded_call_works_after_a_fork(python):
    script = """
import os, signal, numpy as np, softpg as pg
pg.set_num_threads(2)
logits = np.random.default_rng(0).normal(size=(2000, 500))
expected = pg.softmax(logits)
if (child := os.fork()) == 0:
    signal.alarm(60)
    os._exit(int(not np.array_equal(pg.softmax(logits), expected)))
print(os.waitpid(child, 0)[1], np.array_equal(pg.softmax(logits), expected))
"""
    assert python(script) == "0 True"


@pytest.mark.parametrize("imports", ["torch, softpg as pg", "softpg as pg, torch"])
def test_beside_pytorch_in_either_order(python, imports):
    script = f"""
import {imports}
logits = torch.randn(2000, 500)
assert torch.allclose(torch.softmax(logits, 1), torch.from_numpy(pg.softmax(logits)))
results = pg.sweep(pg.PPO, "softpg/Chain-v0", params={{"model": "MLP"}}, seeds=4, steps=300)
print(int(results["final_value"].notnull().sum()))
"""
    assert python(script) == "4"


def test_one_processor_means_one_thread(python):
    script = """
import os
os.environ.pop("OMP_NUM_THREADS", None)
os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
import softpg
print(softpg.get_num_threads())
"""
    assert python(script) == "1"


def test_a_sweep_needs_no_main_guard_and_runs_in_a_worker(python):
    script = f"""
import multiprocessing, softpg as pg
pg.set_num_threads(2)
def run():
    return {SWEEP}
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(pool.apply(run) == run())
"""
    assert python(script) == "True"


def test_what_cannot_fit_under_a_memory_cap_is_refused(python):
    script = """
import resource, softpg as pg
resource.setrlimit(resource.RLIMIT_AS, (8 * 10**9, 8 * 10**9))
sweep = lambda: pg.sweep("PPO", "softpg/Chain-v0", seeds=5 * 10**6, steps=100)
for make in (lambda: pg.ActorCritic(5 * 10**8, 3), sweep):
    try:
        make()
    except MemoryError as error:
        print(error)
"""
    table, results = python(script).splitlines()
    assert "would take 16 GB, but this process may use" in table
    assert "would take 12.3 GB" in results


def test_what_nearly_fits_is_refused_at_once_or_works(python):
    script = """
import resource, psutil, softpg as pg
pg.sweep("ActorCritic", "softpg/Bandit-v0", steps=1)
cap = psutil.Process().memory_info().vms + 3 * 10**8
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
pg.set_num_threads(1)
sweep = lambda size: pg.sweep("ActorCritic", "softpg/Bandit-v0", seeds=size // 2400, steps=100)
for make in (lambda size: pg.ActorCritic(size // 32, 3), sweep):
    for size in range(32 * 10**7, 0, -2 * 10**7):
        try:
            make(size)
        except MemoryError as error:
            assert "of that already" in str(error), error
        else:
            print("worked")
            break
"""
    assert python(script).split() == ["worked"] * 2


def test_a_sweep_runs_in_an_executors_worker_and_in_a_thread(python):
    script = f"""
import multiprocessing, softpg as pg
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
def run():
    pg.set_num_threads(2)
    return {SWEEP}
if __name__ == "__main__":
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context) as pool, ThreadPoolExecutor() as threads:
        print(pool.submit(run).result() == threads.submit(run).result() == run())
"""
    assert python(script) == "True"


@pytest.mark.parametrize(
    "files",
    [
        {"cpu.max": "50000 100000"},
        {
            "cpu/cpu.cfs_quota_us": "100000",
            "cpu/cpu.cfs_period_us": "100000",
        },
    ],
    ids=["version 2", "version 1"],
)
def test_a_containers_quota_and_memory_are_honoured(tmp_path, files):
    """The process sees a made-up control group, through a mount that only it has."""
    isolated = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    mount = f"mount --bind {tmp_path} /sys/fs/cgroup"
    if not shutil.which("unshare") or subprocess.run([*isolated, mount]).returncode:
        pytest.skip("mount namespaces are not allowed here")
    limits = dict.fromkeys(["memory.max", "memory/memory.limit_in_bytes"], "1000000000")
    for name, text in (files | limits).items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    code = "import softpg as pg; print(pg.get_num_threads()); pg.ActorCritic(10**8, 3)"
    done = subprocess.run(
        [*isolated, f"unset OMP_NUM_THREADS; {mount} && {sys.executable} -c '{code}'"],
        capture_output=True,
        text=True,
    )
    assert done.stdout == "1\n"
    assert "would take 3.2 GB, but this process may use 1 GB" in done.stderr


ENDLESS = {
    "train": 'pg.train(pg.ActorCritic(5, 2, learners=1000), "softpg/Chain-v0", steps=10**12)',
    "forked sweep": 'pg.sweep("Reinforce", "softpg/Chain-v0", seeds=100, episodes=10**12)',
    "exact values": "mdp.population_values(np.full((10**4, 600, 2), 0.5), np.full(10**4, 0.9))",
}


@pytest.mark.parametrize("call", ENDLESS.values(), ids=ENDLESS)
def test_ctrl_c_stops_a_call_that_would_outlast_the_test(python, call):
    script = f"""
import signal, numpy as np, psutil, softpg as pg
pg.set_num_threads(2)
mdp = pg.FiniteMDP(np.full((600, 2, 600), 1 / 600), np.ones((600, 2)))
signal.signal(signal.SIGALRM, signal.default_int_handler)
signal.alarm(1)
try:
    {call}
except KeyboardInterrupt:
    print(psutil.Process().children())
"""
    assert python(script, timeout=60) == "[]"
