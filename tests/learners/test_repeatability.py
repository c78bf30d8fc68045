"""A learner's bits depend on its seed and options, and on nothing around it."""

import gymnasium
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import softpg as pg
from names import TAXI
from softpg.rollout import packing

CASES = [
    ("softpg/Bandit-v0", {"critic": "exact"}),
    ("softpg/Chain-v0", {"entropy": 0.1}),
    ("softpg/MountainCar-v0", {}),
    ("softpg/Acrobot-v0", {"model": pg.Tiles(2, 3)}),
    ("softpg/CartPole-v0", {}),
    (TAXI, {}),
]
MODELS = [pg.Tiles(2, 3), pg.Linear(), pg.MLP([4])]
each_agent = pytest.mark.parametrize("agent_type", [pg.ActorCritic, pg.Reinforce, pg.PPO])


def spaces_of(name):
    env = gymnasium.make(name)
    return env.observation_space, env.action_space


@each_agent
@pytest.mark.parametrize(
    ("env", "options", "names"),
    [(*case, ["reg", "alt", "guarded"]) for case in CASES]
    + [(*case, ["default"] * 3) for case in CASES[:3] + CASES[5:]]
    + [("softpg/CartPole-v0", {"model": "Linear", "normalize": True}, ["default", "alt", "reg"])],
)
def test_alone_in_a_population_and_in_a_sweep(agent_type, env, options, names):
    lrs, estimators, count = np.linspace(0.001, 0.02, 21), names * 7, 21
    population = agent_type(
        *spaces_of(env), learners=count, seed=range(count), lr=lrs, estimator=estimators, **options
    )
    history = pg.train(population, env, steps=2100)
    for index in (0, 7, 20):
        own = {"lr": lrs[index], "estimator": estimators[index], **options}
        alone = agent_type(*spaces_of(env), seed=index, **own)
        assert_array_equal(pg.train(alone, env, steps=2100).returns, history.returns[index])
        assert_array_equal(alone.weights, population.weights[index])
        assert alone.weights.any()
    episodes = len(history.returns[20])  # The first few come before any of PPO's updates.
    swept = pg.sweep(agent_type, env, params=own, seeds=[3, 20], episodes=episodes, bins=episodes)
    assert_array_equal(swept["episode_return"].sel(seed=20), history.returns[20])
    # Where every episode lasts to the time limit, only the entropy shows what was learned.
    by_itself = pg.sweep(agent_type, env, params=own, seeds=[20], episodes=episodes, bins=episodes)
    assert_array_equal(swept["entropy"].sel(seed=20), by_itself["entropy"][0])


@each_agent
@pytest.mark.parametrize("normalize", [False, True])
def test_any_thread_count(agent_type, normalize):
    options = {"rollout_steps": 6, "epochs": 2, "minibatches": 2} if agent_type is pg.PPO else {}
    # Under normalize, a reward that has never varied would teach nothing.
    options |= {"model": "Linear", "normalize": normalize, "critic_init": 5 * normalize}

    def weights(threads):
        pg.set_num_threads(threads)
        agent = agent_type(*spaces_of("softpg/CartPole-v0"), learners=40_001, seed=0, **options)
        pg.train(agent, "softpg/CartPole-v0", steps=14)
        assert agent.weights.any(axis=(1, 2)).all()
        return agent.weights

    assert_array_equal(weights(1), weights(3))


@each_agent
def test_any_workers_blocks_and_neighbours(agent_type):
    def run(workers, lrs, seeds):
        pg.set_num_threads(workers)
        grid = {"estimator": ["default", "reg", "guarded"], "lr": lrs}
        return pg.sweep(agent_type, "softpg/Chain-v0", grid=grid, seeds=seeds, steps=500)

    whole = run(3, [0.1, 0.5, 1.0], 700)
    assert whole.identical(run(1, [0.1, 0.5, 1.0], 700))
    assert whole.sel(lr=[0.5], seed=[699, 5]).identical(run(1, [0.5], [699, 5]))


@each_agent
def test_act_and_observe_in_a_population(rng, agent_type):
    population = agent_type((2,), 3, learners=11, seed=range(11), lr=0.1)
    alone = agent_type((2,), 3, seed=9, lr=0.1)
    for observations, rewards, ends in zip(
        rng.random((600, 11, 2)), rng.random((600, 11)), rng.random((600, 11)) < 0.2, strict=True
    ):
        assert population.act(observations)[9] == alone.act(observations[9])
        population.observe(rewards, observations / 2, ends)
        alone.observe(rewards[9], observations[9] / 2, ends[9])
    assert_array_equal(population.weights[9], alone.weights)


@pytest.mark.parametrize(
    ("agent_type", "options"),
    [
        (pg.Reinforce, {"optimizer": "adam", "gradient_noise": 0.1, "entropy_in_reward": True}),
        (pg.ActorCritic, {"lam": 0.5, "average_reward": True, "discount_updates": True}),
        (pg.PPO, {"rollout_steps": 30, "model": "Linear"}),
    ],
)
@pytest.mark.parametrize(
    ("env", "names", "more"),
    [
        ("softpg/Chain-v0", ["reg", "alt"], {}),
        (TAXI, ["reg", "alt"], {}),
        ("softpg/Chain-v0", ["default"], {}),
        *(("softpg/CartPole-v0", ["default"], {"model": x}) for x in MODELS),
    ],
)
def test_packing_the_stragglers_changes_nothing(monkeypatch, agent_type, options, env, names, more):
    def run():
        grid = {"estimator": names, "entropy": [0, 0.05], "gamma": [0.8, 0.9]}
        task = {"swap_actions_at": 50, "max_episode_steps": 600}
        return pg.sweep(
            agent_type,
            env,
            grid=grid,
            params=options | more,
            env_params=task,
            seeds=8 // len(names),
            episodes=5 if env == TAXI else 30,
        )

    pg.set_num_threads(1)
    swaps, swap = [], packing.Packer._move
    monkeypatch.setattr(packing, "STEPS_BETWEEN_LOOKS", 4)
    monkeypatch.setattr(
        packing.Packer, "_move", lambda *pair: swaps.append(len(pair[1])) or swap(*pair)
    )
    monkeypatch.setattr(packing, "_WORTH_MOVING", 0)
    packed = run()
    assert sum(swaps) > 8
    monkeypatch.setattr(packing.Packer, "pack", lambda _: None)
    assert packed.identical(run())
