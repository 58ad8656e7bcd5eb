"""The kernel of `stages.normalizers.character_map`: ASCII goes by in blocks, and the rest one character at a time."""

from typing import Any

import numpy as np

from tokenpipe.engines.numba.blocks import translate_ascii
from tokenpipe.engines.numba.segments import Segments, new_text, rewritten, span, text_size, trace
from tokenpipe.engines.numba.utf8 import previous_character, read_character, read_paged
from tokenpipe.jit.compiler import inline, stage_kernel
from tokenpipe.jit.intrinsics import copy16
from tokenpipe.tables.charmaps import CAPITAL_SIGMA, CASE_IGNORABLE, CASED, FINAL_SIGMA, SIZE_BITS


@stage_kernel
def normalize(tables: Any, segments: Segments, scratch: np.ndarray) -> Segments:
    charmap, values = tables[0], segments.values
    text = new_text(segments, text_size(segments) * charmap.growth, scratch)
    output, size = text.values, 0
    for segment in range(len(segments.ends)):
        start, end = span(segments, segment)
        at = start
        while at < end:
            before = at
            at, size, stop = translate_ascii(charmap.of_byte, values, at, end, output, size)
            trace(text, size - (at - before), at - before, before, 1)
            while at < stop:
                code, width = read_character(values, at)
                entry = read_paged(charmap.entries, code)
                if code == CAPITAL_SIGMA and _is_final(charmap.casing, values, start, at, end):
                    entry = FINAL_SIGMA
                if entry:
                    copy16(output, size, charmap.pool, entry >> SIZE_BITS)
                    count = entry & ((1 << SIZE_BITS) - 1)
                else:
                    copy16(output, size, values, at)
                    count = width
                trace(text, size, count, at, 0)
                size, at = size + count, at + width
        text.bounds[segment + 1] = size
    return rewritten(segments, text, size)


@inline
def _is_final(casing: np.ndarray, values: np.ndarray, start: int, sigma: int, end: int) -> bool:
    if len(casing) == 0:
        return False
    at, before = sigma, CASE_IGNORABLE
    while at > start and before == CASE_IGNORABLE:
        at = previous_character(values, at)
        before = read_paged(casing, read_character(values, at)[0])
    at, after = sigma + 2, CASE_IGNORABLE
    while at < end and after == CASE_IGNORABLE:
        code, width = read_character(values, at)
        after = read_paged(casing, code)
        at += width
    return before == CASED and after != CASED
