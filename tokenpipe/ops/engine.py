"""The one place that chooses between an operation's definition and its kernels."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, wraps
from importlib import import_module
from typing import Any, TypeVar, cast
from weakref import WeakSet

from tokenpipe.ragged import Ragged

ENGINES = ("torch", "numba")

Operation = TypeVar("Operation", bound=Callable[..., Any])

_forced: ContextVar[str | None] = ContextVar("tokenpipe_engine", default=None)
_encoders: WeakSet[Any] = WeakSet()


@contextmanager
def engine(name: str) -> Iterator[None]:
    """Run eager calls in this block on one engine, "torch" or "numba". The ids never depend on it."""
    if name not in ENGINES:
        raise ValueError(f"There is no engine {name!r}. Choose from {', '.join(map(repr, ENGINES))}.")
    previous = _forced.set(name)
    try:
        yield
    finally:
        _forced.reset(previous)


def kernels(rows: object) -> Any:
    """The package of kernels for a Ragged or for Python's strings, or None if the definitions are to run."""
    forced = _forced.get()
    if forced == "torch":
        return None
    # A subclass is the CPU kernels' own, and asking it for a tensor would build one.
    if type(rows) is not Ragged or rows.values.is_cpu:
        return _cpu_kernels()
    if forced:
        raise RuntimeError(f"The {forced} engine cannot run on {rows.values.device}.")
    return None


def has_kernel(definition: Operation) -> Operation:
    """Let the kernel of the same name stand in for a definition, by where its first argument is."""
    name = definition.__name__.lstrip("_")

    @wraps(definition)
    def operation(*arguments: Any) -> Any:
        chosen = kernels(arguments[0])
        return getattr(chosen, name)(*arguments) if chosen else definition(*arguments)

    operation.__prepare_scriptable__ = lambda: definition  # type: ignore[attr-defined]
    return cast(Operation, operation)


@cache
def _cpu_kernels() -> Any:
    return import_module("tokenpipe.ops.cpu")  # on first use, since Numba is slow to import


def load_before_fork(encoder: Any) -> None:
    """Have the parent load this encoder's kernels once, and not each worker in each epoch."""
    _encoders.add(encoder)


def _load_kernels() -> None:
    while _encoders and (chosen := kernels([])):
        chosen.load(_encoders.pop())


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_load_kernels)
