"""Under `max_length`, tokenize only the head of a long row. `stages.locality` says where that changes no id."""

from collections.abc import Callable
from typing import Any, TypeVar

from tokenpipe.layout.options import CallOptions, long_row_size
from tokenpipe.stages.locality import WORD_END

SPARE_TOKENS = 8

Encoded = TypeVar("Encoded", bound=Any)


def has_long_row(texts: Any, options: CallOptions) -> bool:
    size = long_row_size(options)
    if size == 1 << 62 or not isinstance(texts, list | tuple):
        return False
    return {*map(type, texts)} == {str} and max(map(len, texts)) > size


def encode_heads(encode: Callable[[list[str]], Encoded], texts: list[str], options: CallOptions) -> Encoded:
    """Heads that turn out too short are tried again, four times as long."""
    size, wanted = long_row_size(options) // 2, (options.max_length or 0) + SPARE_TOKENS
    heads = [_head(text, size) for text in texts]
    while True:
        encoded = encode(heads)
        few = (encoded.ids.lengths() < wanted).nonzero().flatten().tolist()
        short = [row for row in few if len(heads[row]) < len(texts[row])]
        if not short:
            return encoded
        for row in short:
            heads[row] = _head(texts[row], 4 * len(heads[row]))


def _head(text: str, size: int) -> str:
    found = WORD_END.search(text, size) if len(text) > 2 * size else None
    return text[: found.end()] if found else text
