"""What the subword families share: the start of fitting."""

from collections.abc import Iterable

from tokenpipe.core.checks import check_count
from tokenpipe.tables.letters import BYTE_TOKENS
from tokenpipe.tokenizers.base import Tokenizer
from tokenpipe.tokenizers.trainers import fitting


def count_words(untrained: Tokenizer, texts: Iterable[str], vocab_size: int, min_freq: int) -> dict[str, int]:
    """All of them: a rare word may hold common subwords."""
    check_count("vocab_size", vocab_size, 1)
    check_count("min_freq", min_freq, 0)
    return fitting.count_pieces(untrained, texts, 1)


def first_tokens(untrained: Tokenizer, alphabet: Iterable[str], vocab_size: int) -> list[str]:
    """The special tokens, the tokens of bytes if there is a `byte_fallback`, and the alphabet."""
    falls_back = getattr(untrained.row_encoder.spec.options, "byte_fallback", False)
    tokens = list(dict.fromkeys([*untrained.vocab, *BYTE_TOKENS * falls_back, *alphabet]))
    if len(tokens) > vocab_size:
        raise ValueError(
            f"The special tokens and the alphabet alone are {len(tokens):,} tokens, over vocab_size={vocab_size}. "
            f"Pass vocab_size={len(tokens)} or more."
        )
    return tokens
