"""Libraries that come with an extra of the package."""

import importlib
from typing import Any


def required(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"This call needs {module.partition('.')[0]}. Install it with: pip install 'keras-gd[{extra}]'"
        ) from error
