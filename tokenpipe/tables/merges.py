"""The tables of BPE's merges, and the alphabet that a byte-level vocabulary is spelled in."""

import operator
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import accumulate, pairwise, repeat
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

ID_BITS = 21  # a slot holds a left id, a right id and a rank of this many bits each
NO_MERGE = (1 << ID_BITS) - 1  # as a rank, after all others
LOW_IDS = 1 << 9
DROPPED = -2  # in place of the id of a byte or a character

Merge = str | tuple[str, str]  # two tokens with a space between, or a pair if one holds a space


class Merges(NamedTuple):
    slots: np.ndarray  # a hash table with linear probing, -1 where empty
    results: np.ndarray  # by rank
    shift: int  # from a hash to its first slot
    depth: int  # slots that a search may take


@cache
def byte_alphabet() -> str:
    """The character that spells each byte in a vocabulary: itself if it prints, else the next one from U+0100."""
    printable = {*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)}
    spare = iter(range(0x100, 0x200))
    return "".join(chr(byte if byte in printable else next(spare)) for byte in range(256))


def token_bytes(tokens: Sequence[str | None]) -> list[bytes | None]:
    """What each token stands for; None where it is not spelled in the byte alphabet."""
    table = np.full(0x201, -1, np.int16)  # by code point; the last is for all others
    table[list(map(ord, byte_alphabet()))] = range(256)
    spelled = [token or " " for token in tokens]
    values = table[np.frombuffer("".join(spelled).encode("utf-32-le"), np.uint32).clip(max=0x200)]
    data, ends = values.astype(np.uint8).tobytes(), list(accumulate(map(len, spelled)))
    found: list[bytes | None] = [data[start:end] for start, end in pairwise([0, *ends])]
    for token in np.unique(np.searchsorted(ends, np.flatnonzero(values < 0), "right")).tolist():
        found[token] = None
    return found


def first_slot(pair: Tensor, shift: int) -> Tensor:
    """Serves int64 tensors, arrays and scalars alike."""
    return ((pair * 0x2545F4914F6CDD1D) & 0x7FFFFFFFFFFFFFFF) >> shift


def merge_ids(ids: Mapping[str, int], merges: Sequence[Merge], prefix: str = "") -> np.ndarray:
    """Each merge's left, right and resulting id, as three rows. The right token loses the `prefix`."""
    if max(len(merges), max(ids.values(), default=0)) >= NO_MERGE:
        raise ValueError(f"BPE takes fewer than {NO_MERGE} tokens and merges.")
    lefts, rights = _halves(merges)
    rests = [right.encode()[len(prefix.encode()) :].decode(errors="replace") for right in rights] if prefix else rights
    columns = lefts, rights, map(operator.add, lefts, rests)
    found = np.array(
        [np.fromiter(map(ids.get, column, repeat(-1)), np.int64, len(merges)) for column in columns], np.int64
    )
    for wrong in np.flatnonzero((found < 0).any(0))[:1]:
        raise _wrong_merge(merges, wrong)
    return found


def _halves(merges: Sequence[Merge]) -> tuple[list[str], list[str]]:
    lines: Any = merges
    if {*map(type, merges)} == {str} and {*map(str.count, lines, repeat(" "))} == {1}:  # all are split at once
        halves = " ".join(lines).split(" ")
        return halves[::2], halves[1::2]
    pairs = [merge.split(" ") if isinstance(merge, str) else merge for merge in merges]
    for number, pair in enumerate(pairs):
        if len(pair) != 2:
            raise _wrong_merge(merges, number)
    return [pair[0] for pair in pairs], [pair[1] for pair in pairs]


def _wrong_merge(merges: Sequence[Merge], number: int) -> ValueError:
    return ValueError(
        f"Merge {number + 1}, {merges[number]!r:.60}, is not two tokens of the vocabulary that join to a third. "
        "Check that the vocabulary and the merges belong together."
    )


def build_merges(triples: np.ndarray) -> Merges:
    left, right, results = triples
    entries = np.sort((((left << ID_BITS) | right) << ID_BITS) | np.arange(len(left), dtype=np.int64))
    entries = entries[np.diff(entries >> ID_BITS, append=-1) != 0]  # of a merge that is listed twice, the later counts
    pairs, ranks = entries >> ID_BITS, entries & NO_MERGE
    bits = (2 * len(pairs) + 1).bit_length()
    homes: np.ndarray = first_slot(pairs, 63 - bits)  # type: ignore[assignment]
    order = np.argsort((homes << ID_BITS) | ranks)
    steps = np.arange(len(order), dtype=np.int64)
    places = np.maximum.accumulate(homes[order] - steps) + steps
    depth = int((places - homes[order]).max(initial=0)) + 1
    slots = np.full((1 << bits) + depth + 1, -1, np.int64)  # a kernel reads two at a time
    slots[places] = entries[order]
    return Merges(slots, results.astype(np.int32), 63 - bits, depth)


def low_ranks(merges: Merges) -> np.ndarray:
    """A square table, flattened: the rank of each id below LOW_IDS followed by each. Most alphabets have such ids."""
    high_bits = NO_MERGE & -LOW_IDS
    slots = merges.slots[(merges.slots & ((high_bits << ID_BITS | high_bits) << ID_BITS)) == 0]
    ranks = np.full(LOW_IDS * LOW_IDS, NO_MERGE, np.int32)
    ranks[(slots >> 2 * ID_BITS) * LOW_IDS + ((slots >> ID_BITS) & NO_MERGE)] = slots & NO_MERGE
    return ranks


def disruptive_merges(triples: np.ndarray) -> np.ndarray:
    """By rank, whether a merge's result takes part in an earlier one. Trained merges never do; converted ones may."""
    left, right, results = triples
    ranks = np.arange(len(left), dtype=np.int64)
    first_use = np.full(triples.max(initial=0) + 1, NO_MERGE, np.int64)
    np.minimum.at(first_use, left, ranks)
    np.minimum.at(first_use, right, ranks)
    return first_use[results] < ranks


def reach_slot(left: Tensor, right: Tensor) -> Tensor:
    """For two bytes or letters. Those below 256 share it with no others. Serves tensors, arrays and scalars alike."""
    page = (((left >> 8) * 7 + (right >> 8)) & 15) + 1
    return (page * ((left | right) > 255) * 256 + (left & 255)) * 256 + (right & 255)


def build_reach(letters: np.ndarray, offsets: np.ndarray, kinds: int) -> np.ndarray:
    """By `reach_slot`, the size of the longest token that has two letters side by side, or 0.

    The tokens are spelled in `letters`, of which there are so many `kinds`.
    """
    letters, sizes = letters.astype(np.int64), np.diff(offsets).astype(np.int32)
    tokens = np.repeat(np.arange(len(sizes), dtype=np.int64), sizes)
    inside = tokens[:-1] == tokens[1:]
    reach = np.zeros((1 if kinds <= 256 else 17) << 16, np.int32)
    slots: np.ndarray = reach_slot(letters[:-1], letters[1:])  # type: ignore[arg-type, assignment]
    np.maximum.at(reach, slots[inside], sizes[tokens[1:][inside]])
    return reach
