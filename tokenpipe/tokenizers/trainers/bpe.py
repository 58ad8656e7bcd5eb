"""Learn BPE's merges: join the commonest pair of neighbours, again and again. WordPiece is learnt so too.

Of equally common pairs, the one with the lowest ids wins, so the merges are those of the trainer in `tokenizers`.
"""

from collections.abc import Mapping

import numpy as np

from tokenpipe.core.progress import progress_bar
from tokenpipe.tokenizers.trainers.words import GAP, Words, lay_out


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
    from tokenpipe.tokenizers.trainers import merge_loop  # Numba is slow to import

    words, tokens, merges = lay_out(counts), list(first), list[tuple[str, str]]()
    symbols = _symbols(words, {token: number for number, token in enumerate(first)}, prefix, suffix)
    most = min(vocab_size, len(first) + len(symbols))
    text = merge_loop.new_text(symbols, words.weights, most, len(first))
    spellings, made = merge_loop.new_spellings(first, most), np.empty((merge_loop.MERGES_AT_ONCE, 3), np.int64)
    least, skipped = min(max(min_freq, 1), 1 << 62), len(prefix)
    with progress_bar(total=most, initial=len(first), unit="token", leave=False, delay=1) as progress:
        while True:
            spellings = merge_loop.with_room(spellings, len(tokens))
            if not (count := merge_loop.merge_commonest(text, spellings, len(first), most, least, skipped, made)):
                return tokens, list(dict.fromkeys(merges))
            for left, right, symbol in made[:count].tolist():
                merges.append((tokens[left], tokens[right]))
                if symbol == len(tokens):
                    tokens.append(tokens[left] + tokens[right][skipped:])
            progress.update(len(tokens) - progress.n)


def _symbols(words: Words, ids: Mapping[str, int], prefix: str, suffix: str) -> np.ndarray:
    """The id of each character, and -1 in the gaps."""
    is_gap = words.codes == GAP
    keys = (words.codes << 2 | ~np.roll(is_gap, 1) * np.int32(2) | np.roll(is_gap, -1))[~is_gap]
    table = np.bincount(keys)
    for key in table.nonzero()[0].tolist():
        table[key] = ids[prefix * (key >> 1 & 1) + chr(key >> 2) + suffix * (key & 1)]
    symbols = np.full(len(is_gap), -1, np.int32)
    symbols[~is_gap] = table[keys]
    return symbols
