"""How kernels are compiled and called.

Kernels allocate nothing and count no references: Python hands them their output arrays. They check no
bounds unless NUMBA_BOUNDSCHECK=1 is set.
"""

import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numba

Kernel = Callable[..., Any]


def _build_stamp() -> str:
    here = Path(__file__).parent
    sources = sorted([*here.glob("*.py"), *here.parent.parent.glob("tables/*.py")])
    return f"{zlib.crc32(b''.join(map(Path.read_bytes, sources))):x}{'c' if numba.config.BOUNDSCHECK else ''}"


_STAMP = _build_stamp()


def kernel(function: Callable[..., Any], nogil: bool = True) -> Kernel:
    """Compile on first use, and keep the result on disk."""
    # Numba's cache goes by a function's name and own file, and would miss a change in what it calls.
    function.__qualname__ += f"_{_STAMP}"
    compiled = numba.njit(function, nogil=nogil, _nrt=False, error_model="numpy")
    with suppress(RuntimeError):  # no folder is writable
        compiled.enable_caching()
    return compiled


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


def fixed_kernel(function: Callable[..., Any], nogil: bool = True) -> Kernel:
    """A kernel whose arguments always have the same types. Working them out for a tuple takes a microsecond."""
    compiled: Any = kernel(function, nogil)

    def first_call(*arguments: Any) -> Any:
        entry = compiled.compile(tuple(map(numba.typeof, arguments)))
        call.__setstate__((entry, (), None, None))  # from now on, no Python stands between a caller and the code
        return entry(*arguments)

    call: Any = partial(first_call)
    return call
