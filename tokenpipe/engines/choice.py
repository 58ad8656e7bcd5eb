"""The one place that chooses an engine."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from importlib import import_module
from typing import Any
from weakref import WeakSet

from tokenpipe.core.forks import on_fork
from tokenpipe.core.ragged import Ragged
from tokenpipe.core.transfer import work_device
from tokenpipe.engines import definitions
from tokenpipe.jit.support import why_no_kernels

ENGINES = ("torch", "numba", "triton")
OLDEST_TRITON = (3, 6)

_forced: ContextVar[str | None] = ContextVar("tokenpipe_engine", default=None)
forced_engine = _forced.get  # its name, or None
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


def choose_engine(rows: object = None) -> Any:
    """The engine's module, for a `Ragged` or for Python's own objects."""
    forced = _forced.get()
    if forced == "torch":
        return definitions
    if forced == "triton":  # only when asked for, since its kernels have not yet run on a GPU
        return _triton()
    # A subclass is the CPU kernels' own, and asking it for a tensor would build one.
    if type(rows) is not Ragged or work_device(rows.values.device).type == "cpu":
        if forced and (reason := why_no_kernels()):
            raise RuntimeError(f"The numba engine cannot run, since {reason}.")
        return _numba()
    if forced:
        raise RuntimeError(f"The {forced} engine cannot run on {rows.values.device}.")
    return definitions


@cache
def _numba() -> Any:
    return definitions if why_no_kernels() else import_module("tokenpipe.engines.numba")


@cache
def _triton() -> Any:
    needs = "The triton engine needs Triton {}.{} or later, which comes with PyTorch for CUDA.".format(*OLDEST_TRITON)
    try:
        version = import_module("triton").__version__
    except ImportError as error:
        raise RuntimeError(f"{needs} It is missing here.") from error
    if tuple(map(int, version.split(".")[:2])) < OLDEST_TRITON:
        raise RuntimeError(f"{needs} This is {version}.")
    return import_module("tokenpipe.engines.triton")


def load_before_fork(encoder: Any) -> None:
    """Have the parent call this row encoder's `load_kernels` once, so that no worker has to in each epoch."""
    _encoders.add(encoder)


def _load_kernels() -> None:
    while _encoders and _forced.get() != "torch" and not why_no_kernels():
        with engine("numba"):
            _encoders.pop().load_kernels()


def _leave_cuda() -> None:
    """A forked process, such as a DataLoader's worker, cannot use its parent's CUDA."""
    if _forced.get() == "triton":
        _forced.set(None)


on_fork(before=_load_kernels, after_in_child=_leave_cuda)
