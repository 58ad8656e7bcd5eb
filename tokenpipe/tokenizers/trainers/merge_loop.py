"""The loop of BPE's trainer, as one kernel.

The distinct words are one linked list of symbols. Each pair of neighbours has a list of its places, so a merge visits
only those, however long the words are. A pair is numbered when it arises, and from then on only gets rarer. So the heap
may hold a count that is too high, which is put right when it comes to the top. Time and memory are linear in the
characters of the distinct words, apart from the heap, which holds only the pairs that are at least half as common as
the commonest.
"""

from typing import NamedTuple

import numpy as np

from tokenpipe.jit.compiler import inline, kernel

LONGEST_TOKEN = 1024  # characters; or a long run of one letter would become tokens of its own size
MERGES_AT_ONCE, PLACES_AT_ONCE = 1024, 1 << 22  # between two chances to interrupt
NO_SYMBOL, NO_PAIR = -1, 0
SYMBOL, BEFORE, AFTER, PAIR = range(4)  # of a place: PAIR is the one that begins there
COUNT, KEY, END = range(3)  # of a pair: KEY is its two symbols, and its places END here
NUMBER = 2  # in the heap, after a pair's COUNT and KEY
PAIRS, HEAP, FLOOR, TOKENS = range(4)  # the sizes, and the least count in the heap


class Text(NamedTuple):
    nodes: np.ndarray  # by place
    weights: np.ndarray  # by place: how often its word occurs
    pairs: np.ndarray
    places: np.ndarray  # of each pair in turn, rising. Some no longer have it
    changed: np.ndarray  # the places whose pair is new
    partners: np.ndarray  # by a symbol and its side: the newest pair of it and the symbol that was just made
    heap: np.ndarray
    sizes: np.ndarray


class Spellings(NamedTuple):
    """The tokens as code points. Two merges may spell the same token."""

    codes: np.ndarray
    offsets: np.ndarray
    slots: np.ndarray  # a hash table of ids + 1


def new_text(symbols: np.ndarray, weights: np.ndarray, most_tokens: int, first_tokens: int) -> Text:
    """A merge takes one symbol away and makes two pairs. Pages cost nothing until they are used."""
    size, most_pairs = len(symbols), 3 * len(symbols) + 1
    index = np.int32 if most_pairs < 1 << 31 else np.int64
    text = Text(
        np.empty((size, 4), index),
        weights,
        np.zeros((most_pairs, 3), np.int64),
        np.empty(most_pairs, index),
        np.empty(size, index),
        np.zeros((most_tokens, 2), index),
        np.empty((most_pairs, 3), np.int64),
        np.array([NO_PAIR + 1, 0, 0, first_tokens], np.int64),
    )
    _start(text, symbols, np.zeros(first_tokens + 1, np.int64))
    return text


def new_spellings(tokens: list[str], most_tokens: int) -> Spellings:
    offsets = np.zeros(most_tokens + 2, np.int64)
    offsets[1 : len(tokens) + 1] = np.cumsum(np.fromiter(map(len, tokens), np.int64))
    codes = np.frombuffer("".join(tokens).encode("utf-32-le"), "<u4").astype(np.int32)
    spellings = Spellings(codes, offsets, np.zeros(1 << (2 * most_tokens).bit_length(), np.int32))
    _enter_first(spellings, len(tokens))
    return spellings


def with_room(spellings: Spellings, tokens: int) -> Spellings:
    """For the tokens of one call of `merge_commonest`."""
    used, room = spellings.offsets[tokens], (MERGES_AT_ONCE + 1) * LONGEST_TOKEN
    if used + room <= len(spellings.codes):
        return spellings
    codes = np.empty(2 * (used + room), np.int32)
    codes[:used] = spellings.codes[:used]
    return spellings._replace(codes=codes)


@kernel
def merge_commonest(
    text: Text, spellings: Spellings, first: int, most_tokens: int, min_freq: int, prefix: int, merges: np.ndarray
) -> int:
    """Write the next merges, each as its two symbols and the one that it makes. Returns their number; 0 at the end.

    The `first` tokens were given, and no merge may make one. A right symbol loses its first `prefix` characters.
    """
    count = visited = 0
    while count < len(merges) and text.sizes[TOKENS] < most_tokens and visited < PLACES_AT_ONCE:
        pair = _commonest(text, min_freq)
        if pair == NO_PAIR:
            break
        left, right = text.pairs[pair, KEY] >> 32, text.pairs[pair, KEY] & 0xFFFFFFFF
        symbol = _spell(spellings, text.sizes[TOKENS], left, right, prefix)
        if symbol >= first:
            text.sizes[TOKENS] = max(text.sizes[TOKENS], symbol + 1)
            merges[count, 0], merges[count, 1], merges[count, 2] = left, right, symbol
            count, visited = count + 1, visited + text.pairs[pair, END] - text.pairs[pair - 1, END]
            _merge(text, pair, symbol)
    return count


@kernel
def _start(text: Text, symbols: np.ndarray, ends: np.ndarray) -> None:
    """Link the places, sort them by their symbol, and add the pairs that each symbol begins."""
    nodes = text.nodes
    for at in range(len(symbols)):
        nodes[at, SYMBOL], nodes[at, BEFORE], nodes[at, AFTER], nodes[at, PAIR] = symbols[at], at - 1, at + 1, NO_PAIR
        ends[symbols[at] + 1] += symbols[at] != NO_SYMBOL
    for symbol in range(1, len(ends)):
        ends[symbol] += ends[symbol - 1]
    for at in range(len(symbols)):
        if symbols[at] != NO_SYMBOL:
            text.changed[ends[symbols[at]]] = at
            ends[symbols[at]] += 1
    for symbol in range(len(ends) - 1):
        _add_pairs(text, text.changed[ends[symbol - 1] if symbol else 0 : ends[symbol]], symbol)


@inline
def _merge(text: Text, pair: int, symbol: int) -> None:
    nodes, pairs, changed = text.nodes, text.pairs, text.changed
    count = 0
    for at in text.places[pairs[pair - 1, END] : pairs[pair, END]]:
        if nodes[at, PAIR] != pair:  # as for the second pair in "aaa"
            continue
        before, second, weight = nodes[at, BEFORE], nodes[at, AFTER], text.weights[at]
        pairs[nodes[before, PAIR], COUNT] -= weight
        pairs[nodes[second, PAIR], COUNT] -= weight
        nodes[before, PAIR] = nodes[at, PAIR] = nodes[second, PAIR] = NO_PAIR
        nodes[at, SYMBOL], nodes[at, AFTER] = symbol, nodes[second, AFTER]
        nodes[nodes[at, AFTER], BEFORE] = at
        if nodes[before, SYMBOL] != NO_SYMBOL and (count == 0 or changed[count - 1] != before):
            changed[count] = before
            count += 1
        changed[count] = at
        count += 1
    first = text.sizes[PAIRS]
    _add_pairs(text, changed[:count], symbol)
    _queue(text, first)


@inline
def _add_pairs(text: Text, places: np.ndarray, symbol: int) -> None:
    """Number the pairs at these rising places, each of which has `symbol` on one side, and list their places."""
    nodes, pairs, partners = text.nodes, text.pairs, text.partners
    first = total = text.sizes[PAIRS]
    for at in places:
        left, right = nodes[at, SYMBOL], nodes[nodes[at, AFTER], SYMBOL]
        if right == NO_SYMBOL:
            continue
        other, side = (right, 1) if left == symbol else (left, 0)
        if partners[other, side] < first:
            partners[other, side], pairs[total, KEY] = total, np.int64(left) << 32 | np.int64(right)
            total += 1
        pair = nodes[at, PAIR] = partners[other, side]
        pairs[pair, COUNT] += text.weights[at]
        pairs[pair, END] += 1
    used = pairs[first - 1, END]
    for pair in range(first, total):  # each END is the start for now, and moves as the places are written
        used, pairs[pair, END] = used + pairs[pair, END], used
    for at in places:
        pair = nodes[at, PAIR]
        if pair != NO_PAIR:
            text.places[pairs[pair, END]] = at
            pairs[pair, END] += 1
    text.sizes[PAIRS] = total


@inline
def _commonest(text: Text, min_freq: int) -> int:
    """Of equally common pairs, the one with the lowest symbols. No pair is given twice."""
    pairs, heap, sizes = text.pairs, text.heap, text.sizes
    while True:
        if sizes[HEAP] == 0:
            most = 0
            for pair in range(NO_PAIR + 1, sizes[PAIRS]):
                most = max(most, pairs[pair, COUNT])
            if most < min_freq:
                return NO_PAIR
            sizes[FLOOR] = max(most // 2, min_freq)
            _queue(text, NO_PAIR + 1)
        pair = heap[0, NUMBER]
        count = pairs[pair, COUNT]
        if count != heap[0, COUNT] and count >= sizes[FLOOR]:
            _sink(heap, sizes[HEAP], count, heap[0, KEY], pair)
            continue
        is_true = count == heap[0, COUNT]
        last = sizes[HEAP] = sizes[HEAP] - 1
        _sink(heap, last, heap[last, COUNT], heap[last, KEY], heap[last, NUMBER])
        if is_true:
            pairs[pair, COUNT] = 0
            return pair


@inline
def _queue(text: Text, first: int) -> None:
    pairs, sizes = text.pairs, text.sizes
    for pair in range(first, sizes[PAIRS]):
        if pairs[pair, COUNT] >= sizes[FLOOR]:
            _rise(text.heap, sizes[HEAP], pairs[pair, COUNT], pairs[pair, KEY], pair)
            sizes[HEAP] += 1


@inline
def _comes_first(count: int, key: int, pair: int, heap: np.ndarray, at: int) -> bool:
    is_lower = (key < heap[at, KEY]) | ((key == heap[at, KEY]) & (pair < heap[at, NUMBER]))
    return (count > heap[at, COUNT]) | ((count == heap[at, COUNT]) & is_lower)


@inline
def _move(heap: np.ndarray, to: int, at: int) -> None:
    heap[to, COUNT], heap[to, KEY], heap[to, NUMBER] = heap[at, COUNT], heap[at, KEY], heap[at, NUMBER]


@inline
def _rise(heap: np.ndarray, at: int, count: int, key: int, pair: int) -> None:
    while at > 0 and _comes_first(count, key, pair, heap, (at - 1) >> 1):
        _move(heap, at, (at - 1) >> 1)
        at = (at - 1) >> 1
    heap[at, COUNT], heap[at, KEY], heap[at, NUMBER] = count, key, pair


@inline
def _sink(heap: np.ndarray, size: int, count: int, key: int, pair: int) -> None:
    """Put this entry in the place of the top. It usually belongs near the bottom, so the gap goes there first."""
    at = 0
    while 2 * at + 2 < size:
        right = 2 * at + 2
        child = right - 1 + _comes_first(heap[right, COUNT], heap[right, KEY], heap[right, NUMBER], heap, right - 1)
        _move(heap, at, child)
        at = child
    if 2 * at + 1 < size:
        _move(heap, at, 2 * at + 1)
        at = 2 * at + 1
    _rise(heap, at, count, key, pair)


@kernel
def _enter_first(spellings: Spellings, count: int) -> None:
    for token in range(count):
        _entered(spellings, token)


@inline
def _spell(spellings: Spellings, new: int, left: int, right: int, prefix: int) -> int:
    """The id of the token that joins these two: `new`, unless another is spelled so. NO_SYMBOL if it is too long."""
    codes, offsets = spellings.codes, spellings.offsets
    head, tail = codes[offsets[left] : offsets[left + 1]], codes[offsets[right] + prefix : offsets[right + 1]]
    if len(head) + len(tail) > LONGEST_TOKEN:
        return NO_SYMBOL
    start, offsets[new + 1] = offsets[new], offsets[new] + len(head) + len(tail)
    for at in range(len(head) + len(tail)):
        codes[start + at] = head[at] if at < len(head) else tail[at - len(head)]
    return _entered(spellings, new)


@inline
def _entered(spellings: Spellings, token: int) -> int:
    """The first token that is spelled as this one. If there is none, it goes into the table itself."""
    codes, offsets, slots = spellings
    start, size, mixed = offsets[token], offsets[token + 1] - offsets[token], 0
    for at in range(size):
        mixed = (mixed + int(codes[start + at]) + 1) * 0x2E3779B1 & 0xFFFFFFFF
        mixed ^= mixed >> 15
    slot = mixed & (len(slots) - 1)
    while slots[slot]:
        other, same = slots[slot] - 1, 0
        if offsets[other + 1] - offsets[other] == size:
            while same < size and codes[offsets[other] + same] == codes[start + same]:
                same += 1
            if same == size:
                return other
        slot = (slot + 1) & (len(slots) - 1)
    slots[slot] = token + 1
    return token
