"""What the subword families share: adding tokens, and the start of fitting."""

import warnings
from collections.abc import Iterable

from tokenpipe.core.checks import check_count, check_text
from tokenpipe.stages.vocabulary import AddedToken
from tokenpipe.tables.letters import BYTE_TOKENS
from tokenpipe.tokenizers import fitting
from tokenpipe.tokenizers.base import Tokenizer
from tokenpipe.vocab import Vocab


class SubwordTokenizer(Tokenizer):
    def add_tokens(
        self,
        tokens: str | Iterable[str],
        special: bool = False,
        *,
        lstrip: bool = False,
        rstrip: bool = False,
        single_word: bool = False,
    ) -> int:
        """Make these strings one token wherever they stand. No id moves. Returns how many ids are new.

        `lstrip` and `rstrip` let a token take the whitespace beside it, and `single_word` keeps it out of words.
        """
        spec = self.row_encoder.spec
        vocab, added = Vocab(spec.vocab), {token.content: token for token in spec.options.added_tokens}
        for number, token in enumerate([tokens] if isinstance(tokens, str) else tokens):
            check_text(token, f"Token {number}")
            if not token:
                raise ValueError(f"Token {number} is empty.")
            in_model = added[token].in_model if token in added else token in vocab
            is_special = special or token in spec.vocabulary.special_ids
            added[token] = AddedToken(token, is_special, lstrip, rstrip, single_word, not is_special, in_model)
            if token not in vocab:
                vocab.append_token(token)
        self._configure(vocab, spec.options.updated({"added_tokens": list(added.values())}))
        return len(vocab) - len(spec.vocab)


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
        message = f"The special tokens and the alphabet alone are {len(tokens):,} tokens, over vocab_size={vocab_size}."
        warnings.warn(f"{message} They are all kept, and nothing longer is learnt.", stacklevel=3)
    return tokens
