"""Merges for a vocabulary that only ranks its tokens, as tiktoken's and SentencePiece's do.

Those libraries join the two neighbours that spell the token of the lowest rank, and of equal ones the leftmost. Text
around a token cannot change the order of the merges inside it. So each token has one last merge, and that is enough.
"""

import math
from collections.abc import Iterable, Mapping
from itertools import groupby

LONGEST_TOKEN = 8000  # SentencePiece's own limit. The time for a token is quadratic in its length


def last_merges(ranks: Mapping[str, float]) -> list[tuple[str, str]]:
    """In the order of the ranks. A token that merging never arrives at has none."""
    if (longest := max(map(len, ranks), default=0)) > LONGEST_TOKEN:
        raise ValueError(f"it has a token of {longest:,} characters, and the most is {LONGEST_TOKEN:,}.")
    merges = []
    # Of equal ranks the longer goes first, so that a run of spaces grows from its left end.
    for _, group in groupby(sorted(ranks, key=lambda token: (ranks[token], -len(token))), ranks.get):
        tokens = [token for token in group if len(token) > 1]
        if _are_whole_runs(tokens, ranks):
            merges += _doubling(tokens)
        else:
            parts = (_before_last_merge(token, ranks) for token in tokens)
            merges += [(pair[0], pair[1]) for pair in parts if len(pair) == 2]
    return merges


def _are_whole_runs(tokens: list[str], vocabulary: Iterable[str]) -> bool:
    """Whether they are one character's only runs, in each length up to a power of two, like Llama's spaces.

    The last length but one may be missing.
    """
    if len(tokens) < 2 or len(set("".join(tokens))) > 1:
        return False
    longest, pair = len(tokens[0]), tokens[0][:2]
    has_each = longest.bit_count() == 1 and set(map(len, tokens)) >= set(range(2, longest - 1))
    return has_each and sum(pair in token for token in vocabulary) == len(tokens)


def _doubling(runs: list[str]) -> list[tuple[str, str]]:
    """The same tokens as growing from the left gives, but a long run takes a few rounds, and not one a character."""
    powers = [run for run in runs if len(run).bit_count() == 1]
    halves = [(run[: len(run) // 2], run[len(run) // 2 :]) for run in reversed(powers)]
    last_parts = {run: len(run) & -len(run) for run in runs if run not in powers}
    rests = [(run[:-size], run[-size:]) for run, size in last_parts.items()]
    return halves + sorted(rests, key=lambda pair: -len(pair[1]))


def _before_last_merge(token: str, ranks: Mapping[str, float]) -> list[str]:
    parts, rank, never = list(token), ranks.get, math.inf
    pairs = [rank(token[at : at + 2], never) for at in range(len(token) - 1)]
    while len(pairs) > 1 and (lowest := min(pairs)) < never:
        at = pairs.index(lowest)
        merged = parts[at] = parts[at] + parts.pop(at + 1)
        del pairs[at]
        if at > 0:
            pairs[at - 1] = rank(parts[at - 1] + merged, never)
        if at < len(pairs):
            pairs[at] = rank(merged + parts[at + 1], never)
    return parts
