"""Agreement with independent implementations, and default settings that learn."""

import gymnasium
import numpy as np
import pytest

import softpg as pg
from softpg.cli import main

# The final policy's exact value, as a mean and its standard error, from the code that Garg et al.
# published with their paper (github.com/svmgrg/alternate_pg): 3,000 bandit runs and 400 chain runs.
COLUMNS = ("estimator", "lr", "first_logit", "critic", "critic_init", "critic_lr", "mean", "error")
BANDIT = [
    ([0, 0, 1], "reg", 0.25, 0, "learned", 0, 0.125, 0.9972, 0.0001),
    ([0, 0, 1], "reg", 1, 10, "learned", 0, 0.125, 0.0123, 0.002),
    ([0, 0, 1], "reg", 1, 10, "exact", 0, None, 0.0067, 0.0015),
    ([1, 2, 3], "reg", 0.25, 10, "learned", 4, 0.0625, 1.0008, 0.0007),
    ([1, 2, 3], "reg", 0.25, 0, "learned", -4, 0.0625, 2.9818, 0.0022),
    ([1, 2, 3], "reg", 0.0625, 0, "fixed", 4, None, 2.9878, 0.0001),
    ([0, 0, 1], "alt", 0.25, 0, "learned", 0, 0.125, 0.9968, 0.0001),
    ([0, 0, 1], "alt", 1, 10, "learned", 0, 0.125, 0.2312, 0.0077),
    ([0, 0, 1], "alt", 1, 10, "exact", 0, None, 0.7402, 0.0078),
    ([1, 2, 3], "alt", 0.25, 10, "learned", 4, 0.0625, 2.9976, 0.0001),
    ([1, 2, 3], "alt", 0.25, 0, "learned", -4, 0.0625, 2.1133, 0.0148),
    ([1, 2, 3], "alt", 0.0625, 0, "fixed", 4, None, 2.3643, 0.0022),
]
CHAIN = [
    ("reg", 0.25, 0, "learned", 0, 0.125, 0.5562, 0.0154),
    ("reg", 1, 3, "learned", 0, 0.125, 0.0581, 0.01),
    ("reg", 0.25, 3, "learned", 4, 0.0625, 0.0195, 0.0053),
    ("reg", 1, 3, "exact", 0, None, 0.0785, 0.0117),
    ("alt", 0.25, 0, "learned", 0, 0.125, 0.6679, 0.012),
    ("alt", 1, 3, "learned", 0, 0.125, 0.2749, 0.0189),
    ("alt", 0.25, 3, "learned", 4, 0.0625, 0.6004, 0.0154),
    ("alt", 1, 3, "exact", 0, None, 0.1855, 0.0161),
]


def assert_agrees(agent, env, actions, row, params, **options):
    params |= dict(zip(COLUMNS, row, strict=True))
    mean, error = params.pop("mean"), params.pop("error")
    params["logits_init"] = [params.pop("first_logit")] + [0] * (actions - 1)
    values = pg.sweep(agent, env, params=params, **options)["final_value"].values
    assert (
        abs(values.mean() - mean) < 4 * np.hypot(error, values.std() / np.sqrt(len(values))) + 0.001
    )


@pytest.mark.parametrize("row", BANDIT, ids=str)
def test_bandit(row):
    options = {"env_params": {"means": row[0]}, "steps": 1000, "seeds": 3000}
    assert_agrees(pg.ActorCritic, "softpg/Bandit-v0", 3, row[1:], {}, **options)


@pytest.mark.parametrize("row", CHAIN, ids=str)
def test_chain(row):
    assert_agrees(pg.Reinforce, "softpg/Chain-v0", 2, row, {"gamma": 0.9}, episodes=100, seeds=1000)


def test_the_demo_shows_the_mountain_car_swap(tmp_path, capsys):
    assert main(["demo", "--out", str(tmp_path / "demo.png")]) == 0
    assert (tmp_path / "demo.png").read_bytes().startswith(b"\x89PNG")
    rows = {line.split()[0]: line.split() for line in capsys.readouterr().out.splitlines() if line}
    # An independent implementation's means over 10 seeds, before the swap and at the end.
    for name, before, after in [("reg", -128, -1000), ("alt", -124, -174), ("guarded", -123, -167)]:
        numbers = np.array([float(word.strip("()")) for word in rows[name][1:] if word != "to"])
        means, lows, highs = numbers.reshape(2, 3).T
        # That is three standard errors of the difference between 30 seeds and 10.
        assert (np.abs(means - [before, after]) <= 1 + 1.5 * (highs - lows)).all()


@pytest.mark.parametrize(
    ("env", "chosen", "target"),
    [
        ("CartPole-v1", "ActorCritic(model=Tiles", 475),
        ("FrozenLake-v1", "ActorCritic(model=Tabular", 0.7),
        ("Taxi", "ActorCritic(model=Tabular", 0.8 * 7.93),
        ("CliffWalking", "ActorCritic(model=Tabular", 1.2 * -13),
        ("MountainCar-v0", "ActorCritic(model=Tiles", -140),
    ],
)
def test_the_train_command_learns_with_no_options(capsys, env, chosen, target):
    assert main(["train", env]) == 0
    printed = capsys.readouterr().out
    assert chosen in printed
    assert float(printed.split("final policy: ")[1].split(",")[0]) >= target


def test_textbook_reinforce_learns_cart_pole():
    spaces = (env := gymnasium.make("CartPole-v1")).observation_space, env.action_space
    agent = pg.Reinforce(*spaces, estimator="reg", learners=16, seed=0)
    returns = pg.train(agent, "softpg/CartPole-v0", steps=500_000).mean_return(100)
    assert np.median(returns) > 475
    assert returns.min() > 400


@pytest.mark.parametrize("agent", [pg.Reinforce, pg.ActorCritic, pg.PPO])
@pytest.mark.parametrize("model", [pg.Tabular(), pg.Linear(), pg.MLP()], ids=str)
def test_named_estimators_learn_the_chain_with_their_default_step_sizes(agent, model):
    """The uniform policy is worth 0.26 and the best 0.81. REG gets stuck on an odd seed, which
    the default must not: test_defaults.py asks that of every seed."""
    estimators = ["reg", "alt", "guarded"] * 5
    population = agent(5, 2, model=model, gamma=0.9, learners=15, estimator=estimators, seed=0)
    pg.train(population, "softpg/Chain-v0", steps=6000 if isinstance(model, pg.MLP) else 12_000)
    probs = np.stack([population.probs([state] * 15) for state in range(5)], axis=1)
    mdp = gymnasium.make("softpg/Chain-v0").unwrapped.task.mdp
    values = np.reshape([mdp.values(policy, 0.9)[2] for policy in probs], (5, 3))
    assert (np.median(values, axis=0) > 0.7).all()
    assert values[:, 1:].min() > 0.65


@pytest.mark.parametrize(("name", "steps"), [("CartPole-v1", 80_000), ("Acrobot-v1", 80_000)])
def test_ppo_with_a_network_solves_gymnasiums_tasks(name, steps):
    env = gymnasium.make_vec(name, 8, vectorization_mode="sync")
    agent = pg.PPO(env.single_observation_space, env.single_action_space, model=pg.MLP(), seed=0)
    pg.train(agent, env, steps)
    agent.frozen = True
    assert pg.train(agent, env, episodes=40).mean_return() >= env.spec.reward_threshold
