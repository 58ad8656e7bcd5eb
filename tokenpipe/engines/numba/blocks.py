"""Work on 64 bytes at once: pass them through a table, and take bit masks of the result."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from tokenpipe.jit.compiler import inline
from tokenpipe.jit.intrinsics import I8, I32, I64, call, lowest_bit, pointer
from tokenpipe.tables.unicode import DECODE

BLOCK = 64
VECTOR = ir.VectorType(I8, BLOCK)


class BlockType(types.Type):
    pass


@register_model(BlockType)
class BlockModel(models.PrimitiveModel):
    def __init__(self, manager: Any, block_type: BlockType) -> None:
        super().__init__(manager, block_type, VECTOR)


Block = BlockType("Block")


def has_feature(context: Any, name: str) -> bool:
    return f"+{name}" in context.codegen().magic_tuple()[2].split(",")


def shuffle(builder: Any, first: Any, second: Any, lanes: Any) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(I32, len(lanes))(list(lanes)))


def splat(builder: Any, value: Any, count: int) -> Any:
    vector = builder.insert_element(ir.VectorType(value.type, count)(None), value, I32(0))
    return shuffle(builder, vector, vector, [0] * count)


@intrinsic
def load_block(_: Any, values: Any, at: Any) -> Any:
    def build(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.load(pointer(context, builder, values, arguments, VECTOR, BLOCK), align=1)

    return Block(values, types.int64), build


@intrinsic
def store_block(_: Any, target: Any, at: Any, block: Any) -> Any:
    """Store 64 values, widened with their signs to the target's type."""

    def build(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        bits = target.dtype.bitwidth
        wide = ir.VectorType(ir.IntType(bits), BLOCK)
        address = pointer(context, builder, target, arguments[:2], wide, 8 * bits)
        builder.store(builder.sext(arguments[2], wide), address, align=1)

    return types.none(target, types.int64, Block), build


@intrinsic
def translate(_: Any, table: Any, block: Any) -> Any:
    """`table[block]`, for a table of 256 bytes."""

    def build(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        def load(index: Any, to: Any, size: int) -> Any:
            return builder.load(pointer(context, builder, table, (arguments[0], index), to, size), align=1)

        block = arguments[1]
        if has_feature(context, "avx512vbmi"):
            quarters = [load(I64(start), VECTOR, BLOCK) for start in range(0, 256, BLOCK)]
            low, high = (
                call(builder, "llvm.x86.avx512.vpermi2var.qi.512", VECTOR, first, block, second)
                for first, second in [quarters[:2], quarters[2:]]
            )
            return builder.select(builder.icmp_signed("<", block, VECTOR(None)), high, low)
        if has_feature(context, "avx2"):
            rows = [load(I64(start), ir.VectorType(I8, 16), 16) for start in range(0, 256, 16)]
            high = builder.icmp_signed("<", block, VECTOR(None))
            found = cgutils.alloca_once_value(builder, _translate_low_bits(builder, rows[:8], block))
            with builder.if_then(cgutils.is_not_null(builder, builder.bitcast(high, I64))):  # it is not all ASCII
                upper = _translate_low_bits(builder, rows[8:], block)
                builder.store(builder.select(high, upper, builder.load(found)), found)
            return builder.load(found)
        result = VECTOR(None)
        for lane in map(I32, range(BLOCK)):
            byte = builder.zext(builder.extract_element(block, lane), I64)
            result = builder.insert_element(result, load(byte, I8, 1), lane)
        return result

    return Block(table, Block), build


def _translate_low_bits(builder: Any, rows: list[Any], block: Any) -> Any:
    """By the low 7 bits of each byte, from 8 rows of a table."""
    first, second = (_translate_32(builder, rows, shuffle(builder, block, block, range(s, s + 32))) for s in [0, 32])
    return shuffle(builder, first, second, range(BLOCK))


def _translate_32(builder: Any, rows: list[Any], indices: Any) -> Any:
    """AVX2 looks up in 16 bytes: do so in each row of the table, and let the high bits pick the row."""
    vector = indices.type
    columns = builder.and_(indices, vector([15] * 32))
    found = [
        call(builder, "llvm.x86.avx2.pshuf.b", vector, shuffle(builder, row, row, [*range(16)] * 2), columns)
        for row in rows
    ]
    for bit in range(4, 7):
        odd = builder.icmp_signed("<", builder.shl(indices, vector([7 - bit] * 32)), vector(None))
        found = [builder.select(odd, high, low) for low, high in zip(found[::2], found[1::2], strict=True)]
    return found[0]


@intrinsic
def equal(_: Any, block: Any, value: Any) -> Any:
    """A mask with bit i set where `block[i] == value`."""

    def build(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        wanted = splat(builder, builder.trunc(arguments[1], I8), BLOCK)
        return builder.bitcast(builder.icmp_signed("==", arguments[0], wanted), I64)

    return types.int64(Block, types.int64), build


@intrinsic
def has(_: Any, block: Any, bits: Any) -> Any:
    """A mask with bit i set where `block[i]` has any of the `bits`."""

    def build(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        common = builder.and_(arguments[0], splat(builder, builder.trunc(arguments[1], I8), BLOCK))
        return builder.bitcast(builder.icmp_signed("!=", common, VECTOR(None)), I64)

    return types.int64(Block, types.int64), build


@inline
def translate_ascii(table: Any, values: Any, at: int, end: int, target: Any, count: int) -> tuple[int, int, int]:
    """Append `table[byte]` to the `count` in `target`, from `at` up to the first DECODE.

    Returns the new `at` and `count`, and how far to go by single characters before trying this again.
    """
    start = at
    while True:
        block = translate(table, load_block(values, at))
        store_block(target, count + at - start, block)
        undecided = equal(block, DECODE)
        if undecided or at + BLOCK >= end:
            break
        at += BLOCK
    at = min(at + lowest_bit(undecided), end)
    # Where such characters come close together, more will follow.
    return at, count + at - start, min(at + (BLOCK // 4 if at - start < 4 else 1), end)


@intrinsic
def store_positions(_: Any, target: Any, at: Any, base: Any, mask: Any) -> Any:
    """Store `base` plus the position of each set bit from `target[at]` on. Junk may follow, up to 64 in all."""

    def build(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        array, at, base, mask = arguments
        address = pointer(context, builder, target, (array, at), I32, 4 * BLOCK)
        base = builder.trunc(base, I32)
        if has_feature(context, "avx512vbmi2"):
            _compress_positions(builder, address, base, mask)
        else:
            _count_positions(builder, address, base, mask)

    return types.none(target, types.int64, types.int64, types.int64), build


def _compress_positions(builder: Any, address: Any, base: Any, mask: Any) -> None:
    every, lanes = VECTOR(list(range(BLOCK))), builder.bitcast(mask, ir.VectorType(ir.IntType(1), BLOCK))
    packed = call(builder, "llvm.x86.avx512.mask.compress.v64i8", VECTOR, every, every, lanes)

    def store(start: int) -> None:
        vector = ir.VectorType(I32, 32)
        found = builder.zext(shuffle(builder, packed, packed, range(start, start + 32)), vector)
        into = builder.bitcast(builder.gep(address, [I32(start)]), vector.as_pointer())
        builder.store(builder.add(found, splat(builder, base, 32)), into, align=1)

    store(0)
    with builder.if_then(builder.icmp_signed(">", builder.ctpop(mask), I64(32))):
        store(32)


def _count_positions(builder: Any, address: Any, base: Any, mask: Any) -> None:
    """Sixteen at a time, needed or not: a loop that ends with the bits would be mispredicted."""
    rest = cgutils.alloca_once_value(builder, mask)
    with cgutils.for_range_slice(builder, I64(0), builder.ctpop(mask), I64(16)) as (start, _):
        mask = builder.load(rest)
        for lane in range(16):
            position = builder.trunc(builder.cttz(mask, cgutils.false_bit), I32)
            builder.store(builder.add(base, position), builder.gep(address, [builder.add(start, I64(lane))]))
            mask = builder.and_(mask, builder.sub(mask, I64(1)))
        builder.store(mask, rest)
