"""Optional dependencies, imported on use."""

import importlib
from types import ModuleType


def require(module: str, extra: str) -> ModuleType:
    """Import `module`, or say which extra installs it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ImportError(
            f"This needs {module}, from the {extra!r} extra ({error}). "
            f'In a checkout of tokenpipe, run: pip install ".[{extra}]"',
            name=module,
        ) from error
