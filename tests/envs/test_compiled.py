"""CompiledEnv. Each set of functions takes Numba a while, so the tests share a few."""

import copy
import math
import pickle
import sys
import warnings

import cloudpickle
import loky
import numba
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env
from scipy import stats

import softpg as pg
from softpg import cli
from softpg._engine import buffers, streams
from softpg.envs import CompiledTask, Simulator, Table
from softpg.envs.compiler import programs
from softpg.sweeps import runs, workers
from softpg.sweeps.folder import Folder

MOVES = [-1, 0, 1]


@numba.njit(fastmath=True)
def pick(values, index):
    return values[index]


def clipped(x, low=0.0):
    return max(low, x)


def start(state, rng, params):
    state[0] = 0.1 + 0.2 * rng.random()
    state[1] += 1


def walk(state, action, rng, params):
    noise = rng.uniform(-0.05, 0.05)
    state[0] = clipped(state[0] + params.speed * MOVES[action] + noise)
    return math.sin(state[0]) - pick(params.costs, action), state[0] >= 0.7


def look(state, out, params):
    out[0] = state[0]


def allowed(state, out, params):
    out[0], out[1], out[2] = state[0] > 0.2, True, True


PARAMS = {"speed": 0.1, "costs": [0.5, 1.0, 0.25]}
WALK = pg.CompiledEnv(start, walk, spaces.Box(0, 0.7, (1,)), 3, 2, look, allowed, PARAMS, 12)
SWEEP = {"agent": "ActorCritic", "env": WALK, "seeds": 3, "steps": 200, "bins": 4}


class Xoroshiro:
    """Blackman and Vigna's generator, in Python's integers."""

    def __init__(self, words):
        self.words = [int(word) for word in words]

    def random(self):
        def rotate(x, bits):
            return (x % 2**64 << bits | x % 2**64 >> 64 - bits) % 2**64

        a, b = self.words
        self.words = rotate(a, 49) ^ a ^ b ^ ((a ^ b) << 21) % 2**64, rotate(a ^ b, 28)
        return ((rotate(a + b, 17) + a) % 2**64 >> 12) / 2**52

    def uniform(self, low, high):
        return low + (high - low) * self.random()


def simulated(task, count):
    batch = buffers.Batch(count, buffers.row(count, bool, True), None, count)
    transition = buffers.Transition(batch, 1, buffers.row(count, np.int32), 3)
    transition.final_mask = buffers.rows(3, count, bool)
    simulator = Simulator(task, transition, streams.from_seed(5, count))
    simulator.restart()
    return simulator, transition


@pytest.mark.parametrize("swap", [None, 9])
def test_each_copy_does_what_python_does_bit_for_bit(rng, swap):
    count, params = 141, type("Params", (), {"speed": 0.125, "costs": np.array(PARAMS["costs"])})
    simulator, got = simulated(CompiledTask(WALK, {"speed": 0.125, "swap_actions_at": swap}), count)
    rngs = [Xoroshiro(words) for words in streams.from_seed(5, count).T]
    states, ages, clocks, ends = np.zeros((count, 2)), [0] * count, [0] * count, np.zeros(2)
    plain_walk = type(walk)(walk.__code__, globals() | {"pick": pick.py_func})

    def order(i):
        return [2, 1, 0] if swap and clocks[i] >= swap else [0, 1, 2]

    def mask(i):
        return np.array([states[i, 0] > 0.2, True, True])[order(i)].tolist()

    for i in range(count):
        start(states[i], rngs[i], params)
    for _ in range(30):
        got.actions[:], got.active[:] = rng.integers(3, size=count), rng.random(count) < 0.9
        simulator.step()
        assert not (got.rewards.astype(bool) | got.terminated | got.truncated)[~got.active].any()
        for i in np.flatnonzero(got.active):
            reward, terminated = plain_walk(states[i], order(i)[got.actions[i]], rngs[i], params)
            ages[i], clocks[i] = ages[i] + 1, clocks[i] + 1
            flags = terminated, ages[i] == 12
            assert (got.rewards[i], got.terminated[i], got.truncated[i]) == (reward, *flags)
            assert got.next_observations[0, i] == states[i, 0]
            if flags == (False, True):
                assert got.final_mask[:, i].tolist() == mask(i)
            if any(flags):
                start(states[i], rngs[i], params)
                ages[i], ends = 0, ends + flags
            assert (got.observations[0, i], got.mask[:, i].tolist()) == (states[i, 0], mask(i))
        assert np.array_equal(simulator.state.T, states)
    assert ends.min() > 20


@pytest.mark.parametrize("swap", [None, 1])
def test_a_table_gives_the_mask_before_its_reset(swap):
    mask = np.array([[1, 1, 0], [1, 0, 0], [0, 1, 1]], bool)
    transitions = np.broadcast_to([0, 0.5, 0.5], (3, 3, 3))
    mdp = pg.FiniteMDP(transitions, np.zeros((3, 3)), mask=mask, max_episode_steps=1)
    simulator, got = simulated(Table.make(mdp, swap_actions_at=swap), 21)
    simulator.step()
    shown = mask[:, ::-1] if swap else mask
    assert np.array_equal(got.final_mask.T, shown[got.next_observations[0].astype(int)])
    assert (shown[0] == got.mask.T).all()


@pytest.mark.parametrize("learners", [None, 3])
def test_an_agent_learns(learners):
    agent = pg.ActorCritic(WALK.observation_space, 3, learners=learners, seed=0)
    history = pg.train(agent, WALK, episodes=1500, env_params={"costs": [2, 2, 1]})
    lengths = [history.lengths] if learners is None else history.lengths
    assert all(
        5 < each[-200:].mean() < 6.5 for each in lengths
    )  # Always right: 0.5 / 0.1, rounded up.


def test_a_run_does_not_depend_on_its_neighbours_or_workers(monkeypatch):
    request = SWEEP | {"steps": None, "episodes": 20}
    alone = pg.sweep(**request | {"seeds": [37]}, env_params={"speed": 1})
    monkeypatch.setattr(programs, "_compile", None)  # Other values need no other code.
    monkeypatch.setattr(workers, "_WORTH_WORKERS", 0)
    pg.set_num_threads(2)
    grid = {"env.speed": [0.05, 1], "env.costs": [PARAMS["costs"], [1, 2, 3, 4]]}
    together = pg.sweep(**request | {"seeds": 70}, grid=grid)["reward"]
    assert np.array_equal(together[1, 0, 37], alone["reward"][0])
    assert len(np.unique(together.mean(["seed", "episode"]))) == 4


def test_threads_change_nothing():
    def rewards(threads):
        pg.set_num_threads(threads)
        simulator, transition = simulated(CompiledTask(WALK, {}), 20_000)
        simulator.step()
        return transition.rewards

    assert np.array_equal(rewards(1), rewards(2))


def test_it_is_sent_as_plain_functions():
    with loky.ProcessPoolExecutor(1) as executor:
        assert pg.sweep(**SWEEP, executor=executor).identical(pg.sweep(**SWEEP))
    assert b"softpg.envs.compiler" not in cloudpickle.dumps(WALK)


def test_a_run_goes_on_from_its_checkpoint(tmp_path, monkeypatch):
    write, restore, restored = Folder.checkpoint, runs._Run.restore, []

    def write_and_die(*arguments):
        write(*arguments)
        raise KeyboardInterrupt

    monkeypatch.setattr(runs, "CHECKPOINT_SECONDS", 0)
    with monkeypatch.context() as patch:
        patch.setattr(Folder, "checkpoint", write_and_die)
        with pytest.raises(KeyboardInterrupt):
            pg.sweep(**SWEEP, out=tmp_path)
    monkeypatch.setattr(runs._Run, "restore", lambda *given: restored.append(restore(*given)))
    assert pg.sweep(**SWEEP, out=tmp_path).identical(pg.sweep(**SWEEP))
    assert restored


def test_edits_take_effect_and_a_folder_notices_them(tmp_path, monkeypatch):
    before = pg.sweep(**SWEEP, out=tmp_path)
    other = pg.CompiledEnv(
        start, walk, WALK.observation_space, 3, 2, look, allowed, PARAMS | {"speed": 0.2}, 12
    )
    with pytest.raises(ValueError, match="env is not as it was"):
        pg.sweep(**SWEEP | {"env": other}, out=tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(clipped, "__code__", (lambda x, low: low).__code__)
        with pytest.raises(ValueError, match="clipped is not as it was"):
            pg.sweep(**SWEEP, out=tmp_path)
    assert pg.sweep(**SWEEP, out=tmp_path).identical(before)
    monkeypatch.setitem(globals(), "MOVES", [1, 0, -1])
    with pytest.raises(ValueError, match="MOVES is not as it was"):
        pg.sweep(**SWEEP, out=tmp_path)
    assert not np.array_equal(pg.sweep(**SWEEP)["reward"], before["reward"])


def test_the_commands_find_it_by_name(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "walk.pickle").write_bytes(cloudpickle.dumps(WALK))
    source = "import pathlib, pickle\nenv = pickle.loads(pathlib.Path('walk.pickle').read_bytes())"
    (tmp_path / "own_walk.py").write_text(source)
    study = 'agent = "ActorCritic"\nenv = "own_walk:env"\nseeds = 3\nsteps = 200\nbins = 4\n'
    (tmp_path / "study.toml").write_text(study + "[grid]\nenv.speed = [0.1, 0.2]")
    assert cli.main(["train", "own_walk:env", "--steps", "500"]) == 0
    assert "Mean return" in capsys.readouterr().out
    assert cli.main(["sweep", "study.toml", "--out", "results"]) == 0
    assert np.array_equal(pg.load_results("results")["reward"][0], pg.sweep(**SWEEP)["reward"])


def test_as_one_gymnasium_environment():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        check_env(WALK.make(speed=0.0))
    env = WALK.make(speed=0.0, max_episode_steps=2)
    env.reset(seed=1)
    for episode in range(1, 30):
        assert env.state[1] == episode  # An episode is reset once.
        env.step(1)
        observation, _, terminated, truncated, info = copy.deepcopy(env).step(1)
        assert env.step(1)[0] == observation
        assert (terminated, truncated) == (False, True)
        assert info["action_mask"].tolist() == [observation[0] > 0.2, 1, 1]
        observation, info = env.reset()
        assert info["action_mask"].tolist() == [observation[0] > 0.2, 1, 1]


def test_as_a_vector_environment():
    vector, single = WALK.make_vec(4), WALK.make()
    vector.reset(seed=[int(np.random.default_rng(3).integers(2**63))] * 4)
    single.reset(seed=3)
    ended = False
    for action in [1] * 14 + [2] * 14:
        observations, rewards, terminated, truncated, infos = vector.step(np.full(4, action))
        if ended:
            (observation, info), reward, ended = single.reset(), 0, False
        else:
            observation, reward, *flags, info = single.step(action)
            ended = any(flags)
        assert (observations[2], rewards[2], terminated[2] | truncated[2]) == (
            observation,
            reward,
            ended,
        )
        assert np.array_equal(infos["action_mask"][2], info["action_mask"])


def draw(state, action, rng, params):
    state[0], state[1], state[2] = rng.normal(1, 2), rng.exponential(3), rng.uniform(high=2)
    state[3], state[4] = rng.integers(7), rng.integers(-1, 1, endpoint=True)
    state[5], state[6] = rng.integers(3 * 2**61), rng.poisson(lam=2.0)
    state[7], state[39] = rng.random(2)[1], state[39] + 1
    return action, 0


def test_distributions_on_a_large_state_in_several_parts():
    parts = spaces.Dict(a=spaces.Box(-np.inf, np.inf, (3, 13), float), b=spaces.Discrete(3))
    env = pg.CompiledEnv(lambda state, rng, params: None, draw, parts, spaces.Discrete(2, start=-5))
    vector = env.make_vec(3000)
    vector.reset(seed=0)
    observations, rewards, *_ = vector.step(np.full(3000, -4))
    assert (rewards == -4).all()
    assert (observations["b"] == 1).all()
    draws = observations["a"].reshape(3000, -1).T
    laws = {0: stats.norm(1, 2), 1: stats.expon(0, 3), 2: stats.uniform(0, 2), 7: stats.uniform()}
    for row, law in (laws | {5: stats.uniform(0, 3 * 2.0**61)}).items():
        assert stats.kstest(draws[row], law.cdf).pvalue > 1e-3
    for row, law in {3: stats.randint(0, 7), 4: stats.randint(-1, 2), 6: stats.poisson(2)}.items():
        values = np.arange(-2, 12)
        assert np.allclose((draws[row] == values[:, None]).mean(1), law.pmf(values), atol=0.025)
    single = pickle.loads(cloudpickle.dumps(env.make()))
    assert single.reset(seed=0)[0] in parts


def faulty_reset(state, rng, params):
    state[0] = 3 if params.fault == 1 else 0


def faulty_step(state, action, rng, params):
    fault = params.fault if rng.random() < params.chance else 0
    if fault == 2:
        state[action + 1] = 0
    if fault == 3:
        raise OverflowError("the tank is full at", state[0] + 7)
    state[0] = 0.5 if fault == 4 else 1 if fault >= 9 else 0
    if fault == 5:
        state[0] = np.nan
    reward = pick(params.table, -3 if fault == 6 else 0) / (fault - 7)
    return np.nan if fault == 8 else reward, fault == 5


def faulty_legal(state, out, params):
    out[2 if state[0] and params.fault == 9 else 0] = state[0] == 0


FAULTY = pg.CompiledEnv(
    faulty_reset,
    faulty_step,
    2,
    2,
    legal=faulty_legal,
    params={"fault": 0, "chance": 1.0, "table": [1, 2]},
)
FAULTS = [
    (ValueError, "after reset is outside observation_space: entry 0 .* from 0 to 1, got 3.0"),
    (IndexError, r"step raised IndexError: .* state \(1,\)"),
    (OverflowError, "step raised OverflowError: .*the tank is full at.*7"),
    (ValueError, "after step is outside .* a whole number .* got 0.5"),
    (ValueError, "after step is outside .* got nan"),
    (IndexError, r"step raised IndexError: .* params.table \(2,\)"),
    (ZeroDivisionError, "step raised ZeroDivisionError"),
    (ValueError, "step must return a finite reward, got nan"),
    (IndexError, r"legal raised IndexError: .* out \(2,\)"),
    (ValueError, "legal leaves no legal action"),
]


@pytest.mark.parametrize(("fault", "expected"), list(enumerate(FAULTS, 1)))
def test_a_fault_is_named(fault, expected):
    agent = pg.ActorCritic(2, 2, learners=40, seed=0)
    with pytest.raises(expected[0], match=expected[1]):
        pg.train(agent, FAULTY, steps=100, env_params={"fault": fault, "chance": 0.01})


def test_only_a_terminal_observation_may_overshoot():
    env = WALK.make(speed=5.0)
    env.reset(seed=0)
    assert env.step(2)[0] > 5
    env = WALK.make(speed=0.0)
    env.reset(seed=0)
    bounds = env.task.binder(env._copies.transition, env.simulator.state).keywords
    assert 0.7 < bounds["high"][0] < 0.7 + 1e-7  # As a float32, 0.7 is 0.69999999.
    narrow = pg.CompiledEnv(start, walk, spaces.Box(0, 0.4, (1,)), 3, 2, look, allowed, PARAMS)
    with pytest.raises(ValueError, match=r"after step .* finite number from 0 to 0\.4"):
        pg.train(pg.ActorCritic(narrow.observation_space, 3, seed=0), narrow, steps=1000)


def test_the_healthy_runs_of_a_sweep_finish():
    request = SWEEP | {"env": FAULTY, "seeds": 12}
    with pytest.raises(IndexError, match="stopped the run with seed=") as caught:
        pg.sweep(**request, env_params={"fault": 2, "chance": 0.003})
    results, healthy = caught.value.results, pg.sweep(**request)
    finished = results["finished"].values
    assert 0 < finished.sum() < 12
    assert np.array_equal(results["reward"][finished], healthy["reward"][finished])


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda s, a, rng, p: (vars(), False), "cannot compile step: .*vars"),
        (
            lambda s, a, rng, p: (p.falt, False),
            "(?s)cannot compile step: .*'falt'.*params has fault",
        ),
        (lambda s, a, rng, p: (s[s[0]], False), "(?s)cannot compile step: .*must be an integer"),
        (lambda s, a, rng, p: 1.0, r"step must return \(reward, terminated\).* got float64"),
        (lambda s, a, rng, p: (False, -1), "step must return"),
        (lambda s, a, rng, p: (np.random.random(), False), "step draws from np.random"),  # noqa: NPY002
        (lambda s, a: (0, 0), r"step must be a plain function of \(state, action, rng, params\)"),
    ],
)
def test_a_function_that_cannot_serve(step, message):
    with pytest.raises(TypeError, match=message):
        pg.CompiledEnv(faulty_reset, step, 2, 2, params={"fault": 0}).make()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"state_size": 3}, "state_size is 3, .* pass observe"),
        ({"params": {"a b": 1}}, "params.NAME"),
        ({"params": {"name": "text"}}, "params.name must be a number or numbers"),
        ({"params": {"max_episode_steps": 1}}, "an option of softpg's own"),
        ({"max_episode_steps": 0}, "max_episode_steps must be at least 1"),
    ],
)
def test_bad_arguments(change, message):
    with pytest.raises((TypeError, ValueError), match=message):
        pg.CompiledEnv(start, walk, 2, 2, **change)


def test_a_state_that_is_replaced_would_be_lost():
    def reset(state, rng, params):
        state += 1

    def step(s, action, rng, params):
        s = s + action
        return s[0], False

    with pytest.raises(TypeError, match=r"step assigns to the name s, .* write s\[:\] ="):
        pg.CompiledEnv(reset, step, 2, 2)


def test_bad_options_and_no_numba(monkeypatch):
    with pytest.raises(ValueError, match="Did you mean 'speed'"):
        pg.sweep(**SWEEP, grid={"env.sped": [1]})
    with pytest.raises(ValueError, match=r"params\.costs must be an array of 1 dimension"):
        WALK.make(costs=1)
    monkeypatch.setitem(sys.modules, "numba", None)
    with pytest.raises(ModuleNotFoundError, match=r"CompiledEnv needs numba.*\[numba\]"):
        pg.CompiledEnv(start, walk, 2, 2)
