"""An agent's numeric options as attributes."""

from typing import TYPE_CHECKING, Any

from numpy.typing import ArrayLike

from softpg._engine.buffers import Array

if TYPE_CHECKING:
    from softpg.agents.agent import Agent


def read_only(copy: Array) -> Array:
    """So that writing to a copy, which would change nothing, is an error."""
    copy.flags.writeable = False
    return copy


class Fixed:
    """A numeric option."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, agent: "Agent | None", owner: type) -> Any:
        if agent is None:
            return self
        if self._name not in agent.population.numbers:
            raise AttributeError(f"{owner.__name__} has no option {self._name}")
        return agent._plain(read_only(agent.population.numbers[self._name].copy()))

    def __set__(self, agent: "Agent", value: ArrayLike) -> None:
        raise AttributeError(f"{self._name} is fixed; only lr, critic_lr and entropy can change")


class Scheduled(Fixed):
    """One that may be changed during training."""

    def __set__(self, agent: "Agent", value: ArrayLike) -> None:
        values, current = (
            agent.population.per_learner(self._name, value),
            agent.population.numbers[self._name],
        )
        if self._name == "entropy" and values.any() and not current.any():
            raise ValueError("entropy can be changed only while it is above 0: start with some")
        current[:] = values
