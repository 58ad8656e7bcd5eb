"""Learn Unigram's tokens and scores (Kudo, 2018): start from the repeated strings, and drop the least useful in rounds.

Each round estimates the probabilities from how often each token is expected to be used. It then keeps the tokens
without which the words would lose the most likelihood. Time and memory are linear in the distinct words' characters.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from tokenpipe.jit.compiler import inline, kernel
from tokenpipe.tokenizers.trainers.words import GAP, Words, cut, group, lay_out

LONGEST_TOKEN = 16  # characters
# Words are cut into parts so short, and no token is so unlikely, that no product of probabilities falls to 0.
LONGEST_PART, LEAST_PROBABILITY = 32, 1e-9
MOST_SEEDS, KEPT_IN_A_ROUND, ESTIMATES_IN_A_ROUND = 1_000_000, 0.8, 2
# Each token counts as this much less likely while learning, or nearly random text such as DNA would stay letters.
PER_TOKEN = 0.1
PARTS_AT_ONCE = 1 << 15  # between two chances to interrupt
NO_TOKEN = 0


class Strings(NamedTuple):
    """The strings that may become tokens, by number. The first is NO_TOKEN, and the single characters follow it."""

    places: np.ndarray  # one where each stands in the text
    lengths: np.ndarray
    counts: np.ndarray
    found: np.ndarray  # by place and length - 1: the string that stands there


def learn_scores(counts: Mapping[str, int], room: int, min_freq: int, taken: Iterable[str]) -> dict[str, float]:
    """Each character and up to `room` longer tokens that are not `taken`, by falling logarithm of probability."""
    if not counts:
        return {}
    words = lay_out(dict(sorted(cut(counts, LONGEST_PART).items())))  # the sums of floats depend on the order
    places, lengths, occurrences, found = strings = _repeated_strings(words, max(min_freq, 2))
    longer = _seeds(words, strings, taken)
    letters, gaps, room = np.flatnonzero(lengths == 1), np.flatnonzero(words.codes == GAP), max(room, 0)
    uses = occurrences.astype(np.float64)
    while True:
        tokens = np.concatenate([letters, longer])
        numbers = np.zeros(len(lengths), np.int32)
        numbers[tokens] = np.arange(1, len(tokens) + 1, dtype=np.int64)
        _renumber(found, numbers)
        places, lengths, uses = (np.append(0, values[tokens]) for values in [places, lengths, uses])
        letters, longer = np.flatnonzero(lengths == 1), np.flatnonzero(lengths > 1)
        for _ in range(ESTIMATES_IN_A_ROUND):
            uses = _expected_uses(found, gaps, words.weights, _probabilities(uses, PER_TOKEN))
        if len(longer) <= room:
            break
        losses = _losses(found, places, lengths, uses)[longer]
        longer = longer[np.argsort(-losses, kind="stable")[: max(room, int(KEPT_IN_A_ROUND * len(longer)))]]

    scores = np.log(_probabilities(uses, 1)[1:])
    spelled = [words.text[place : place + length] for place, length in zip(places[1:], lengths[1:], strict=True)]
    return {spelled[number]: scores.item(number) for number in np.argsort(-scores, kind="stable").tolist()}


def _repeated_strings(words: Words, min_freq: int) -> Strings:
    """Each character, and each longer string that occurs so often. Those of one length extend those of the last."""
    found = np.zeros((len(words.codes), LONGEST_TOKEN), np.int32)
    levels, total = [np.zeros((3, 1), np.int64)], NO_TOKEN + 1
    starts = np.flatnonzero(words.codes != GAP)
    numbers = np.zeros(len(starts), np.int64)
    for length in range(1, LONGEST_TOKEN + 1):
        codes = words.codes[starts + length - 1]
        order, is_new = group(numbers * (GAP + 1) + codes)
        starts, heads, groups = starts[order], is_new.nonzero()[0], is_new.cumsum() - 1
        counts = np.add.reduceat(words.weights[starts], heads)
        kept = (codes[order[heads]] != GAP) & (counts >= (min_freq if length > 1 else 0))
        levels.append(np.stack([starts[heads], np.full(len(heads), length, np.int64), counts])[:, kept])
        starts, numbers = starts[kept[groups]], (total - 1 + kept.cumsum())[groups[kept[groups]]]
        found[starts, length - 1], total = numbers, total + kept.sum()
    places, lengths, counts = np.concatenate(levels, axis=1)
    return Strings(places, lengths, counts, found)


def _seeds(words: Words, strings: Strings, taken: Iterable[str]) -> np.ndarray:
    """The longer strings to start from: those that cover the most text, unless they always go on in the same way."""
    places, lengths, counts, found = strings
    longer = np.flatnonzero(lengths > 1)
    coverage, shorter = counts * lengths, found[places[longer], lengths[longer] - 2]
    coverage[shorter[counts[shorter] == counts[longer]]] = 0
    for token in taken:
        if 1 < len(token) <= LONGEST_TOKEN and (place := words.text.find(token)) >= 0:
            coverage[found[place, len(token) - 1]] = 0
    longer = longer[coverage[longer] > 0]
    return longer[np.argsort(-coverage[longer], kind="stable")[:MOST_SEEDS]]


def _probabilities(uses: np.ndarray, factor: float) -> np.ndarray:
    """Half a use is taken off each, which starves the tokens that are hardly needed."""
    discounted = np.where(uses > 1, uses - 0.5, uses * uses / 2)
    probabilities = np.maximum(discounted / uses.sum() * factor, LEAST_PROBABILITY)
    probabilities[NO_TOKEN] = 0
    return probabilities


def _expected_uses(found: np.ndarray, gaps: np.ndarray, weights: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    uses, sums = np.zeros(len(probabilities), np.float64), np.empty((2, LONGEST_PART + 1), np.float64)
    for first in range(0, len(gaps), PARTS_AT_ONCE):
        _add_uses(found, gaps[first : first + PARTS_AT_ONCE + 1], weights, probabilities, sums, uses)
    return uses


def _losses(found: np.ndarray, places: np.ndarray, lengths: np.ndarray, uses: np.ndarray) -> np.ndarray:
    """The likelihood that is lost if each token's uses go to the other ways to spell it."""
    probabilities, in_parts = _probabilities(uses, PER_TOKEN), np.ones(len(uses), np.float64)
    _spell_in_parts(found, places, lengths, probabilities, np.empty(LONGEST_TOKEN + 1, np.float64), in_parts)
    return uses * np.log1p(probabilities / in_parts)


@kernel
def _renumber(found: np.ndarray, numbers: np.ndarray) -> None:
    for place in range(len(found)):
        for index in range(LONGEST_TOKEN):
            found[place, index] = numbers[found[place, index]]


@kernel
def _add_uses(
    found: np.ndarray,
    gaps: np.ndarray,
    weights: np.ndarray,
    probabilities: np.ndarray,
    sums: np.ndarray,
    uses: np.ndarray,
) -> None:
    """The forward-backward algorithm, on the parts between these gaps."""
    before, after = sums[0], sums[1]
    for part in range(len(gaps) - 1):
        start, size = gaps[part] + 1, gaps[part + 1] - gaps[part] - 1
        _sum_from_each(found, start, size, size, probabilities, after)
        before[:] = 0
        before[0] = weights[start] / after[0]
        for at in range(size):
            for index in range(min(LONGEST_TOKEN, size - at)):
                token = found[start + at, index]
                if token != NO_TOKEN:
                    share = before[at] * probabilities[token]
                    before[at + index + 1] += share
                    uses[token] += share * after[at + index + 1]


@kernel
def _spell_in_parts(
    found: np.ndarray,
    places: np.ndarray,
    lengths: np.ndarray,
    probabilities: np.ndarray,
    after: np.ndarray,
    sums: np.ndarray,
) -> None:
    """For each longer token, the probability that two or more others spell it."""
    for token in range(len(places)):
        if lengths[token] > 1:
            _sum_from_each(found, places[token], lengths[token], lengths[token] - 1, probabilities, after)
            sums[token] = after[0]


@inline
def _sum_from_each(
    found: np.ndarray, start: int, size: int, longest: int, probabilities: np.ndarray, after: np.ndarray
) -> None:
    """For each place in a stretch of text, the probability of the rest, over all ways to spell it."""
    after[size] = 1
    for at in range(size - 1, -1, -1):
        total = 0.0
        for index in range(min(LONGEST_TOKEN, longest, size - at)):
            total += probabilities[found[start + at, index]] * after[at + index + 1]
        after[at] = total
