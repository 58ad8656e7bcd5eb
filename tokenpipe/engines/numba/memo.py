"""A bounded memo of piece -> ids, which leaves a model only the pieces that it has not met.

A slot is 32 bytes: a key, three ids and their count. Up to 15 bytes and their number are their own key, so a hit is
proved and answered from one cache line. A longer piece is keyed by its two ends and proved by a copy in the arena,
where longer lists of ids live too. Pieces go a window at a time: find their slots, let the model fill in the new ones,
and copy the ids out.

All threads read and fill one memo without a lock. A slot is claimed, written and then published, and never changes
again. No thread waits: it passes over another's claim, and at worst a piece is remembered twice. So a memo cannot be
emptied. A full one is replaced; the commonest pieces then come back first, and get the slots where a search begins.
"""

from typing import Any, NamedTuple

import numba
import numpy as np

from tokenpipe.engines.numba.array_ragged import SLACK, Arrays
from tokenpipe.engines.numba.segments import Segments
from tokenpipe.jit.compiler import Kernel, inline
from tokenpipe.jit.intrinsics import (
    acquire64,
    claim64,
    copy16,
    fetch_add64,
    get,
    load64,
    low_bits,
    prefetch,
    put,
    release64,
    store64,
)
from tokenpipe.tables.lexicon import Lexicon, strings_of

SLOT_BITS = 19
MOST_ENTRIES = 1 << (SLOT_BITS - 1)
LIKELY = 1 << 16  # tokens that a new pipeline's memo is shown
WINDOW = 1024  # pieces that are looked up together
OVERSHOOT = 8  # ids are copied so many at a time
MIXED_SIZE = 6  # bytes in the average piece of a window
SHORT, LONGEST = 15, 254  # bytes in a piece that is its own key, and in one that is remembered at all

# A slot, in int32. KEY and TAIL take two each. TAIL is 0 in a free slot, and from 1 to WINDOW in a claimed one.
SLOT, KEY, TAIL, IDS, COUNT = 8, 0, 2, 4, 7
INLINE_IDS = COUNT - IDS
COUNT_BITS = 8  # enough for LONGEST. The other 23 bits of COUNT are the place of a long piece's copy
NO_SLOT = -1

# The memo is one array of int32: the slots, one that stays free and ends each search, two counters, and the arena.
LAST_SLOT = (SLOT << SLOT_BITS) + SLOT * WINDOW
ENTRIES, ARENA_USED, ARENA = LAST_SLOT + 16, LAST_SLOT + 18, LAST_SLOT + 32
ARENA_SIZE, SPARE = 3 << 19, 2 * WINDOW * LONGEST  # the window that fills the arena still fits in the spare

# For each size of a short piece, the masks of its two words.
KEY_MASKS = np.frombuffer(b"".join((b"\xff" * size).ljust(16, b"\0") for size in range(SHORT + 1)), np.int64)


class MemoIsFull(Exception):
    """The caller has to try again with a new memo."""


class Pieces(NamedTuple):
    """A model writes each piece's ids from its place on, at most one a byte, and fills in `counts`. None is empty."""

    starts: np.ndarray
    sizes: np.ndarray
    places: np.ndarray
    counts: np.ndarray  # as long as there are pieces; the others may be longer


class Window(NamedTuple):
    """What one thread notes about the pieces that it is working on."""

    keys: np.ndarray
    tails: np.ndarray
    slots: np.ndarray  # for a piece that gets none: the complement of its number among the new ones
    new_slots: np.ndarray  # of the new pieces alone
    long: np.ndarray  # the pieces of over SHORT bytes
    new: Pieces


class _Text(NamedTuple):
    """The pieces of a window."""

    values: np.ndarray
    starts: np.ndarray
    ends: np.ndarray
    shift: int  # from a piece's start to its place among the ids


def new_memo() -> np.ndarray:
    memory = np.zeros(ARENA + ARENA_SIZE + SPARE + SLACK, np.int32)
    return memory[-memory.ctypes.data % 64 // 4 :]


def new_window() -> Window:
    size = WINDOW + 8  # rows of a power of two would fight over the same sets of the cache
    (keys, tails, *new), numbers = np.empty((6, size), np.int64), np.empty((3, size), np.int32)
    return Window(keys, tails, *numbers, Pieces(*new))  # type: ignore[call-arg]


def likely_pieces(lexicon: Lexicon) -> Arrays:
    """A text whose rows are the strings of the lowest ids, which are mostly the commonest."""
    entries = np.flatnonzero(lexicon.ids >= 0)
    entries = np.sort(lexicon.ids[entries].astype(np.int64) << 32 | entries)[:LIKELY] & 0xFFFFFFFF
    values, offsets = strings_of(lexicon, entries)
    return np.pad(values, (0, SLACK)), offsets


@numba.njit(inline="always")
def tokenize_pieces(
    tokenize: Any, model: Any, longest: int, memory: Any, segments: Segments, ids: np.ndarray, bounds: np.ndarray
) -> None:
    """Fill `ids`, and the `bounds` of each segment's. `memory` is a memo and this thread's `Window`.

    `tokenize(model, values, pieces, ids)` gets the new `Pieces` of a window together, so that it can work on one
    while the memory answers for another. Pieces of over `longest` bytes, which is SHORT or LONGEST, are always new.
    """
    memo, window = memory
    if _is_full(memo):
        raise MemoIsFull
    values, total, count = segments.values, len(segments.ends), 0
    for first in range(0, total, WINDOW):
        starts, ends = segments.starts[first:], segments.ends[first : first + WINDOW]
        # Where long pieces are common, a branch for them could not be predicted. Then all pieces take their path.
        mixed = np.int64(ends[len(ends) - 1]) - starts[0] > MIXED_SIZE * len(ends)
        # New pieces' ids wait further on in `ids`, each at its place in the text. Pieces are in order and no token is
        # shorter than a byte, so the final ids do not catch up with them, even when a copy overshoots.
        text = _Text(values, starts, ends, count + OVERSHOOT - get(starts, 0))
        new, long = _find_slots(memo, window, text, 0 if _is_full(memo) else longest, mixed)
        pieces = _with_unproved(memo, window, text, window.long[:long], new)
        if len(pieces.counts):
            tokenize(model, values, pieces, ids)
            _remember(memo, window, values, pieces, ids)
        count = _recall(memo, window, len(ends), ids, count, bounds[first:], mixed)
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
def _is_full(memo: np.ndarray) -> bool:
    return acquire64(memo, ENTRIES) > MOST_ENTRIES or acquire64(memo, ARENA_USED) > ARENA_SIZE


@inline
def _find_slots(memo: np.ndarray, window: Window, text: _Text, longest: int, mixed: bool) -> tuple[int, int]:
    """Note each piece's slot, and count the new pieces and the long ones. A new one claims a slot at once."""
    total, new, long = len(text.ends), 0, 0
    for piece in range(total):
        long = _ask_for_slot(memo, window, text, piece, long, mixed)
    for piece in range(total):
        key, tail = get(window.keys, piece), get(window.tails, piece)
        slot, known = _search(memo, get(window.slots, piece), key, tail)
        if not known and tail:
            start = get(text.starts, piece)
            size = get(text.ends, piece) - start
            slot, known = _claim(memo, window, text.values, start, size, slot if size <= longest else LAST_SLOT, new)
            if not known:
                put(window.keys, new, key)
                put(window.tails, new, tail)
                slot, new = _add_new(window, new, start, size, text.shift, slot), new + 1
        put(window.slots, piece, slot if tail else LAST_SLOT)  # an empty piece matches a free slot, which may be taken
    return new, long


@inline
def _ask_for_slot(memo: np.ndarray, window: Window, text: _Text, piece: int, long: int, mixed: bool) -> int:
    start = get(text.starts, piece)
    size = get(text.ends, piece) - start
    if mixed or size > SHORT:
        key, tail = key_of(text.values, start, size)
        put(window.long, long, piece)
        long += size > SHORT
    else:
        key, tail = _first_words(text.values, start, size, size)
    home = ((hash_of(key, tail) >> (64 - SLOT_BITS)) & ((1 << SLOT_BITS) - 1)) * SLOT
    put(window.keys, piece, key)
    put(window.tails, piece, tail)
    put(window.slots, piece, home)
    prefetch(memo, home)
    return long


@inline
def _with_unproved(memo: np.ndarray, window: Window, text: _Text, long: np.ndarray, count: int) -> Pieces:
    """The `count` new pieces, and the long ones whose slot only has the same key. A claimed slot has no COUNT yet."""
    for piece in long:
        prefetch(memo, get(memo, max(get(window.slots, piece), 0) + COUNT) >> COUNT_BITS)
    for piece in long:
        start, slot = get(text.starts, piece), get(window.slots, piece)
        size, copy_at = get(text.ends, piece) - start, get(memo, slot + COUNT) >> COUNT_BITS if slot >= 0 else 0
        if copy_at and not same_bytes(text.values, start, memo, copy_at, size):
            window.slots[piece], count = _add_new(window, count, start, size, text.shift, NO_SLOT), count + 1
    new = window.new
    return Pieces(new.starts, new.sizes, new.places, new.counts[:count])


@inline
def _search(memo: np.ndarray, slot: int, key: int, tail: int) -> tuple[int, bool]:
    """The slot that holds the key, or else the first that is not published."""
    while True:
        stored_tail = acquire64(memo, slot + TAIL)
        if ((load64(memo, slot + KEY) ^ key) | (stored_tail ^ tail)) == 0:
            return slot, True
        if 0 <= stored_tail <= WINDOW:
            return slot, False
        slot += SLOT


@inline
def _claim(
    memo: np.ndarray, window: Window, values: np.ndarray, start: int, size: int, slot: int, number: int
) -> tuple[int, bool]:
    """A slot from this one on for the new piece of this number, and whether an equal piece has claimed it already."""
    while slot < LAST_SLOT:
        earlier = acquire64(memo, slot + TAIL) - 1
        if earlier == -1 and claim64(memo, slot + TAIL, number + 1):
            return slot, False
        is_ours = 0 <= earlier < number and window.new_slots[earlier] == slot and window.new.sizes[earlier] == size
        if is_ours and same_bytes(values, start, values, window.new.starts[earlier], size):
            return slot, True
        slot += SLOT
    return NO_SLOT, False


@inline
def _add_new(window: Window, number: int, start: int, size: int, shift: int, slot: int) -> int:
    """Returns what the window notes as the piece's slot."""
    put(window.new.starts, number, start)
    put(window.new.sizes, number, size)
    put(window.new.places, number, start + shift)
    put(window.new_slots, number, slot)
    return ~number if slot == NO_SLOT else slot


@inline
def _remember(memo: np.ndarray, window: Window, values: np.ndarray, pieces: Pieces, ids: np.ndarray) -> None:
    entries = needed = 0
    for piece in range(np.uint64(len(pieces.counts))):
        has_slot, count = window.new_slots[piece] != NO_SLOT, pieces.counts[piece]
        entries += has_slot
        needed += has_slot * (_copy_size(pieces.sizes[piece]) + count * (count > INLINE_IDS))
    fetch_add64(memo, ENTRIES, entries)
    free = ARENA + fetch_add64(memo, ARENA_USED, needed)
    if needed and free + needed > ARENA + ARENA_SIZE + SPARE:  # several threads have filled it at once
        raise MemoIsFull
    for piece in range(np.uint64(len(pieces.counts))):
        slot, at, count = np.int64(window.new_slots[piece]), pieces.places[piece], pieces.counts[piece]
        if slot != NO_SLOT:
            copy16(memo, slot + IDS, ids, at)
            put(memo, slot + COUNT, free << COUNT_BITS | count)
            for done in range(0, _copy_size(pieces.sizes[piece]), 4):
                copy16(memo, free, values, pieces.starts[piece] + 4 * done)
                free += 4
            if count > INLINE_IDS:
                put(memo, slot + IDS, free)
                for done in range(count):  # no more, since another thread may own what follows
                    put(memo, free + done, get(ids, at + done))
                free += count
            store64(memo, slot + KEY, window.keys[piece])
            release64(memo, slot + TAIL, window.tails[piece])


@inline
def _copy_size(size: int) -> int:
    """In int32."""
    return ((size + 15) >> 4) * 4 * (size > SHORT)


@inline
def _recall(
    memo: np.ndarray, window: Window, total: int, ids: np.ndarray, count: int, bounds: np.ndarray, mixed: bool
) -> int:
    for piece in range(np.uint64(total)):
        slot, bounds[piece] = np.int64(window.slots[piece]), count
        if slot < 0:
            found = window.new.counts[~slot]
            _copy_ids(ids, count, ids, window.new.places[~slot], found)
        else:
            found = get(memo, slot + COUNT) & ((1 << COUNT_BITS) - 1)
            if mixed or found > INLINE_IDS:
                in_arena = -np.int64(found > INLINE_IDS)
                source = slot + IDS + ((get(memo, slot + IDS) - slot - IDS) & in_arena)
                copy16(ids, count, memo, source)
                copy16(ids, count + 4, memo, source + (4 & in_arena))
                _copy_ids(ids, count + OVERSHOOT, memo, source + OVERSHOOT, found - OVERSHOOT)
            else:
                copy16(ids, count, memo, slot + IDS)
        count += found
    return count


@inline
def _copy_ids(ids: np.ndarray, at: int, source: np.ndarray, start: int, count: int) -> None:
    done = 0
    while done < count:
        copy16(ids, at + done, source, start + done)
        done += 4


@inline
def key_of(values: np.ndarray, start: int, size: int) -> tuple[int, int]:
    """Two words, of which the second is 0 only for an empty piece. They tell all pieces of up to SHORT bytes apart."""
    key, tail = _first_words(values, start, min(size, SHORT), min(size, LONGEST + 1))
    return key + load64(values, start + max(size - 8, 0)) * (0x2545F4914F6CDD1D * (size > SHORT)), tail


@inline
def _first_words(values: np.ndarray, start: int, taken: int, size: int) -> tuple[int, int]:
    key = load64(values, start) & load64(KEY_MASKS, 2 * taken)
    return key, (load64(values, start + 8) & load64(KEY_MASKS, 2 * taken + 1)) | (size << 56)


@inline
def hash_of(key: int, tail: int) -> int:
    """Its highest bits are the best."""
    return (key + tail * 0x2545F4914F6CDD1D) * 0x5851F42D4C957F2D


@inline
def same_bytes(values: np.ndarray, start: int, other: np.ndarray, at: int, size: int) -> bool:
    """`other` may have wider items. Most pieces take one turn of the loop."""
    difference = 0
    while size > 0:
        for word in range(4):
            found = load64(values, start + 8 * word) ^ load64(other, at + 8 * word // other.itemsize)
            difference |= found & low_bits(8 * max(size - 8 * word, 0))
        start, at, size = start + 32, at + 32 // other.itemsize, size - 32
    return difference == 0
