"""A forked child has only the thread that forked. A lock that another thread held then is never released there."""

import functools
import os
import sys
import threading
from contextlib import ExitStack, suppress
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    cached_property = functools.cached_property
else:

    class cached_property(functools.cached_property):
        """As in Python 3.12. Before that, all objects of a class share one lock while they compute a value."""

        def __get__(self, instance, owner=None):
            if instance is None:
                return self
            return vars(instance).setdefault(self.attrname, self.func(instance))


class Lock:
    """A lock of a module, which is free again in a forked child."""

    def __init__(self) -> None:
        self._renew()
        on_fork(after_in_child=self._renew)

    def _renew(self) -> None:
        self._lock = threading.Lock()

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()


def on_fork(**hooks: Any) -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(**hooks)


def hold_during_forks(*locks: Any) -> None:
    """For the reentrant locks of other libraries, whose work a child could not finish. A fork waits for them."""
    _locks.extend(locks)


def _before_fork() -> None:
    _forking.held = ExitStack()
    for name in [name for name in list(sys.modules) if name.startswith("tokenpipe.")]:
        with suppress(Exception):  # the thread that imports it gets the error
            import_module(name)  # an import has a lock too, and this waits for one that another thread has begun
    for lock in list(_locks):
        _forking.held.enter_context(lock)


def _after_fork() -> None:
    vars(_forking).pop("held", ExitStack()).close()


_locks: list[Any] = []
_forking = threading.local()
on_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
