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
from tokenpipe.engines.numba.utf8 import write_character
from tokenpipe.jit.compiler import fixed_kernel, inline, kernel
from tokenpipe.jit.intrinsics import I8, I32, I64, call, copy, pointer, view

ASCII, NOT_A_STRING = 0, -1
STR = id(str)  # passed to the kernels, since cached code can hold no address
STRIDE = 16
MARKERS = [0, 0x80C0, 0x8080E0, 0x808080F0]  # the fixed bits of a character, by its further bytes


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


@intrinsic
def _append_stride(_: Any, values: Any, at: Any, codes: Any, start: Any) -> Any:
    """Write STRIDE characters without a branch. Returns the new size, and whether one is a surrogate."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        bits, words = codes.dtype.bitwidth, ir.VectorType(I32, STRIDE)
        loaded = pointer(context, builder, codes, arguments[2:], ir.VectorType(ir.IntType(bits), STRIDE), 2 * bits)
        code = builder.zext(builder.load(loaded, align=1), words)

        def all_of(value: int) -> Any:
            return words([value] * STRIDE)

        def spelled(more: int) -> Any:
            word = builder.or_(all_of(MARKERS[more]), builder.lshr(code, all_of(6 * more)))
            for byte in range(1, more + 1):
                six = builder.and_(builder.lshr(code, all_of(6 * (more - byte))), all_of(63))
                word = builder.or_(word, builder.shl(six, all_of(8 * byte)))
            return word

        word, width, size = code, all_of(1), arguments[1]
        for more, least in enumerate([0x80, 0x800, 0x10000], 1):
            is_wider = builder.icmp_signed(">=", code, all_of(least))
            word, width = (
                builder.select(is_wider, spelled(more), word),
                builder.select(is_wider, all_of(more + 1), width),
            )
        for lane in map(I32, range(STRIDE)):
            target = pointer(context, builder, values, (arguments[0], size), I32, 4)
            builder.store(builder.extract_element(word, lane), target, align=1)
            size = builder.add(size, builder.zext(builder.extract_element(width, lane), I64))
        halves = builder.icmp_signed("==", builder.lshr(code, all_of(11)), all_of(0xD800 >> 11))
        surrogate = cgutils.is_not_null(builder, builder.bitcast(halves, ir.IntType(STRIDE)))
        return context.make_tuple(builder, signature.return_type, [size, surrogate])

    return types.Tuple([types.int64, types.boolean])(values, types.int64, codes, types.int64), build


@inline
def _append_utf8(values: np.ndarray, size: int, codes: np.ndarray) -> int:
    """Returns the new size, or -1 for a surrogate."""
    surrogate = False
    for start in range(0, len(codes) - STRIDE + 1, STRIDE):
        if _copy_if_ascii(values, size, codes, start):
            size += STRIDE
        else:
            size, has_one = _append_stride(values, size, codes, start)
            surrogate |= has_one
    for code in codes[len(codes) & -STRIDE :]:
        surrogate |= (code >> 11) == (0xD800 >> 11)
        size += write_character(values, size, np.int64(code))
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
