"""How a kernel takes the place of a definition, without the definition knowing of any engine.

Each engine has its own subclass of `Ragged`. An operation looks at the type of its first argument, so rows stay on
the engine that made them. A plain `Ragged`, and all scripted code, gets the definition.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

Operation = TypeVar("Operation", bound=Callable[..., Any])


def has_kernels(definition: Operation) -> Operation:
    kernels: dict[type, Callable[..., Any]] = {}

    @wraps(definition)
    def operation(*arguments: Any) -> Any:
        return kernels.get(type(arguments[0]), definition)(*arguments)

    scriptable = getattr(definition, "__prepare_scriptable__", lambda: definition)
    vars(operation).update(kernels=kernels, __prepare_scriptable__=scriptable)
    return cast(Operation, operation)


def kernel_of(operation: Any, rows: type) -> Callable[[Operation], Operation]:
    """Use the decorated function for `operation`, whenever its first argument is of the type `rows`."""

    def register(kernel: Operation) -> Operation:
        operation.kernels[rows] = kernel
        return kernel

    return register
