"""Learn a vocabulary by counting tokens."""

from collections import Counter
from collections.abc import Iterable

from tokenpipe.vocab.vocab import Vocab


def build_vocab_from_iterator(
    iterator: Iterable[Iterable[str]],
    min_freq: int = 1,
    specials: Iterable[str] | None = None,
    special_first: bool = True,
    max_tokens: int | None = None,
) -> Vocab:
    """Count rows of tokens, and order them as torchtext does: by falling frequency, then code point.

    `specials` come first, or last. `max_tokens` caps the size, the specials included.

    >>> build_vocab_from_iterator([["b", "c"], ["c", "a"]], specials=["<unk>"]).get_itos()
    ['<unk>', 'c', 'a', 'b']
    """
    if isinstance(specials, str):
        raise TypeError(f"specials takes a list of tokens: write specials=[{specials!r}].")
    specials = list(specials or ())
    reserved = set(specials)
    if len(reserved) < len(specials):
        raise ValueError(f"specials names a token twice: {specials}. List each once.")
    if max_tokens is not None and max_tokens <= len(specials):
        raise ValueError(f"max_tokens={max_tokens} leaves no room beside {len(specials)} specials. Raise it.")

    counts = _count(iterator)
    ranked = sorted(token for token, count in counts.items() if count >= min_freq)
    ranked.sort(key=counts.__getitem__, reverse=True)
    if max_tokens is not None:
        del ranked[max_tokens - len(specials) :]  # before specials are taken out, as in torchtext
    words = [token for token in ranked if token not in reserved]
    return Vocab(specials + words if special_first else words + specials)


def _count(rows: Iterable[Iterable[str]]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for number, row in enumerate(rows):
        try:
            tokens = list(row)
            "".join(tokens).encode()  # the quickest check that all are well-formed strings
        except TypeError as error:
            raise TypeError(f"Row {number} must be a list of strings ({error}).") from error
        except UnicodeEncodeError:
            raise ValueError(f"Row {number} holds a lone surrogate. Repair or remove that row.") from None
        counts.update(tokens)
    return counts
