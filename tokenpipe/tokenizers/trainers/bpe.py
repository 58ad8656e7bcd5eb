"""Learn BPE's merges: join the commonest pair of neighbours, again and again. WordPiece is learnt so too.

Of equally common pairs, the one with the lowest ids wins, so the merges are those of the trainer in `tokenizers`.
The words are one linked list, and each pair knows its places. A merge visits only those, however long the words are.
"""

import heapq
from collections.abc import Iterator, Mapping

import numpy as np

from tokenpipe.tokenizers.trainers.words import GAP, Words, group, lay_out

LONGEST_TOKEN = 1024  # characters; or a long run of one letter would become tokens of its own size
NO_SYMBOL, NO_PAIR = -1, 0
ID_BITS = 32


def alphabet(counts: Mapping[str, int], letters: str, prefix: str, suffix: str) -> list[str]:
    """The symbols of these words, and of any that `letters` spell: those with a prefix or a suffix, then the bare."""
    inner = {*letters, *"".join(word[1 : -1 if suffix else None] for word in counts)} if prefix else set()
    marked = {prefix + letter for letter in inner}
    if suffix:
        marked |= {prefix * (len(word) > 1) + word[-1] + suffix for word in counts}
        marked |= {before + letter + suffix for letter in letters for before in ["", prefix]}
    return [*sorted(marked), *sorted({*"".join(counts), *letters})]


def learn_merges(
    counts: Mapping[str, int], first: list[str], vocab_size: int, min_freq: int, prefix: str = "", suffix: str = ""
) -> tuple[list[str], list[tuple[str, str]]]:
    """The tokens and the merges. `first` holds the `alphabet`, and other tokens that no merge may make."""
    tokens, ids = list(first), {token: number for number, token in enumerate(first)}
    words = lay_out(counts)
    pairs, merges = Pairs(_symbols(words, ids, prefix, suffix), words.weights), []
    for pair, left, right in pairs.commonest(max(min_freq, 1)):
        if len(tokens) >= vocab_size:
            break
        token = tokens[left] + tokens[right][len(prefix) :]
        if len(token) <= LONGEST_TOKEN and ids.get(token, len(first)) >= len(first):
            if ids.setdefault(token, len(tokens)) == len(tokens):
                tokens.append(token)
            merges.append((tokens[left], tokens[right]))
            pairs.merge(pair, ids[token])
    return tokens, list(dict.fromkeys(merges))


def _symbols(words: Words, ids: Mapping[str, int], prefix: str, suffix: str) -> np.ndarray:
    """The id of each character."""
    is_gap = words.codes == GAP
    keys = (words.codes << 2 | ~np.roll(is_gap, 1) * np.int32(2) | np.roll(is_gap, -1))[~is_gap]
    table = np.bincount(keys)
    for key in table.nonzero()[0].tolist():
        table[key] = ids[prefix * (key >> 1 & 1) + chr(key >> 2) + suffix * (key & 1)]
    symbols = np.full(len(is_gap), NO_SYMBOL, np.int32)
    symbols[~is_gap] = table[keys]
    return symbols


class Pairs:
    """The pairs of neighbouring symbols. A pair is numbered when it arises, and from then on only gets rarer."""

    def __init__(self, symbols: np.ndarray, weights: np.ndarray) -> None:
        self.symbols, self.weights, size = symbols, weights, len(symbols)
        self.before, self.after = np.arange(-1, size - 1, dtype=np.int32), np.arange(1, size + 1, dtype=np.int32)
        self.pair_at = np.zeros(size, np.int64)  # the pair that begins at each place
        # A merge takes one symbol away and makes two pairs. Pages cost nothing until they are used.
        self.places = np.empty(3 * size, np.int32)  # of each pair in turn, rising. Some no longer have it
        self.ends, self.counts, self.keys = (np.zeros(3 * size + 1, np.int64) for _ in range(3))
        self.total = NO_PAIR + 1
        # Most pairs are rare and never wanted, so only those from `floor` up are in the heap.
        self.heap: list[tuple[int, int, int]] = []
        self.floor = np.iinfo(np.int64).max
        self._add(np.arange(size - 1, dtype=np.int32))

    def commonest(self, min_freq: int) -> Iterator[tuple[int, int, int]]:
        """Again and again: the commonest pair that was not given yet, and its two ids."""
        while (most := self.counts[NO_PAIR + 1 : self.total].max(initial=0)) >= min_freq:
            self.floor = max(int(most) // 2, min_freq)
            self._queue(NO_PAIR + 1)
            while self.heap:
                negated, key, pair = heapq.heappop(self.heap)
                count = self.counts.item(pair)
                if count == -negated:
                    self.counts[pair] = 0
                    yield pair, *divmod(key, 1 << ID_BITS)
                elif count >= self.floor:
                    heapq.heappush(self.heap, (-count, key, pair))

    def merge(self, pair: int, symbol: int) -> None:
        firsts = self.places[self.ends[pair - 1] : self.ends[pair]]
        firsts = firsts[self.pair_at[firsts] == pair]
        seconds = self.after[firsts]
        if (overlaps := seconds[:-1] == firsts[1:]).any():  # as in "aaa": every other pair, from the left
            ranks = np.arange(len(firsts), dtype=np.int64)
            kept = (ranks - np.maximum.accumulate(ranks * np.append(True, ~overlaps))) % 2 == 0
            firsts, seconds = firsts[kept], seconds[kept]
        self._remove(seconds)
        self.symbols[firsts], self.after[firsts] = symbol, self.after[seconds]
        self.before[self.after[firsts]] = firsts
        changed = np.empty(2 * len(firsts), np.int32)
        changed[0::2], changed[1::2] = self.before[firsts], firsts
        changed = changed[np.append(True, changed[1:] != changed[:-1])]
        self._remove(changed)
        self._add(changed)

    def _remove(self, places: np.ndarray) -> None:
        np.subtract.at(self.counts, self.pair_at[places], self.weights[places])
        self.pair_at[places] = NO_PAIR

    def _add(self, places: np.ndarray) -> None:
        keys = self.symbols[places].astype(np.int64) << ID_BITS | self.symbols[self.after[places]]
        in_word = keys >= 0
        places, keys = places[in_word], keys[in_word]
        order, is_new = group(keys)
        places, starts = places[order], is_new.nonzero()[0]
        first, used = self.total, self.ends[self.total - 1]
        self.total += len(starts)
        self.places[used : used + len(places)] = places
        self.pair_at[places] = is_new.cumsum() + (first - 1)
        self.ends[first - 1 : self.total - 1], self.ends[self.total - 1] = used + starts, used + len(places)
        self.keys[first : self.total] = keys[order[starts]]
        self.counts[first : self.total] = np.add.reduceat(self.weights[places], starts)
        self._queue(first)

    def _queue(self, first: int) -> None:
        pairs = first + (self.counts[first : self.total] >= self.floor).nonzero()[0]
        for entry in zip((-self.counts[pairs]).tolist(), self.keys[pairs].tolist(), pairs.tolist(), strict=True):
            heapq.heappush(self.heap, entry)
