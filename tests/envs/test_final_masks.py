"""The legal actions at the last observation of a truncated episode."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorWrapper

from softpg._engine import buffers
from softpg.rollout.single_envs import EnvSource
from softpg.rollout.vector_envs import VectorSource
from softpg.spaces import Layout

WAYS = ["info", "method", "entry"]
ACTIONS = 6


class Clock(gymnasium.Env):
    """Episodes last 1, 2, 3, 1, ... steps. At step t, way i rules out action 1 + (t + i) % 5."""

    action_space = spaces.Discrete(ACTIONS)

    def __init__(self, ways, episode, ending="truncates"):
        self.ways, self.episode, self.ending = ways, episode, ending
        entry = {"action_mask": spaces.MultiBinary(ACTIONS)} if "entry" in ways else {}
        self.observation_space = spaces.Dict({"_t": spaces.Discrete(4), **entry})
        if "method" in ways:
            self.action_masks = lambda: self.mask("method")

    def mask(self, way):
        blank = self.ending == "blanks" and self.t == 1 + self.episode % 3
        return np.int8((np.arange(ACTIONS) != 1 + (self.t + WAYS.index(way)) % 5) & (not blank))

    def look(self):
        entry = {"action_mask": self.mask("entry")} if "entry" in self.ways else {}
        info = {"action_mask": self.mask("info")} if "info" in self.ways else {}
        return {"_t": self.t, **entry}, info

    def reset(self, *, seed=None, options=None):
        self.t, self.episode = 0, self.episode + 1
        return self.look()

    def step(self, action):
        self.t += 1
        (seen, info), ended = self.look(), self.t == 1 + self.episode % 3
        return seen, 0.0, ended and self.ending == "terminates too", ended, info


class ListedInfos(VectorWrapper):
    """Gives ``final_info`` as a dict for each copy, or None."""

    def step(self, actions):
        *others, info = self.env.step(actions)
        if masks := info.get("final_info"):
            pairs = zip(masks["action_mask"], masks["_action_mask"], strict=True)
            info["final_info"] = [{"action_mask": x} if given else None for x, given in pairs]
        return *others, info


SOURCES = {
    "single": lambda makers: EnvSource([make() for make in makers]),
    "async": lambda makers: VectorSource(AsyncVectorEnv(makers, context="fork")),
    "SAME_STEP, listed": lambda makers: VectorSource(
        ListedInfos(SyncVectorEnv(makers, autoreset_mode=AutoresetMode.SAME_STEP))
    ),
    **{
        mode.name: lambda makers, mode=mode: VectorSource(
            SyncVectorEnv(makers, autoreset_mode=mode)
        )
        for mode in AutoresetMode
    },
}


def truncations(kind, ways, ending="truncates", asks=True):
    """Yields each truncated episode's length and the actions that its final mask rules out."""
    source = SOURCES[kind]([lambda i=i: Clock(ways, i, ending) for i in range(3)])
    batch = buffers.Batch(3, buffers.row(3, bool, True), None, 3)
    size = Layout(source.observation_space).size
    transition = buffers.Transition(batch, size, buffers.row(3, np.int32), ACTIONS)
    if asks:
        transition.final_mask = buffers.rows(ACTIONS, 3, bool)
    source.start(transition, np.zeros((4, 3), np.uint64))
    lengths = np.zeros(3, int)
    for _ in range(12):
        (source.prepare or buffers.nothing)()
        source.step()
        lengths += transition.active
        for copy in np.flatnonzero(transition.truncated):
            final = transition.final_mask
            yield lengths[copy], None if final is None else set(np.flatnonzero(~final[:, copy]))
            lengths[copy] = 0
    source.close()


@pytest.mark.parametrize("kind", SOURCES)
@pytest.mark.parametrize("ways", [[], *([way] for way in WAYS), WAYS], ids=str)
def test_the_mask_is_that_of_the_last_observation(kind, ways):
    # In SAME_STEP mode, the copy has been reset before its method can be asked.
    known = [way for way in ways if not (way == "method" and "SAME_STEP" in kind)]
    found = list(truncations(kind, ways))
    assert {length for length, _ in found} == {1, 2, 3}
    for length, illegal in found:
        assert illegal == {1 + (length + WAYS.index(way)) % 5 for way in known}


@pytest.mark.parametrize("kind", SOURCES)
@pytest.mark.parametrize("ending", ["blanks", "terminates too"])
def test_all_is_legal_where_the_masks_say_nothing(kind, ending):
    assert {len(illegal) for _, illegal in truncations(kind, WAYS, ending)} == {0}


@pytest.mark.parametrize("kind", ["single", "NEXT_STEP"])
def test_it_is_made_only_on_request(kind):
    assert {illegal for _, illegal in truncations(kind, WAYS, asks=False)} == {None}
