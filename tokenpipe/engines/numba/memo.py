"""A bounded memo of piece -> ids, which leaves a model only the pieces that it has not met.

A slot is 32 bytes: a key, three ids and their count. Up to 15 bytes and their number are their own
key, so a hit is proved and answered from one cache line. A longer piece is keyed by its hash and proved
by a copy in the arena, where longer lists of ids live too. A new memo is shown the vocabulary. A full one
starts afresh; the commonest pieces then come back first, and get the slots where a search begins.

Pieces go a window at a time: find their slots, let the model fill in the new ones, and copy the ids out.
"""

from typing import Any, NamedTuple

import numba
import numpy as np

from tokenpipe.engines.numba.array_ragged import SLACK, Arrays
from tokenpipe.engines.numba.intrinsics import copy16, fill, load64, prefetch, store64
from tokenpipe.engines.numba.jit import Kernel, inline
from tokenpipe.engines.numba.segments import Segments
from tokenpipe.engines.numba.stages.lookup import hash_span, read_chunk, span_equals
from tokenpipe.tables.lexicon import Lexicon

SLOT_BITS = 18
MOST_ENTRIES = 1 << (SLOT_BITS - 1)
ARENA = 3 << 19
WINDOW = 1024  # pieces that are looked up together
OVERSHOOT = 4  # ids are copied so many at a time
SHORT, LONGEST = 15, 256  # bytes in a piece that is its own key, and in one that is remembered at all

# A slot, in int32. KEY and TAIL take two each, and TAIL is 0 in an empty slot.
SLOT, KEY, TAIL, IDS, COUNT = 8, 0, 2, 4, 7
INLINE_IDS = COUNT - IDS
COUNT_BITS = 9  # enough for LONGEST. The other 22 bits of COUNT are the place of a long piece's copy in the arena
NO_SLOT, EMPTY = -1, SLOT << SLOT_BITS  # the slot of an empty piece lies past those that can be taken
ENTRIES, ARENA_USED = 0, 1

# For each size of a short piece, and for a longer one, the masks of its two words.
KEY_MASKS = np.frombuffer(b"".join(bytes([255] * (size % 16)).ljust(16, b"\0") for size in range(17)), np.int64)


class Pieces(NamedTuple):
    """A model writes each piece's ids from its place on, at most one a byte, and fills in `counts`. None is empty."""

    starts: np.ndarray
    sizes: np.ndarray
    places: np.ndarray
    counts: np.ndarray  # as long as there are pieces; the others may be longer


class Window(NamedTuple):
    keys: np.ndarray
    tails: np.ndarray
    slots: np.ndarray  # for a piece that gets none: the complement of its number among the new ones
    new_slots: np.ndarray  # of the new pieces alone


class Memo(NamedTuple):
    """For one thread at a time."""

    slots: np.ndarray
    arena: np.ndarray
    usage: np.ndarray
    window: Window
    new: Pieces


def new_memo() -> Memo:
    slots = np.zeros(EMPTY + SLOT + 16, np.int32)
    aligned = slots[-slots.ctypes.data % 64 // 4 :][: EMPTY + SLOT]
    # Rows of a power of two would fight over the same sets of the cache.
    window = Window(*np.empty((2, WINDOW + 8), np.int64), *np.empty((2, WINDOW + 8), np.int32))
    return Memo(
        aligned, np.empty(ARENA, np.int32), np.zeros(2, np.int64), window, Pieces(*np.empty((4, WINDOW + 8), np.int64))
    )


def likely_pieces(lexicon: Lexicon) -> Arrays:
    """A text whose rows are the strings of the lowest ids, which are mostly the commonest."""
    entries = np.argsort(lexicon.ids)[lexicon.depth :][: MOST_ENTRIES // 2]
    sizes = lexicon.sizes[entries]
    offsets = np.pad(sizes.cumsum(dtype=np.int64), (1, 0))
    at = np.arange(offsets[-1], dtype=np.int64) + np.repeat(lexicon.starts[entries] * np.int64(8) - offsets[:-1], sizes)
    return np.pad(lexicon.chunks.view(np.uint8)[at], (0, SLACK)), offsets


@numba.njit(inline="always")
def tokenize_pieces(
    tokenize: Any, model: Any, longest: int, memo: Memo, segments: Segments, ids: np.ndarray, bounds: np.ndarray
) -> None:
    """Fill `ids`, and the `bounds` of each segment's.

    `tokenize(model, values, pieces, ids)` gets the new `Pieces` of a window together, so that it can work on one
    while the memory answers for another. Pieces of over `longest` bytes, which is SHORT or LONGEST, are always new.
    """
    values, total, count = segments.values, len(segments.ends), 0
    for first in range(0, total, WINDOW):
        starts, ends = segments.starts[first:], segments.ends[first : first + WINDOW]
        _make_room(memo)
        # New pieces' ids wait further on in `ids`, each at its place in the text. Pieces are in order and no token is
        # shorter than a byte, so the final ids do not catch up with them, even when a copy overshoots.
        pieces = _find_slots(memo, values, starts, ends, longest, count + OVERSHOOT - np.int64(starts[0]))
        tokenize(model, values, pieces, ids)
        _remember(memo, pieces, ids)
        count = _recall(memo, len(ends), ids, count, bounds[first:])
    bounds[total] = count


def one_by_one(tokenize_piece: Kernel) -> Kernel:
    """A `tokenize` from a function that writes one piece's ids from `ids[at]` on, and counts them."""

    @inline
    def tokenize(model: Any, values: np.ndarray, pieces: Pieces, ids: np.ndarray) -> None:
        starts, sizes, places, counts = pieces
        for piece in range(len(counts)):
            counts[piece] = tokenize_piece(model, values, starts[piece], sizes[piece], ids, places[piece])

    return tokenize


@inline
def _make_room(memo: Memo) -> None:
    if memo.usage[ENTRIES] > MOST_ENTRIES - WINDOW or memo.usage[ARENA_USED] > ARENA - 2 * WINDOW * LONGEST:
        fill(memo.slots, 0, len(memo.slots), 0)
        fill(memo.usage, 0, len(memo.usage), 0)


@inline
def _find_slots(
    memo: Memo, values: np.ndarray, starts: np.ndarray, ends: np.ndarray, longest: int, shift: int
) -> Pieces:
    """Note each piece's slot in the window. A new piece takes one at once, so that it is new only the first time."""
    slots, window, new, count = memo.slots, memo.window, memo.new, 0
    for piece in range(np.uint64(len(ends))):
        start = np.int64(starts[piece])
        key, tail = short_key(values, start, min(ends[piece] - start, SHORT + 1))  # a long one's is in no slot
        window.keys[piece], window.tails[piece], window.slots[piece] = key, tail, _home(key, tail)
        prefetch(slots, _home(key, tail))
    for piece in range(np.uint64(len(ends))):
        key, tail = window.keys[piece], window.tails[piece]
        slot, known = _search(slots, np.int64(window.slots[piece]), key, tail)
        if not known:
            start = np.int64(starts[piece])
            size = ends[piece] - start
            if size <= SHORT:
                _take_slot(memo, slot, key, tail)
            else:
                slot, known = _find_long(memo, values, start, size) if size <= longest else (NO_SLOT, False)
            if not known:
                new.starts[count], new.sizes[count], new.places[count] = start, size, start + shift
                window.new_slots[count] = slot
                slot, count = ~count if slot == NO_SLOT else slot, count + 1
        window.slots[piece] = slot if tail else EMPTY  # an empty piece matches a free slot, which another may take
    return Pieces(new.starts, new.sizes, new.places, new.counts[:count])


@inline
def _find_long(memo: Memo, values: np.ndarray, start: int, size: int) -> tuple[int, bool]:
    """Its slot, and whether that was its own before. It gets none if another piece has the same hash."""
    slots, arena, usage = memo[:3]
    key, tail = long_key(values, start, size)
    slot, known = _search(slots, _home(key, tail), key, tail)
    if known:
        same = span_equals(values, start, size, arena, slots[slot + COUNT] >> COUNT_BITS)
        return slot if same else NO_SLOT, same
    _take_slot(memo, slot, key, tail)
    slots[slot + COUNT] = usage[ARENA_USED] << COUNT_BITS
    for index in range((size + 7) >> 3):
        store64(arena, usage[ARENA_USED], read_chunk(values, start, size, index))
        usage[ARENA_USED] += 2
    return slot, False


@inline
def _take_slot(memo: Memo, slot: int, key: int, tail: int) -> None:
    store64(memo.slots, slot + KEY, key)
    store64(memo.slots, slot + TAIL, tail)
    memo.usage[ENTRIES] += 1


@inline
def _remember(memo: Memo, pieces: Pieces, ids: np.ndarray) -> None:
    slots, arena, usage = memo[:3]
    for piece in range(len(pieces.counts)):
        slot, at, count = memo.window.new_slots[piece], pieces.places[piece], pieces.counts[piece]
        if slot != NO_SLOT:
            counted = slots[slot + COUNT] | count
            copy16(slots, slot + IDS, ids, at)
            slots[slot + COUNT] = counted
            if count > INLINE_IDS:
                slots[slot + IDS] = usage[ARENA_USED]
                _copy_ids(arena, usage[ARENA_USED], ids, at, count)
                usage[ARENA_USED] += count


@inline
def _recall(memo: Memo, total: int, ids: np.ndarray, count: int, bounds: np.ndarray) -> int:
    for piece in range(np.uint64(total)):
        slot, bounds[piece] = np.int64(memo.window.slots[piece]), count
        if slot < 0:
            found = memo.new.counts[~slot]
            _copy_ids(ids, count, ids, memo.new.places[~slot], found)
        else:
            found = memo.slots[np.uint64(slot + COUNT)] & ((1 << COUNT_BITS) - 1)
            copy16(ids, count, memo.slots, slot + IDS)
            if found > INLINE_IDS:
                _copy_ids(ids, count, memo.arena, memo.slots[slot + IDS], found)
        count += found
    return count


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
def _copy_ids(ids: np.ndarray, at: int, source: np.ndarray, start: int, count: int) -> None:
    done = 0
    while done < count:
        copy16(ids, at + done, source, start + done)
        done += OVERSHOOT
