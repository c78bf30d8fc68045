"""The options that every agent has."""

from collections.abc import Mapping, Sequence
from dataclasses import field
from typing import Annotated, Any, Literal

from numpy.typing import ArrayLike

from softpg._engine.buffers import Array
from softpg._engine.options import Configurable, PerLearner, Range
from softpg.estimators import Choice
from softpg.mdp import FiniteMDP
from softpg.models import Model


class AgentOptions(Configurable):
    """The options of every algorithm.

    Args:
        observation_space: A Gymnasium space, a number of states, or the shape of a real array.
        action_space: A Discrete or MultiDiscrete space, a number of actions, or ``Candidates``.
        model: ``Tabular()``, ``Tiles()``, ``Linear()`` or ``MLP()``. By default, the first that fits.
        estimator: "default", "reg", "alt", "guarded", "natural", an ``Estimator``, or a function
            ``(logits, probs, actions, advantages) -> g`` with rows as samples.
        normalize: Whether learning is made independent of the units of rewards and observations.
            By default it is, unless an estimator is named, which then gives the textbook update.
        lr, critic_lr: Step sizes. The defaults depend on the algorithm and the model.
        gamma: The discount.
        entropy, log_barrier: The strengths of two bonuses that keep the policy from saturating.
        entropy_in_reward: Whether entropy·H(π) is also added to each reward.
        gradient_noise: The standard deviation of Gaussian noise on each logit gradient.
        escort: A power p, for the policy π ∝ |z|^p in place of the softmax.
        optimizer: "sgd" or "adam". By default, "adam" for an MLP and else "sgd".
        critic: "learned", "fixed", "exact" (needs a finite MDP), or None for no baseline.
        critic_init, logits_init: The value and the logits in every state at the start.
        discount_updates: Whether step t of an episode is weighted by gamma^t.
        learners: The size of a population. Numeric options, ``estimator`` and ``seed`` may then be
            one per learner, and arrays have the learner as their first axis.
        seed: A whole number, or one per learner. A learner with a seed of its own gives the same
            bits as a single agent with that seed.
        mdp: The task, for an exact critic outside ``train``.
    """

    observation_space: Any = field(kw_only=False)
    action_space: Any = field(kw_only=False)
    model: Model | str | Mapping[str, Any] | None = None
    estimator: Choice | Sequence[Choice] | None = None
    normalize: bool | None = None
    lr: Annotated[PerLearner, Range(0)] = None
    gamma: Annotated[PerLearner, Range(0, 1, fixed=True)] = 0.99
    entropy: Annotated[PerLearner, Range(0)] = 0.0
    log_barrier: Annotated[PerLearner, Range(0, fixed=True)] = 0.0
    gradient_noise: Annotated[PerLearner, Range(0, fixed=True)] = 0.0
    entropy_in_reward: bool = False
    escort: Annotated[float, Range(1)] | None = None
    optimizer: Literal["sgd", "adam"] | None = None
    critic: Literal["learned", "fixed", "exact"] | None = "learned"
    critic_lr: Annotated[PerLearner, Range(0)] = None
    critic_init: Annotated[PerLearner, Range(fixed=True)] = 0.0
    logits_init: ArrayLike = 0.0
    discount_updates: bool | None = None
    learners: Annotated[int, Range(1, 2**31 - 1)] | None = None
    seed: int | Sequence[int] | Array | None = None
    mdp: FiniteMDP | None = None
