import subprocess
import sys

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

import softpg as pg

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--fuzz", type=float, default=1, help="multiplies the fuzz tests' cases")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(autouse=True)
def _restore_threads():
    before = pg.get_num_threads()
    yield
    pg.set_num_threads(before)


@pytest.fixture
def python(tmp_path):
    """Runs a script in a new interpreter, and returns what it printed."""

    def run(script, timeout=180, **options):
        path = tmp_path / "script.py"
        path.write_text(script)
        done = subprocess.run(
            [sys.executable, path],
            capture_output=True,
            text=True,
            timeout=timeout,
            cwd=tmp_path,
            **options,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout.strip()

    return run


def pytest_collection_modifyitems(items):
    """The longest tests go first, so that no core is left to finish one alone."""
    items.sort(
        key=lambda item: item.path.name not in ("test_examples.py", "test_instruction_sets.py")
    )
