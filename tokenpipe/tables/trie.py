"""Scored strings as a trie over characters, whose nodes lie in a hash table with linear probing.

A node's first slot follows from its whole string and not from its parent's slot, so the loads of a walk do not wait for
each other. Its key proves it: the parent's slot and the last character. The key's low bits hint at the children.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from tokenpipe.core.ids import UNKNOWN
from tokenpipe.tables.unicode import code_points

CODE_BITS, HINT_BITS = 21, 16
ROOT = (1 << (63 - CODE_BITS - HINT_BITS)) - 1  # in place of a parent's slot


class Trie(NamedTuple):
    keys: np.ndarray  # at 2 * slot; -1 where empty
    scores: np.ndarray  # the same memory as float64, at 2 * slot + 1; NaN where no string ends
    ids: np.ndarray  # by slot
    shift: int  # from a hash to its first slot


def extended_hash(of_parent: Any, code: Any) -> Any:
    return ((of_parent ^ (of_parent >> 31)) + code + 1) * 0x2545F4914F6CDD1D & 0x7FFFFFFFFFFFFFFF


def hint(code: Any) -> Any:
    """The bit that is set in a node's key if it may have this child."""
    return 1 << ((code ^ (code >> 4)) & (HINT_BITS - 1))


def build_trie(ids: Mapping[str, int], scores: np.ndarray) -> Trie:
    """`scores` are by id. No string is empty."""
    parents, codes, hashes, ends = _nodes(list(ids))
    bits = (3 * len(codes) // 2 + 1).bit_length()
    homes = hashes >> (63 - bits)
    order, steps = np.argsort(homes, kind="stable"), np.arange(len(codes), dtype=np.int64)
    slots = np.full(len(codes) + 1, ROOT, np.int64)
    slots[order] = np.maximum.accumulate(homes[order] - steps) + steps
    size = max(1 << bits, int(slots[:-1].max(initial=0)) + 2)
    if size >= ROOT:
        raise ValueError(f"The tokens have {len(codes):,} different beginnings, which is too many for Unigram.")

    hints = np.zeros(len(slots), np.int64)
    np.bitwise_or.at(hints, parents, hint(codes))
    keys, slot_ids = np.full(2 * size, -1, np.int64), np.full(size, UNKNOWN, np.int32)  # as a float, -1 is NaN
    keys[2 * slots[:-1]] = (slots[parents] << CODE_BITS | codes) << HINT_BITS | hints[:-1]
    slot_ids[slots[ends]] = found = np.fromiter(ids.values(), np.int64, len(ids))
    keys.view(np.float64)[2 * slots[ends] + 1] = scores[found]
    return Trie(keys, keys.view(np.float64), slot_ids, 63 - bits)


def _nodes(strings: list[str]) -> tuple[np.ndarray, ...]:
    """Each node's parent (-1 for the root), character and hash; and the node where each string ends."""
    characters, offsets = code_points(strings)
    nodes, hashes = np.full(len(strings), -1, np.int64), np.zeros(len(strings), np.int64)
    going = np.arange(len(strings), dtype=np.int64)
    levels, total = [np.empty((3, 0), np.int64)], 0
    while len(going):
        at = offsets[going] + len(levels) - 1
        codes = characters[at].astype(np.int64)
        hashes[going] = extended_hash(hashes[going], codes)
        _, firsts, numbers = np.unique(nodes[going] << CODE_BITS | codes, return_index=True, return_inverse=True)
        levels.append(np.stack([nodes[going[firsts]], codes[firsts], hashes[going[firsts]]]))
        nodes[going], total = total + numbers, total + len(firsts)
        going = going[at + 1 < offsets[going + 1]]
    return *np.concatenate(levels, axis=1), nodes
