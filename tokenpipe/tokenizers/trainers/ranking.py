"""Order counted strings by falling frequency, and those that tie by code point, which is the order of their bytes."""

from collections.abc import Iterable

import numpy as np

from tokenpipe.jit.compiler import inline, kernel
from tokenpipe.tables.strings import Counts, Strings

FEW = 24  # strings, which are sorted by insertion


def ranked(counts: Counts, min_freq: int, most: int | None, without: Iterable[str]) -> Strings:
    strings, wanted = counts.strings, counts.counts >= min_freq
    for string in map(str.encode, without):
        equal = np.flatnonzero(strings.sizes == len(string))
        for place, byte in enumerate(string):
            equal = equal[strings.data[strings.offsets[equal] + place] == byte]
        wanted[equal] = False
    order = np.flatnonzero(wanted)
    if most and most < len(order):  # the rarer ones need no order
        order = order[counts.counts[order] >= np.partition(counts.counts[order], -most)[-most]]
    scratch = np.empty_like(order), np.empty((len(order) + 1, 3), np.int64), np.empty(256, np.int64)
    _sort_by_bytes(strings.data, strings.offsets, order, *scratch)
    bits = len(order).bit_length()
    places = np.sort(np.arange(len(order), dtype=np.int64) - (counts.counts[order] << bits))[:most]
    order = order[places & ((1 << bits) - 1)]
    offsets = np.pad(strings.sizes[order].cumsum(dtype=np.int64), (1, 0))
    _gather(strings.data, strings.offsets[order], data := np.empty(offsets[-1], np.uint8), offsets)
    return Strings(data, offsets)


@kernel
def _sort_by_bytes(
    data: np.ndarray, offsets: np.ndarray, order: np.ndarray, spare: np.ndarray, groups: np.ndarray, bounds: np.ndarray
) -> None:
    """A radix sort of distinct strings from their first byte on. A group is a range of `order` that ties to a depth."""
    groups[0, 0], groups[0, 1], groups[0, 2], waiting = 0, len(order), 0, 1
    while waiting:
        waiting -= 1
        start, end, depth = groups[waiting, 0], groups[waiting, 1], groups[waiting, 2]
        if end - start <= FEW:
            _insertion_sort(data, offsets, order[start:end], depth)
            continue
        for byte in range(len(bounds)):
            bounds[byte] = 0
        for at in range(start, end):
            spare[at] = order[at] << 8 | _byte_at(data, offsets, order[at], depth)
            bounds[spare[at] & 255] += 1
        first = start
        for byte in range(len(bounds)):
            if bounds[byte] > 1:
                groups[waiting, 0], groups[waiting, 1], groups[waiting, 2] = first, first + bounds[byte], depth + 1
                waiting += 1
            bounds[byte], first = first, first + bounds[byte]
        for at in range(start, end):
            order[bounds[spare[at] & 255]] = spare[at] >> 8
            bounds[spare[at] & 255] += 1


@inline
def _insertion_sort(data: np.ndarray, offsets: np.ndarray, order: np.ndarray, depth: int) -> None:
    for at in range(1, len(order)):
        number = order[at]
        while at > 0 and _is_before(data, offsets, number, order[at - 1], depth):
            order[at], at = order[at - 1], at - 1
        order[at] = number


@inline
def _is_before(data: np.ndarray, offsets: np.ndarray, one: int, other: int, depth: int) -> bool:
    while 0 != _byte_at(data, offsets, one, depth) == _byte_at(data, offsets, other, depth):
        depth += 1
    return _byte_at(data, offsets, one, depth) < _byte_at(data, offsets, other, depth)


@inline
def _byte_at(data: np.ndarray, offsets: np.ndarray, number: int, depth: int) -> int:
    """One more than the byte, which in UTF-8 is never 255; and 0 past the string's end."""
    at = offsets[np.uint64(number)] + depth
    return int(data[np.uint64(at)]) + 1 if at < offsets[np.uint64(number + 1)] else 0


@kernel
def _gather(source: np.ndarray, starts: np.ndarray, data: np.ndarray, offsets: np.ndarray) -> None:
    for number in range(len(starts)):
        for at in range(offsets[number + 1] - offsets[number]):
            data[np.uint64(offsets[number] + at)] = source[np.uint64(starts[number] + at)]
