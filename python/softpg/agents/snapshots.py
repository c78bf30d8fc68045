"""All that an agent is, as a description and arrays. Saving, pickling and copying all use it."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from softpg._engine.buffers import Array
from softpg._support import checks
from softpg.agents.keys import Decisions
from softpg.agents.population import RANGES
from softpg.agents.trajectories import Trajectories
from softpg.critics import ExactCritic
from softpg.mdp import FiniteMDP
from softpg.storage import descriptions

if TYPE_CHECKING:
    from softpg.agents.agent import Agent

Arrays = dict[str, Array]

# These only set the start, which the arrays then overwrite.
_SUPERSEDED = ("seed", "logits_init", "mdp")
# Not every file of format 1 has these.
_OPTIONAL = ("restarts", "start_value", "reached", "underway")


def _under(prefix: str, arrays: Arrays) -> Arrays:
    return {f"{prefix}.{name}": array for name, array in arrays.items()}


def _from_under(prefix: str, arrays: Arrays) -> Arrays:
    return {
        name[len(prefix) + 1 :]: x for name, x in arrays.items() if name.startswith(f"{prefix}.")
    }


def _buffers(agent: "Agent") -> Arrays:
    """The arrays of fixed size, themselves."""
    buffers = agent.population.state()
    for number, decision in enumerate(agent.decisions.open.values()):
        buffers |= _under(f"desk{number}", decision.state())
    return buffers


def _trajectories(agent: "Agent") -> Iterator[tuple[str, Trajectories]]:
    for num_envs, rollouts in agent.population.shared.items():
        yield f"rollouts{num_envs}", rollouts
    for number, decision in enumerate(agent.decisions.open.values()):
        if decision.rollout.trajectories is not None:
            yield f"steps{number}", decision.rollout.trajectories


def take(agent: "Agent") -> tuple[dict[str, Any], Arrays]:
    """The description still holds the user's own keys and functions."""
    population, arrays = agent.population, _buffers(agent)
    options = {k: v for k, v in population.options.items() if k not in (*RANGES, *_SUPERSEDED)}
    choices = population.estimators.choices
    options["estimator"] = choices if len(choices) > 1 else choices[0]
    options["model"] = {"name": type(agent.model).__name__, **vars(agent.model)}
    for name, trajectories in _trajectories(agent):
        arrays |= _under(name, trajectories.contents())
    if isinstance(population.critic, ExactCritic) and population.critic.mdp is not None:
        mdp, arrays["swapped"] = population.critic.task()
        arrays |= _under("mdp", mdp.to_arrays())
    description = {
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
        "rollouts": list(population.shared),
    }
    return description, arrays


def _check_decisions(agent: "Agent", arrays: Arrays) -> None:
    """Actions and features are used as indices."""
    population = agent.population
    for name, array in arrays.items():
        if name.endswith(".integers"):
            lines = array if name.startswith("desk") else array.T
            checks.reals(f"the actions in {name}", lines[0], 0, population.num_actions - 1)
            checks.reals(
                f"the features in {name}", lines[1:], 0, population.feature_map.num_features - 1
            )


def restore(kind: "type[Agent]", description: dict[str, Any], arrays: Arrays) -> "Agent":
    spaces = (
        descriptions.build_space(description[x]) for x in ("observation_space", "action_space")
    )
    agent = kind(
        next(spaces), next(spaces), **description["options"] | _from_under("option", arrays)
    )
    agent.frozen, agent.decisions.overlapping = description["frozen"], description["overlapping"]
    if "swapped" in arrays:
        swapped = arrays["swapped"].astype(bool).reshape(agent.population.size)
        mdp = FiniteMDP.from_arrays(_from_under("mdp", arrays))
        agent.population.options["mdp"] = mdp if description["own_mdp"] else None
        agent.attach(mdp, lambda: swapped)
    for num_envs in description["rollouts"]:
        agent.new_rollout(len(arrays[f"rollouts{num_envs}.lengths"]))
    for key, masked in zip(description["keys"], description["masked"], strict=True):
        agent.decisions.open[key] = decision = agent.decisions.spare(agent)
        decision.transition.masked = bool(masked)
    _check_decisions(agent, arrays)
    for name, buffer in _buffers(agent).items():
        if name not in arrays and name.endswith(_OPTIONAL):
            continue
        if (arrays[name].shape, arrays[name].dtype) != (buffer.shape, buffer.dtype):
            raise ValueError(f"{name} does not fit the agent")
        buffer[...] = arrays[name]
    for name, trajectories in _trajectories(agent):
        trajectories.fill(_from_under(name, arrays))
    _restore_keys(agent.decisions, description)
    return agent


def _restore_keys(decisions: Decisions, description: dict[str, Any]) -> None:
    decisions.room = checks.whole("room", description.get("room", decisions.room))
    decisions.retired.update(dict.fromkeys(description.get("retired", ())))
    idle = (
        key for key, decision in decisions.open.items() if key is not None and decision.is_idle()
    )
    decisions.resting.update(dict.fromkeys(idle))
