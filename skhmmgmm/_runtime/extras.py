"""Importing the optional dependencies."""

from importlib import import_module
from typing import Any


def import_extra(module: str, purpose: str, requirement: str | None = None) -> Any:
    """Import a module, or say how to install it."""
    package = module.partition(".")[0]
    try:
        return import_module(module)
    except ImportError as error:
        raise ImportError(
            f"{purpose} needs {package}. Install it with: pip install {requirement or package}"
        ) from error
