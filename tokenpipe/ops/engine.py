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

ENGINES = ("torch", "numba", "triton")
OLDEST_TRITON = (3, 6)

Operation = TypeVar("Operation", bound=Callable[..., Any])

_forced: ContextVar[str | None] = ContextVar("tokenpipe_engine", default=None)
_encoders: WeakSet[Any] = WeakSet()


@contextmanager
def engine(name: str) -> Iterator[None]:
    """Run eager calls in this block on one engine, "torch", "numba" or "triton". The ids never depend on it."""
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
    if forced == "triton":  # only when asked for, since its kernels have not yet run on a GPU
        return _cuda_kernels()
    # A subclass is the CPU kernels' own, and asking it for a tensor would build one.
    if type(rows) is not Ragged or rows.values.is_cpu:
        return _cpu_kernels()
    if forced:
        raise RuntimeError(f"The {forced} engine cannot run on {rows.values.device}.")
    return None


def has_kernel(definition: Operation) -> Operation:
    """Let the kernel of the same name stand in for a definition, if the engine for its first argument has one."""
    name = definition.__name__.lstrip("_")

    @wraps(definition)
    def operation(*arguments: Any) -> Any:
        return getattr(kernels(arguments[0]), name, definition)(*arguments)

    operation.__prepare_scriptable__ = lambda: definition  # type: ignore[attr-defined]
    return cast(Operation, operation)


@cache
def _cpu_kernels() -> Any:
    return import_module("tokenpipe.ops.cpu")  # on first use, since Numba is slow to import


@cache
def _cuda_kernels() -> Any:
    needs = "The triton engine needs Triton {}.{} or later, which comes with PyTorch for CUDA.".format(*OLDEST_TRITON)
    try:
        version = import_module("triton").__version__
    except ImportError as error:
        raise RuntimeError(f"{needs} It is missing here.") from error
    if tuple(map(int, version.split(".")[:2])) < OLDEST_TRITON:
        raise RuntimeError(f"{needs} This is {version}.")
    return import_module("tokenpipe.ops.cuda")


def load_before_fork(encoder: Any) -> None:
    """Have the parent load this encoder's kernels once, and not each worker in each epoch."""
    _encoders.add(encoder)


def _load_kernels() -> None:
    while _encoders and _forced.get() in (None, "numba"):
        _cpu_kernels().load(_encoders.pop())


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_load_kernels)
