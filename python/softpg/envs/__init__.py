"""Native batched simulators, registered with Gymnasium under "softpg/"."""

from gymnasium import register

from softpg.envs.compiled import CompiledEnv, CompiledTask
from softpg.envs.simulator import Simulator
from softpg.envs.tasks import TASKS, PhasedTables, Table, Task

__all__ = [
    "ENTRY_POINT",
    "TASKS",
    "CompiledEnv",
    "CompiledTask",
    "PhasedTables",
    "Simulator",
    "Table",
    "Task",
]

ENTRY_POINT = "softpg.envs.gymnasium:NativeEnv"

for _name, _task in TASKS.items():
    register(
        _name,
        entry_point=ENTRY_POINT,
        vector_entry_point="softpg.envs.gymnasium:NativeVectorEnv",
        max_episode_steps=_task.default_limit,
        kwargs={"task": _name},
    )
