"""Stable-Baselines3's rollout buffers, PPO and A2C, with a choice of estimator."""

import contextlib
import inspect
from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import spaces

from softpg import checks, extras, kernels

extras.needed("stable_baselines3", "sb3", "softpg.interop.sb3")

import stable_baselines3 as sb3  # noqa: E402
from stable_baselines3.common import buffers  # noqa: E402
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm  # noqa: E402
from torch import Tensor  # noqa: E402

from softpg.interop.torch import selective_log_softmax  # noqa: E402

__all__ = ["A2C", "PPO", "DictRolloutBuffer", "RolloutBuffer"]


class RolloutBuffer(buffers.RolloutBuffer):
    def compute_returns_and_advantage(self, last_values: Tensor, dones: np.ndarray) -> None:
        """Every end is a termination here: the collector has put the bootstrap in the reward."""
        last = last_values.detach().cpu().numpy().reshape(1, -1)
        self.advantages = kernels.gae(
            self.rewards,
            self.values,
            np.concatenate([self.values[1:], last], dtype=self.values.dtype),
            self.gamma,
            self.gae_lambda,
            terminated=np.concatenate(
                [self.episode_starts[1:] != 0, np.reshape(dones, (1, -1)) != 0]
            ),
            axis=0,
        )
        self.returns = self.advantages + self.values


class DictRolloutBuffer(RolloutBuffer, buffers.DictRolloutBuffer):
    pass


class _WithEstimator(OnPolicyAlgorithm):
    """SB3's own training runs unchanged. Only the backward pass of its log-probabilities differs."""

    def __init__(self, *arguments: Any, estimator: str = "reg", **options: Any) -> None:
        self.estimator = estimator
        given = inspect.signature(super().__init__).bind_partial(*arguments, **options).arguments
        if estimator != "reg" and "normalize_advantage" not in given:
            options["normalize_advantage"] = False  # It would remove the optimism that ALT uses.
        super().__init__(*arguments, **options)

    @classmethod
    def load(cls, *arguments: Any, **options: Any) -> Any:
        if options.get("estimator", "reg") != "reg":
            options.setdefault("normalize_advantage", False)
        return super().load(*arguments, **options)

    def _setup_model(self) -> None:
        checks.one_of("estimator", self.estimator, ("reg", "alt", "guarded"))
        if self.estimator != "reg" and not isinstance(
            self.action_space, spaces.Discrete | spaces.MultiDiscrete
        ):
            raise ValueError(
                f"estimator {self.estimator!r} needs Discrete or MultiDiscrete actions, "
                f"got {self.action_space}"
            )
        chosen = self.rollout_buffer_class
        if chosen in (None, buffers.RolloutBuffer, buffers.DictRolloutBuffer):
            keyed = isinstance(self.observation_space, spaces.Dict)
            self.rollout_buffer_class = DictRolloutBuffer if keyed else RolloutBuffer
        super()._setup_model()
        self.rollout_buffer_class = chosen  # So a saved model also loads without softpg.

    def train(self) -> None:
        with contextlib.nullcontext() if self.estimator == "reg" else self._rerouted():
            super().train()

    @contextlib.contextmanager
    def _rerouted(self) -> Iterator[None]:
        """A distribution's logits are normalised, and ALT on those is REG. So take the head's output."""
        policy: Any = self.policy
        evaluate, heads = policy.evaluate_actions, list[Tensor]()
        space: Any = self.action_space
        sizes = np.ravel(
            space.nvec if isinstance(space, spaces.MultiDiscrete) else space.n
        ).tolist()

        def evaluate_actions(observations: Any, actions: Tensor) -> tuple[Tensor, Any, Any]:
            heads.clear()
            values, _, entropy = evaluate(observations, actions)
            if len(heads) != 1:
                raise RuntimeError(
                    f"estimator {self.estimator!r} needs a policy whose logits come from action_net"
                )
            parts = zip(
                heads[0].split(sizes, -1), actions.long().view(-1, len(sizes)).T, strict=True
            )
            logs = sum(selective_log_softmax(*part, estimator=self.estimator) for part in parts)
            return values, logs, entropy

        hook = policy.action_net.register_forward_hook(lambda _, __, logits: heads.append(logits))
        policy.evaluate_actions = evaluate_actions
        try:
            yield
        finally:
            del policy.evaluate_actions
            hook.remove()


class PPO(_WithEstimator, sb3.PPO):
    """SB3's PPO with ``estimator``. Unless that is "reg", ``normalize_advantage`` defaults to False."""


class A2C(_WithEstimator, sb3.A2C):
    """SB3's A2C with ``estimator``: "reg", "alt" or "guarded"."""
