"""C and C++ programs, built against the installed package."""

import itertools
import json
import subprocess
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces
from native_programs import assert_follows, build, replay
from numpy.testing import assert_allclose
from transitions import MODELS, UNBOUNDED, transitions

import softpg as pg

HERE = Path(__file__).parent
FIXTURES = HERE.parent / "fixtures"
MIXED = spaces.Tuple([spaces.Box(0, 1, (2,)), spaces.Discrete(3, start=-1)])


@pytest.mark.parametrize(
    ("space", "model"),
    [(spaces.MultiDiscrete([2, 3]), "Tabular"), (MIXED, pg.Tiles(3, 5)), (MIXED, "Linear")],
    ids=str,
)
def test_an_exported_policy_runs_and_learns_as_in_python(programs, tmp_path, rng, space, model):
    agent = pg.ActorCritic(space, 3, model=model, estimator="guarded", lr=0.3, seed=0)
    space.seed(0)
    steps, expected = [], []
    for number, reward in enumerate(rng.normal(size=200)):
        if number == 100:
            agent.export(tmp_path / "policy")
        observation = space.sample()
        expected.append([*agent.probs(observation), agent.value(observation)])
        steps.append(
            [*np.hstack(observation).tolist(), agent.act(observation), reward - expected[-1][-1]]
        )
        agent.observe(reward, None, True)
    printed = replay(programs, tmp_path / "policy", steps[100:]).stdout
    assert_allclose(np.loadtxt(printed.splitlines()), expected[100:], atol=1e-12)


@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.parametrize(("age", "unit"), [(0, 1e-4), (75, 1e4)])
def test_a_default_export_learns_as_in_python(programs, tmp_path, rng, kind, age, unit):
    space, model = MODELS[kind]
    agent = pg.ActorCritic(space, 3, model=model, seed=0)
    list(transitions(agent, rng, age, unit))
    agent.export(tmp_path / "policy")
    steps = list(transitions(agent, rng, 300, unit))
    assert np.ptp([x.probs for x in steps], axis=0).max() > 1e-3
    assert_follows(programs, tmp_path / "policy", steps, unit, 1e-6 if "net" in kind else 1e-9)


@pytest.mark.parametrize("kind", ["tiles", "network"])
def test_a_frozen_export_never_changes(programs, tmp_path, rng, kind):
    space, model = MODELS[kind]
    agent = pg.ActorCritic(space, 3, model=model, seed=0)
    list(transitions(agent, rng, 50))
    agent.frozen = True
    agent.export(path := tmp_path / "policy")
    assert_follows(programs, path, steps := list(transitions(agent, rng, 50, 1e3)), 1)
    printed = replay(programs, path, [[*x.here, 0, x.reward] for x in steps]).stdout
    assert_allclose(np.loadtxt(printed.splitlines()), [[*x.probs, x.value] for x in steps])


@pytest.mark.parametrize("kind", ["tiles", "one-hot network"])
def test_one_learner_of_a_population_exports(tmp_path, rng, kind):
    space, model = MODELS[kind]
    alone = pg.ActorCritic(space, 3, model=model, seed=4)
    many = pg.ActorCritic(space, 3, model=model, learners=6, seed=range(6))
    for step in transitions(alone, rng, 40):
        here, there = (
            (np.tile(x[:2], (6, 1)), np.full(6, int(x[2])), np.full(6, int(x[3])))
            for x in (step.here, step.there)
        )
        many.act(here)
        many.observe(step.reward, there, step.terminated, elapsed=step.elapsed)
    alone.export(tmp_path / "alone")
    many.export(tmp_path / "many", learner=4)
    assert (tmp_path / "alone").read_bytes() == (tmp_path / "many").read_bytes()


def test_tables_need_no_file(programs):
    in_parts, whole, new, *errors = subprocess.check_output(programs / "tables", text=True).split(
        "\n"
    )
    assert float(in_parts) == float(whole) > 0.9
    assert 0.9 < float(new) < 0.999
    for error, words in zip(errors, ["statistics", "states", "lr", "gamma", ""], strict=True):
        assert words in error


@pytest.mark.parametrize("name", ["tiles", "network"])
def test_format_2_still_opens(programs, name):
    expected = json.loads((FIXTURES / "expected-policies-2.json").read_text())[name]
    printed = replay(programs, FIXTURES / f"policy-2-{name}.bin", [[5e4, -0.01, 0, 0]]).stdout
    assert_allclose(np.array(printed.split(), float), expected, rtol=1e-5)


def test_format_1_still_opens(programs):
    printed = replay(programs, FIXTURES / "policy-1.bin", [[0.3, -0.4, 0, 0]]).stdout.split()
    assert_allclose(
        np.array(printed[:3], float), json.loads((FIXTURES / "expected.json").read_text())["probs"]
    )


def test_errors_are_returned(programs, tmp_path, rng):
    def error(path, *steps):
        done = replay(programs, path, steps)
        assert done.returncode == 1
        return done.stderr

    good, damaged = FIXTURES / "policy-1.bin", tmp_path / "damaged"
    assert "observation[1] must be finite" in error(good, [0, "nan", 0, 0])
    assert "action 3 is out of range" in error(good, [0, 0, 3, 0])
    assert "not finite" in error(good, [0, 0, 0, "inf"])
    assert "cannot open" in error(tmp_path / "missing")
    data = good.read_bytes()
    for place in [*range(0, 112, 4), *rng.integers(len(data), size=10)]:
        for broken in (
            data[:place],
            data[:place] + bytes([data[place] ^ 0x40]) + data[place + 1 :],
        ):
            damaged.write_bytes(broken)
            assert any(
                words in error(damaged) for words in ("is damaged", "not a policy", "newer softpg")
            )


@pytest.mark.parametrize(
    ("model", "average"),
    [(None, False), *itertools.product(["Tiles", "Linear", "MLP", pg.MLP((1100,))], [False, True])],
    ids=str,
)
def test_no_step_allocates_and_errors_are_thrown(programs, tmp_path, model, average):
    path = FIXTURES / "policy-1.bin"
    if model is not None:
        agent = pg.ActorCritic(UNBOUNDED, 3, model=model, average_reward=average)
        agent.export(path := tmp_path / "policy")
    printed = subprocess.check_output([programs / "allocations", path], text=True).splitlines()
    assert printed[0] == "0 100"
    assert "got -1" in printed[1]
    assert "NULL" in printed[2]
    assert "uniforms must be in [0, 1), got -0.5" in printed[3]
    assert "another policy" in printed[4]
    assert (Path(pg.get_include()) / "softpg/softpg.h").exists()


def test_the_example_simulator_learns_and_adapts(tmp_path):
    printed = subprocess.check_output(
        [
            build(HERE.parents[1] / "examples/cpp_simulator", tmp_path) / "signals",
            tmp_path / "kept",
        ],
        text=True,
    )
    at_first, learned, adapted = (float(line.split()[-1]) for line in printed.splitlines())
    assert max(learned, adapted) < at_first / 2
    assert -at_first < pg.load(tmp_path / "kept").average_reward < 0
