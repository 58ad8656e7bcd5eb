"""How kernels are compiled and cached.

Kernels allocate nothing on the heap and count no references. They check no bounds unless NUMBA_BOUNDSCHECK=1 is set.
"""

import re
import sys
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import numba
from numba.core import event

Kernel = Any

_ROOT = Path(__file__).parents[3]
_IMPORT = re.compile(rb"^from (tokenpipe[\w.]*) import \(?([\w, ]*)", re.MULTILINE)


def kernel(function: Callable[..., Any], nogil: bool = True, **options: bool) -> Kernel:
    """Called from Python. It is compiled on first use, and the result is kept on disk."""
    # Numba's cache goes by a function's name and own file, and would miss a change in what it calls.
    function.__qualname__ += f"_{_stamp(function.__module__)}"
    compiled = numba.njit(function, nogil=nogil, _nrt=False, error_model="numpy", no_cfunc_wrapper=True, **options)
    with suppress(RuntimeError):  # no folder is writable
        compiled.enable_caching()
    return compiled


def stage_kernel(function: Callable[..., Any]) -> Kernel:
    """The kernel of a stage, which a pipeline calls by its address. See `pipeline.py`."""
    return kernel(function, no_cpython_wrapper=True)


def inline(function: Callable[..., Any]) -> Kernel:
    """A part of other kernels."""
    return numba.njit(
        function,
        _nrt=False,
        error_model="numpy",
        forceinline=True,
        no_cpython_wrapper=True,
        no_cfunc_wrapper=True,
    )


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


def has_cache() -> bool:
    """Whether a folder is writable, so that kernels outlive the process."""
    return kernel(lambda: None).stats.cache_path is not None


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


event.register("numba:compile", _Notice())


@cache
def _stamp(module: str) -> str:
    """A checksum of the module and of all that it imports from this package, directly or not."""
    found, waiting = set(), [module]
    while waiting:
        if (name := waiting.pop()) not in found:
            found.add(name)
            waiting += _source(name)[1]
    checksums = repr([_source(name)[0] for name in sorted(found)])
    return f"{zlib.crc32(checksums.encode()):x}{'c' if numba.config.BOUNDSCHECK else ''}"


@cache
def _source(module: str) -> tuple[int, list[str]]:
    """Its checksum, and the names that it imports. A name that is no file of the package has neither."""
    try:
        source = (_ROOT / f"{module.replace('.', '/')}.py").read_bytes()
    except OSError:
        return 0, []
    imports = [(package.decode(), names.decode().split(", ")) for package, names in _IMPORT.findall(source)]
    return zlib.crc32(source), [name for package, names in imports for name in _modules(package, names)]


def _modules(package: str, names: list[str]) -> list[str]:
    is_folder = (_ROOT / package.replace(".", "/")).is_dir()
    return [f"{package}.{name.partition(' ')[0]}" for name in names] if is_folder else [package]
