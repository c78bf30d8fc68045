"""What N learners are made of: hyperparameters, weights, critic, estimators and random streams."""

from typing import Any

import numpy as np

from softpg import critics, kernels
from softpg._engine import buffers, streams
from softpg._engine.buffers import Array, Batch, Kernel
from softpg._support import checks, memory
from softpg.estimators import Estimators
from softpg.mdp import FiniteMDP
from softpg.models import Model, Parameters, Samples, escort
from softpg.spaces import Layout

# The numeric options, which may differ between learners, and their ranges.
RANGES = {
    "lr": (0, np.inf),
    "critic_lr": (0, np.inf),
    "critic_init": (-np.inf, np.inf),
    "gamma": (0, 1),
    "entropy": (0, np.inf),
    "log_barrier": (0, np.inf),
    "gradient_noise": (0, np.inf),
    "lam": (0, 1),
    "clip": (0, np.inf),
    "reward_lr": (0, 1),
}

# Policies are tabulated for this many (learner, state, action) triples at a time.
_TABLE_ENTRIES = 2**18


class Population:
    def __init__(
        self, layout: Layout, num_actions: int, size: int, model: Model, options: dict[str, Any]
    ) -> None:
        self.layout = layout
        self.num_actions = num_actions
        self.size = size
        self.options = options
        self.feature_map = model.feature_map(layout)
        memory.require(
            size * self.step_bytes, f"the buffers of {size:,} learners", "Use fewer learners."
        )
        self.numbers = {
            name: self.per_learner(name, options[name]) for name in RANGES if name in options
        }
        self.streams = streams.from_seed(options["seed"], size)
        self.seed_sequence = streams.spawn(self.streams)
        """The parents of further streams, such as those of environments."""
        self.generator = streams.Generator(self.seed_sequence)
        self.estimators = Estimators(options["estimator"], self.numbers, self.generator)
        self.weights = self._weights(model)
        self.critic = self._critic(options["critic"])
        self.average_reward = buffers.row(size)
        self.mean_elapsed = buffers.row(size, fill=1)
        self.restarts = buffers.row(size, bool)
        """Which learners of an average reward have seen an episode terminate."""
        self.start_value = buffers.row(size, fill=self._first_values())
        """Their running mean of the value of an episode's first state."""
        self.discount = np.ones(size) if options.get("average_reward") else self.numbers["gamma"]
        """Per unit of time."""
        self.shared: dict[int, Any] = {}
        """What an algorithm keeps across its tracks, by their number of samples."""

    @property
    def step_bytes(self) -> int:
        """About how much memory one learner's step goes through, apart from its weights."""
        return 8 * (
            6 * self.num_actions + 3 * self.layout.size + 3 * self.feature_map.num_active + 32
        )

    def state(self) -> dict[str, Array]:
        """The arrays that a saved population consists of, themselves."""
        random = {
            "streams": self.streams,
            "nursery": self.seed_sequence,
            "dice": self.generator.words,
        }
        options = {f"option.{name}": values for name, values in self.numbers.items()}
        averages = {"average_reward": self.average_reward, "mean_elapsed": self.mean_elapsed}
        averages |= {"restarts": self.restarts, "start_value": self.start_value}
        return {**options, **random, **averages, **self.weights.state()}

    def per_learner_arrays(self) -> list[Array]:
        """Views of all that differs between learners, but for an exact critic, with the learner first."""
        second_axis = ("streams", "nursery", "adam.states")
        views = [x.swapaxes(0, 1) if name in second_axis else x for name, x in self.state().items()]
        return [*views, self.estimators.codes]

    def per_learner(self, name: str, value: object) -> Array:
        array = checks.reals(name, value, *RANGES[name])
        return buffers.row(self.size, fill=checks.stretched(name, array, (self.size,)))

    def _first_values(self) -> Array:
        return self.numbers["critic_init"] * (self.options["critic"] is not None)

    def _weights(self, model: Model) -> Parameters:
        logits = checks.reals("logits_init", self.options["logits_init"], -1e300, 1e300)
        logits = checks.stretched("logits_init", logits, (self.size, self.num_actions))
        logits -= logits.mean(axis=1, keepdims=True)
        if (power := self.options["escort"]) is not None:
            checks.reals("logits_init / escort", logits / power, -700, 700)
            logits = escort.first_outputs(logits, power)
        values = self._first_values()
        adam = self.options["optimizer"] == "adam"
        weights = model.weights(
            self.feature_map, np.column_stack([logits, values]), adam, self.generator
        )
        return weights if power is None else escort.Escort(weights, power)

    def _critic(self, name: str | None) -> critics.Critic:
        if name == "learned":
            return critics.LearnedCritic(self.weights, self.numbers["critic_lr"])
        if name == "exact":
            return critics.ExactCritic(self.exact_values, self.size)
        return critics.Critic()

    def samples(self, batch: Batch) -> Samples:
        return Samples.empty(batch, self.feature_map, self.num_actions)

    def forward(self, samples: Samples, observations: Array, logits: bool = True) -> Kernel:
        """Binds the step that fills logits and values, for samples whose features are in place."""
        return buffers.in_turn(
            self.weights.forward(samples, logits), self.critic.valuer(samples, observations)
        )

    def outputs_at(self, vectors: Array, learner_index: Array, critic: bool = True) -> Samples:
        """Evaluates learner ``owners[i]`` at observation ``vectors[i]``."""
        samples = self.samples(Batch.of(learner_index, self.size))
        observations = np.ascontiguousarray(vectors.T, np.float64)
        self.feature_map.encoder(samples, observations)()
        (self.forward(samples, observations) if critic else self.weights.forward(samples))()
        return samples

    def at_every_state(
        self, mdp: FiniteMDP, learners: Array, swapped: Array
    ) -> tuple[Samples, Array]:
        """These learners' samples, and their logits [learners, states, actions] in the task's order."""
        vectors = np.tile(np.arange(mdp.states) + mdp.first_state, len(learners))[:, None]
        samples = self.outputs_at(vectors, np.repeat(learners, mdp.states), critic=False)
        logits = samples.logits.T.reshape(len(learners), mdp.states, self.num_actions)
        return samples, reversed_where(swapped, logits)

    def exact_values(self, mdp: FiniteMDP, learners: Array, swapped: Array) -> Array:
        """[learners, states]: the true values of these learners' policies."""
        values = np.empty((len(learners), mdp.states))
        stride = max(1, _TABLE_ENTRIES // (mdp.states * self.num_actions))
        for start in range(0, len(learners), stride):
            part = slice(start, start + stride)
            _, logits = self.at_every_state(mdp, learners[part], swapped[part])
            probs = kernels.softmax(logits, mask=mdp.mask)
            values[part] = mdp.population_values(probs, self.numbers["gamma"][learners[part]])
        return values


def reversed_where(swapped: Array, tables: Array) -> Array:
    """[learners, states, actions] tables, with the actions reversed for the ``swapped`` learners."""
    return np.where(swapped[:, None, None], tables[..., ::-1], tables) if swapped.any() else tables
