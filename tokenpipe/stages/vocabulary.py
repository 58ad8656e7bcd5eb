"""A vocabulary with its added tokens: all that the tables of a pipeline depend on, besides the steps."""

from collections.abc import Mapping
from dataclasses import dataclass

from tokenpipe.core.forks import cached_property
from tokenpipe.core.ids import UNKNOWN
from tokenpipe.tables.lexicon import Lexicon, build_lexicon
from tokenpipe.tables.merges import token_bytes
from tokenpipe.vocab import Vocab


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

    @cached_property
    def lexicon(self) -> Lexicon:
        """Of all that a model may find."""
        ids = self.findable_ids() | self.label_ids()
        return build_lexicon(dict(zip(map(str.encode, ids), ids.values(), strict=True)))

    @cached_property
    def token_bytes(self) -> list[bytes | None]:
        """For a byte-level vocabulary."""
        return token_bytes(self.tokens)
