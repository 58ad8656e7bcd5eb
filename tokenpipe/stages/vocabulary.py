"""A vocabulary with its added tokens: all that the tables of a pipeline depend on, besides the steps."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from tokenpipe.core.forks import cached_property
from tokenpipe.core.ids import UNKNOWN
from tokenpipe.tables.lexicon import Lexicon, lexicon_of
from tokenpipe.tables.strings import Strings
from tokenpipe.vocab import Vocab
from tokenpipe.vocab.vocab import tokens_of

BUCKET = "<ngram>"  # how the id of a bucket is spelled


@dataclass(frozen=True)
class AddedToken:
    """A string that is one token wherever it stands. All but the last field are as in `tokenizers`."""

    content: str
    special: bool = False
    lstrip: bool = False
    rstrip: bool = False
    single_word: bool = False
    normalized: bool = True
    in_model: bool = True  # False if it was appended to a trained vocabulary, and so is no piece of other words


@dataclass(frozen=True)
class Vocabulary:
    vocab: Vocab  # frozen
    added_tokens: list[AddedToken]
    special_ids: Mapping[str, int]
    parse_special_tokens: bool
    on_unknown: str
    unknown_token: str | None  # None unless `on_unknown` is "unk"
    models_find_specials: bool = False  # as in the reference, where a normalizer or a split leaves one whole
    buckets: int = 0  # ids after those of the tokens, which many strings share

    @property
    def size(self) -> int:
        return len(self.vocab) + self.buckets

    def names_of(self, ids: Iterable[int]) -> list[str]:
        return [BUCKET if token_id >= len(self.vocab) else self.vocab.lookup_token(token_id) for token_id in ids]

    @cached_property
    def tokens(self) -> list[str | None]:
        return self.vocab.get_itos()

    @property
    def unknown_id(self) -> int:
        return UNKNOWN if self.unknown_token is None else self.vocab[self.unknown_token]

    @property
    def matched_tokens(self) -> list[AddedToken]:
        """The added tokens that are looked for in a text."""
        return [token for token in self.added_tokens if self.parse_special_tokens or not token.special]

    @cached_property
    def model_ids(self) -> dict[str, int]:
        """The vocabulary without the tokens that were appended to it."""
        ids = self.vocab.get_stoi()
        for token in self.added_tokens:
            if not token.in_model:
                del ids[token.content]
        return ids

    def ordinary_ids(self) -> dict[str, int]:
        """The tokens that a model may find in a user's text."""
        ids = self.model_ids.copy()
        for token in self.special_ids:
            ids.pop(token, None)
        return ids

    def findable_ids(self) -> dict[str, int]:
        return self.model_ids if self.models_find_specials else self.ordinary_ids()

    def label_ids(self) -> dict[str, int]:
        """The special tokens that are not added tokens. A model may find these too."""
        added = {token.content for token in self.added_tokens}
        return {token: token_id for token, token_id in self.special_ids.items() if token not in added}

    def model_id(self, token: str) -> int | None:
        """`model_ids.get`, without that dict."""
        token_id = tokens_of(self.vocab).find(token)
        return token_id if token_id is not None and self.in_model[token_id] else None

    @cached_property
    def in_model(self) -> np.ndarray:
        """By id, whether it is among the `model_ids`."""
        flags = tokens_of(self.vocab).are_mapped_to()
        flags[self.vocab([token.content for token in self.added_tokens if not token.in_model])] = False
        return flags

    @cached_property
    def spellings(self) -> Strings:
        return tokens_of(self.vocab).spellings()

    @cached_property
    def lexicon(self) -> Lexicon:
        """Of all that a model may find."""
        findable, spellings = self.in_model.copy(), self.spellings
        findable[list(self.special_ids.values())] &= self.models_find_specials
        findable[list(self.label_ids().values())] = True
        if spellings is tokens_of(self.vocab).packed:  # which has a lexicon already
            lexicon = spellings.lexicon
            return lexicon._replace(ids=np.where(findable[lexicon.ids], lexicon.ids, np.int32(UNKNOWN)))
        ids = np.flatnonzero(findable & (spellings.sizes > 0))
        return lexicon_of(spellings.data, spellings.offsets[ids], spellings.sizes[ids], ids)
