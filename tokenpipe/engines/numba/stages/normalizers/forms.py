"""The kernel of `stages.normalizers.forms`.

It passes over normalized text in blocks, and returns such a text as it is. Around a character that may change it takes
the stretch between two of class 0, as parts: `code << CODE | weight << WEIGHT | rank`.
"""

from typing import Any

import numpy as np

from tokenpipe.engines.numba.scratch import take
from tokenpipe.engines.numba.segments import NewText, Segments, new_text, span, text_size, trace
from tokenpipe.engines.numba.stages.normalizers.edits import aligned, keep
from tokenpipe.engines.numba.stages.pre_tokenizers.classes import next_classed
from tokenpipe.engines.numba.utf8 import previous_character, read_character, read_paged, write_character
from tokenpipe.jit.compiler import inline, stage_kernel
from tokenpipe.jit.intrinsics import lowest_bit
from tokenpipe.tables.forms import COLUMN_BITS, COUNT_BITS, MAY_CHANGE, RANK, Form

WEIGHT, CODE = 6, 9
WEIGHT_MASK = 7 << WEIGHT


@stage_kernel
def normalize(tables: Any, segments: Segments, scratch: np.ndarray) -> Segments:
    form, values, total = tables[0], segments.values, text_size(segments)
    change = _next_change(form, values, 0, total)
    if change == total:
        return segments

    text, size = new_text(segments, total * form.growth, scratch), 0
    parts, spare = take(scratch, total * form.growth, np.int32), take(scratch, total * form.growth, np.int32)
    for number in range(len(segments.ends)):
        done, end = span(segments, number)
        while change < end:
            start = change
            while start > done and read_paged(form.classes.of_code, read_character(values, start)[0]):
                start = previous_character(values, start)
            size = keep(text, size, values, done, start)
            done, count = _decompose(form, values, start, end, parts)
            _put_in_order(parts[:count], spare)
            size = _write(text, size, parts[: _compose(form, parts[:count]) if len(form.composites) else count])
            change = _next_change(form, values, done, total)
        size = text.bounds[number + 1] = keep(text, size, values, done, end)
    return aligned(segments, text, size)


@inline
def _next_change(form: Form, values: np.ndarray, at: int, end: int) -> int:
    """The first character that may change, or mark that is out of order; or else `end`."""
    found, rank = next_classed(form.classes, values, at, end), 0
    while found < end:
        code, width = read_character(values, found)
        kind = read_paged(form.classes.of_code, code)
        if kind & MAY_CHANGE or (found == at and kind < rank):
            break
        at, rank = found + width, kind
        found = next_classed(form.classes, values, at, end)
    return found


@inline
def _decompose(form: Form, values: np.ndarray, start: int, end: int, parts: np.ndarray) -> tuple[int, int]:
    """Up to the next character of class 0. Returns its position, and the number of parts."""
    at, count = start, 0
    while at < end:
        code, width = read_character(values, at)
        if at > start and read_paged(form.classes.of_code, code) == 0:
            break
        entry = read_paged(form.decompositions, code)
        for index in range(max(entry & ((1 << COUNT_BITS) - 1), 1)):
            part = np.int64(form.parts[(entry >> COUNT_BITS) + index]) if entry else code
            parts[count] = (part << CODE) | ((index == 0) << WEIGHT) | (read_paged(form.classes.of_code, part) & RANK)
            count += 1
        at += width
    return at, count


@inline
def _put_in_order(parts: np.ndarray, spare: np.ndarray) -> None:
    """A run of marks is gone through once for each rank in it. There are 54, so a long run takes linear time."""
    start = 0
    while start < len(parts):
        end, ranks = start, 0
        while end < len(parts) and parts[end] & RANK:
            spare[end], ranks = parts[end], ranks | (1 << (parts[end] & RANK))
            end += 1
        placed = start
        while ranks:
            for index in range(start, end):
                if spare[index] & RANK == lowest_bit(ranks):
                    parts[placed] = spare[index]
                    placed += 1
            ranks &= ranks - 1
        start = end + 1


@inline
def _compose(form: Form, parts: np.ndarray) -> int:
    """In place. Returns how many are left."""
    count, starter, rank_before = 1, 0, 0
    for index in range(1, len(parts)):
        part = parts[index]
        rank, composite = part & RANK, 0
        if rank_before == 0 or rank_before < rank:
            row = read_paged(form.pairs, parts[starter] >> CODE) >> COLUMN_BITS
            column = read_paged(form.pairs, part >> CODE) & ((1 << COLUMN_BITS) - 1)
            composite = form.composites[(row << COLUMN_BITS) | column]
        if composite:
            parts[starter] = (composite << CODE) | ((parts[starter] & WEIGHT_MASK) + (part & WEIGHT_MASK))
        else:
            parts[count], starter, rank_before = part, starter if rank else count, rank
            count += 1
    return count


@inline
def _write(text: NewText, size: int, parts: np.ndarray) -> int:
    for index in range(len(parts)):
        trace(text, size, 1, (parts[index] & WEIGHT_MASK) >> WEIGHT, 0)
        size += write_character(text.values, size, np.int64(parts[index] >> CODE))
    return size
