"""The kernels of `ops.cutter`."""

import numpy as np

from tokenpipe.ops.cpu.blocks import BLOCK, equal, load_block, translate
from tokenpipe.ops.cpu.intrinsics import copy, count_bits, low_bits, lowest_bit
from tokenpipe.ops.cpu.jit import fixed_kernel, inline, kernel
from tokenpipe.ops.cpu.lookup import find_longest
from tokenpipe.ops.cpu.rows import SLACK, Arrays
from tokenpipe.ops.cpu.utf8 import previous_character, read_character, read_paged
from tokenpipe.ops.stage import UNKNOWN
from tokenpipe.tables.literals import LSTRIP, NO_TOKEN, RSTRIP, SINGLE_WORD, SPACE, WORD, LiteralSet


def cut(literals: LiteralSet, values: np.ndarray, offsets: np.ndarray) -> tuple[Arrays, Arrays | None]:
    """What is left of the text, and each row's literals if there are any."""
    most = _count_candidates(literals.opens, values, offsets.item(-1))
    if most == 0:
        return (values, offsets), None
    rest, bounds = np.empty(offsets.item(-1) + SLACK, np.uint8), np.empty(len(offsets) + most, np.int64)
    cuts = np.empty(most, np.int32), np.empty_like(offsets)
    found = _cut(literals, values, offsets, rest, bounds, *cuts)
    return (rest, bounds[: len(offsets) + found]), cuts if found else None


def splice(tokens: Arrays, cuts: Arrays) -> Arrays:
    result = np.empty(tokens[1][-1] + cuts[1][-1], tokens[0].dtype), np.empty_like(cuts[1])
    _splice(*tokens, *cuts, *result)
    return result


@inline
def _candidates(opens: np.ndarray, values: np.ndarray, at: int, end: int) -> int:
    return equal(translate(opens, load_block(values, at)), 1) & low_bits(end - at)


@kernel
def _count_candidates(opens: np.ndarray, values: np.ndarray, size: int) -> int:
    count = 0
    for base in range(0, size, BLOCK):
        count += count_bits(_candidates(opens, values, base, size))
    return count


@fixed_kernel
def _cut(
    literals: LiteralSet,
    values: np.ndarray,
    offsets: np.ndarray,
    rest: np.ndarray,
    bounds: np.ndarray,
    ids: np.ndarray,
    cut_offsets: np.ndarray,
) -> int:
    size = found = bounds[0] = cut_offsets[0] = 0
    for row in range(len(offsets) - 1):
        row_start, end = offsets[row], offsets[row + 1]
        kept_from = row_start
        start, stop, number = _next_literal(literals, values, row_start, row_start, end)
        while number != UNKNOWN:
            flags = literals.flags[number]
            while flags & LSTRIP and start > kept_from and _kind_before(literals, values, start) == SPACE:
                start = previous_character(values, start)
            copy(rest, size, values, kept_from, start - kept_from)
            size += start - kept_from
            ids[found] = literals.ids[number]
            found += 1
            bounds[row + found] = size

            kept_from = stop
            start, stop, number = _next_literal(literals, values, row_start, stop, end)
            while flags & RSTRIP and kept_from < start and _kind_at(literals, values, kept_from) == SPACE:
                kept_from += read_character(values, kept_from)[1]
        copy(rest, size, values, kept_from, end - kept_from)
        size += end - kept_from
        bounds[row + found + 1] = size
        cut_offsets[row + 1] = found
    return found


@kernel
def _next_literal(literals: LiteralSet, values: np.ndarray, row_start: int, at: int, end: int) -> tuple[int, int, int]:
    """The span and number of the first literal from `at` on, or the row's end and UNKNOWN."""
    while at < end:
        skipped = lowest_bit(_candidates(literals.opens, values, at, end))
        at += skipped
        if skipped == BLOCK:
            continue
        number, size = find_longest(literals.prefixes, values, at, end - at)
        stop = at + max(size, 1)
        if number != UNKNOWN and not (
            literals.flags[number] & SINGLE_WORD
            and (
                (at > row_start and _kind_before(literals, values, at) == WORD)
                or (stop < end and _kind_at(literals, values, stop) == WORD)
            )
        ):
            return at, stop, number
        at = stop
    return end, end, UNKNOWN


@inline
def _kind_at(literals: LiteralSet, values: np.ndarray, at: int) -> int:
    return read_paged(literals.neighbours, read_character(values, at)[0])


@inline
def _kind_before(literals: LiteralSet, values: np.ndarray, at: int) -> int:
    return _kind_at(literals, values, previous_character(values, at))


@kernel
def _splice(
    ids: np.ndarray,
    bounds: np.ndarray,
    cut_ids: np.ndarray,
    cut_offsets: np.ndarray,
    result: np.ndarray,
    offsets: np.ndarray,
) -> None:
    count = offsets[0] = 0
    for row in range(len(offsets) - 1):
        for literal in range(cut_offsets[row], cut_offsets[row + 1] + 1):
            start, end = bounds[row + literal], bounds[row + literal + 1]
            copy(result, count, ids, start, end - start)
            count += end - start
            if literal < cut_offsets[row + 1] and cut_ids[literal] != NO_TOKEN:
                result[count] = cut_ids[literal]
                count += 1
        offsets[row + 1] = count
