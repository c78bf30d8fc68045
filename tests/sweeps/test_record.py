"""Curves beyond return, against dense linear algebra on agents that were trained alone."""

import concurrent.futures
import json

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from numpy.testing import assert_allclose, assert_array_equal

import softpg as pg
from softpg.sweeps import file, runs
from softpg.sweeps.folder import Folder

EXACT = ["value", "regret", "best_action", "critic_error"]
CHAIN = "softpg/Chain-v0"


@pytest.fixture(autouse=True)
def _in_this_process():
    before = pg.get_num_threads()
    pg.set_num_threads(1)
    yield
    pg.set_num_threads(before)


def tables(seed, states=10, density=0.3):
    rng = np.random.default_rng(seed)
    moves = rng.random((states, 3, states)) * (rng.random((states, 3, states)) < density)
    moves[np.arange(states), :, (np.arange(states) + 1) % states] += 0.2
    legal = rng.random((states, 3)) < 0.7
    legal[:, 0] = True
    return {
        "transitions": moves / moves.sum(axis=2, keepdims=True),
        "rewards": 50 + 20 * rng.normal(size=(states, 3)),
        "start": rng.dirichlet(np.ones(states)),
        "terminated": rng.random((states, 3)) < 0.2,
        "mask": legal,
    }


def by_hand(agent, table, swapped):
    order, legal, gamma = slice(None, None, -1 if swapped else 1), table["mask"], agent.gamma
    states = range(len(legal))
    probs = np.array([agent.probs(s, legal[s, order])[order] for s in states])
    moves = gamma * table["transitions"] * ~table["terminated"][..., None]
    inverse = np.linalg.inv(np.eye(len(legal)) - np.einsum("sa,sat->st", probs, moves))
    values, visits = inverse @ (probs * table["rewards"]).sum(1), table["start"] @ inverse
    best = np.zeros(legal.shape)
    for _ in range(300):
        best = np.where(legal, table["rewards"] + moves @ best.max(1), -np.inf)
    errors = np.array([agent.value(s) for s in states]) - values
    return [
        table["start"] @ values,
        table["start"] @ (best.max(1) - values),
        np.average(probs[states, best.argmax(1)], weights=visits),
        np.average(errors**2, weights=visits) ** 0.5,
    ]


class Mixed(pg.ActorCritic):
    def policy(self, learner, observation):
        return 0.1 + learner.softmax(learner.logits(observation), observation.legal)


@pytest.mark.parametrize(
    ("kind", "params", "unit"),
    [
        (pg.ActorCritic, {}, "steps"),
        (pg.ActorCritic, {"lam": 0.8, "estimator": "alt", "lr": 0.003}, "episodes"),
        (pg.ActorCritic, {"model": pg.MLP((8,))}, "steps"),
        (pg.PPO, {"model": "Linear"}, "steps"),
        (pg.Reinforce, {}, "episodes"),
        (Mixed, {}, "episodes"),
    ],
)
def test_exact_curves(kind, params, unit):
    phases = [tables(0), tables(1)]
    env = pg.Phases([pg.FiniteMDP(**x) for x in phases], steps=100)
    task, budget = {"swap_actions_at": [150, 300]}, 400 if unit == "steps" else 80
    options = {"grid": {"gamma": [0.8, 0.9]}, "params": params, "env_params": task, "seeds": 20}
    options |= {unit: budget, "bins": 4}
    results = pg.sweep(kind, env, record=EXACT, **options)
    assert results.drop_vars(EXACT).equals(pg.sweep(kind, env, **options))
    assert_allclose(results["value"][..., -1], results["final_value"], rtol=1e-6)
    for place in range(4):
        agent = kind(10, 3, seed=11, gamma=0.9, **params)
        steps = pg.train(agent, env, env_params=task, **{unit: budget // 4 * (place + 1)}).steps
        wanted = by_hand(agent, phases[(steps - 1) // 100 % 2], 150 < steps <= 300)
        got = [results[name].values[1, 11, place] for name in EXACT]
        assert_allclose(got, wanted, rtol=1e-5 if "model" in params else 1e-9)
    options |= {"grid": {"gamma": [0.9]}, "seeds": [11]}
    alone = pg.sweep(kind, env, record=EXACT, **options)
    assert alone.equals(results.sel(gamma=[0.9], seed=[11]))


@pytest.mark.parametrize(("states", "density"), [(1, 1), (37, 1), (90, 0.005), (601, 0.002)])
def test_sizes_and_sparsity(states, density):
    table = tables(2, states, density)
    mdp, agent = pg.FiniteMDP(**table), pg.ActorCritic(states, 3, gamma=0.8, seed=0)
    results = pg.sweep(
        "ActorCritic", mdp, params={"gamma": 0.8}, seeds=1, steps=300, bins=1, record=EXACT
    )
    pg.train(agent, mdp, 300)
    assert_allclose([results[x].item() for x in EXACT], by_hand(agent, table, False), atol=1e-9)


def test_a_state_that_never_ends_matters_only_if_it_is_reached():
    moves = np.eye(2)[:, None].repeat(2, axis=1)
    options = {"params": {"gamma": 1}, "seeds": 1, "steps": 4, "bins": 1}
    for start, wanted in enumerate([3, np.nan]):
        ends, rewards = [[1, 1], [0, 0]], [[3, 3], [0, 0]]
        mdp = pg.FiniteMDP(moves, rewards, start, terminated=ends, max_episode_steps=5)
        assert_allclose(pg.sweep("ActorCritic", mdp, record=["value"], **options)["value"], wanted)
    with pytest.raises(ValueError, match=r"regret.*need optimal values.*gamma=1"):
        pg.sweep("ActorCritic", mdp, record=["regret"], **options)


def test_a_vector_copy_is_measured_in_the_task_of_its_own_last_step():
    def chains(num_envs):
        return gymnasium.make_vec(CHAIN, num_envs, swap_actions_at=[20, 60])

    params = {"lr": 0, "logits_init": [0, 1], "critic": "exact"}
    results = pg.sweep("ActorCritic", chains, params=params, steps=60, bins=3, record=EXACT)
    before, *after = results["best_action"].values.T
    assert_allclose([before, *(1 - x for x in after)], 1 / (1 + np.exp(-1)))
    assert_allclose(results["final_value"], results["value"][:, -1])
    assert not results["critic_error"].any()
    assert json.loads(results.changes) == [{"where": {}, "steps": [20]}]


class Counter(gymnasium.Env):
    """Its episodes' lengths differ between seeds, and its info repeats the reward."""

    observation_space = action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {"paid": 1e6}

    def step(self, action):
        reward, ended = self.np_random.normal(), bool(self.np_random.random() < 0.3)
        return 0, reward, ended, False, {"paid": reward} | ({"end": {"code": 7}} if ended else {})


@pytest.mark.parametrize("budget", [{"steps": 120}, {"episodes": 12}])
@pytest.mark.parametrize("mode", [None, *AutoresetMode])
def test_info(mode, budget):
    def vector(num_envs):
        return SyncVectorEnv([Counter] * num_envs, autoreset_mode=mode)

    env, record = vector if mode else Counter, ["info.paid", "info.end.code"]
    results = pg.sweep("ActorCritic", env, seeds=4, bins=3, record=record, **budget)
    assert_allclose(results["info.paid"], results["reward"])
    assert (results["info.end.code"] == 7).all()


def right(agent):
    agent.act(np.full(agent.learners, 2))
    return agent.probs(np.full(agent.learners, 2))[:, 1]


def test_a_function_sees_each_learner_and_changes_nothing():
    options = {"grid": {"lr": [0.1, 1]}, "seeds": 20, "episodes": 40, "bins": 2}
    results = pg.sweep("Reinforce", CHAIN, record=[right, {"rate": lambda x: x.lr}], **options)
    assert results.drop_vars(["right", "rate"]).equals(pg.sweep("Reinforce", CHAIN, **options))
    assert (results["rate"] == results["lr"]).all()
    agent = pg.Reinforce(5, 2, lr=1, seed=13)
    for wanted in results["right"].values[1, 13]:
        pg.train(agent, CHAIN, episodes=20, reset=False)
        assert agent.probs(2)[1] == wanted


@pytest.mark.parametrize(
    ("env", "arguments", "message"),
    [
        (CHAIN, {"record": ["regrets"]}, "Did you mean 'regret'"),
        (CHAIN, {"record": 3}, "list of names"),
        (CHAIN, {"record": ["value", "value"]}, "twice"),
        (CHAIN, {"record": [{"reward": right}]}, "cannot be called"),
        (CHAIN, {"record": [{"lr": right}], "grid": {"lr": [1]}}, "in record and in the grid"),
        (CHAIN, {"record": [lambda agent: agent.weights.mean()]}, "a number for each learner"),
        (CHAIN, {"record": ["info.x"]}, "runs natively"),
        (CHAIN, {"record": ["critic_error"], "params": {"critic": None}}, "critic is None"),
        (CHAIN, {"record": ["critic_error"], "params": {"average_reward": True}}, "discounted"),
        ("softpg/CartPole-v0", {"record": ["value"]}, "needs a finite MDP"),
        (Counter, {"record": ["info.end"]}, "must be one number"),
    ],
)
def test_errors(env, arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        pg.sweep("ActorCritic", env, steps=30, seeds=1, **arguments)


def test_an_entry_that_never_comes_is_told_of():
    with pytest.warns(UserWarning, match="no step's info had"):
        pg.sweep("ActorCritic", Counter, steps=5, seeds=2, record=["info.payed"])


def test_a_folder_resumes_and_knows_its_record(tmp_path, monkeypatch):
    options = {"seeds": 40, "episodes": 200, "bins": 20, "record": EXACT}
    wanted, write = pg.sweep("Reinforce", CHAIN, **options), Folder.checkpoint

    def stop_midway(folder, block, state):
        if np.isfinite([*(x for name, x in state.items() if x.shape == (40, 20))][-1][:, 9]).any():
            write(folder, block, state)
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(runs, "CHECKPOINT_SECONDS", 0)
        patch.setattr(Folder, "checkpoint", stop_midway)
        with pytest.raises(KeyboardInterrupt):
            pg.sweep("Reinforce", CHAIN, out=tmp_path, **options)
    assert Folder(tmp_path).checkpoints.paths()
    options["record"] = EXACT[::-1]
    assert pg.sweep("Reinforce", CHAIN, out=tmp_path, **options).identical(wanted)
    with pytest.raises(ValueError, match=r"record is .* there, but not given here"):
        pg.sweep("Reinforce", CHAIN, out=tmp_path, **options | {"record": None})


def test_a_file_in_shards_and_on_an_executor(tmp_path):
    (tmp_path / "turning_task.py").write_text(
        "import softpg as pg\n"
        "arms = [pg.FiniteMDP([[[1.0], [1.0]]], [x]) for x in ([0, 1], [1, 0])]\n"
        "task = pg.Phases(arms, steps=10)\n"
        "def first(agent):\n"
        "    return agent.weights[:, 0, 0]\n"
    )
    (tmp_path / "study.toml").write_text(
        'agent = "ActorCritic"\nenv = "turning_task:task"\nseeds = 4\nsteps = 60\nbins = 6\n'
        'record = ["regret", "turning_task:first"]\ngrid = { "env.steps" = [20, 45, 60] }\n'
    )
    request, out = file.read(tmp_path / "study.toml"), tmp_path / "out"
    pg.sweep(**request, out=out, shard=(0, 2))
    with concurrent.futures.ThreadPoolExecutor(1) as executor:
        pg.sweep(**request, out=out, shard=(1, 2), executor=executor)
    results = pg.load_results(out, everything=True)
    assert results.identical(pg.sweep(**request))
    assert_array_equal(results["first"][2, :, -1] < 0, True)
    assert json.loads(results.changes) == [
        {"where": {"env.steps": 20}, "steps": [20, 40]},
        {"where": {"env.steps": 45}, "steps": [45]},
    ]
    with pytest.raises(ValueError, match="different experiment"):
        pg.sweep(**request | {"record": ["regret", {"first": lambda agent: agent.lr}]}, out=out)
    with pytest.raises(ValueError, match="different experiment"):
        pg.sweep(**request | {"env": pg.Phases(request["env"].mdps[::-1], 10)}, out=out)
