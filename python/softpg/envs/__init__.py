"""Native batched simulators, registered with Gymnasium under "softpg/"."""

import gymnasium

from softpg.envs.simulator import Simulator
from softpg.envs.tasks import TASKS, Table, Task

__all__ = ["TASKS", "Simulator", "Table", "Task"]

for _name, _task in TASKS.items():
    gymnasium.register(
        _name,
        entry_point="softpg.envs.gymnasium:NativeEnv",
        vector_entry_point="softpg.envs.gymnasium:NativeVectorEnv",
        max_episode_steps=_task.default_limit,
        kwargs={"task": _name},
    )
