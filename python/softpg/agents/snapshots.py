"""All that an agent is, as a description and arrays. Saving, pickling and copying all use it."""

from collections.abc import Callable, Iterator
from typing import Any, Protocol, TypeVar

import numpy as np

from softpg._engine.buffers import Array
from softpg._engine.trajectories import Trajectories
from softpg._support import checks
from softpg.agents import format_1
from softpg.agents.keys import Decisions, Owner
from softpg.critics import ExactCritic
from softpg.mdp import FiniteMDP
from softpg.storage import archives, descriptions

Arrays = dict[str, Array]

# The spaces are described apart. The others only set the start, which the arrays then overwrite.
_LEFT_OUT = ("observation_space", "action_space", "seed", "logits_init", "mdp")


class Saved(Owner, Protocol):
    observation_space: Any
    action_space: Any
    decisions: Decisions

    @property
    def frozen(self) -> bool: ...
    @frozen.setter
    def frozen(self, value: bool) -> None: ...

    def attach(self, mdp: FiniteMDP, swapped: Any = None) -> None: ...


A = TypeVar("A", bound=Saved)


def _under(prefix: str, arrays: Arrays) -> Arrays:
    return {f"{prefix}.{name}": array for name, array in arrays.items()}


def _from_under(prefix: str, arrays: Arrays) -> Arrays:
    return {
        name[len(prefix) + 1 :]: x for name, x in arrays.items() if name.startswith(f"{prefix}.")
    }


def _buffers(agent: Saved) -> Arrays:
    """The arrays of fixed size, themselves."""
    buffers = agent.population.state()
    for number, decision in enumerate(agent.decisions.open.values()):
        buffers |= _under(f"desk{number}", decision.state())
    return buffers


def _trajectories(agent: Saved) -> Iterator[tuple[str, Trajectories]]:
    for (num_envs, loop), rollouts in agent.population.rollouts.items():
        yield f"rollouts{num_envs}.{loop}", rollouts
    for number, decision in enumerate(agent.decisions.open.values()):
        for loop, trajectories in enumerate(decision.rollout.trajectories):
            yield f"steps{number}.{loop}", trajectories


def take(agent: Saved) -> tuple[dict[str, Any], Arrays]:
    """The description still holds the user's own keys and functions."""
    population, arrays = agent.population, _buffers(agent)
    options = {
        name: value
        for name, value in population.options.items()
        if name not in (*population.numbers, *_LEFT_OUT)
    }
    choices = population.estimators.choices
    options["estimator"] = choices if len(choices) > 1 else choices[0]
    options["model"] = {"name": type(options["model"]).__name__, **vars(options["model"])}
    for name in [name for name, value in options.items() if isinstance(value, np.ndarray)]:
        arrays[f"option.{name}"] = options.pop(name)
    for name, trajectories in _trajectories(agent):
        arrays |= _under(name, trajectories.contents())
    if isinstance(population.critic, ExactCritic) and population.critic.mdp is not None:
        mdp, arrays["swapped"] = population.critic.task()
        arrays |= _under("mdp", mdp.to_arrays())
    description = {
        "format": archives.FORMAT,
        "observation_space": descriptions.describe_space(agent.observation_space),
        "action_space": descriptions.describe_space(agent.action_space),
        "options": {k: v.item() if isinstance(v, np.generic) else v for k, v in options.items()},
        "own_mdp": population.options["mdp"] is not None,
        "frozen": bool(agent.frozen),
        "overlapping": agent.decisions.overlapping,
        "keys": list(agent.decisions.open),
        "retired": list(agent.decisions.retired),
        "room": agent.decisions.room,
        "masked": [decision.transition.masked for decision in agent.decisions.open.values()],
        "rollouts": list(dict.fromkeys(num_envs for num_envs, _ in population.rollouts)),
    }
    return description, arrays


def _check_decisions(agent: Saved, arrays: Arrays) -> None:
    """Actions and features are used as indices."""
    actions, features = agent.population.num_actions, agent.population.feature_map.num_features
    for name, array in arrays.items():
        if name.endswith(".integers"):
            checks.reals(f"the actions in {name}", array[0], 0, actions - 1)
            checks.reals(f"the features in {name}", array[1:], 0, features - 1)
        elif name.startswith(("steps", "rollouts")) and name.endswith((".action", "feature_index")):
            checks.reals(name, array, 0, (actions if name.endswith("action") else features) - 1)


def restore(kind: Callable[..., A], description: dict[str, Any], arrays: Arrays) -> A:
    spaces = [
        descriptions.build_space(description[x]) for x in ("observation_space", "action_space")
    ]
    options = {"normalize": False} | description["options"] | _from_under("option", arrays)
    if is_format_1 := description.get("format", 1) == 1:
        options["model"] = format_1.model(options["model"], spaces[0])
    agent = kind(*spaces, **options)
    agent.frozen, agent.decisions.overlapping = description["frozen"], description["overlapping"]
    if "swapped" in arrays:
        swapped = arrays["swapped"].astype(bool).reshape(agent.population.size)
        mdp = FiniteMDP.from_arrays(_from_under("mdp", arrays))
        agent.population.options["mdp"] = mdp if description["own_mdp"] else None
        agent.attach(mdp, lambda: swapped)
    for num_envs in description["rollouts"]:
        stored = (
            x
            for name, x in _from_under(f"rollouts{num_envs}", arrays).items()
            if name.endswith("lengths")
        )
        agent.new_rollout(len(next(stored, ())))
    for number, (key, masked) in enumerate(
        zip(description["keys"], description["masked"], strict=True)
    ):
        keyed = key is not None or any(name.startswith(f"steps{number}.") for name in arrays)
        agent.decisions.open[key] = decision = agent.decisions.spare(agent, keyed)
        decision.transition.masked = bool(masked)
    if is_format_1:
        arrays = format_1.migrated(description, arrays, agent.population, _buffers(agent))
    _check_decisions(agent, arrays)
    for name, buffer in _buffers(agent).items():
        if (arrays[name].shape, arrays[name].dtype) != (buffer.shape, buffer.dtype):
            raise ValueError(f"{name} does not fit the agent")
        buffer[...] = arrays[name]
    for name, trajectories in _trajectories(agent):
        capacity = trajectories.capacity
        trajectories.fill(_from_under(name, arrays))
        if name.startswith("rollouts") and trajectories.capacity != capacity:
            raise ValueError(f"{name} is longer than a rollout")
    for decision in agent.decisions.open.values():
        decision.rollout.make_room(rebind=bool(decision.rollout.trajectories))
    _restore_keys(agent.decisions, description)
    return agent


def _restore_keys(decisions: Decisions, description: dict[str, Any]) -> None:
    decisions.room = checks.whole("room", description.get("room", decisions.room))
    decisions.retired.update(dict.fromkeys(description.get("retired", ())))
    idle = (
        key for key, decision in decisions.open.items() if key is not None and decision.is_idle()
    )
    decisions.resting.update(dict.fromkeys(idle))
