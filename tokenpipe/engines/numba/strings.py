"""Copy Python's strings straight into one buffer of UTF-8, with no object made for a row.

A tuple is passed as its address, and Numba's own C helper opens a string. Only that needs the GIL.
"""

from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from tokenpipe.engines.numba.blocks import splat
from tokenpipe.engines.numba.intrinsics import I8, I64, call, copy, pointer, store64, view
from tokenpipe.engines.numba.jit import fixed_kernel, inline, kernel

ASCII, NOT_A_STRING = 0, -1
STR = id(str)  # passed to the kernels, since cached code can hold no address
STRIDE = 16
MARKERS = np.array([0, 0x80C0, 0x8080E0, 0x808080F0], np.int64)  # the fixed bits of a character, by its further bytes


@intrinsic
def _open_string(_: Any, texts: Any, row: Any, string_type: Any) -> Any:
    """The address of a row's characters, their number, and the bytes in each: or ASCII, or NOT_A_STRING."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        python = context.get_python_api(builder)
        item = call(
            builder, "PyTuple_GetItem", python.pyobj, builder.inttoptr(arguments[0], python.pyobj), arguments[1]
        )
        fields = [I64(0), I64(0), I64(NOT_A_STRING)]
        result = cgutils.alloca_once_value(builder, context.make_tuple(builder, signature.return_type, fields))
        with builder.if_then(builder.icmp_unsigned("==", builder.ptrtoint(python.get_type(item), I64), arguments[2])):
            _, address, length, width, is_ascii, _ = python.string_as_string_size_and_kind(item)
            width = builder.select(cgutils.is_true(builder, is_ascii), I64(ASCII), builder.zext(width, I64))
            fields = [builder.ptrtoint(address, I64), length, width]
            builder.store(context.make_tuple(builder, signature.return_type, fields), result)
        return builder.load(result)

    return types.UniTuple(types.int64, 3)(types.int64, types.int64, types.int64), build


@intrinsic
def _copy_if_ascii(_: Any, values: Any, at: Any, codes: Any, start: Any) -> Any:
    """Store STRIDE characters as a byte each, and say whether that was right."""

    def build(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        bits = codes.dtype.bitwidth
        wide, narrow = ir.VectorType(ir.IntType(bits), STRIDE), ir.VectorType(I8, STRIDE)
        loaded = builder.load(pointer(context, builder, codes, arguments[2:], wide, STRIDE * bits // 8), align=1)
        target = pointer(context, builder, values, arguments[:2], narrow, STRIDE)
        builder.store(builder.trunc(loaded, narrow), target, align=1)
        above = builder.icmp_unsigned(">", loaded, splat(builder, wide.element(127), STRIDE))
        return cgutils.is_null(builder, builder.bitcast(above, ir.IntType(STRIDE)))

    return types.boolean(values, types.int64, codes, types.int64), build


@inline
def _append_utf8(values: np.ndarray, size: int, codes: np.ndarray) -> int:
    """Returns the new size, or -1 for a surrogate."""
    surrogate = False
    for start in range(0, len(codes), STRIDE):
        if start + STRIDE <= len(codes) and _copy_if_ascii(values, size, codes, start):
            size += STRIDE
            continue
        for unit in codes[start : start + STRIDE]:
            code: Any = np.int64(unit)
            surrogate |= (code >> 11) == (0xD800 >> 11)
            # All four forms side by side, so that mixed text takes no branch.
            spread = (code >> 18) | (((code >> 12) & 63) << 8) | (((code >> 6) & 63) << 16) | ((code & 63) << 24)
            more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000)
            store64(values, size, (spread >> (24 - 8 * more)) | MARKERS[more] | (code & (0x40 * (more == 0))))
            size += more + 1
    return -1 if surrogate else size


@inline
def open_rows(texts: int, string_type: int, strings: np.ndarray, bounds: np.ndarray) -> bool:
    """Fill in where each row's characters are, and the offsets that their UTF-8 has at most.

    Says whether each row is exactly a `str`.
    """
    bounds[0] = 0
    for row in range(len(strings)):
        strings[row, 0], length, width = _open_string(texts, row, string_type)
        if width == NOT_A_STRING:
            return False
        strings[row, 1], strings[row, 2], bounds[row + 1] = length, width, bounds[row] + length * min(width + 1, 4)
    return True


@partial(fixed_kernel, nogil=False)
def open_strings(texts: int, string_type: int, strings: np.ndarray, bounds: np.ndarray) -> bool:
    return open_rows(texts, string_type, strings, bounds)


@kernel
def write_utf8(strings: np.ndarray, values: np.ndarray, offsets: np.ndarray) -> bool:
    """Fill in the rows, and say whether they all were text."""
    size = offsets[0] = 0
    for row in range(len(strings)):
        address, length, width = strings[row, 0], strings[row, 1], strings[row, 2]
        if width == ASCII:
            copy(values, size, view(address, length, np.uint8), 0, length)
            size += length
        elif width == 1:
            size = _append_utf8(values, size, view(address, length, np.uint8))
        elif width == 2:
            size = _append_utf8(values, size, view(address, length, np.uint16))
        else:
            size = _append_utf8(values, size, view(address, length, np.uint32))
        if size < 0:
            return False
        offsets[row + 1] = size
    return True
