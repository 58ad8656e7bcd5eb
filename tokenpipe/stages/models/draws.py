"""Drawing the tokens of one piece. Each choice depends on the one before it, so these are plain loops.

Python, TorchScript and Numba all run this same source, on lists or on arrays. Each draw advances `state[0]`, so a seed
gives the same tokens in all three.
"""

import math

from tokenpipe.tables import merges


def uniform(state: list[int]) -> float:
    """From 0 up to 1, by a linear congruential generator."""
    state[0] = (state[0] * 0x5851F42D4C957F2D + 0x14057B7EF767814F) & 0x7FFFFFFFFFFFFFFF
    return (state[0] >> 11) / (1 << 52)


def merge_with_dropout(
    symbols: list[int],
    start: int,
    end: int,
    table: tuple[list[int], list[int], int],
    dropout: float,
    state: list[int],
    room: list[int],
) -> None:
    """BPE-dropout as in `tokenizers`. A symbol that is merged into its neighbour becomes DROPPED.

    The queue has each pair as its rank and its position. One that is passed over comes back as soon as another is not,
    even if that one is out of date. `room` has nine items for each symbol.
    """
    count, results = end - start, table[1]
    ranks, following, previous, passed = 3 * count, 4 * count, 5 * count, 6 * count  # after the queue
    size = waiting = 0
    for at in range(count):
        room[following + at], room[previous + at] = at + 1, at - 1
        room[ranks + at] = _rank(table, symbols[start + at], symbols[start + at + 1] if at + 1 < count else -1)
        size = _push(room, size, room[ranks + at] << 32 | at)
    while size > 0:
        pair, size = room[0], _pop(room, size)
        if uniform(state) < dropout:
            room[passed + waiting] = pair
            waiting += 1
            continue
        for at in range(waiting):
            size = _push(room, size, room[passed + at])
        left, waiting = pair & 0xFFFFFFFF, 0
        if room[ranks + left] != pair >> 32:
            continue
        before, right = room[previous + left], room[following + left]
        after, merged = room[following + right], results[pair >> 32]
        symbols[start + left], symbols[start + right] = merged, merges.DROPPED
        room[following + left], room[ranks + right], room[ranks + left] = after, merges.NO_MERGE, merges.NO_MERGE
        if before >= 0:
            room[ranks + before] = _rank(table, symbols[start + before], merged)
            size = _push(room, size, room[ranks + before] << 32 | before)
        if after < count:
            room[previous + after], room[ranks + left] = left, _rank(table, merged, symbols[start + after])
            size = _push(room, size, room[ranks + left] << 32 | left)


def _rank(table: tuple[list[int], list[int], int], left: int, right: int) -> int:
    """In the slots of `merges.Merges`."""
    if left < 0 or right < 0:
        return merges.NO_MERGE
    slots, pair = table[0], left << merges.ID_BITS | right
    # Numba takes a product of positive numbers to be positive, and would drop the mask that `first_slot` has.
    at = ((pair * merges.HASH_FACTOR) >> table[2]) & ((1 << (63 - table[2])) - 1)
    while slots[at] >= 0 and slots[at] >> merges.ID_BITS != pair:
        at += 1
    return slots[at] & merges.NO_MERGE


def _push(heap: list[int], size: int, pair: int) -> int:
    """Unless the pair has no rank. Returns the new size."""
    if pair >> 32 == merges.NO_MERGE:
        return size
    at = size
    while at > 0 and heap[(at - 1) >> 1] > pair:
        heap[at] = heap[(at - 1) >> 1]
        at = (at - 1) >> 1
    heap[at] = pair
    return size + 1


def _pop(heap: list[int], size: int) -> int:
    at, child, last = 0, 1, heap[size - 1]
    while child < size - 1:
        child += int(heap[child + 1] < heap[child])
        if heap[child] >= last:
            break
        heap[at] = heap[child]
        at, child = child, 2 * child + 1
    heap[at] = last
    return size - 1


def draw_path(
    length: int, firsts: list[int], ends: list[int], weights: list[float], state: list[int], totals: list[float]
) -> None:
    """A path through a text of so many characters, with a chance in proportion to e to the sum of its `weights`.

    The tokens that begin at a character are those from its `firsts` on, and each has an end and a weight. For each
    character on the path, `firsts` gets the token that is drawn. `totals` has room for each character, and the end.
    """
    totals[length] = 0.0
    for back in range(length):  # the logarithm of the sum over all paths from a character on
        at = length - 1 - back
        most, total = -math.inf, 0.0
        for token in range(firsts[at], firsts[at + 1]):
            weights[token] += totals[ends[token]]
            most = max(most, weights[token])
        for token in range(firsts[at], firsts[at + 1]):
            total += 1.0 if weights[token] == most else math.exp(weights[token] - most)
            weights[token] = total
        totals[at] = most if total == 1.0 else most + math.log(total)
    at = 0
    while at < length:
        token, last = firsts[at], firsts[at + 1] - 1
        drawn = uniform(state) * weights[last]
        while token < last and weights[token] <= drawn:
            token += 1
        firsts[at] = token
        at = ends[token]


FUNCTIONS = uniform, merge_with_dropout, _rank, _push, _pop, draw_path  # for Numba to compile
