"""Numbers as a reader wants to see them."""

import math
from typing import Any

import numpy as np

from softpg._engine.buffers import Array

_RAISED = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
_PLAIN_UP_TO = 64


def short(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def are_powers(axis: Array) -> bool:
    """Whether its values, but for a 0, are powers of two. A few such as 1, 2 and 4 stay plain."""
    if axis.dtype.kind not in "if" or not len(numbers := axis[axis != 0]):
        return False
    least = 0.25 if len(numbers) > 1 else 2.0**-3
    is_plain = least * 2 <= numbers.min() and numbers.max() <= _PLAIN_UP_TO
    return bool((np.frexp(numbers)[0] == 0.5).all()) and not is_plain


def of_axis(axis: Array) -> list[str]:
    if not are_powers(axis):
        return [*map(short, axis.tolist())]
    return [f"2{str(round(math.log2(x))).translate(_RAISED)}" if x else "0" for x in axis]
