"""Neural models. The networks themselves are in networks.py, which needs PyTorch."""

import dataclasses
import importlib
from collections.abc import Sequence

from softpg import checks, extras
from softpg.lanes import Array
from softpg.models.base import Coder, Model, Weights
from softpg.models.linear import plain_coder
from softpg.spaces import Layout
from softpg.streams import Dice


@dataclasses.dataclass(frozen=True)
class MLP(Model):
    """Two networks, one for the logits and one for the value, with ``hidden`` units per layer.

    Discrete parts of an observation are one-hot encoded. ``activation`` is "relu" or "tanh".
    """

    hidden: Sequence[int] = (64, 64)
    activation: str = "relu"

    def __post_init__(self) -> None:
        checks.one_of("activation", self.activation, ("relu", "tanh"))
        sizes = checks.real_array("hidden", self.hidden).ravel().tolist()
        vars(self)["hidden"] = tuple(checks.whole("each of hidden", size) for size in sizes)

    def coder(self, layout: Layout) -> Coder:
        return plain_coder(layout)

    def weights(self, coder: Coder, initial: Array, adam: bool, dice: Dice) -> Weights:
        extras.needed("torch", "torch", "model MLP")
        networks = importlib.import_module("softpg.models.networks")
        return networks.Networks(coder, initial, self.hidden, self.activation, adam, dice)
