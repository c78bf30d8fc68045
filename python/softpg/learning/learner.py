"""What a rule can ask of its learner."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from softpg import _core
from softpg._engine import buffers
from softpg._engine.buffers import Array, Kernel
from softpg._engine.graph import Binding, Graph, Node
from softpg._engine.values import (
    MOST_FLAGS,
    Value,
    as_flags,
    as_value,
    node_of,
    outside_loop,
    where,
)
from softpg._support import checks
from softpg.estimators import NAMES
from softpg.learning import ascent, gradients, loops
from softpg.learning.calls import call, normal, uniform
from softpg.learning.population import Population
from softpg.learning.steps import DELAY_FIELDS, Observation, Step, Steps, check_innermost
from softpg.learning.weights import WeightsHandle


class Learner(WeightsHandle):
    """One learner's policy, critic, estimator and random stream, as its rule sees them."""

    def __init__(self, graph: Graph, population: Population, shared: bool) -> None:
        super().__init__(graph, population, population.weights, population.critic, shared)
        self.num_actions = population.num_actions
        self._loops: list[loops.Loop] = []
        self._units: dict[str, Node] = {}
        self._estimates = False
        self._puts_off = False
        self._policy: Callable[[Observation], Any] | None = None

    def _unit(self, name: str) -> Node | None:
        scales = self._population.scales
        if scales is None or not scales.places_values:
            return None
        return self._units.setdefault(name, scales.node(name))

    def softmax(self, logits: Any, legal: Any = None) -> Value:
        """The softmax of a number per action, with probability 0 where ``legal`` is false."""
        logits = as_value(self._graph, logits) if legal is None else where(legal, logits, -np.inf)
        return self._softmax(logits, None)

    def _softmax(self, logits: Value, mask: Node | None) -> Value:
        def bind(binding: Binding, out: Array, logits: Array, mask: Array | None) -> Kernel:
            entropy, excess = buffers.unfilled_rows(2, out.shape[1])
            return _core.choose(
                batch=binding.batch,
                logits=logits,
                mask=mask,
                probs=out,
                entropy=entropy,
                excess=excess,
            )

        inputs = [node_of(self._graph, logits, self.num_actions, "logits"), mask]
        node = self._graph.current.add("softmax", inputs, bind, size=self.num_actions)
        return Value(self._graph, node)

    def probs(self, observation: Observation) -> Value:
        """The policy at an observation, as it is now."""
        if self._policy is None:
            return self.softmax(self.logits(observation), observation.legal)
        name = "the result of policy"
        given = node_of(self._graph, self._policy(observation), self.num_actions, name)
        allowed = where(observation.legal, Value(self._graph, given), 0)
        return allowed / allowed.sum()

    def reconsider(self, step: Step) -> Step:
        """The same decisions, with the ``logits``, ``probs`` and ``value`` of the weights now."""
        check_innermost(step)
        logits = self.logits(step.observation)
        if self._policy is not None:
            probs = self.probs(step.observation)
        elif (old := outside_loop(step.probs.node)) and self.num_actions <= MOST_FLAGS:
            probs = self._softmax(logits, as_flags(step._frame, Value(self._graph, old) > 0))
        else:
            probs = self.softmax(logits, step.probs > 0)
        now = {"logits": logits, "probs": probs, "value": self._read(step.observation, 1)}
        own_fields = {name: x.node for name, x in now.items()} | dict.fromkeys(DELAY_FIELDS)
        return Step(
            self._graph, step._frame, lambda x: own_fields[x] if x in own_fields else step._node(x)
        )

    def estimator(self, step: Step, advantage: Any, *, weight: Any = None) -> Value:
        """The logit gradient g of the agent's estimator, with its bonuses and noise.

        All of it is multiplied by ``weight``, which is by default the step's own.
        """
        check_innermost(step)
        self._estimates = True
        advantage = Value(self._graph, node_of(self._graph, advantage, None, "advantage"))
        weight = (
            step._node("weight") if weight is None else node_of(self._graph, weight, None, "weight")
        )
        if self._population.scales is not None:
            advantage = self._population.scales.normalised(advantage)
        relevance = step._node("relevance")
        relevant = advantage if relevance is None else advantage * Value(self._graph, relevance)
        gradient = gradients.estimate(self, self._population, step, relevant, weight)
        is_latest = advantage.node.frame in (None, self._graph.root)
        if is_latest and weight is step._node("weight") and not self._population.estimators.own:
            self._factored[gradient.node] = gradients.factored(self._population, step, advantage)
        return gradient

    def uses(self, estimator: str) -> Value:
        """Whether the learner's estimator is the one of this name. The default counts as "reg" too."""
        code = NAMES.index(checks.one_of("estimator", estimator, NAMES))
        codes = gradients.codes(self._graph, self._population)
        return (
            (codes == code) | (codes == NAMES.index("default"))
            if estimator == "reg"
            else codes == code
        )

    def episodes(self, step: Step) -> Iterator[loops.Episode]:
        """A loop over each episode, once it has ended or has been cut."""
        return self._loop(loops.Episodes, step)

    def rollouts(self, step: Step, length: int) -> Iterator[loops.Stretch]:
        """A loop over each run of ``length`` steps, counted over all copies that feed the learner."""
        return self._loop(loops.Rollouts, step, checks.whole("length", length, high=2**31 - 2))

    def trace(self, step: Step, lam: Any) -> Iterator[Step]:
        """A loop over the episode's steps so far, in which ``apply`` and ``fit`` scale a step that is
        k steps old by (gamma·lam)^k. Values from outside the loop are those of the latest step.
        """
        node = node_of(self._graph, lam, None, "lam")
        if node.per_learner is not None and node.label in self._population.numbers:
            is_zero = self._population.is_zero(node.label)
        else:
            is_zero = node.constant is not None and not node.constant
        if is_zero:
            return iter([step])
        if self._puts_off:
            return self._put_off(step, loops.decay_of(step, lam))
        # Elsewhere the cost of a longer trace would be out of proportion to what it adds.
        return self._loop(
            loops.Trace, step, lam, 1e-9 if self._parameters.fits_in_turn else loops.FADED
        )

    def _put_off(self, step: Step, decay: Node) -> Iterator[Step]:
        self._decay = decay
        try:
            yield step
        finally:  # A rule may leave the loop by break or return.
            self._decay = None

    def _loop(self, kind: Callable[..., loops.Loop], step: Step, *options: Any) -> Iterator[Any]:
        check_innermost(step)
        if isinstance(step, Steps) or self._graph.current is not self._graph.root:
            raise ValueError("episodes, rollouts and trace take the latest step, outside any loop")
        self._loops.append(loop := kind(step, self._population.generator.words, *options))
        return loop.record()

    def uniform(self, size: int | None = None) -> Value:
        """A fresh number in (0, 1), or a vector of them, from the learner's own stream."""
        return uniform(self._graph, self._population.generator.words, _checked_size(size))

    def normal(self, size: int | None = None) -> Value:
        """The same from the standard normal distribution."""
        return normal(self._graph, self._population.generator.words, _checked_size(size))

    def call(self, function: Callable[..., Any], *values: Any, size: int | None = None) -> Value:
        """Runs your own function at every step, on arrays whose rows are samples.

        It returns a number for each row or, with ``size``, that many. Rows may belong to different
        learners, so it must treat each by itself.
        """
        nodes = [as_value(self._graph, value).node for value in values]
        name = f"the result of {getattr(function, '__name__', 'function')}"
        return call(self._graph, function, nodes, _checked_size(size), name)

    def ascend_exactly(self, when: Any) -> None:
        """Where ``when`` holds, steps by ``lr`` along the true gradient of an exact critic's MDP.

        Under ``normalize``, that is first scaled to a length of 1.
        """

        def bind(binding: Binding, _: None, due: Array) -> Kernel:
            batch = binding.batch
            learners = batch.per_sample(np.arange(batch.learners))
            return lambda: ascent.ascend(self._population, learners[batch.active & (due != 0)])

        inputs: list[Node] = [node_of(self._graph, when, None, "when")]
        self._change("ascend", inputs, bind)


def _checked_size(size: int | None) -> int | None:
    return None if size is None else checks.whole("size", size, high=2**20)
