"""Optional dependencies."""

import importlib
from typing import Any


def needed(module: str, extra: str, feature: str) -> Any:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if error.name != module:
            raise
        raise ModuleNotFoundError(
            f"{feature} needs {module}, which is not installed. "
            f'In softpg\'s source folder, run: pip install ".[{extra}]"',
            name=module,
        ) from None
