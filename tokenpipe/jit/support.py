"""Whether this Numba can compile our kernels, which use some of its private parts."""

from functools import cache
from importlib import import_module
from operator import attrgetter

from tokenpipe.core import notices

OLDEST, NEWEST = (0, 61), (0, 68)  # as in setup.cfg
_PRIVATE_PARTS = {
    "numba.core.caching": ["FunctionCache.save_overload", "IndexDataCacheFile.flush"],
    "numba.core.compiler_lock": ["global_compiler_lock"],
    "numba.core.cpu": ["CPUTargetOptions._nrt", "CPUTargetOptions.no_cpython_wrapper", "CPUTargetOptions.forceinline"],
    "numba.core.dispatcher": ["Dispatcher.get_call_template"],
    "numba.core.pythonapi": ["PythonAPI.string_as_string_size_and_kind", "PythonAPI.save_thread"],
    "llvmlite.binding.ffi": ["lib._lock"],
}


@cache
def why_no_kernels() -> str | None:
    """None if it can. Otherwise the definitions run in the place of the kernels."""
    numba = import_module("numba")  # on first use, since it is slow to import
    if numba.config.DISABLE_JIT:
        reason = "NUMBA_DISABLE_JIT is set"
    elif not OLDEST <= tuple(map(int, numba.__version__.split(".")[:2])) <= NEWEST or not _has_private_parts():
        wanted = f"numba>={OLDEST[0]}.{OLDEST[1]},<{NEWEST[0]}.{NEWEST[1] + 1}"
        reason = f"they were not written for Numba {numba.__version__} (pip install '{wanted}')"
    else:
        return None
    notices.warn(f"tokenpipe cannot use its kernels, since {reason}. It gives the same results, but much more slowly.")
    return reason


def _has_private_parts() -> bool:
    try:
        for module, names in _PRIVATE_PARTS.items():
            attrgetter(*names)(import_module(module))
    except (ImportError, AttributeError):
        return False
    return True
