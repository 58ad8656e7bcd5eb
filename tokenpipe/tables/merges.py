"""The tables of byte-level BPE."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from torch import Tensor

ID_BITS = 21  # a slot holds a left id, a right id and a rank of this many bits each
NO_MERGE = (1 << ID_BITS) - 1  # as a rank, after all others
DROPPED = -2  # in place of the id of a byte


class Merges(NamedTuple):
    byte_ids: np.ndarray
    byte_ranks: np.ndarray  # by first byte << 8 | second byte: the quick way to the first ranks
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
    table = ["\uffff"] * 0x200
    for byte, char in enumerate(byte_alphabet()):
        table[ord(char)] = chr(byte)
    spellings = [(token or "\uffff").translate(table) for token in tokens]
    encoded = [spelling.encode("latin-1", "ignore") for spelling in spellings]
    return [data if len(data) == len(spelling) else None for data, spelling in zip(encoded, spellings, strict=True)]


def first_slot(pair: Tensor, shift: int) -> Tensor:
    """Serves int64 tensors, arrays and scalars alike."""
    return ((pair * 0x2545F4914F6CDD1D) & 0x7FFFFFFFFFFFFFFF) >> shift


def merge_ids(ids: Mapping[str, int], merges: Sequence[str]) -> np.ndarray:
    """Each merge's left, right and resulting id, as three rows."""
    try:
        found = [ids[token] for merge in merges for token in (*merge.split(" "), merge.replace(" ", "", 1))]
    except KeyError:
        found = []
    if len(found) != 3 * len(merges):
        wrong = next(m for m in merges if m.count(" ") != 1 or {*m.split(" "), m.replace(" ", "")} - ids.keys())
        raise ValueError(
            f"Merge {merges.index(wrong) + 1}, {wrong!r:.60}, is not two tokens of the vocabulary that join to a "
            "third. Check that the vocabulary and the merges belong together."
        )
    if max(len(merges), *ids.values(), 0) >= NO_MERGE:
        raise ValueError(f"BPE takes fewer than {NO_MERGE} tokens and merges.")
    return np.array(found, np.int64).reshape(-1, 3).T


def build_merges(ids: Mapping[str, int], triples: np.ndarray, missing_id: int) -> Merges:
    """`missing_id` stands for a byte that has no token."""
    left, right, results = triples
    # Of a merge that is listed twice, the later counts.
    pairs, from_end = np.unique(((left << ID_BITS) | right)[::-1], return_index=True)
    ranks = len(left) - 1 - from_end
    bits = (2 * len(pairs) + 1).bit_length()
    homes: np.ndarray = first_slot(pairs, 63 - bits)  # type: ignore[arg-type, assignment]
    order = np.lexsort([ranks, homes])
    steps = np.arange(len(order))
    places = np.maximum.accumulate(homes[order] - steps) + steps
    depth = int((places - homes[order]).max(initial=0)) + 1
    slots = np.full((1 << bits) + depth, -1, np.int64)
    slots[places] = ((pairs << ID_BITS) | ranks)[order]

    byte_ids = np.array([ids.get(char, missing_id) for char in byte_alphabet()], np.int64)
    byte_pairs = ((byte_ids[:, None] << ID_BITS) | byte_ids).ravel()
    at = np.searchsorted(pairs, byte_pairs)
    byte_ranks = np.where(np.append(pairs, 0)[at] == byte_pairs, np.append(ranks, NO_MERGE)[at], NO_MERGE)
    return Merges(
        byte_ids.astype(np.int32), byte_ranks.astype(np.int32), slots, results.astype(np.int32), 63 - bits, depth
    )


def disruptive_merges(triples: np.ndarray) -> np.ndarray:
    """By rank, whether a merge's result takes part in an earlier one. Trained merges never do; converted ones may."""
    left, right, results = triples
    ranks = np.arange(len(left))
    first_use = np.full(triples.max(initial=0) + 1, NO_MERGE)
    np.minimum.at(first_use, left, ranks)
    np.minimum.at(first_use, right, ranks)
    return first_use[results] < ranks


def reach_of_byte_pairs(spellings: Sequence[bytes]) -> np.ndarray:
    """By first byte << 8 | second byte, the size of the longest token that has them side by side, or 0."""
    data = np.frombuffer(b"".join(spellings), np.uint8).astype(np.int64)
    sizes = np.fromiter(map(len, spellings), np.int64, len(spellings))
    tokens = np.repeat(np.arange(len(sizes)), sizes)
    inside = tokens[:-1] == tokens[1:]
    reach = np.zeros(1 << 16, np.int32)
    np.maximum.at(reach, ((data[:-1] << 8) | data[1:])[inside], sizes[tokens[1:][inside]].astype(np.int32))
    return reach
