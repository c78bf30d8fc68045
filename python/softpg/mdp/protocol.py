"""Calling Gymnasium's ``reset`` and ``step``, with errors that name an older interface."""

import re
import traceback
from collections.abc import Mapping
from typing import Any

_RESET = (
    "env.reset must take seed= and options=, and return (observation, info), as in Gymnasium. "
    "In the old Gym interface it returned the observation alone"
)
_STEP = (
    "env.step must return five values, (observation, reward, terminated, truncated, info), as in "
    "Gymnasium. In the old Gym interface it returned four, with one flag for both endings"
)


def reset(env: Any, **arguments: Any) -> tuple[Any, Mapping[str, Any]]:
    try:
        result = env.reset(**arguments)
    except (TypeError, ValueError, AttributeError) as error:
        # One of Gymnasium's own layers may be the first to meet the bare observation.
        if re.search(r"got an unexpected keyword argument '(seed|options)'", str(error)) or (
            _is_gymnasiums(error) and re.search("unpack|no attribute 'items'", str(error))
        ):
            raise TypeError(_RESET) from error
        raise
    if not (isinstance(result, tuple | list) and len(result) == 2):
        raise TypeError(f"{_RESET}. Got {type(result).__name__}")
    _check_info(result[1], "reset")
    return result[0], result[1]


def step(env: Any, action: Any) -> tuple[Any, Any, Any, Any, Mapping[str, Any]]:
    try:
        observation, reward, terminated, truncated, info = env.step(action)
    except (TypeError, ValueError) as error:
        # The values may have been unpacked here, or in any wrapper.
        is_from_here = error.__traceback__ is not None and error.__traceback__.tb_next is None
        if "(expected 5, got 4)" in str(error) or (is_from_here and "unpack" in str(error)):
            raise TypeError(_STEP) from error
        if "array element with a sequence" in str(error) and _is_gymnasiums(error):
            raise ValueError(
                "Gymnasium could not batch what env.step returned. Its vector environments need "
                "each copy's reward and flags as plain numbers: pass single environments instead"
            ) from error
        raise
    if type(info) is not dict:
        _check_info(info, "step")
    return observation, reward, terminated, truncated, info


def _is_gymnasiums(error: Exception) -> bool:
    """Whether one of Gymnasium's own layers was the first to meet a bad value."""
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    return str(frame.f_globals.get("__name__")).startswith("gymnasium.")


def _check_info(info: Any, method: str) -> None:
    if not isinstance(info, Mapping):
        raise TypeError(
            f"env.{method} must end what it returns with its info as a dict, which may hold "
            f"masks; got {type(info).__name__}"
        )
