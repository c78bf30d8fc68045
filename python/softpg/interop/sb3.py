"""Stable-Baselines3's rollout buffers, PPO and A2C, with a choice of estimator."""

import contextlib
import inspect
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from gymnasium import spaces

from softpg import kernels
from softpg._support import checks, estimator_rule, extras

extras.needed("stable_baselines3", "sb3", "softpg.interop.sb3")

import stable_baselines3 as sb3  # noqa: E402
import torch  # noqa: E402
from stable_baselines3.common import buffers  # noqa: E402
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm  # noqa: E402
from torch import Tensor  # noqa: E402

from softpg.interop.torch import selective_log_softmax  # noqa: E402
from softpg.interop.torch.normalisation import unmasked  # noqa: E402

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


class _Logits(torch.overrides.TorchFunctionMode):
    """Records what a policy normalises. A distribution keeps only the result, which has lost Σz."""

    def __init__(self) -> None:
        super().__init__()
        self._of_logs: list[Tensor] = []
        self._of_probs: list[Tensor] = []

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name = getattr(func, "__name__", "")
        if args and name in ("logsumexp", "log_softmax", "softmax"):
            (self._of_probs if name == "softmax" else self._of_logs).append(args[0])
        return func(*args, **(kwargs or {}))

    def candidates(self, shapes: list[tuple[int, ...]]) -> Iterator[list[Tensor]]:
        """Runs of logits with these shapes. The last to give log-probabilities come first.

        A softmax is the other way round: a later one is the entropy's, of normalised logits.
        """
        for seen, order in ((self._of_logs, -1), (self._of_probs, 1)):
            for start in range(len(seen))[::order]:
                run = seen[start : start + len(shapes)]
                if [each.shape for each in run] == shapes:
                    yield run


def _log_prob(logits: Tensor, actions: Tensor, estimator: str) -> Tensor:
    """Policies mask with a number such as -1e8, which must stay out of the guard's sum."""
    legal = unmasked(logits.detach()).scatter(-1, actions[:, None], True)
    return selective_log_softmax(
        logits.masked_fill(~legal, -torch.inf), actions, estimator=estimator
    )


def _with_estimator(
    evaluate: Callable[..., Any], sizes: list[int], estimator: str
) -> Callable[..., Any]:
    """A policy's ``evaluate_actions``, with the same values and the estimator's backward pass."""

    def evaluate_actions(observations: Any, actions: Tensor) -> tuple[Tensor, Tensor, Any]:
        with _Logits() as recorded:
            values, theirs, entropy = evaluate(observations, actions)
        parts = actions.long().view(-1, len(sizes)).T
        for run in recorded.candidates([(parts.shape[1], size) for size in sizes]):
            pairs = zip(run, parts, strict=True)
            ours = torch.stack([_log_prob(*pair, estimator) for pair in pairs]).sum(0)
            rounding = max(1e-4, 8 * torch.finfo(ours.dtype).eps)
            if torch.allclose(ours.to(theirs.dtype), theirs, rounding, rounding):
                return values, ours, entropy
        raise RuntimeError(
            f"estimator {estimator!r} needs a policy whose action probabilities are a softmax of "
            "logits, but no logits in evaluate_actions give this policy's log-probabilities"
        )

    return evaluate_actions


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
        checks.one_of("estimator", self.estimator, estimator_rule.NAMES)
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
        policy: Any = getattr(
            self.policy, "_orig_mod", self.policy
        )  # Inside torch.compile's wrapper.
        space: Any = self.action_space
        sizes = np.ravel(space.nvec if isinstance(space, spaces.MultiDiscrete) else space.n)
        own = vars(policy).get("evaluate_actions")
        policy.evaluate_actions = _with_estimator(
            policy.evaluate_actions, sizes.tolist(), self.estimator
        )
        try:
            yield
        finally:
            del policy.evaluate_actions
            if own is not None:
                policy.evaluate_actions = own


class PPO(_WithEstimator, sb3.PPO):
    """SB3's PPO with ``estimator``. Unless that is "reg", ``normalize_advantage`` defaults to False."""


class A2C(_WithEstimator, sb3.A2C):
    """SB3's A2C with ``estimator``: "reg", "alt" or "guarded"."""
