"""Which layers of a Gymnasium environment are known to do just what its table says."""

from typing import Any

import gymnasium
from gymnasium.vector import VectorWrapper

TAXI = "gymnasium.envs.toy_text.taxi.TaxiEnv"
TOY_TEXT = {
    "gymnasium.envs.toy_text.cliffwalking.CliffWalkingEnv",
    "gymnasium.envs.toy_text.frozen_lake.FrozenLakeEnv",
    TAXI,
}
# These pass on every action, observation, reward and termination as it is.
_HARMLESS = {
    "gymnasium.core.Wrapper",
    "gymnasium.vector.vector_env.VectorWrapper",
    "gymnasium.wrappers.common.Autoreset",
    "gymnasium.wrappers.common.OrderEnforcing",
    "gymnasium.wrappers.common.PassiveEnvChecker",
    "gymnasium.wrappers.common.RecordEpisodeStatistics",
    "gymnasium.wrappers.common.TimeLimit",
    "gymnasium.wrappers.rendering.HumanRendering",
    "gymnasium.wrappers.rendering.RecordVideo",
    "gymnasium.wrappers.rendering.RenderCollection",
    "gymnasium.wrappers.vector.common.RecordEpisodeStatistics",
    "gymnasium.wrappers.vector.rendering.HumanRendering",
    "gymnasium.wrappers.vector.rendering.RecordVideo",
    "stable_baselines3.common.monitor.Monitor",
}


def layers(env: Any) -> list[Any]:
    """The wrappers from the outside in, and then the environment itself."""
    found = [env]
    while isinstance(found[-1], gymnasium.Wrapper | VectorWrapper):
        found.append(found[-1].env)
    return found


def mask_holder(env: Any) -> Any:
    """The outermost layer that has ``action_masks``, or None."""
    return next((layer for layer in layers(env) if hasattr(layer, "action_masks")), None)


def current_mask(holder: Any) -> Any:
    masks = holder.action_masks
    return masks() if callable(masks) else masks


def defined_in(layer: Any, name: str) -> str | None:
    """The class in whose source a method was written, whatever has been patched or inherited."""
    method: Any = getattr(layer, name, None)
    if getattr(method, "__self__", None) is not layer or not hasattr(method, "__globals__"):
        return None
    return f"{method.__globals__.get('__name__')}.{method.__qualname__}".removesuffix(f".{name}")


def unknown_part(layer: Any, known: set[str]) -> str | None:
    """Words for what a layer does that none of the ``known`` classes wrote."""
    for name in ("step", "reset"):
        if defined_in(layer, name) not in known:
            return f"the {name} of {type(layer).__name__}"
    if "action_masks" in dir(layer):
        return f"the action_masks of {type(layer).__name__}"
    return None


def unknown_wrapper(env: Any) -> str | None:
    parts = (unknown_part(layer, _HARMLESS) for layer in layers(env)[:-1])
    return next(filter(None, parts), None)


def beyond_table(env: Any) -> str | None:
    """What the environment may do that its ``P`` table leaves out. None means surely nothing."""
    core = layers(env)[-1]
    if part := unknown_wrapper(env) or unknown_part(core, TOY_TEXT):
        return part
    if getattr(core, "fickle_passenger", False):
        return "the fickle passenger"
    if defined_in(core, "step") == TAXI:
        for name in ("action_mask", "decode"):
            if defined_in(core, name) != TAXI:
                return f"the {name} of {type(core).__name__}"
    for name in ("P", "initial_state_distrib", "s"):
        if hasattr(getattr(type(core), name, None), "__get__"):
            return f"the property {name} of {type(core).__name__}"
    return None
