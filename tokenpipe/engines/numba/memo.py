"""A bounded memo of piece -> ids, which leaves a model only the pieces that it has not met.

A slot is 32 bytes: a key, three ids and their count. Up to 15 bytes and their number are their own
key, so a hit is proved and answered from one cache line. A longer piece is keyed by its hash and proved
by a copy in the arena, where longer lists of ids live too. A new memo is shown the vocabulary. A full one
starts afresh; the commonest pieces then come back first, and get the slots where a search begins.
"""

from typing import Any, NamedTuple

import numba
import numpy as np

from tokenpipe.engines.numba.intrinsics import copy, copy16, fill, load64, prefetch, store64
from tokenpipe.engines.numba.jit import inline
from tokenpipe.engines.numba.lookup import hash_span, read_chunk, span_equals
from tokenpipe.engines.numba.rows import SLACK, Arrays
from tokenpipe.engines.numba.segments import Segments
from tokenpipe.tables.lexicon import Lexicon

SLOT_BITS = 18
MOST_ENTRIES = 1 << (SLOT_BITS - 1)
ARENA = 1 << 20
AHEAD = 16  # pieces between asking for a slot and needing it
SHORT, LONGEST = 15, 256  # bytes in a piece that is its own key, and in one that is remembered at all

# A slot, in int32. KEY and TAIL take two each, and TAIL is 0 in an empty slot.
SLOT, KEY, TAIL, IDS, COUNT = 8, 0, 2, 4, 7
INLINE_IDS = COUNT - IDS
ENTRIES, ARENA_USED = 0, 1

# For each size of a short piece, and for a longer one, the masks of its two words.
KEY_MASKS = np.frombuffer(b"".join(bytes([255] * (size % 16)).ljust(16, b"\0") for size in range(17)), np.int64)


class Memo(NamedTuple):
    """For one thread at a time."""

    slots: np.ndarray
    arena: np.ndarray
    usage: np.ndarray
    coming: np.ndarray  # a ring with the key, tail and first slot of the next AHEAD pieces


def new_memo() -> Memo:
    slots = np.zeros((SLOT << SLOT_BITS) + 16, np.int32)
    aligned = -slots.ctypes.data % 64 // 4
    usage, coming = np.zeros(2, np.int64), np.empty(3 * AHEAD, np.int64)
    return Memo(slots[aligned:][: SLOT << SLOT_BITS], np.empty(ARENA, np.int32), usage, coming)


def likely_pieces(lexicon: Lexicon) -> Arrays:
    """A text whose rows are the strings of the lowest ids, which are mostly the commonest."""
    entries = np.argsort(lexicon.ids)[lexicon.depth :][: MOST_ENTRIES // 2]
    sizes = lexicon.sizes[entries]
    offsets = np.pad(sizes.cumsum(dtype=np.int64), (1, 0))
    at = np.arange(offsets[-1]) + np.repeat(lexicon.starts[entries] * np.int64(8) - offsets[:-1], sizes)
    return np.pad(lexicon.chunks.view(np.uint8)[at], (0, SLACK)), offsets


@numba.njit(inline="always")
def tokenize_pieces(
    tokenize: Any, model: Any, longest: int, memo: Memo, segments: Segments, ids: np.ndarray, bounds: np.ndarray
) -> None:
    """Fill `ids`, and the `bounds` of each segment's.

    `tokenize(model, values, start, size, ids, at)` writes one piece's ids from `ids[at]` on, and counts them.
    Pieces of over `longest` bytes, which is SHORT or LONGEST, are not remembered. An empty piece has the key of an
    empty slot, and so finds no ids.
    """
    values, starts, ends = segments.values, segments.starts, segments.ends
    total = len(ends)
    piece = count = 0
    for first in range(min(total, AHEAD)):
        _announce(memo, values, starts, ends, np.uint64(first))
    while True:
        piece, count = _recall_short(memo, values, starts, ends, piece, bounds, ids, count)
        bounds[piece] = count
        if piece == total:
            break
        start = np.int64(starts[piece])
        size = ends[piece] - start
        found = _recall_long(memo, values, start, size, ids, count) if SHORT < size <= longest else -1
        if found < 0:
            found = tokenize(model, values, start, size, ids, count)
            if size <= longest:
                _remember(memo, values, start, size, ids, count, found)
        piece, count = piece + 1, count + found


@inline
def _recall_short(
    memo: Memo,
    values: np.ndarray,
    starts: np.ndarray,
    ends: np.ndarray,
    first: int,
    bounds: np.ndarray,
    ids: np.ndarray,
    count: int,
) -> tuple[int, int]:
    """The hot loop: go on until a piece is long or new."""
    coming, total = memo.coming, len(ends)
    for piece in range(np.uint64(first), np.uint64(total)):
        place = piece & np.uint64(AHEAD - 1)
        key, tail, home = coming[place], coming[place + np.uint64(AHEAD)], coming[place + np.uint64(2 * AHEAD)]
        if piece + np.uint64(AHEAD) < np.uint64(total):
            _announce(memo, values, starts, ends, piece + np.uint64(AHEAD))
        slot, known = _search(memo.slots, home, key, tail)
        if not known:
            return np.int64(piece), count  # type: ignore[return-value]
        bounds[piece] = count
        found = memo.slots[np.uint64(slot + COUNT)]
        copy16(ids, count, memo.slots, slot + IDS)
        if found > INLINE_IDS:
            _copy_ids(ids, count, memo.arena, memo.slots[slot + IDS], found)
        count += found
    return total, count


@inline
def _announce(memo: Memo, values: np.ndarray, starts: np.ndarray, ends: np.ndarray, piece: Any) -> None:
    """A long piece gets a key that no slot has."""
    start = np.int64(starts[piece])
    key, tail = short_key(values, start, min(ends[piece] - start, SHORT + 1))
    home, place = _home(key, tail), piece & np.uint64(AHEAD - 1)
    prefetch(memo.slots, home)
    memo.coming[place], memo.coming[place + np.uint64(AHEAD)] = key, tail
    memo.coming[place + np.uint64(2 * AHEAD)] = home


@inline
def _recall_long(memo: Memo, values: np.ndarray, start: int, size: int, ids: np.ndarray, count: int) -> int:
    key, tail = long_key(values, start, size)
    slot, known = _search(memo.slots, _home(key, tail), key, tail)
    at, found = memo.slots[slot + IDS], memo.slots[slot + COUNT]
    if not (known and span_equals(values, start, size, memo.arena, at + found)):
        return -1
    _copy_ids(ids, count, memo.arena, at, found)
    return found


@inline
def _remember(memo: Memo, values: np.ndarray, start: int, size: int, ids: np.ndarray, at: int, count: int) -> None:
    slots, arena, usage, _ = memo
    if usage[ENTRIES] >= MOST_ENTRIES or usage[ARENA_USED] > ARENA - 2 * LONGEST:
        fill(slots, 0, len(slots), 0)
        fill(usage, 0, len(usage), 0)
    key, tail = short_key(values, start, size) if size <= SHORT else long_key(values, start, size)
    slot, _ = _search(slots, _home(key, tail), key, tail)
    store64(slots, slot + KEY, key)
    store64(slots, slot + TAIL, tail)
    copy16(slots, slot + IDS, ids, at)
    slots[slot + COUNT] = count
    usage[ENTRIES] += 1
    if count > INLINE_IDS or size > SHORT:
        used = slots[slot + IDS] = usage[ARENA_USED]
        copy(arena, used, ids, at, count)
        chunks = (size + 7) >> 3 if size > SHORT else 0
        for index in range(chunks):
            store64(arena, used + count + 2 * index, read_chunk(values, start, size, index))
        usage[ARENA_USED] += count + 2 * chunks


@inline
def short_key(values: np.ndarray, start: int, size: int) -> tuple[int, int]:
    key = load64(values, start) & load64(KEY_MASKS, 2 * size)
    return key, (load64(values, start + 8) & load64(KEY_MASKS, 2 * size + 1)) | (size << 56)


@inline
def long_key(values: np.ndarray, start: int, size: int) -> tuple[int, int]:
    return hash_span(values, start, size, 1), -size


@inline
def _home(key: int, tail: int) -> int:
    mixed = (key + tail * 0x2545F4914F6CDD1D) * 0x5851F42D4C957F2D
    return ((mixed >> (64 - SLOT_BITS)) & ((1 << SLOT_BITS) - 1)) * SLOT


@inline
def _search(slots: np.ndarray, slot: int, key: int, tail: int) -> tuple[int, bool]:
    """The slot that holds the key, or else the empty one where it belongs."""
    while True:
        stored_tail = load64(slots, slot + TAIL)
        if ((load64(slots, slot + KEY) ^ key) | (stored_tail ^ tail)) == 0:
            return slot, True
        if stored_tail == 0:
            return slot, False
        slot = (slot + SLOT) & ((SLOT << SLOT_BITS) - 1)


@inline
def _copy_ids(ids: np.ndarray, at: int, arena: np.ndarray, start: int, count: int) -> None:
    done = 0
    while done < count:
        copy16(ids, at + done, arena, start + done)
        done += 4
