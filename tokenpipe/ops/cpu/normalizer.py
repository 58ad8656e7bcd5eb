"""The kernel of `ops.normalizer`: ASCII goes by in blocks, and the rest one character at a time."""

import numpy as np

from tokenpipe.ops.cpu.blocks import translate_ascii
from tokenpipe.ops.cpu.intrinsics import copy16
from tokenpipe.ops.cpu.jit import fixed_kernel, inline
from tokenpipe.ops.cpu.rows import SLACK, Arrays
from tokenpipe.ops.cpu.utf8 import previous_character, read_character, read_paged
from tokenpipe.tables.charmaps import CAPITAL_SIGMA, CASE_IGNORABLE, CASED, FINAL_SIGMA, SIZE_BITS, CharMap


def normalize(charmap: CharMap, values: np.ndarray, offsets: np.ndarray) -> Arrays:
    result = np.empty(offsets.item(-1) * charmap.growth + SLACK, np.uint8), np.empty(len(offsets), np.int64)
    _normalize(charmap, values, offsets, *result)
    return result


@fixed_kernel
def _normalize(
    charmap: CharMap, values: np.ndarray, offsets: np.ndarray, output: np.ndarray, new_offsets: np.ndarray
) -> None:
    size = new_offsets[0] = 0
    for row in range(len(offsets) - 1):
        at, end = offsets[row], offsets[row + 1]
        while at < end:
            at, size, stop = translate_ascii(charmap.of_byte, values, at, end, output, size)
            while at < stop:
                code, width = read_character(values, at)
                entry = read_paged(charmap.entries, code)
                if code == CAPITAL_SIGMA and _is_final(charmap.casing, values, offsets[row], at, end):
                    entry = FINAL_SIGMA
                if entry:
                    copy16(output, size, charmap.pool, entry >> SIZE_BITS)
                    size += entry & ((1 << SIZE_BITS) - 1)
                else:
                    copy16(output, size, values, at)
                    size += width
                at += width
        new_offsets[row + 1] = size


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
