"""Kernels that shuffle rows, plan them, and copy them out of documents. They also run as plain Python.

A *span* is three numbers: where it starts in the running text, its size, and where it goes in a flat batch.
A fourth, if it has one, is the document of its shard that it starts in, which saves the search for that.
"""

import numpy as np

from tokenpipe.jit.compiler import kernel

BAD_OFFSETS, BAD_ID = 1, 2


@kernel
def permute(numbers: np.ndarray, count: int, bits: int, keys: np.ndarray) -> None:
    """A Feistel network on twice `bits`, which is applied again to a number that lands beyond `count`."""
    half, mask = np.uint64(bits), np.uint64((1 << bits) - 1)
    for at in range(len(numbers)):
        while True:
            left, right = np.uint64(numbers[at]) >> half, np.uint64(numbers[at]) & mask
            for key in keys:
                mixed = (right + key) * np.uint64(0xBF58476D1CE4E5B9)
                mixed = (mixed ^ (mixed >> np.uint64(31))) * np.uint64(0x94D049BB133111EB)
                left, right = right, left ^ (mixed >> np.uint64(64 - bits))
            numbers[at] = left << half | right
            if numbers[at] < count:
                break


@kernel
def find_shards(spans: np.ndarray, starts: np.ndarray, is_needed: np.ndarray) -> None:
    for span in range(len(spans)):
        shard = np.searchsorted(starts, spans[span, 0] + 1) - 1
        while shard < len(is_needed) and starts[shard] < spans[span, 0] + spans[span, 1]:
            is_needed[shard], shard = True, shard + 1


@kernel
def copy_spans(
    values: np.ndarray,
    offsets: np.ndarray,
    opening: np.ndarray,
    closing: np.ndarray,
    base: int,
    limit: int,
    spans: np.ndarray,
    out: np.ndarray,
    positions: np.ndarray,
) -> int:
    """Copy what the spans have of the shard that starts at `base`. Unless empty, `positions` restart at each document.

    The result says whether the offsets are damaged, or else whether a value is outside of `range(limit)`.
    """
    count, added, is_bad = len(offsets) - 1, len(opening) + len(closing), False
    for span in range(len(spans)):
        start = max(spans[span, 0] - base, 0)
        left = min(spans[span, 0] + spans[span, 1] - base, len(values) + count * added) - start
        if left <= 0:
            continue
        at, document, last = spans[span, 2] + start + base - spans[span, 0], 0, count - 1
        if spans.shape[1] > 3:
            document = last = spans[span, 3]
        while document < last:
            middle = (document + last + 1) >> 1
            is_before = offsets[middle] + middle * added <= start
            document, last = (middle, last) if is_before else (document, middle - 1)
        skip = start - offsets[document] - document * added
        while left > 0:
            if document >= count or not 0 <= offsets[document] <= offsets[document + 1] <= len(values):
                return BAD_OFFSETS
            size = offsets[document + 1] - offsets[document]
            taken = min(size + added - skip, left)
            if skip < 0 or taken < 0:
                return BAD_OFFSETS
            for place in range(skip, min(len(opening), skip + taken)):
                out[at + place - skip] = opening[place]
            first, end = max(skip, len(opening)), min(skip + taken, len(opening) + size)
            source = values[offsets[document] + first - len(opening) :]
            target = out[at + first - skip :]
            for place in range(end - first):
                target[place] = source[place]
                is_bad |= (source[place] < 0) | (source[place] >= limit)
            for place in range(max(skip, len(opening) + size), skip + taken):
                out[at + place - skip] = closing[place - len(opening) - size]
            counted = positions[at : at + taken]
            for place in range(len(counted)):
                counted[place] = place
            at, left, document, skip = at + taken, left - taken, document + 1, 0
    return BAD_ID if is_bad else 0


@kernel
def count_from_separators(ids: np.ndarray, opens: int, ends: int, spans: np.ndarray, positions: np.ndarray) -> None:
    """For text in which only an id tells that a document `opens` or `ends`. The other of the two is -1."""
    for span in range(len(spans)):
        row, counted, position = ids[spans[span, 2] :], positions[spans[span, 2] :], 0
        for place in range(spans[span, 1]):
            position = 0 if row[place] == opens else position
            counted[place] = position
            position = 0 if row[place] == ends else position + 1


@kernel
def finish_rows(
    ids: np.ndarray,
    positions: np.ndarray,
    mask: np.ndarray,
    labels: np.ndarray,
    differ: bool,
    pad_id: int,
    ignored: int,
) -> None:
    """`positions` come with -1 on padding. `labels`, unless empty, become the ids, plus their own if they `differ`."""
    for at in range(len(labels)):
        label = ids[at] + (labels[at] if differ else 0)
        labels[at] = label if positions[at] > 0 else ignored
    for at in range(len(mask)):
        mask[at] = positions[at] >= 0
    for at in range(len(ids)):
        if positions[at] < 0:
            ids[at], positions[at] = pad_id, 0


@kernel
def place_rows(index: np.ndarray, offsets: np.ndarray, rows: np.ndarray, places: np.ndarray, spans: np.ndarray) -> None:
    """The spans of these rows. In the `index`, each goes to a place that counts from the start of its row."""
    at = 0
    for number in range(len(rows)):
        for piece in range(offsets[rows[number]], offsets[rows[number] + 1]):
            for column in range(spans.shape[1]):
                spans[at, column] = index[piece, column] + (places[number] if column == 2 else 0)
            at += 1


@kernel
def next_fit(sizes: np.ndarray, length: int, rows: np.ndarray) -> None:
    """The row of each piece: a new one if the last has no room."""
    row, room = -1, 0
    for piece in range(len(sizes)):
        if sizes[piece] > room:
            row, room = row + 1, length
        rows[piece], room = row, room - sizes[piece]


@kernel
def best_fit(falling: np.ndarray, length: int, rows: np.ndarray, per_row: np.ndarray, per_room: np.ndarray) -> None:
    """The row of each piece, as `layout.packing` chooses it. Its stacks are linked lists in two tables of -1."""
    room, below, tops, bottoms = per_row[0], per_row[1], per_room[0], per_room[1]
    count, roomy, last_size = 0, -1, 0
    for piece in range(len(falling)):
        size = falling[piece]
        for enough in range(last_size - 1, size - 1, -1):
            if tops[enough] >= 0:
                below[bottoms[enough]], roomy = roomy, tops[enough]
        last_size = size
        if roomy < 0:
            roomy, room[count], count = count, length, count + 1
        rows[piece] = row = roomy
        room[row] -= size
        if room[row] < size:
            if tops[room[row]] < 0:
                bottoms[room[row]] = row
            roomy, below[row] = below[row], tops[room[row]]
            tops[room[row]] = row
