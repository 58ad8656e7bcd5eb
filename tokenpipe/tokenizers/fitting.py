"""Learning a vocabulary by counting, in one streaming pass."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeVar

from tokenpipe.ops.layout import check_count
from tokenpipe.tokenizers.base import Tokenizer
from tokenpipe.tokenizers.device import CPU
from tokenpipe.tokenizers.rows import Text, check_rows, read_text
from tokenpipe.tokenizers.spec import ROLES
from tokenpipe.vocab import Vocab

Family = TypeVar("Family", bound=Tokenizer)
CHUNK_SIZE = 1 << 18  # characters, about


def untrained(family: type[Family], roles: dict[str, str], specials: Sequence[str], options: dict[str, Any]) -> Family:
    """A tokenizer of special tokens alone: the family's roles in their order, the caller's, then `specials`."""
    named = {f"{role}_token": roles.get(role) for role in [*roles, *ROLES]}
    options = named | options | {"specials": specials}
    checked = family.options_class.of(options)
    tokens = [*(options[name] for name in named), *checked.specials]
    return family([token for token in dict.fromkeys(tokens) if token is not None], **options)


def trained(blank: Family, tokens: Iterable[str]) -> Family:
    """`blank`, with this vocabulary."""
    vocab = Vocab(tokens)
    unknown = blank._spec.options.unk_token
    vocab.set_default_index(None if unknown is None else vocab[unknown])
    blank._configure(vocab, vars(blank._spec.options))
    return blank


def count_pieces(blank: Tokenizer, texts: Iterable[Any], min_freq: int) -> dict[str, int]:
    check_count("min_freq", min_freq, 0)
    counts: Counter[bytes] = Counter()
    for text in read_in_chunks(texts):
        counts.update(blank._encoder_for(text).pieces(text.rows))
    pieces = {piece.decode(): count for piece, count in counts.items() if count >= min_freq}
    return {piece: count for piece, count in pieces.items() if piece not in blank.vocab}


def read_in_chunks(texts: Iterable[Any]) -> Iterator[Text]:
    rows_read = 0
    for chunk in chunks(texts):
        try:
            yield read_text(chunk, CPU)
        except (TypeError, ValueError):
            check_rows(chunk, rows_read)
            raise
        rows_read += len(chunk)


def chunks(texts: Iterable[Any]) -> Iterator[list[Any]]:
    if isinstance(texts, str | bytes | os.PathLike):
        raise TypeError("fit takes an iterable of texts. Pass [text] for one, or tp.read_texts(path) for a file.")
    chunk, size = [], 0
    for text in texts:
        chunk.append(text)
        size += 1 + (len(text) if isinstance(text, (str, list)) else 0)
        if size >= CHUNK_SIZE:
            yield chunk
            chunk, size = [], 0
    yield chunk


def by_frequency(counts: dict[str, int]) -> list[str]:
    """Falling, with ties by code point."""
    return sorted(sorted(counts), key=counts.__getitem__, reverse=True)
