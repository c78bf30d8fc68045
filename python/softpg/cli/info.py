"""Show the version, instruction set and threads in use."""

import argparse
import platform

import gymnasium
import numpy as np

from softpg import _core
from softpg._support.version import __version__


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """There are none."""


def run(options: argparse.Namespace) -> None:
    in_use, best = _core.instruction_set(), _core.best_instruction_set()
    baseline = {"x86_64": " (SSE2)", "aarch64": " (NEON)"}.get(platform.machine(), "")
    facts = {
        "softpg": __version__,
        "instruction set": in_use
        + (baseline if in_use == "baseline" else "")
        + ("" if in_use == best else f", lowered from {best} by SOFTPG_ISA"),
        "threads": f"{_core.get_num_threads()}"
        + ("" if _core.has_openmp else " (for sweeps; built without OpenMP)"),
        "Python": platform.python_version(),
        "NumPy": np.__version__,
        "Gymnasium": gymnasium.__version__,
    }
    for name, fact in facts.items():
        print(f"{name:<17}{fact}")
