"""A batch of copies of a native task."""

import functools

from softpg._engine import buffers
from softpg._engine.buffers import Array, Transition
from softpg.envs.tasks import Task


class Simulator:
    """Steps the transition's active copies, and restarts each as its episode ends."""

    def __init__(self, task: Task, transition: Transition, streams: Array) -> None:
        self.task = task
        self._streams = streams
        num_envs = transition.batch.samples
        self.state = task.new_state(num_envs)
        self.clock = buffers.row(num_envs)
        self.age = buffers.row(num_envs)
        transition.masked = task.is_masked
        if transition.final_mask is not None:
            transition.final_mask[:] = True
        bind = functools.partial(
            task.binder(transition, self.state),
            streams=streams,
            clock=self.clock,
            age=self.age,
            max_episode_steps=float(task.max_episode_steps),
            swaps=task.swaps,
            actions=transition.actions,
            observations=transition.observations,
            next_observations=transition.next_observations,
            mask=transition.mask if transition.masked else None,
            final_mask=transition.final_mask if transition.masked else None,
            **transition.outcome(),
        )
        self.step = bind(restart=False)
        self.restart = bind(restart=True)

    def per_sample(self) -> list[Array]:
        return [self.state.T, self.clock, self.age, self._streams.T]

    def swapped(self, ago: int | Array = 0) -> Array:
        """Where the next action will be reversed, or the one ``ago`` steps before it was."""
        swapped: Array = self.task.swaps.searchsorted(self.clock - ago, "right") % 2 == 1
        return swapped
