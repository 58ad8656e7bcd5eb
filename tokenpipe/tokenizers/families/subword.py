"""What the subword families share: adding tokens, and training by `tokenizers`."""

import json
import warnings
from collections.abc import Iterable, Iterator
from typing import Any

from tokenpipe.core.checks import check_count, check_text
from tokenpipe.core.extras import require
from tokenpipe.formats.standard_files import tokenizer_json
from tokenpipe.stages.vocabulary import AddedToken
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

    def _train(self, texts: Iterable[str], trainer: str, vocab_size: int, min_freq: int, **settings: Any) -> Any:
        """The "model" of the tokenizer.json that `tokenizers` learns, starting from this one's special tokens."""
        tokenizers = require("tokenizers", "hf")
        check_count("vocab_size", vocab_size, 1)
        check_count("min_freq", min_freq, 0)
        data, _ = tokenizer_json(self._contents())
        learner = tokenizers.Tokenizer.from_str(json.dumps(data))
        settings |= {"vocab_size": vocab_size, "min_frequency": min_freq, "show_progress": False}
        settings.setdefault("special_tokens", list(self.vocab))
        learner.train_from_iterator(_checked_chunks(texts), getattr(tokenizers.trainers, trainer)(**settings))
        if (size := learner.get_vocab_size()) > vocab_size:
            message = f"The special tokens and the alphabet alone are {size:,} tokens, over vocab_size={vocab_size}."
            warnings.warn(f"{message} They are all kept, and nothing longer is learnt.", stacklevel=3)
        return json.loads(learner.to_str())["model"]


def _checked_chunks(texts: Iterable[str]) -> Iterator[list[str]]:
    rows_read = 0
    for chunk in fitting.chunks(texts):
        for number, text in enumerate(chunk, rows_read):
            check_text(text, f"Row {number}")
        rows_read += len(chunk)
        yield chunk
