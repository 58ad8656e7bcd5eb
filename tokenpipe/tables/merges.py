"""The tables of BPE's merges, and the alphabet that a byte-level vocabulary is spelled in."""

import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import pairwise, repeat
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from tokenpipe.core.forks import cached_property
from tokenpipe.tables.strings import Strings

ID_BITS = 21  # a slot holds a left id, a right id and a rank of this many bits each
NO_MERGE = (1 << ID_BITS) - 1  # as a rank, after all others
LOW_IDS = 1 << 9
HASH_FACTOR = 0x2545F4914F6CDD1D  # as in `first_slot`, where TorchScript cannot read a constant
DROPPED = -2  # in place of the id of a byte or a character

Merge = str | tuple[str, str]  # two tokens with a space between, or a pair if one holds a space


class MergesById(Sequence[Merge]):
    """Merges that were looked up as they were read. They become strings only when they are asked for."""

    def __init__(self, tokens: Strings, triples: np.ndarray) -> None:
        self.tokens, self.triples = tokens, triples  # as from `merge_ids`

    def __len__(self) -> int:
        return self.triples.shape[1]

    def __getitem__(self, index: Any) -> Any:
        return self.spelled[index]

    def __iter__(self) -> Iterator[Merge]:
        return iter(self.spelled)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, tuple | MergesById) and len(self) == len(other) and self.spelled == tuple(other)

    @cached_property
    def table(self) -> "Merges":
        return build_merges(self.triples)

    @cached_property
    def spelled(self) -> tuple[Merge, ...]:
        pairs = zip(*(map(self.tokens.listed.__getitem__, ids) for ids in self.triples[:2].tolist()), strict=True)
        if ord(" ") not in self.tokens.data:
            return tuple(map(" ".join, pairs))
        return tuple((left, right) if " " in left or " " in right else f"{left} {right}" for left, right in pairs)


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


def unspelled(tokens: Strings) -> tuple[Strings, np.ndarray]:
    """The bytes that the tokens stand for, and for each whether it is spelled in the byte alphabet."""
    data, offsets = tokens.data, tokens.offsets
    pairs = np.ndarray(len(data), "<u2", np.pad(data, (0, 1)), strides=(1,))
    opens = (data & 0xC0) != 0x80
    values = _bytes_by_pair()[pairs[opens]]
    offsets = np.pad(opens.cumsum(dtype=np.int32), (1, 0))[offsets].astype(np.int64)
    is_spelled = tokens.sizes > 0
    is_spelled[np.searchsorted(offsets, np.flatnonzero(values < 0), "right") - 1] = False
    return Strings(values.astype(np.uint8), offsets), is_spelled


@cache
def _bytes_by_pair() -> np.ndarray:
    """By the two bytes from the start of a character on: the byte that it spells, or -1."""
    table = np.full((256, 256), -1, np.int16)
    for byte, spelling in enumerate(map(str.encode, byte_alphabet())):
        table[spelling[1] if len(spelling) > 1 else slice(None), spelling[0]] = byte
    return table.ravel()


def token_bytes(tokens: Iterable[str]) -> list[bytes | None]:
    """What each token stands for; None where it is not spelled in the byte alphabet."""
    found, is_spelled = unspelled(Strings.of(tokens))
    data, spans = found.data.tobytes(), pairwise(found.offsets.tolist())
    return [data[start:end] if known else None for (start, end), known in zip(spans, is_spelled.tolist(), strict=True)]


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
    listed = (((left << ID_BITS) | right) << ID_BITS) | np.arange(len(left), dtype=np.int64)
    entries = np.sort(listed)
    entries = entries[np.diff(entries >> ID_BITS, append=-1) != 0]  # of a merge that is listed twice, the later counts
    pairs, ranks = entries >> ID_BITS, entries & NO_MERGE
    bits = (2 * len(pairs) + 1).bit_length()
    homes: np.ndarray = first_slot(pairs, 63 - bits)  # type: ignore[assignment]
    by_home = np.sort((homes << ID_BITS) | ranks)  # sooner than argsort
    steps = np.arange(len(by_home), dtype=np.int64)
    ahead = (by_home >> ID_BITS) - steps
    places = np.maximum.accumulate(ahead)
    depth = int((places - ahead).max(initial=0)) + 1
    slots = np.full((1 << bits) + depth + 1, -1, np.int64)  # a kernel reads two at a time
    slots[places + steps] = listed[by_home & NO_MERGE]
    return Merges(slots, results.astype(np.int32), 63 - bits, depth)


def low_ranks(triples: np.ndarray) -> np.ndarray:
    """A square table, flattened: the rank of each id below LOW_IDS followed by each. Most alphabets have such ids."""
    left, right, _ = triples
    low = np.flatnonzero((left | right) < LOW_IDS).astype(np.int32)
    ranks = np.full(LOW_IDS * LOW_IDS, NO_MERGE, np.int32)
    ranks[left[low] * LOW_IDS + right[low]] = 0
    np.maximum.at(ranks, left[low] * LOW_IDS + right[low], low)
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
