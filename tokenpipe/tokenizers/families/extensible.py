"""Adding tokens, for the families whose vocabularies are those of pretrained models."""

from collections.abc import Iterable

from tokenpipe.core.checks import check_text
from tokenpipe.stages.vocabulary import AddedToken
from tokenpipe.tokenizers.base import Tokenizer
from tokenpipe.vocab import Vocab


class ExtensibleTokenizer(Tokenizer):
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
        if spec.vocabulary.buckets and len(vocab) > len(spec.vocab):
            raise ValueError("A new token would move the ids of the hash_buckets. Add it before you set that option.")
        self._configure(vocab, spec.options.updated({"added_tokens": list(added.values())}))
        return len(vocab) - len(spec.vocab)
