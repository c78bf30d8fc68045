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
    assert "would take 12 GB" in results
