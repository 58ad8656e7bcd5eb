"""Order counted strings by falling frequency, and those that tie by code point, which is the order of their bytes."""

from collections.abc import Iterable

import numpy as np

from tokenpipe.tables.strings import Counts, Strings

# Python sorts the strings that still tie, if they are so few, or too many for a key, or share so many bytes.
FEW, MANY, DEEPEST = 200, 1 << 25, 100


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
    order = order[_by_bytes(strings, order)]
    places = np.sort(np.arange(len(order), dtype=np.int64) - counts.counts[order] * len(order))[:most]
    return strings.take(order[places % max(len(order), 1)])


def _by_bytes(strings: Strings, numbers: np.ndarray) -> np.ndarray:
    """The order of these strings. Each round sorts those that still tie by a few more bytes, as one int64 each."""
    starts, sizes = strings.offsets[numbers], strings.sizes[numbers]
    words = np.ndarray(len(strings.data) + 1, ">u8", np.pad(strings.data, (0, 8)), strides=(1,))
    order = np.arange(len(numbers), dtype=np.int64)
    places, groups, done = order.copy(), np.zeros_like(order), 0  # of those that tie
    while FEW < len(places) < MANY and done < DEEPEST:
        tied, bits = order[places], len(places).bit_length()
        taken = min((59 - bits - int(groups[-1]).bit_length()) // 8, 7)
        left = (sizes[tied] - done).clip(0, taken)
        spare = 8 * (taken - left)
        ahead = (words[starts[tied] + done] >> np.uint64(64 - 8 * taken)).astype(np.int64) >> spare << spare
        keys = np.sort(((groups << 8 * taken | ahead) << 3 | left) << bits | np.arange(len(places), dtype=np.int64))
        order[places] = tied[keys & ((1 << bits) - 1)]
        same = np.pad(np.diff(keys >> bits) == 0, 1)
        ties = same[:-1] | same[1:]
        places, groups, done = places[ties], (~same[:-1][ties]).cumsum(), done + taken
    order[places] = sorted(order[places].tolist(), key=lambda place: strings[numbers.item(place)])
    return order
