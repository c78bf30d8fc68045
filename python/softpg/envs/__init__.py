"""Native batched simulators, registered with Gymnasium under "softpg/"."""

import gymnasium

from softpg.envs.simulator import Simulator
from softpg.envs.tasks import TASKS, Table, Task

__all__ = ["ENTRY_POINT", "TASKS", "Simulator", "Table", "Task"]

ENTRY_POINT = "softpg.envs.gymnasium:NativeEnv"

for _name, _task in TASKS.items():
    gymnasium.register(
        _name,
        entry_point=ENTRY_POINT,
        vector_entry_point="softpg.envs.gymnasium:NativeVectorEnv",
        max_episode_steps=_task.default_limit,
        kwargs={"task": _name},
    )
