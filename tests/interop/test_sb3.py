import gymnasium
import numpy as np
import pytest
import stable_baselines3 as sb3
import torch
from gymnasium import spaces
from numpy.testing import assert_allclose
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.policies import MultiInputActorCriticPolicy
from torch.distributions import Categorical
from torch.testing import assert_close

from softpg.interop import sb3 as ours

each_algorithm = pytest.mark.parametrize("name", ["PPO", "A2C"])


@pytest.fixture(autouse=True)
def _one_thread():
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


class Generous(gymnasium.Env):
    """Pays well for anything, so every advantage is positive at first."""

    observation_space = spaces.Dict(x=spaces.Box(-1, 1, (2,)))

    def __init__(self, action_space):
        self.action_space = action_space

    def reset(self, *, seed=None, options=None):
        return {"x": np.ones(2, np.float32)}, {}

    def step(self, action):
        return {"x": np.ones(2, np.float32)}, 10.0, True, False, {}


def cart_poles():
    # Short episodes, so that rollouts hold both truncations and terminations.
    return make_vec_env(lambda: gymnasium.make("CartPole-v1", max_episode_steps=14), 3)


@each_algorithm
@pytest.mark.parametrize(
    ("policy", "env"),
    [("MlpPolicy", cart_poles), ("MultiInputPolicy", lambda: Generous(spaces.Box(-1, 1)))],
)
def test_reg_follows_sb3(name, policy, env):
    theirs, mine = (
        getattr(module, name)(policy, env(), n_steps=64, seed=0).learn(3 * 64 * 3)
        for module in (sb3, ours)
    )
    assert isinstance(mine.rollout_buffer, ours.RolloutBuffer)
    assert isinstance(mine.rollout_buffer, type(theirs.rollout_buffer))
    for field in ("advantages", "returns"):
        assert_allclose(
            getattr(mine.rollout_buffer, field),
            getattr(theirs.rollout_buffer, field),
            atol=1e-4,
            strict=True,
        )
    assert_close(mine.policy.state_dict(), theirs.policy.state_dict(), atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize(("steps", "copies"), [(1, 1), (50, 1), (2048, 8)])
def test_buffers_equal_sb3s(rng, steps, copies):
    arguments = steps, spaces.Discrete(2), spaces.Discrete(2), "cpu", 0.9, 0.98, copies
    buffers = [sb3.common.buffers.RolloutBuffer(*arguments), ours.RolloutBuffer(*arguments)]
    numbers, ends = (
        rng.normal(size=(2, steps + 1, copies)).astype("f4"),
        rng.random((steps + 1, copies)) < 0.1,
    )
    for buffer in buffers:
        buffer.rewards[:], buffer.values[:], buffer.episode_starts[:] = *numbers[:, :-1], ends[:-1]
        buffer.compute_returns_and_advantage(torch.tensor(numbers[1, -1])[:, None], ends[-1])
    assert_allclose(buffers[1].advantages, buffers[0].advantages, atol=3e-6, strict=True)
    assert_allclose(buffers[1].returns, buffers[0].returns, atol=3e-6, strict=True)


@each_algorithm
@pytest.mark.parametrize(
    "action_space", [spaces.Discrete(5), spaces.MultiDiscrete([2, 3])], ids=str
)
def test_alt_is_not_silently_reg(name, action_space):
    """REG leaves the sum of the logits as it is. ALT raises it when advantages are positive."""

    def rise(estimator, first_logits):
        plain = {"optimizer_class": torch.optim.SGD, "optimizer_kwargs": {}}
        options = {"n_steps": 64, "learning_rate": 0.01, "seed": 0, "policy_kwargs": plain}
        model = getattr(ours, name)(
            "MultiInputPolicy", Generous(action_space), estimator=estimator, **options
        )
        torch.nn.init.constant_(model.policy.action_net.bias, first_logits)
        return (model.learn(64).policy.action_net.bias - first_logits).sum().item()

    assert abs(rise("reg", 1)) < 1e-5
    assert rise("alt", 1) > 1e-3
    assert abs(rise("guarded", 1)) < 1e-5
    assert rise("guarded", -1) > 1e-3


def policy_with(distribution):
    class Custom(MultiInputActorCriticPolicy):
        def _get_action_dist_from_latent(self, latent):
            self.action_dist.distribution = distribution(self.action_net(latent))
            return self.action_dist

    return Custom


def one_step(policy, estimator, prepare=lambda model: None):
    """A step of size 1 from logits and values of 0, where every advantage is 10."""
    plain = {"optimizer_class": torch.optim.SGD, "optimizer_kwargs": {}}
    model = ours.PPO(
        policy,
        Generous(spaces.Discrete(3)),
        n_steps=64,
        n_epochs=1,
        learning_rate=1.0,
        max_grad_norm=np.inf,
        policy_kwargs=plain,
        estimator=estimator,
        seed=0,
    )
    for layer in (model.policy.action_net, model.policy.value_net):
        torch.nn.init.zeros_(layer.weight)
    prepare(model)
    model.learn(64)
    shares = np.bincount(model.rollout_buffer.actions.astype(int).ravel(), minlength=3) / 64
    return model.policy.action_net.bias.detach().numpy(), shares


MASK = torch.tensor([0, -1e8, 0])


@pytest.mark.parametrize(
    ("distribution", "estimator", "scale", "centre"),
    [
        (lambda z: Categorical(logits=2 * z + MASK), "alt", 2, 0),
        (lambda z: Categorical(logits=2 * z + MASK), "guarded", 2, [0.5, 0, 0.5]),
        (lambda z: Categorical(probs=(z + MASK).softmax(-1)), "alt", 1, 0),
        (lambda z: Categorical(logits=z.log_softmax(-1) + MASK), "alt", 1, [0.5, 0, 0.5]),
    ],
)
def test_training_follows_the_distribution_that_acts(distribution, estimator, scale, centre):
    step, shares = one_step(policy_with(distribution), estimator)
    assert_allclose(step, 10 * scale * (shares - centre), atol=1e-4)


def test_a_policy_that_is_no_softmax_is_refused():
    with pytest.raises(RuntimeError, match="softmax of logits"):
        one_step(policy_with(lambda z: Categorical(probs=z.softmax(-1) + torch.arange(3))), "alt")


@pytest.mark.parametrize("whole", [True, False])
def test_a_compiled_policy(whole):
    def prepare(model):
        owner, name = (model, "policy") if whole else (model.policy, "evaluate_actions")
        setattr(owner, name, torch.compile(getattr(owner, name), backend="aot_eager"))

    step, shares = one_step("MultiInputPolicy", "alt", prepare)
    assert_allclose(step, 10 * shares, atol=1e-4)


def test_advantages_are_normalised_only_under_reg(tmp_path):
    sb3.PPO("MlpPolicy", "CartPole-v1").save(tmp_path / "model")
    assert not ours.PPO.load(tmp_path / "model", estimator="alt").normalize_advantage
    assert ours.PPO("MlpPolicy", "CartPole-v1").normalize_advantage
    assert not ours.PPO("MlpPolicy", "CartPole-v1", estimator="alt").normalize_advantage
    assert ours.PPO(
        "MlpPolicy", "CartPole-v1", estimator="alt", normalize_advantage=True
    ).normalize_advantage


@each_algorithm
def test_callbacks_seeds_saving_and_loading(tmp_path, name):
    class Counter(BaseCallback):
        def _on_step(self):
            return True

    def trained(callback=None):
        return getattr(ours, name)(
            "MlpPolicy", cart_poles(), n_steps=64, estimator="alt", seed=3
        ).learn(192, callback)

    model = trained(counter := Counter())
    assert counter.n_calls == 64
    assert_close(trained().policy.state_dict(), model.policy.state_dict(), atol=0, rtol=0)
    model.save(tmp_path / "model")
    loaded = getattr(ours, name).load(tmp_path / "model", cart_poles())
    assert_close(loaded.policy.state_dict(), model.policy.state_dict(), atol=0, rtol=0)
    assert (loaded.estimator, loaded.normalize_advantage) == ("alt", False)
    assert isinstance(loaded.learn(1).rollout_buffer, ours.RolloutBuffer)
    assert (
        type(getattr(sb3, name).load(tmp_path / "model").rollout_buffer)
        is sb3.common.buffers.RolloutBuffer
    )


def test_bad_estimators():
    with pytest.raises(ValueError, match="Did you mean 'alt'"):
        ours.PPO("MlpPolicy", "CartPole-v1", estimator="ALT")
    with pytest.raises(ValueError, match="needs Discrete or MultiDiscrete"):
        ours.A2C("MlpPolicy", "Pendulum-v1", estimator="alt")
