"""Read Python's lists of ints into one array, and fill a list with strings. All of this keeps the GIL, if any."""

import sysconfig
from functools import partial
from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from tokenpipe.core.ragged import Ragged
from tokenpipe.engines.numba import memory
from tokenpipe.engines.numba.array_ragged import ArrayRagged
from tokenpipe.jit.compiler import fixed_kernel, inline
from tokenpipe.jit.intrinsics import I32, I64, call

# Passed to the kernel, since cached code can hold no address.
LIST, INT = id(list), id(int)
FREE_THREADED = bool(sysconfig.get_config_var("Py_GIL_DISABLED"))
_REPLACE = np.frombuffer(b"replace\0", np.uint8)


def pack_ids(rows: Any) -> Ragged | None:
    """None unless they are a list of lists of ints, each exactly of that type."""
    if type(rows) is not list:
        return None
    if FREE_THREADED:  # the kernel borrows the lists' references, so no other thread may be able to change them
        rows = [row.copy() if type(row) is list else row for row in rows.copy()]
    offsets = np.empty(len(rows) + 1, np.int64)
    count = _read_lists(id(rows), LIST, INT, offsets[:0], offsets)
    if count < 0:
        return None
    values = memory.empty(count, np.int64)
    return ArrayRagged(values, offsets) if _read_lists(id(rows), LIST, INT, values, offsets) == count else None


@partial(fixed_kernel, nogil=False)
def _read_lists(rows: int, list_type: int, int_type: int, values: np.ndarray, offsets: np.ndarray) -> int:
    """Fill in the offsets, and the values as far as there is room. Returns their number, or -1 for another type."""
    count = offsets[0] = 0
    if _length(rows) != len(offsets) - 1:
        return -1
    for number in range(len(offsets) - 1):
        row = _item(rows, number)
        if _type_of(row) != list_type:
            return -1
        first, count = count, count + _length(row)
        offsets[number + 1] = count
        for index in range((count - first) * (count <= len(values))):
            item = _item(row, index)
            if _type_of(item) != int_type:
                return -1
            value, overflows = _value_of(item)
            if overflows:
                return -1
            values[np.uint64(first + index)] = value
    return count


@inline
def set_string(strings: int, index: int, data: np.ndarray) -> None:
    """`strings[index] = bytes(data).decode(errors="replace")`, for the list at this address."""
    string = _decoded(np.int64(data.ctypes.data), len(data), np.int64(_REPLACE.ctypes.data))
    if string == 0:
        raise MemoryError
    _set_item(strings, index, string)


def _python_function(name: str, pointers: str, result: str) -> Any:
    """A function of the C API on int64. Each letter stands for one of its types: p a pointer, n a size, i an int."""

    def build(context: Any, builder: Any, _: Any, values: Any) -> Any:
        pointer = context.get_python_api(builder).pyobj
        given = [
            builder.inttoptr(each, pointer) if kind == "p" else each
            for each, kind in zip(values, pointers, strict=True)
        ]
        found = call(builder, name, {"p": pointer, "n": I64, "i": I32}[result], *given)
        return builder.ptrtoint(found, I64) if result == "p" else builder.sext(found, I64)

    signature = types.int64(*[types.int64] * len(pointers))
    typers = [
        lambda _, a: (signature, build),
        lambda _, a, b: (signature, build),
        lambda _, a, b, c: (signature, build),
    ]
    return intrinsic(typers[len(pointers) - 1])


_length = _python_function("PyList_Size", "p", "n")
_item = _python_function("PyList_GetItem", "pn", "p")
_set_item = _python_function("PyList_SetItem", "pnp", "i")
_decoded = _python_function("PyUnicode_DecodeUTF8", "pnp", "p")


@intrinsic
def _type_of(_: Any, item: Any) -> Any:
    def build(context: Any, builder: Any, _: Any, values: Any) -> Any:
        python = context.get_python_api(builder)
        return builder.ptrtoint(python.get_type(builder.inttoptr(values[0], python.pyobj)), I64)

    return types.int64(types.int64), build


@intrinsic
def _value_of(_: Any, item: Any) -> Any:
    """An int's value, and whether that is too large."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        overflows, number = cgutils.alloca_once(builder, I32), builder.inttoptr(values[0], cgutils.voidptr_t)
        value = call(builder, "PyLong_AsLongLongAndOverflow", I64, number, overflows)
        return context.make_tuple(builder, signature.return_type, [value, builder.sext(builder.load(overflows), I64)])

    return types.UniTuple(types.int64, 2)(types.int64), build
