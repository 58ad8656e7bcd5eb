"""How kernels are compiled and cached.

Kernels allocate nothing on the heap and count no references. They check no bounds unless NUMBA_BOUNDSCHECK=1 is set.
"""

import pickle
import sys
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numba
from llvmlite.binding import ffi
from numba.core import caching, compiler_lock, event, serialize

from tokenpipe.core.forks import hold_during_forks
from tokenpipe.jit.stamps import stamp
from tokenpipe.jit.support import why_no_kernels

Kernel = Any


def kernel(function: Callable[..., Any], nogil: bool = True, **options: bool) -> Kernel:
    """Called from Python. It is compiled on first use, and the result is kept on disk."""
    if why_no_kernels():
        return function
    # Numba's cache goes by a function's name and own file, and would miss a change in what it calls.
    function.__qualname__ += f"_{stamp(function.__module__)}{'c' if numba.config.BOUNDSCHECK else ''}"
    compiled = numba.njit(function, nogil=nogil, _nrt=False, error_model="numpy", no_cfunc_wrapper=True, **options)
    with suppress(RuntimeError):  # no folder is writable
        compiled._cache = _Cache(function)  # as `enable_caching` does
    return compiled


def stage_kernel(function: Callable[..., Any]) -> Kernel:
    """The kernel of a stage, which a pipeline calls by its address. See `pipeline.py`."""
    return kernel(function, no_cpython_wrapper=True)


def inline(function: Callable[..., Any]) -> Kernel:
    """A part of other kernels."""
    if why_no_kernels():
        return function
    part = numba.njit(
        function, _nrt=False, error_model="numpy", forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True
    )
    # Numba would compile it again for each constant that it is given. LLVM folds those anyway.
    resolve = part.get_call_template
    part.get_call_template = lambda arguments, named: resolve(tuple(map(numba.types.unliteral, arguments)), named)
    return part


def entry_for(compiled: Kernel, *examples: Any) -> Callable[..., Any]:
    """The kernel's code for arguments of the examples' types. It is quicker to call, since it checks none."""
    return compiled.compile(tuple(map(numba.typeof, examples)))


def fixed_kernel(function: Callable[..., Any], nogil: bool = True) -> Kernel:
    """A kernel whose arguments always have the same types, so that a call need not work them out."""
    compiled = kernel(function, nogil)

    def first_call(*arguments: Any) -> Any:
        entry = entry_for(compiled, *arguments)
        call.__setstate__((entry, (), None, None))  # from now on, no Python stands between a caller and the code
        return entry(*arguments)

    call: Any = partial(first_call)
    return call


def check_cache() -> None:
    """Raise an OSError unless the kernels outlive the process."""
    if reason := why_no_kernels():
        raise OSError(f"The kernels cannot be compiled, since {reason}.")
    if kernel(lambda: None).stats.cache_path is None:
        raise OSError("No folder for the kernels is writable. Name one in NUMBA_CACHE_DIR.")
    if _Cache.failure:
        raise OSError(f"The kernels cannot be cached in {_Cache.failure}. Name another folder in NUMBA_CACHE_DIR.")


class _Cache(caching.FunctionCache):
    """A cache only saves time, so no trouble with it fails a call."""

    failure = ""  # the folder and the reason, once a kernel could not be saved

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file: Any = _CheckedFiles(self._cache_file)

    def save_overload(self, signature: Any, result: Any) -> None:
        try:
            super().save_overload(signature, result)
        except OSError as error:
            _Cache.failure = f"{self.cache_path} ({error.strerror})"


class _CheckedFiles:
    """A kernel's index and code files. Code that is damaged counts as missing, and is written again.

    So does code for another key, which the index can point to after a write that failed or raced with another.
    """

    def __init__(self, files: caching.IndexDataCacheFile) -> None:
        self._files, self.flush = files, files.flush

    def load(self, key: Any) -> Any:
        with suppress(Exception):  # a damaged pickle can raise anything
            checksum, content = self._files.load(key)
            if zlib.crc32(content) == checksum:
                saved_key, code = pickle.loads(content)
                return code if saved_key == key else None
        return None

    def save(self, key: Any, code: Any) -> None:
        content = serialize.dumps((key, code))
        entry = zlib.crc32(content), content
        try:
            self._files.save(key, entry)
        except OSError:
            raise
        except Exception:  # the index is damaged
            self.flush()
            self._files.save(key, entry)


class _Notice(event.Listener):
    """Tells a user at a terminal, once, what the wait is for. Numba has no such event when it loads from the cache."""

    given = False

    def on_start(self, started: Any) -> None:
        if not self.given and (started.data["dispatcher"].py_func.__module__ or "").startswith("tokenpipe."):
            self.given = True
            with suppress(AttributeError, OSError, ValueError):  # there may be no standard error, or a closed one
                if sys.stderr.isatty():
                    print("tokenpipe is compiling its kernels. Later runs load them from a cache.", file=sys.stderr)

    def on_end(self, ended: Any) -> None:
        pass


if not why_no_kernels():
    event.register("numba:compile", _Notice())
    hold_during_forks(compiler_lock.global_compiler_lock, ffi.lib._lock)
