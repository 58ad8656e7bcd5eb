"""Merges for a vocabulary that only ranks its tokens, as tiktoken's and SentencePiece's do.

Those libraries join the two neighbours that spell the token of the lowest rank, and of equal ones the leftmost. Text
around a token cannot change the order of the merges inside it. So each token has one last merge, and that is enough.
"""

import math
from collections.abc import Mapping

LONGEST_TOKEN = 8000  # SentencePiece's own limit. The time for a token is quadratic in its length


def last_merges(ranks: Mapping[str, float]) -> list[tuple[str, str]]:
    """In the order of the ranks. A token that merging never arrives at has none."""
    if (longest := max(map(len, ranks), default=0)) > LONGEST_TOKEN:
        raise ValueError(f"it has a token of {longest:,} characters, and the most is {LONGEST_TOKEN:,}.")
    # Of equal ranks the longer goes first, so that a run of spaces grows from its left end.
    tokens = sorted(ranks, key=lambda token: (ranks[token], -len(token)))
    parts = (_before_last_merge(token, ranks) for token in tokens)
    return [(pair[0], pair[1]) for pair in parts if len(pair) == 2]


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
