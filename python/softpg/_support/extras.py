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
            f'Install softpg again with its extra: pip install ".[{extra}]" in its source folder, '
            f'or "FILE[{extra}]" for a wheel',
            name=module,
        ) from None
