"""A batch of copies of a native task."""

import functools

from softpg import lanes
from softpg.envs.tasks import Task
from softpg.lanes import Array, Exchange


class Simulator:
    """Steps the exchange's active copies, and restarts each as its episode ends."""

    def __init__(self, task: Task, exchange: Exchange, streams: Array) -> None:
        self.task = task
        self._streams = streams
        copies = exchange.batch.samples
        self.state = lanes.lines(task.state_size, copies)
        self.clock = lanes.line(copies)
        self.age = lanes.line(copies)
        parameters = task.parameters
        exchange.masked = parameters.get("legal") is not None
        bind = functools.partial(
            type(task).kernel,
            streams=streams,
            state=self.state,
            clock=self.clock,
            age=self.age,
            max_episode_steps=float(task.max_episode_steps),
            swap_actions_at=float(task.swap_actions_at),
            **vars(exchange),
            **parameters,
        )
        self.step = bind(restart=False)
        self.restart = bind(restart=True)

    def per_sample(self) -> list[Array]:
        return [self.state.T, self.clock, self.age, self._streams.T]

    def swapped(self, ago: int = 0) -> Array:
        """Where the next action will be reversed, or the one ``ago`` steps before it was."""
        return self.clock - ago >= self.task.swap_actions_at
