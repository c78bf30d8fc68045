"""Arrays with one matrix per action, as pymdptoolbox has them, put in the order of the states."""

from typing import Any

import numpy as np

from softpg._support import checks


def _is_collection(given: Any) -> bool:
    """Whether it is a list, tuple or object array of matrices, and not just of more lists."""
    is_objects = isinstance(given, np.ndarray) and given.dtype == object and given.ndim == 1
    if not (is_objects or isinstance(given, list | tuple)):
        return False
    return any(getattr(item, "ndim", None) == 2 for item in given)


def _has_sparse(given: Any) -> bool:
    return _is_collection(given) and any(hasattr(item, "tocoo") for item in given)


def _dense(name: str, given: Any) -> Any:
    return checks.real_array(name, list(given) if _is_collection(given) else given)


def is_per_action(transitions: Any, stated: bool | None) -> bool:
    if stated is not None:
        stated = checks.flag("per_action", stated)
    if (is_listed := _has_sparse(transitions)) or hasattr(transitions, "tocoo"):
        if stated not in (None, is_listed):
            raise ValueError(
                f"per_action is {stated}, but sparse transitions are either a list with a matrix "
                "per action, or one matrix whose row is state * actions + action"
            )
        return is_listed
    if stated is not None:
        return stated
    dense = _dense("transitions", transitions)
    if dense.ndim != 3 or dense.shape[1] != dense.shape[2]:
        return False
    if len(dense) == dense.shape[1] > 1 and _is_collection(transitions):
        raise ValueError(
            f"transitions holds {len(dense)} matrices of shape {dense.shape[1:]}, which may be one "
            "per action or one per state: pass per_action=True or per_action=False"
        )
    return bool(len(dense) != dense.shape[1])


def by_state(transitions: Any, rewards: Any, terminated: Any, per_action: bool) -> list[Any]:
    """The three, each dense with the state first, or sparse with a row for each pair."""
    given = {"transitions": transitions, "rewards": rewards, "terminated": terminated}
    arrays = [_reordered(name, array, per_action) for name, array in given.items()]
    shape: Any = arrays[0].shape if per_action else ()
    if len(shape) > 1 and shape[-1] and np.shape(arrays[1]) == shape[-1:]:
        actions = np.prod(shape[:-1]) // shape[-1]
        arrays[1] = _dense("rewards", arrays[1])[:, None].repeat(actions, axis=1)
    return arrays


def _reordered(name: str, given: Any, per_action: bool) -> Any:
    if _has_sparse(given):
        return _interleaved(name, given)
    if given is None or hasattr(given, "tocoo"):
        return given
    dense = _dense(name, given)
    return dense.swapaxes(0, 1) if per_action and dense.ndim == 3 else dense


def _interleaved(name: str, given: Any) -> Any:
    from scipy import sparse

    shapes = [np.shape(matrix) for matrix in given]
    if len(set(shapes)) > 1 or len(set(shapes[0])) > 1:
        raise ValueError(f"{name} must have shape (states, states) for each action, got {shapes}")
    stacked = sparse.vstack([sparse.csr_array(matrix) for matrix in given], format="csr")
    return stacked[np.arange(stacked.shape[0]).reshape(len(given), -1).T.ravel()]
