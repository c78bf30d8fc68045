"""Bringing agents of format 1 up to date. They had fixed fields where rules now declare theirs."""

from typing import Any

import numpy as np

from softpg._engine.buffers import Array
from softpg._engine.trajectories import places
from softpg.learning.population import Population
from softpg.models.escort import Escort
from softpg.models.networks import Networks
from softpg.spaces import Layout

_AVERAGES = {"average_reward": "reward_rate", "mean_elapsed": "mean_elapsed"}


def model(described: dict[str, Any], observation_space: Any) -> dict[str, Any]:
    """A table had a row for every mask, however large that made it."""
    if described["name"] == "Tabular" and Layout(observation_space).mask_part is not None:
        return described | {"keeps_mask": True}
    return described


def migrated(
    description: dict[str, Any],
    arrays: dict[str, Array],
    population: Population,
    expected: dict[str, Array],
) -> dict[str, Array]:
    """``expected`` holds a new agent's arrays, which stand in for what was not yet kept."""
    num_actions, weights = population.num_actions, population.weights
    found = {
        name: array for name, array in expected.items() if "state." in name or "traces." in name
    }
    found |= {name: array for name, array in expected.items() if name.endswith(".reached")}
    found |= {f"state.{new}": arrays[old].reshape(-1, 1, 1) for old, new in _AVERAGES.items()}
    for name, array in arrays.items():
        owner, _, field = name.partition(".")
        if not owner.startswith(("steps", "rollouts")):
            found[name] = array
        elif field == "lengths":
            fields = _fields(owner, arrays, num_actions, "returns" in description["options"])
            found |= {f"{owner}.0.{field}": x for field, x in (fields | {field: array}).items()}
    weights = weights.inner if isinstance(weights, Escort) else weights
    return found | (_networks(weights, arrays) if isinstance(weights, Networks) else {})


def _networks(networks: Networks, arrays: dict[str, Array]) -> dict[str, Array]:
    """They were in float64, without padding."""
    names = arrays.keys() & {"weights", "adam.means", "adam.squares"}
    found = {name: networks.laid_out(arrays[name][:, 0]) for name in names}
    return found | {"adam.states": arrays["adam.states"][:, :, 0, 1:]}


def _fields(
    owner: str, arrays: dict[str, Array], num_actions: int, is_reinforce: bool
) -> dict[str, Array]:
    """A step was a term, a decay and a whole decision."""
    reals, integers = arrays[f"{owner}.reals"], arrays[f"{owner}.integers"]
    term, decay = ("reward", "discount") if is_reinforce else ("kept0", "decay")
    term, decay = ("kept1", "kept0") if owner.startswith("rollouts") else (term, decay)
    sizes = {term: 1, decay: 1, "logits": num_actions, "value": 1, "probs": num_actions}
    sizes |= {"discount_so_far": 1, "feature_values": reals.shape[1]}
    return {name: reals[:, place] for name, place in places(sizes).items()} | {
        "action": integers[:, :1],
        "feature_index": integers[:, 1:],
        "goes_on": np.ones((len(reals), 1)),
    }
