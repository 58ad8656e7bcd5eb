"""Machine operations that Numba has no syntax for: bit counts, wide unaligned loads and stores, and atomic ones."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.extending import intrinsic

from tokenpipe.jit.compiler import inline

I8, I32, I64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)


def pointer(context: Any, builder: Any, array_type: Any, place: Any, to: Any, size: int) -> Any:
    """A pointer to the `size` bytes of a `to`, at a `place` given as (array, index)."""
    array, index = context.make_array(array_type)(context, builder, place[0]), place[1]
    if config.BOUNDSCHECK:
        last = builder.add(index, I64(size * 8 // array_type.dtype.bitwidth - 1))
        for bound in [index, last]:
            cgutils.do_boundscheck(context, builder, bound, array.nitems)
    return builder.bitcast(builder.gep(array.data, [index]), to.as_pointer())


def call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def array_at(context: Any, builder: Any, array_type: Any, address: Any, length: Any) -> Any:
    array, size = context.make_array(array_type)(context, builder), I64(array_type.dtype.bitwidth // 8)
    data = builder.inttoptr(address, array.data.type)
    context.populate_array(array, data=data, shape=[length], strides=[size], itemsize=size, meminfo=None)
    return array._getvalue()


@intrinsic
def view(_: Any, address: Any, length: Any, kind: Any) -> Any:
    """An array over the memory at `address`. `numba.carray` itself needs reference counting."""
    array_type = types.Array(kind.dtype, 1, "C")

    def build(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return array_at(context, builder, array_type, arguments[0], arguments[1])

    return array_type(types.int64, types.int64, kind), build


@intrinsic
def load64(_: Any, array: Any, index: Any) -> Any:
    """The 8 bytes from `array[index]` on."""

    def build(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.load(pointer(context, builder, array, values, I64, 8), align=1)

    return types.int64(array, types.int64), build


@intrinsic
def store64(_: Any, array: Any, index: Any, value: Any) -> Any:
    def build(context: Any, builder: Any, _: Any, values: Any) -> None:
        builder.store(values[2], pointer(context, builder, array, values[:2], I64, 8), align=1)

    return types.none(array, types.int64, types.int64), build


@intrinsic
def copy16(_: Any, target: Any, at: Any, source: Any, start: Any) -> Any:
    """Copy the 16 bytes from `source[start]` on to `target[at]`."""

    def build(context: Any, builder: Any, _: Any, values: Any) -> None:
        vector = ir.VectorType(I8, 16)
        loaded = builder.load(pointer(context, builder, source, values[2:], vector, 16), align=1)
        builder.store(loaded, pointer(context, builder, target, values[:2], vector, 16), align=1)

    return types.none(target, types.int64, source, types.int64), build


@intrinsic
def acquire64(_: Any, array: Any, index: Any) -> Any:
    """An aligned `load64`, after which this thread sees all that another wrote before its `release64`."""

    def build(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.load_atomic(pointer(context, builder, array, values, I64, 8), "acquire", 8)

    return types.int64(array, types.int64), build


@intrinsic
def release64(_: Any, array: Any, index: Any, value: Any) -> Any:
    def build(context: Any, builder: Any, _: Any, values: Any) -> None:
        builder.store_atomic(values[2], pointer(context, builder, array, values[:2], I64, 8), "release", 8)

    return types.none(array, types.int64, types.int64), build


@intrinsic
def claim64(_: Any, array: Any, index: Any, value: Any) -> Any:
    """Store the value if there is a 0, and say whether there was. Of several threads, only one succeeds."""

    def build(context: Any, builder: Any, _: Any, values: Any) -> Any:
        place = pointer(context, builder, array, values[:2], I64, 8)
        return builder.extract_value(builder.cmpxchg(place, I64(0), values[2], "acquire"), 1)

    return types.boolean(array, types.int64, types.int64), build


@intrinsic
def fetch_add64(_: Any, array: Any, index: Any, amount: Any) -> Any:
    """Add in one step, and return the value from before."""

    def build(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.atomic_rmw("add", pointer(context, builder, array, values[:2], I64, 8), values[2], "monotonic")

    return types.int64(array, types.int64, types.int64), build


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    def build(context: Any, builder: Any, _: Any, values: Any) -> None:
        address = pointer(context, builder, array, values, I8, array.dtype.bitwidth // 8)
        call(builder, "llvm.prefetch.p0", ir.VoidType(), address, I32(0), I32(3), I32(1))

    return types.none(array, types.int64), build


@intrinsic
def least(_: Any, array: Any, index: Any) -> Any:
    """The least of the 32 uint32 from `array[index]` on."""

    def build(context: Any, builder: Any, _: Any, values: Any) -> Any:
        loaded = builder.load(pointer(context, builder, array, values, ir.VectorType(I32, 32), 128), align=1)
        return builder.zext(call(builder, "llvm.vector.reduce.umin.v32i32", I32, loaded), I64)

    return types.int64(array, types.int64), build


@intrinsic
def lowest_bit(_: Any, mask: Any) -> Any:
    """The position of the lowest set bit, or 64."""

    def build(_: Any, builder: Any, __: Any, values: Any) -> Any:
        return builder.cttz(values[0], cgutils.false_bit)

    return types.int64(types.int64), build


@intrinsic
def highest_bit(_: Any, mask: Any) -> Any:
    """The position of the highest set bit, or -1."""

    def build(_: Any, builder: Any, __: Any, values: Any) -> Any:
        return builder.sub(I64(63), builder.ctlz(values[0], cgutils.false_bit))

    return types.int64(types.int64), build


@intrinsic
def count_bits(_: Any, mask: Any) -> Any:
    return types.int64(types.int64), lambda _, builder, __, values: builder.ctpop(values[0])


@inline
def low_bits(count: int) -> int:
    """A mask of the lowest `count` bits, for any count from 0 up."""
    return -1 if count >= 64 else (1 << count) - 1


@inline
def top_bit(mask: int) -> int:
    return (mask >> 63) & 1


@inline
def get(array: Any, index: int) -> int:
    """With an unsigned index, Numba does not look for a negative one."""
    return np.int64(array[np.uint64(index)])  # type: ignore[return-value]


@inline
def put(array: Any, index: int, value: int) -> None:
    array[np.uint64(index)] = value


@intrinsic
def _memcpy(_: Any, target: Any, source: Any) -> Any:
    """Copy a whole array if the types allow that, and say whether they did."""

    def build(context: Any, builder: Any, _: Any, values: Any) -> Any:
        if target.dtype != source.dtype:
            return cgutils.false_bit
        into, out_of = (context.make_array(target)(context, builder, value) for value in values)
        cgutils.raw_memcpy(builder, into.data, out_of.data, into.nitems, into.itemsize)
        return cgutils.true_bit

    return types.boolean(target, source), build


@inline
def copy(target: Any, at: int, source: Any, start: int, count: int) -> None:
    """`target[at : at + count] = source[start : start + count]`, without Numba's care for overlap."""
    into, out_of = target[at : at + count], source[start : start + count]
    if not (len(into) == len(out_of) == count and _memcpy(into, out_of)):
        for index in range(count):
            into[index] = out_of[index]


@inline
def fill(target: Any, at: int, count: int, value: Any) -> None:
    into = target[at : at + count]
    for index in range(count):
        into[index] = value
