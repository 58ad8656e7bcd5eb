"""Call kernels by their addresses, so that no combination of them has to be compiled.

A program is a matrix with a row for each kernel: its address, and the address of its tables. A kernel takes that as
a pointer in its first argument, and reads `tables[0]`.
"""

from typing import Any

import numba
import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from tokenpipe.engines.numba.segments import Segments
from tokenpipe.jit.compiler import Kernel, inline

BYTES, POSITIONS, LONGS = types.uint8[::1], types.uint32[::1], types.int64[::1]
SEGMENTS = types.NamedTuple([BYTES, POSITIONS, POSITIONS, LONGS, types.int32[::1], LONGS, LONGS], Segments)
STAGE = SEGMENTS, SEGMENTS, LONGS  # the result, and the arguments after the tables


class Program:
    """It keeps alive what its `addresses` point to."""

    def __init__(self, *calls: tuple[Kernel, Any, tuple[Any, ...]]) -> None:
        """Each call is a kernel, its tables, and a signature like STAGE."""
        self._calls = calls
        self._structs = [np.array(_words_of(tables), np.int64) for _, tables, _ in calls]
        kernels = [
            address_of(kernel, (types.CPointer(numba.typeof(tables)), *arguments), result)
            for kernel, tables, (result, *arguments) in calls
        ]
        structs = [struct.ctypes.data for struct in self._structs]
        self.addresses = np.array([kernels, structs], np.int64).T.copy()


def address_of(kernel: Kernel, arguments: tuple[Any, ...], result: Any = None) -> int:
    """Give no `result` for a kernel that Python calls too: Numba would cache the two apart, and compile it twice."""
    kernel.compile(arguments if result is None else result(*arguments))
    compiled = kernel.overloads[arguments]
    return compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)


def _words_of(tables: Any) -> list[int]:
    """Arrays, ints and tuples of these, laid out as Numba holds them in memory."""
    if isinstance(tables, np.ndarray):
        return [0, 0, tables.size, tables.itemsize, tables.ctypes.data, *tables.shape, *tables.strides]
    if isinstance(tables, tuple):
        return [word for table in tables for word in _words_of(table)]
    if type(tables) is not int:
        raise TypeError(f"A kernel's tables are arrays, ints and tuples of these, not {type(tables).__name__}.")
    return [tables]


def _build_call(context: Any, builder: Any, signature: Any, values: Any) -> tuple[Any, Any]:
    _, result, arguments = signature.args
    kind = context.call_conv.get_function_type(result, arguments.types)
    function, given = builder.inttoptr(values[0], kind.as_pointer()), cgutils.unpack_tuple(builder, values[2])
    return context.call_conv.call_function(builder, function, result, arguments.types, given)


@intrinsic
def call_at(_: Any, address: Any, result_like: Any, arguments: Any) -> Any:
    """Call the kernel at `address`, whose result has the type of `result_like`. Its errors are passed on."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        status, result = _build_call(context, builder, signature, values)
        with cgutils.if_unlikely(builder, status.is_error):
            context.call_conv.return_status_propagate(builder, status)
        return result

    return result_like(types.int64, result_like, arguments), build


@intrinsic
def try_at(_: Any, address: Any, on_error: Any, arguments: Any) -> Any:
    """`call_at`, with the result `on_error` in the place of an error."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        status, result = _build_call(context, builder, signature, values)
        return builder.select(status.is_error, values[1], result)

    return on_error(types.int64, on_error, arguments), build


@inline
def run_stages(program: np.ndarray, segments: Segments, scratch: np.ndarray) -> Segments:
    for stage in range(len(program)):
        segments = call_at(program[stage, 0], segments, (program[stage, 1], segments, scratch))
    return segments
