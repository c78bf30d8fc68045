"""Checking a user's own ``P`` table against what the environment's ``step`` and ``reset`` do."""

import copy
import math
from collections import Counter, defaultdict
from typing import Any, NoReturn

import numpy as np

from softpg._support import checks
from softpg.actions import Actions
from softpg.mdp import protocol
from softpg.mdp.finite import FiniteMDP
from softpg.mdp.layers import current_mask, mask_holder
from softpg.spaces import Layout, legal_actions

_STEPS_PER_PAIR, _FEWEST_STEPS, _MOST_STEPS = 30, 20_000, 200_000
_RESETS = 500
_START = -1  # In the place of a pair, for the start distribution.

Result = tuple[int, bool]
"""The next state, and whether the episode terminated."""


def check(env: Any, mdp: FiniteMDP) -> None:
    """Raises if a copy of ``env`` does what ``mdp`` rules out, or makes all but impossible."""
    try:
        twin = copy.deepcopy(env)
    except TypeError as error:
        raise ValueError(
            f"env must allow copy.deepcopy, so that its P table can be checked on a copy: {error}"
        ) from error
    trial = _Trial(twin, mdp)
    trial.explore(min(max(_FEWEST_STEPS, _STEPS_PER_PAIR * mdp.states * mdp.actions), _MOST_STEPS))
    trial.compare_chances()
    trial.compare_rewards()


class _Trial:
    def __init__(self, env: Any, mdp: FiniteMDP) -> None:
        self._env, self._mdp = env, mdp
        self._layout, self._actions = (
            Layout(env.observation_space),
            Actions(env.action_space).sent(),
        )
        self._legal = mdp.legal
        self._chances: dict[int, dict[Result, float]] = defaultdict(lambda: defaultdict(float))
        self._listed: dict[tuple[int, Result], list[tuple[float, float]]] = defaultdict(list)
        columns = (column.tolist() for column in mdp.outcomes)
        for pair, chance, state, reward, ended in zip(*columns, strict=True):
            self._chances[pair][state, ended] += chance
            self._listed[pair, (state, ended)].append((chance, reward))
        for state in np.flatnonzero(mdp.start).tolist():
            self._chances[_START][state, False] = mdp.start[state]
        self._counts: dict[int, Counter[Result]] = defaultdict(Counter)
        self._paid: dict[tuple[int, Result], list[float]] = defaultdict(list)

    def explore(self, steps: int) -> None:
        """Heads for the least tried pairs, as a random walk would miss what lies far off."""
        mdp = self._mdp
        costs = np.where(self._legal, 0, math.inf).tolist()
        for seed in range(_RESETS):
            state = self._reset(seed)
        age = 0
        for _ in range(steps):
            row = costs[state]
            action = row.index(min(row))
            observation, reward, ended, cut, info = protocol.step(self._env, self._actions[action])
            ended, cut = checks.ending("terminated", ended), checks.ending("truncated", cut)
            pair = state * mdp.actions + action
            state = self._note(pair, observation, ended)
            self._paid[pair, (state, ended)].append(checks.reward("env's reward", reward))
            age += 1
            if ended or cut or age > 100 + 4 * mdp.states:
                state, age = self._reset(None), 0
            else:
                self._compare_masks(state, info)
            row[action] = max(row[action], min(costs[state])) + 1

    def _reset(self, seed: int | None) -> int:
        observation, info = protocol.reset(self._env, seed=seed)
        state = self._note(_START, observation, False)
        self._compare_masks(state, info)
        return state

    def _note(self, pair: int, observation: Any, ended: bool) -> int:
        state = int(np.ravel(self._layout.vector(observation, "env's observation"))[0])
        state -= self._mdp.first_state
        if (state, ended) not in self._chances[pair]:
            self._refuse(pair, f"gave state {observation} with terminated={ended}")
        self._counts[pair][state, ended] += 1
        return state

    def _compare_masks(self, state: int, info: Any) -> None:
        holder = mask_holder(self._env)
        for mask in (info.get("action_mask"), None if holder is None else current_mask(holder)):
            legal = self._legal[state]
            if mask is not None and (legal_actions(mask, legal.shape) != legal).any():
                raise ValueError(
                    f"env is not described by its P table, which leaves out the mask {mask} in "
                    f"state {state + self._mdp.first_state}: give env a method action_mask(state)"
                )

    def compare_chances(self) -> None:
        """G-tests, of each pair and of all together, with room that chance alone does not fill."""
        scores, freedoms = {}, {}
        for pair, counts in self._counts.items():
            chances, total = self._chances[pair], counts.total()
            scores[pair] = 2 * sum(n * math.log(n / total / chances[x]) for x, n in counts.items())
            freedoms[pair] = min(len(chances) - 1, total * math.log(len(chances)))
        excess = {pair: scores[pair] - 2 * freedoms[pair] for pair in scores}
        if max(*excess.values(), sum(excess.values())) > 60:
            self._refuse(max(excess, key=excess.__getitem__), "has other probabilities")

    def compare_rewards(self) -> None:
        """Rewards are those listed or, in an environment with noise, have the listed mean."""
        errors, unlisted = {}, {}
        for key, paid in self._paid.items():
            chances, rewards = np.array(self._listed[key]).T
            mean = chances @ rewards / chances.sum()
            errors[key] = np.where(np.isclose(paid, mean, 1e-6, 1e-12), 0, np.array(paid) - mean)
            seen = np.unique(paid)
            unlisted[key] = seen[~np.isclose(seen[:, None], rewards, 1e-6, 1e-12).any(axis=1)]
        if max(map(len, unlisted.values())) == 1:
            key = next(key for key, rewards in unlisted.items() if len(rewards))
            self._refuse(key[0], f"paid {unlisted[key][0]:g}")
        noisy = [key for key in errors if len(unlisted[key])]
        for key in noisy:
            if _is_biased(errors[key]):
                self._refuse(key[0], f"paid {np.mean(self._paid[key]):g} on average")
        if _is_biased(np.concatenate(list(errors.values()))):
            self._refuse(max(errors, key=lambda x: abs(errors[x].sum()))[0], "has other rewards")

    def _refuse(self, pair: int, deed: str) -> NoReturn:
        state, action = divmod(pair, self._mdp.actions)
        if pair == _START:
            raise ValueError(f"env is not described by its initial_state_distrib: its reset {deed}")
        raise ValueError(
            f"env is not described by its P table: its step {deed}, "
            f"for action {self._actions[action]} in state {state + self._mdp.first_state}"
        )


def _is_biased(errors: Any) -> bool:
    return len(errors) >= 30 and bool(abs(errors.mean()) > 8 * errors.std() / len(errors) ** 0.5)
