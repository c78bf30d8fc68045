"""A batch of ongoing episodes: their buffers, and an algorithm's steps bound to those."""

import functools
import math
from typing import Any

import numpy as np

from softpg import _core, kernels
from softpg._engine import buffers, streams
from softpg._engine.buffers import Array, Batch, Kernel, Transition
from softpg._engine.graph import Binding
from softpg._engine.trajectories import Trajectories, places
from softpg.learning import loops
from softpg.learning.program import Program

SOME_ENDED = _core.SOME_ENDED
SOME_TRUNCATED = _core.SOME_TRUNCATED
SOME_UNTERMINATED = _core.SOME_UNTERMINATED

EVENTS = (
    (SOME_UNTERMINATED, SOME_UNTERMINATED | SOME_ENDED | SOME_TRUNCATED),
    (SOME_ENDED, SOME_ENDED | SOME_TRUNCATED),
)
"""The events of one sample, as EVENTS[terminated][truncated]."""


def events_in(terminated: Array, truncated: Array) -> int:
    some_truncated = truncated.any()
    return (
        (SOME_ENDED if some_truncated or terminated.any() else 0)
        | (SOME_TRUNCATED if some_truncated else 0)
        | (0 if terminated.all() else SOME_UNTERMINATED)
    )


class RolloutState:
    """One episode per learner or, for a single learner, ``num_envs`` of them.

    A step is: fill ``transition.observations``, ``decide``, fill in what happened, ``learn``.
    """

    most_episode_steps: float = math.inf
    """The length at which a recorder gives up on an episode, and stops its run."""

    def __init__(self, program: Program, num_envs: int) -> None:
        """An environment overwrites the observations and the mask as it steps. A caller of ``act``
        and ``observe`` leaves them, and fills ``final_mask`` at every step.
        """
        self.population = population = program.population
        self._program = program
        self.is_keyed = program.use.keyed
        shared = num_envs != population.size
        learner_index = buffers.row(num_envs, "int32") if shared else None
        active, self.used = buffers.row(num_envs, bool, True), np.array([num_envs], np.int64)
        self.batch = batch = Batch(num_envs, active, learner_index, population.size, self.used)
        self.now = now = population.samples(batch)
        now.step_weights[:] = 1
        self.transition = transition = Transition(
            batch, population.layout.size, now.actions, population.num_actions
        )
        if program.reads("final_mask"):
            transition.final_mask = buffers.rows(population.num_actions, num_envs, bool)
            transition.final_mask[:] = True
        self.entropy, self.excess = buffers.rows(2, num_envs)
        """The policy's entropy is entropy + log(1 + excess). If rewards need it, the excess is 0."""
        self.discounts = buffers.row(num_envs, fill=batch.per_sample(population.discount))
        self.elapsed = buffers.row(num_envs, fill=1)
        self.logged_prob = np.ones(num_envs)
        self._episodes = [loop for loop in program.loops if isinstance(loop, loops.Episodes)]
        self._weighted = program.reads("discount_so_far")
        self._ran_long, self._chosen = buffers.rows(2, num_envs, bool)
        self._leaves = self._make_leaves(program.use.by_hand)
        self.episode_state = {name: self._leaves[table] for name, table in program.tables.items()}
        self.trajectories: list[Trajectories] = []
        """The steps of the episodes under way, for each loop that needs them."""
        self.rollouts: list[Trajectories] = []
        """An unfinished rollout outlives this, so that many short calls of train still learn."""
        self._rollout_keys: list[tuple[int, int]] = []
        for number, loop in enumerate(program.loops):
            self._leaves[loop] = self._storage(number, loop)
        self.encode = population.feature_map.encoder(now.features, transition.observations)
        if population.candidate_map is not None:
            shape = num_envs, population.num_actions, population.candidate_features
            self.offered, self.offered_counts = np.zeros(shape), np.ones(num_envs, np.int32)
            offer = population.candidate_map.encoder(now, self.offered, self.offered_counts)
            self.encode = buffers.in_turn(self.encode, offer)
        self.read = population.forward(now, transition.observations)
        draws = streams.spawn(population.seed_sequence, num_envs) if shared else population.streams
        self._among_all, self._among_legal = self._deciders(draws)
        self._steps: list[Kernel] = []
        self._bind()
        self.learn = self.learners(buffers.nothing)
        """learn[events]() learns from the step, given what happened anywhere as SOME_* bits."""

    def decide(self) -> Any:
        """Draws actions. Returns 1 if some policy is NaN."""
        return self._among_legal() if self.transition.masked else self._among_all()

    def settled_decider(self) -> Kernel:
        """``decide``, for as long as ``transition.masked`` stays as it is."""
        return self._among_legal if self.transition.masked else self._among_all

    def likeliest(self) -> Array:
        """The greedy actions, with no draw. The logits break the ties of an algorithm's own policy."""
        self.encode()
        self.read()
        logits, transition = self.now.logits, self.transition
        if self.population.policy is not None:
            run, log_probs = self._own_policy
            run()
            logits = np.where(log_probs < log_probs.max(axis=0), -np.inf, logits)
        mask = transition.mask.T if transition.masked else None
        return kernels.log_softmax(logits.T, mask=mask).argmax(axis=1)

    def take_likeliest(self) -> None:
        """Makes every decision from now on greedy."""
        now = self.now

        def choose() -> None:
            np.copyto(now.actions, now.probs.argmax(axis=0), where=~np.isnan(now.probs[0]))

        self._among_all, self._among_legal = (
            _then(x, choose) for x in (self._among_all, self._among_legal)
        )

    def _make_leaves(self, by_hand: bool) -> dict[Any, Any]:
        transition, count = self.transition, self.batch.samples
        leaves: dict[Any, Any] = {
            **self.now.leaves(transition.observations, transition.mask),
            "observations": transition.observations,
            "mask": transition.mask,
            "next_mask": transition.mask,
            "final_mask": transition.final_mask,
            "is_final": np.ones(count, bool) if by_hand else transition.truncated,
            "next_vector": transition.next_observations,
            "reward": transition.rewards,
            "terminated": transition.terminated,
            "truncated": transition.truncated,
            "discounts": self.discounts,
            "elapsed": self.elapsed,
            "logged_prob": self.logged_prob,
            "entropy": self.entropy,
            "copies": np.full(count, count / self.batch.learners),
            "drifts": np.zeros(count),
            "alarm": np.zeros(1, bool),
        }
        for name in ("vector", "legal"):
            if self._program.reads(name) and not by_hand:
                leaves[name] = leaves[name].copy()
        for table in self._program.tables.values():
            leaves[table] = self.batch.per_sample(table.initial).copy()
            leaves[table, "initial"] = leaves[table][:, 0].T.copy()
        return leaves

    def _storage(self, number: int, loop: loops.Loop) -> Trajectories:
        count, shared = self.batch.samples, self.population.rollout_storage
        if not isinstance(loop, loops.Rollouts):
            self.trajectories.append(kept := Trajectories(count, loop.columns()))
            return kept
        if (key := (count, number, self.population.num_actions)) not in shared:
            shared[key] = Trajectories(count, loop.columns(), loop.quota(self.batch) + 1)
        self.population.rollouts.setdefault(key[:2], shared[key])
        self.rollouts.append(shared[key])
        self._rollout_keys.append(key[:2])
        return shared[key]

    def shared_capacity(self) -> int | None:
        """The candidates that the unfinished rollouts have room for, if there are any."""
        return self.population.rollout_capacity(self.batch.samples) if self.rollouts else None

    def take_over_rollouts(self) -> None:
        """Moves the unfinished rollouts into the storage that this is bound to."""
        current = self.population.rollouts
        for key, own in zip(self._rollout_keys, self.rollouts, strict=True):
            if current[key] is not own:
                own.take_over(current[key])
                current[key] = own

    def most_candidates(self, waiting: Array, with_rollouts: bool) -> int:
        """The longest list among the ``waiting`` decisions and the stored steps."""
        assert self.now.features.candidates is not None
        most = self.now.features.candidates[0].max(initial=1, where=waiting)
        shared = [self.population.rollouts[key] for key in self._rollout_keys if with_rollouts]
        for kept in (*self.trajectories, *shared):
            if (place := places(kept.columns["reals"]).get("candidates")) is not None:
                most = kept.reals[..., place.start].max(initial=most, where=kept.in_use())
            elif kept.lengths.any():  # Their counts were not stored.
                most = max(most, self.population.num_actions, self.shared_capacity() or 0)
        return int(most)

    def _deciders(self, draws: Array) -> tuple[Kernel, Kernel]:
        transition, leaves, logits = self.transition, self._leaves, self.now.logits
        current = {"vector": transition.observations, "legal": transition.mask}
        note = [buffers.copy(leaves[x], now) for x, now in current.items() if leaves[x] is not now]
        own: Kernel = buffers.nothing
        if (policy := self.population.policy) is not None:
            own, logits = policy.bind(self.batch, leaves | current)
        self._own_policy = own, logits
        plan = self._program.bind_plan(self.batch, leaves)

        def decider(mask: Array | None) -> Kernel:
            choose = _core.choose(
                batch=self.batch,
                logits=logits,
                mask=mask,
                streams=draws,
                probs=self.now.probs,
                entropy=self.entropy,
                excess=None if self.population.options["entropy_in_reward"] else self.excess,
                actions=self.now.actions,
            )
            choose = choose if policy is None else self._checked(choose)
            if plan is not buffers.nothing:
                choose = _then(choose, plan)
            return buffers.in_turn(self.encode, self.read, *note, own, choose)

        return decider(None), decider(transition.mask)

    def _checked(self, choose: Kernel) -> Kernel:
        def checked() -> int:
            if not choose():
                return 0
            broken = np.isnan(self.entropy) & self.transition.active
            sound = np.isfinite(self.now.logits).all(axis=0)
            if (broken & sound & ~self.batch.per_sample(self.population.weights.diverged)).any():
                raise ValueError(
                    "policy must give probabilities, but some were negative or NaN, or those of "
                    "all legal actions were 0"
                )
            return 1

        return checked

    def _bind(self) -> None:
        """Binds the update for each set of events, to the trajectories' present storage."""
        program, transition, tails = self._program, self.transition, []
        if self._episodes:  # A time limit is not the end of the task, so the critic stands in.
            later = self.population.samples(self.batch._replace(active=transition.truncated))
            self._leaves["tails"] = later.values
            tails = [(SOME_TRUNCATED, self.population.valuer(later, transition.next_observations))]
        self._binding = Binding(program.graph.live, self.batch, self._leaves)
        steps = [*tails, *self._binding.steps(program.graph.root), (0, self._discounter())]
        if (moments := self.population.feature_map.moments) is not None:
            assert self.now.features.numbers is not None
            steps.append((0, moments.tracker(self.batch, self.now.features.numbers)))
        if self.population.candidate_map is not None:
            steps.append((0, self.population.candidate_map.tracker(self.now)))
        wanted = [tuple(x for x, (on, _) in enumerate(steps) if not on or on & i) for i in range(8)]
        joined = {some: buffers.in_turn(*(steps[x][1] for x in some)) for some in set(wanted)}
        self._steps[:] = [joined[some] for some in wanted]
        self._cut_all: Kernel | None = None

    def _discounter(self) -> Kernel:
        """Binds the step that keeps γ^t. Cuts need it, whether or not updates do."""
        if not (self._weighted or self._episodes):
            return buffers.nothing
        return _core.discount(
            batch=self.batch,
            discounts=self.discounts,
            terminated=self.transition.terminated,
            truncated=self.transition.truncated,
            weights=self.now.step_weights,
        )

    def learners(self, then: Kernel) -> list[Kernel]:
        """For each set of events, a step that learns, runs ``then`` and gives its result."""
        steps, alarm = self._steps, self._leaves["alarm"].data
        if not self.trajectories:
            return steps if then is buffers.nothing else [buffers.in_turn(x, then) for x in steps]

        def learn(events: int) -> Any:
            try:
                steps[events]()
            finally:
                if alarm[0]:
                    self.make_room()
            if alarm[0]:
                alarm[0] = False
                self._cut_long()
            return then()

        return [functools.partial(learn, events) for events in range(len(steps))]

    def make_room(self, rebind: bool = False) -> None:
        """Grows what is full. After trajectories have been filled from outside, ``rebind``."""
        if sum(kept.make_room() for kept in self.trajectories) or rebind:
            self._bind()

    def _lengths(self) -> Array:
        return self._leaves[self._episodes[0]].lengths

    def _cut_long(self) -> None:
        if self._episodes:
            faded = self.now.step_weights < loops.FADED
            due = self._lengths() >= np.where(faded, loops.LONG, loops.VERY_LONG)
            if np.count_nonzero(due):
                self._ran_long |= due
                self.cut(due & self.transition.active)

    def cut(self, samples: Array) -> None:
        """Learns what is still to be learned from these episodes, up to ``next_observations``."""
        self._cut(samples, self.transition.next_observations, False)

    def stop(self, samples: Array) -> None:
        """The same when these samples' budgets are spent, as far as ``observations``."""
        self._cut(samples, self.transition.observations, self._ran_long)

    def _cut(self, samples: Array, observations: Array, ran_long: Array | bool) -> None:
        """As if they were truncated at these observations. What follows starts afresh."""
        if not self._episodes or not len(chosen := np.flatnonzero(samples & (self._lengths() > 0))):
            return
        population, leaves = self.population, self._leaves
        learner_index = self.batch.per_sample(np.arange(population.size))[chosen]
        leaves["tails"][chosen] = population.outputs_at(
            observations.T[chosen], learner_index
        ).values
        is_long = ran_long | (self._lengths() >= loops.LONG // 2)
        leaves["drifts"][:] = is_long & (population.critic.rates is not None)
        self._chosen[:] = samples
        if self._cut_all is None:
            cuts = (loop.bind_cut(self._binding, self._chosen) for loop in self._episodes)
            self._cut_all = buffers.in_turn(*cuts)
        self._cut_all()
        self.now.step_weights[chosen] = 1

    def resume(self) -> None:
        """Prepares to learn from a decision after others may have been made and learned from."""
        self.read()
        self._break_rollouts(self.transition.active)

    def _break_rollouts(self, samples: Array) -> None:
        """The next step of these rollouts does not follow from their last."""
        for kept in self.rollouts:
            if "goes_on" in kept.columns["reals"]:
                kept.set_last(np.flatnonzero(samples), "goes_on", 0)

    def abandon(self, samples: Array) -> None:
        """Forgets the episodes under way in these samples, given as a mask."""
        self.now.step_weights[samples] = 1
        for table in self._program.tables.values():
            self._leaves[table][samples] = self._leaves[table, "initial"].T[samples, None]
        for kept in self.trajectories:
            kept.lengths[samples] = 0
        if (traces := self.population.weights.traces) is not None and not self.is_keyed:
            traces.settle(self.batch.per_sample(np.arange(self.batch.learners))[samples], 0)
        self._break_rollouts(samples)

    def episode_arrays(self) -> list[Array]:
        """Views of all that ``stop`` and ``abandon`` change, but for the population's state."""
        links = (
            kept.reals[..., places(kept.columns["reals"])["goes_on"]]
            for kept in self.rollouts
            if "goes_on" in kept.columns["reals"]
        )
        lengths = (kept.lengths for kept in self.trajectories)
        return [self.now.step_weights, *self.episode_state.values(), *lengths, *links]

    @property
    def learns_from_cuts(self) -> bool:
        """Whether ``stop`` would now change the population."""
        return bool(self._episodes and self._lengths().any())

    def per_sample(self) -> list[Array]:
        """What lasts from one step to the next, but for trajectories, with the sample first."""
        transition, tables = self.transition, self._program.tables.values()
        return [
            transition.active,
            transition.observations.T,
            transition.mask.T,
            self.now.step_weights,
            self.discounts,
            self._ran_long,
            *self.episode_state.values(),
            *(self._leaves[table, "initial"].T for table in tables),
        ]

    def bytes_for(self, episode_steps: float) -> int:
        """What one sample stores of an episode this long."""
        steps = int(min(episode_steps, loops.VERY_LONG))
        episodes = sum(steps * kept.step_bytes for kept in self.trajectories)
        return episodes + sum(kept.capacity * kept.step_bytes for kept in self.rollouts)

    @property
    def remembers(self) -> bool:
        """Whether an episode under way has left something here that later steps need."""
        leaves = self._leaves
        return (
            any(kept.lengths.any() for kept in self.trajectories)
            or (self._weighted and bool((self.now.step_weights != 1).any()))
            or any(
                (leaves[table][:, 0] != leaves[table, "initial"].T).any()
                for table in self._program.tables.values()
            )
        )


def _then(first: Kernel, second: Kernel) -> Kernel:
    """Runs both, and gives the first one's result."""
    return lambda: (first(), second())[0]
