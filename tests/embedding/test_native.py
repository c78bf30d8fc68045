"""C and C++ programs, built against the installed package."""

import json
import subprocess
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose

import softpg as pg

HERE = Path(__file__).parent
FIXTURES = HERE.parent / "fixtures"
MIXED = spaces.Tuple([spaces.Box(0, 1, (2,)), spaces.Discrete(3, start=-1)])


def build(source, folder):
    for command in (
        ["-S", source, "-B", folder, f"-Dsoftpg_DIR={pg.get_cmake_dir()}"],
        ["--build", folder],
    ):
        done = subprocess.run(["cmake", *command], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
    return folder


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    return build(HERE / "programs", tmp_path_factory.mktemp("programs"))


def replay(programs, path, steps=()):
    text = "\n".join(" ".join(map(str, step)) for step in steps)
    return subprocess.run([programs / "replay", path], input=text, capture_output=True, text=True)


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


def test_no_step_allocates_and_errors_are_thrown(programs):
    printed = subprocess.check_output(
        [programs / "allocations", FIXTURES / "policy-1.bin"], text=True
    ).splitlines()
    assert printed[0] == "0 100"
    assert "got -1" in printed[1]
    assert "NULL" in printed[2]
    assert (Path(pg.get_include()) / "softpg/softpg.h").exists()


def test_the_example_simulator_learns_and_adapts(tmp_path):
    printed = subprocess.check_output(
        [build(HERE.parents[1] / "examples/cpp_simulator", tmp_path) / "signals"], text=True
    )
    at_first, learned, adapted = (float(line.split()[-1]) for line in printed.splitlines())
    assert max(learned, adapted) < at_first / 2
