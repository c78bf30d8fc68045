"""What N learners are made of: hyperparameters, weights, critic, estimators and random streams."""

import copy
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from softpg import critics, kernels
from softpg._engine import buffers, streams
from softpg._engine.buffers import Array, Batch, Kernel
from softpg._engine.options import Configurable
from softpg._engine.trajectories import Trajectories
from softpg._support import checks, memory
from softpg.actions import actions_of
from softpg.estimators import Estimator, Estimators
from softpg.learning import scales
from softpg.learning.state import State, Table, Weights
from softpg.mdp import FiniteMDP
from softpg.models import MLP, Model, Parameters, Samples, escort, scorers
from softpg.spaces import Layout

# Policies are tabulated for this many (learner, state, action) triples at a time.
_TABLE_ENTRIES = 2**18


class OwnPolicy(Protocol):
    def bind(self, batch: Batch, leaves: dict[Any, Any]) -> tuple[Kernel, Array]: ...


class Population:
    policy: OwnPolicy | None = None
    """What acts in place of the softmax of the logits."""

    def __init__(self, algorithm: Configurable, layout: Layout, discounts: bool) -> None:
        self.options = options = dict(algorithm.options)
        self.layout = layout
        self.actions = actions_of(options["action_space"])
        self.num_actions = self.actions.count
        """Of candidates, how many there is room for."""
        self.candidate_features = getattr(self.actions.space, "features", 0)
        self.size = size = options["learners"] or 1
        self.feature_map = options["model"].feature_map(
            layout, size if options["normalize"] else None
        )
        self.candidate_map = self._candidate_map() if self.candidate_features else None
        memory.require(
            size * self.step_bytes, f"the buffers of {size:,} learners", "Use fewer learners."
        )
        self.numbers = {
            name: self._per_learner(name, options[name])
            for name, option in algorithm._options.items()
            if option.per_learner and options[name] is not None
        }
        self._began_at_zero = {name for name, values in self.numbers.items() if not values.any()}
        self._left_out: set[str] = set()
        self.streams = streams.from_seed(options["seed"], size)
        self.seed_sequence = streams.spawn(self.streams)
        """The parents of further streams, such as those of environments."""
        self.generator = streams.Generator(self.seed_sequence)
        self.estimators = Estimators(options["estimator"], size)
        self.weights = self._weights()
        self.critic = self._critic(options["critic"])
        self.discount = self.numbers["gamma"] if discounts else np.ones(size)
        """Per unit of time."""
        self.scales = self._scales(discounts) if options["normalize"] else None
        self.tables: dict[str, Table] = {}
        self.extra_weights: dict[str, Parameters] = {}
        self._declare("", algorithm)
        for code, estimator in self.estimators.own.items():
            if isinstance(estimator, Estimator):
                self._declare(f"estimator{code}.", estimator)
        self.rollouts: dict[tuple[int, int], Trajectories] = {}
        """The unfinished ones, by their number of samples and their loop's."""
        self.rollout_storage: dict[tuple[int, int, int], Trajectories] = {}
        """Those, and the empty ones for other numbers of actions."""

    def _candidate_map(self) -> scorers.CandidateMap:
        options = self.options
        for name, is_set in {
            "escort": options["escort"] is not None,
            "logits_init": np.any(checks.real_array("logits_init", options["logits_init"])),
            'critic="exact"': options["critic"] == "exact",
        }.items():
            if is_set:
                raise ValueError(f"{name} needs a fixed list of actions, but these are Candidates")
        learners = self.size if options["normalize"] else None
        return scorers.CandidateMap(options["model"], self.candidate_features, learners)

    def with_capacity(self, capacity: int) -> "Population":
        """The same learners, for buffers with room for this many candidates."""
        view = copy.copy(self)
        view.num_actions = capacity
        memory.require(view.step_bytes * self.size, f"{capacity:,} candidates", "Offer fewer.")
        return view

    def rollout_capacity(self, samples: int) -> int:
        """The number of actions that the unfinished rollouts of so many samples are stored with."""
        current = next(kept for key, kept in self.rollouts.items() if key[0] == samples)
        return next(key[2] for key, kept in self.rollout_storage.items() if kept is current)

    def _scales(self, discounts: bool) -> scales.Scales:
        """Values that were given, that do not learn or that are only relative stay as they are."""
        moves = discounts and self.critic.rates is not None
        kind = scales.FIXED_SCALE if self.weights.fits_in_turn else scales.MOVING_SCALE
        if isinstance(self.options["model"], MLP) and not self.layout.discrete.all():
            kind = scales.FROM_BELOW
        return scales.Scales(
            np.where(moves & (self.numbers["critic_init"] == 0), kind, scales.IN_PLACE)
        )

    def _declare(self, prefix: str, owner: Configurable) -> None:
        for name, field in owner._declared.items():
            if isinstance(field, State):
                self.tables[prefix + name] = self.table(field, owner)
            elif isinstance(field, Weights) and not prefix:
                self.extra_weights[name] = self._further_weights(field.copy)
            else:
                raise TypeError(f"an estimator may keep State, but {name} is a pg.Weights")

    def table(self, state: State, owner: Any) -> Table:
        if self.candidate_features and state.size == "actions":
            raise ValueError(
                f'{state.name} has size="actions", but Candidates have no fixed places'
            )
        return Table(state, owner, self.feature_map, self.num_actions, self.weights.diverged)

    def _further_weights(self, copy: bool) -> Parameters:
        zeros = np.zeros((self.size, self.num_actions + 1))
        weights = self._parameters(zeros, False, self.weights.diverged)
        if not copy:
            return weights
        weights.state()["weights"][:] = self.weights.state()["weights"]
        power = self.options["escort"]
        return weights if power is None else escort.Escort(weights, power)

    def readers(self) -> dict[str, Callable[[], Array]]:
        """What gives a copy of each declared field, with the learner as the first axis."""
        weights = {name: x.all_weights for name, x in self.extra_weights.items()}
        return {name: table.current for name, table in self.tables.items()} | weights

    @property
    def step_bytes(self) -> int:
        """About how much memory one learner's step goes through, apart from its weights."""
        return 8 * (
            (6 + 2 * self.candidate_features) * self.num_actions
            + 3 * self.layout.size
            + 3 * self.feature_map.num_active
            + 32
        )

    @property
    def weight_bytes(self) -> int:
        """Per learner, with all that the algorithm keeps beside them."""
        weights = sum(x.bytes_per_learner for x in (self.weights, *self.extra_weights.values()))
        return weights + sum(x.entries[0].nbytes for x in self.tables.values() if x.per == "state")

    def state(self) -> dict[str, Array]:
        """The arrays that a saved population consists of, themselves."""
        random = {
            "streams": self.streams,
            "nursery": self.seed_sequence,
            "dice": self.generator.words,
        }
        options = {f"option.{name}": values for name, values in self.numbers.items()}
        kept = {f"state.{name}": x.entries for name, x in self.tables.items() if x.per != "episode"}
        kept |= {f"state.{name}": x.state()["weights"] for name, x in self.extra_weights.items()}
        if self.feature_map.moments is not None:
            kept["moments"] = self.feature_map.moments.statistics
        if self.candidate_map is not None and self.candidate_map.moments is not None:
            kept["candidate_moments"] = self.candidate_map.moments.statistics
        if self.scales is not None:
            kept["scales"] = self.scales.statistics
        return {**options, **random, **kept, **self.weights.state()}

    def per_learner_arrays(self) -> list[Array]:
        """Views of all that differs between learners, but for an exact critic, with the learner first."""
        second_axis = (
            "streams",
            "nursery",
            "adam.states",
            "moments",
            "candidate_moments",
            "scales",
        )
        views = [x.swapaxes(0, 1) if name in second_axis else x for name, x in self.state().items()]
        numbers = (x for options in self.estimators.numbers.values() for x in options.values())
        return [*views, self.estimators.codes, *numbers]

    def _per_learner(self, name: str, value: object) -> Array:
        return buffers.row(self.size, fill=checks.stretched(name, np.asarray(value), (self.size,)))

    def is_zero(self, name: str) -> bool:
        """Whether a recording may leave an option out. If so, it must stay 0."""
        if name in self._began_at_zero and not self.numbers[name].any():
            self._left_out.add(name)
        return name in self._left_out

    def set_number(self, name: str, value: object) -> None:
        values = self._per_learner(name, checks.reals(name, value))
        if name in self._left_out and values.any():
            raise ValueError(f"{name} can be changed only if it starts above 0: start with some")
        self.numbers[name][:] = values

    def _weights(self) -> Parameters:
        logits = checks.reals("logits_init", self.options["logits_init"], -1e300, 1e300)
        logits = checks.stretched("logits_init", logits, (self.size, self.num_actions))
        logits -= logits.mean(axis=1, keepdims=True)
        if (power := self.options["escort"]) is not None:
            checks.reals("logits_init / escort", logits / power, -700, 700)
            logits = escort.first_outputs(logits, power)
        values = self.numbers["critic_init"] * (self.options["critic"] is not None)
        adam = self.options["optimizer"] == "adam"
        initial, diverged = np.column_stack([logits, values]), buffers.row(self.size, bool)
        weights = self._parameters(initial, adam, diverged)
        return weights if power is None else escort.Escort(weights, power)

    def _parameters(self, initial: Array, adam: bool, diverged: Array) -> Parameters:
        model: Model | scorers.CandidateMap = self.candidate_map or self.options["model"]
        return model.weights(self.feature_map, initial, adam, self.generator, diverged)

    def _critic(self, name: str | None) -> critics.Critic:
        if name == "learned":
            return critics.LearnedCritic(self.numbers["critic_lr"])
        if name == "exact":
            return critics.ExactCritic(self.exact_values, self.size)
        return critics.Critic()

    def samples(self, batch: Batch) -> Samples:
        return Samples(batch, self.feature_map, self.num_actions, self.candidate_features)

    def forward(self, samples: Samples, observations: Array, logits: bool = True) -> Kernel:
        """Binds the step that fills logits and values, for samples whose features are in place."""
        return buffers.in_turn(
            self.weights.forward(samples.features, samples.outputs, logits),
            self.critic.valuer(samples.batch, samples.values, observations),
        )

    def valuer(self, samples: Samples, observations: Array) -> Kernel:
        """Binds the step that finds the values of observations."""
        encode = self.feature_map.encoder(samples.features, observations)
        return buffers.in_turn(encode, self.forward(samples, observations, logits=False))

    def outputs_at(
        self,
        vectors: Array,
        learner_index: Array,
        critic: bool = True,
        offers: tuple[Array, Array] | None = None,
    ) -> Samples:
        """Evaluates learner ``learner_index[i]`` at observation ``vectors[i]``. With Candidates,
        there are logits only for ``offers``: [samples, capacity, features], and their counts.
        """
        samples = self.samples(Batch.of(learner_index, self.size))
        observations = np.ascontiguousarray(vectors.T, np.float64)
        self.feature_map.encoder(samples.features, observations)()
        if self.candidate_map is not None and offers is not None:
            self.candidate_map.encoder(samples, *offers)()
        logits = self.candidate_map is None or offers is not None
        self.weights.forward(samples.features, samples.outputs, logits)()
        if critic:
            self.critic.valuer(samples.batch, samples.values, observations)()
        return samples

    def probs(self, samples: Samples, vectors: Array, legal: Array | None) -> Array:
        """[samples, actions]: the policy at what ``outputs_at`` gave for these observations."""
        logits = samples.logits
        if self.policy is not None:
            mask = np.ones(logits.shape, bool)
            mask.T[:] = True if legal is None else legal
            leaves = samples.leaves(np.ascontiguousarray(vectors.T, np.float64), mask)
            run, logits = self.policy.bind(samples.batch, leaves)
            run()
        return kernels.softmax(np.ascontiguousarray(logits.T), mask=legal)

    def at_every_state(self, mdp: FiniteMDP, learners: Array) -> tuple[Samples, Array]:
        vectors = np.tile(np.arange(mdp.states) + mdp.first_state, len(learners))[:, None]
        return self.outputs_at(vectors, np.repeat(learners, mdp.states), critic=False), vectors

    def exact_policies(self, mdp: FiniteMDP, learners: Array, swapped: Array) -> Array:
        """[learners, states, actions]: these learners' policies, in the task's order of actions."""
        samples, vectors = self.at_every_state(mdp, learners)
        shape = (len(learners), mdp.states, self.num_actions)
        if self.policy is None:
            logits = reversed_where(swapped, samples.logits.T.reshape(shape))
            return kernels.softmax(logits, mask=mdp.mask)
        legal = np.broadcast_to(mdp.legal, shape)
        legal = reversed_where(swapped, legal).reshape(-1, self.num_actions)
        return reversed_where(swapped, self.probs(samples, vectors, legal).reshape(shape))

    def exact_values(self, mdp: FiniteMDP, learners: Array, swapped: Array) -> Array:
        """[learners, states]: the true values of these learners' policies."""
        values = np.empty((len(learners), mdp.states))
        stride = max(1, _TABLE_ENTRIES // (mdp.states * self.num_actions))
        for start in range(0, len(learners), stride):
            part = slice(start, start + stride)
            probs = self.exact_policies(mdp, learners[part], swapped[part])
            values[part] = mdp.population_values(probs, self.numbers["gamma"][learners[part]])
        return values


def reversed_where(swapped: Array, tables: Array) -> Array:
    """[learners, states, actions] tables, with the actions reversed for the ``swapped`` learners."""
    return np.where(swapped[:, None, None], tables[..., ::-1], tables) if swapped.any() else tables
