"""The kernels of `stages.models.characters` and `stages.models.kmers`."""

from typing import Any

import numpy as np

from tokenpipe.engines.numba.blocks import translate_ascii
from tokenpipe.engines.numba.segments import Segments, span
from tokenpipe.engines.numba.utf8 import read_character, read_paged
from tokenpipe.jit.compiler import stage_kernel
from tokenpipe.tables.alphabets import FUSED, OTHER, SEPARATOR, SKIPPED


@stage_kernel
def tokenize_characters(
    tables: Any, segments: Segments, scratch: np.ndarray, ids: np.ndarray, bounds: np.ndarray
) -> None:
    of_code, of_byte = tables[0]
    values = segments.values
    count = bounds[0] = 0
    for segment in range(len(segments.ends)):
        at, end = span(segments, segment)
        while at < end:
            at, count, stop = translate_ascii(of_byte, values, at, end, ids, count)
            while at < stop:
                code, width = read_character(values, at)
                ids[np.uint64(count)] = read_paged(of_code, code)
                at += width
                count += 1
        bounds[segment + 1] = count


@stage_kernel
def tokenize_kmers(tables: Any, segments: Segments, scratch: np.ndarray, ids: np.ndarray, bounds: np.ndarray) -> None:
    (digits, kmer_ids), k, of_code = tables[0]
    values = segments.values
    count = bounds[0] = 0
    for segment in range(len(segments.ends)):
        at, end = span(segments, segment)
        start = at
        while at < end:
            number = size = 0
            while size < k and at + size < end and digits[values[np.uint64(at + size)]] < OTHER:
                number = number * 4 + digits[values[np.uint64(at + size)]]
                size += 1
            if size == k:
                ids[count] = kmer_ids[number]
                at, count = at + k, count + 1
                continue
            for _ in range(max(size, 1)):
                code, width = read_character(values, at)
                ids[count], digit = read_paged(of_code, code), digits[values[at]]
                goes_on = digit == FUSED and at > start and digits[values[at - 1]] == FUSED
                at, count = at + width, count + (not goes_on and digit != SKIPPED)
        bounds[segment + 1] = count


@stage_kernel
def tokenize_overlapping_kmers(
    tables: Any, segments: Segments, scratch: np.ndarray, ids: np.ndarray, bounds: np.ndarray
) -> None:
    (digits, kmer_ids), k, unknown_id = tables[0]
    values = segments.values
    count = bounds[0] = 0
    for segment in range(len(segments.ends)):
        at, end = span(segments, segment)
        number = characters = bases = 0  # the last two count back to whitespace, and to anything but a base
        for byte in values[at:end]:
            if (byte & 0xC0) == 0x80:
                continue
            digit = digits[byte]
            number = (number * 4 + (digit & 3)) & (len(kmer_ids) - 1)
            characters = 0 if digit == SEPARATOR else characters + 1
            bases = bases + 1 if digit < OTHER else 0
            if characters >= k:
                ids[np.uint64(count)] = kmer_ids[np.uint64(number)] if bases >= k else unknown_id
                count += 1
        bounds[segment + 1] = count
