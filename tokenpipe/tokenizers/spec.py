"""A vocabulary with its options settled: all that a family needs to build its tables."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Optional

from torch import nn

from tokenpipe.formats.roles import ROLES, usual_token
from tokenpipe.ops.decoder import Decoder
from tokenpipe.ops.encoder import Encoder
from tokenpipe.ops.stage import UNKNOWN
from tokenpipe.tables.charmaps import CharMap
from tokenpipe.tables.lexicon import Lexicon, build_lexicon
from tokenpipe.tables.literals import LSTRIP, RSTRIP, SINGLE_WORD, Literal
from tokenpipe.tables.merges import token_bytes
from tokenpipe.tokenizers.options import GUESS, Options
from tokenpipe.vocab import Vocab

MOST_UNUSED_IDS = 1 << 20  # each costs as much as a token, so a file of a few bytes could ask for gigabytes


class Spec:
    def __init__(self, vocab: Vocab, options: Options) -> None:
        vocab._freeze()
        self.vocab = vocab
        self.tokens = vocab.get_itos()
        if (unused := self.tokens.count(None)) > MOST_UNUSED_IDS:
            raise ValueError(
                f"The vocabulary leaves {unused:,} ids unused below its largest, {len(vocab) - 1:,}, "
                f"and a tokenizer allows {MOST_UNUSED_IDS:,}. Number the tokens without such gaps."
            )
        self.options: Any = replace(options, **self._guessed_roles(options))
        named = {role: getattr(self.options, f"{role}_token") for role in ROLES}
        self.role_ids = {
            role: None if token is None else self.id_of(token, f"{role}_token") for role, token in named.items()
        }

        # Every special token is an added one, which is found in a text before the model sees it.
        added = {token.content: token for token in options.added()}
        for token in [*named.values(), *options.specials]:
            if token is not None:
                added[token] = replace(added.get(token, options.special(token)), special=True)
        self.added_tokens = list(added.values())
        ids = {token: self.id_of(token, "The added or special token") for token in added}
        self.special_ids = {token: ids[token] for token in added if added[token].special}
        self.special_ids |= {token: self.id_of(token, "The special token") for token in options.labels()}

        self.on_unknown = options.on_unknown or ("error" if named["unk"] is None else "unk")
        keeps = self.on_unknown == "unk"
        self.unknown_id = need(self.role_ids["unk"], "unk", 'on_unknown="unk"') if keeps else UNKNOWN
        self.unknown_token = named["unk"] if keeps else None

    def id_of(self, token: str, what: str) -> int:
        if token not in self.vocab:
            raise ValueError(f"{what} {token!r} is not in the vocabulary. Add it, or name another token.")
        return self.vocab[token]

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

    def label_ids(self) -> dict[str, int]:
        """The special tokens that a model may find there too."""
        added = {token.content for token in self.added_tokens}
        return {token: token_id for token, token_id in self.special_ids.items() if token not in added}

    @cached_property
    def lexicon(self) -> Lexicon:
        return build_lexicon({token.encode(): token_id for token, token_id in self.ordinary_ids().items()})

    @cached_property
    def token_bytes(self) -> list[bytes | None]:
        """For a byte-level vocabulary."""
        return token_bytes(self.tokens)

    def encoder(self, model: nn.Module, charmap: CharMap | None = None, separators: Sequence[Literal] = ()) -> Encoder:
        """The model behind the added tokens, of which the special ones count only with `parse_special_tokens`."""
        raw: list[Literal] = []
        normalized = list(separators)
        for token in self.added_tokens:
            if self.options.parse_special_tokens or not token.special:
                flags = LSTRIP * token.lstrip | RSTRIP * token.rstrip | SINGLE_WORD * token.single_word
                (normalized if token.normalized else raw).append(
                    Literal(token.content, self.vocab[token.content], flags)
                )
        return Encoder(model, charmap, raw, normalized)

    def decoder(self, first: Sequence[bytes], later: Sequence[bytes]) -> Decoder:
        special = self.special_ids
        return Decoder(
            first, later, [token is not None for token in self.tokens], [token in special for token in self.tokens]
        )

    def optional(self, *roles: str) -> list[int]:
        """For a template: the id of the first of these roles that has one, or nothing."""
        return [token_id for role in roles if (token_id := self.role_ids[role]) is not None][:1]

    def needed(self, *roles: str) -> list[int]:
        """Like `optional`, but if there is none, a call that adds it is an error."""
        return self.optional(*roles) or [UNKNOWN]

    def _guessed_roles(self, options: Options) -> dict[str, Any]:
        open_roles = [role for role in ROLES if getattr(options, f"{role}_token") is GUESS]
        if not open_roles:
            return {}
        bracketed = [token for token in self.vocab if token[:1] in "<["]
        found = {f"{role}_token": usual_token(role, bracketed) for role in open_roles}
        default = self.vocab.get_default_index()
        if "unk" in open_roles and default is not None and 0 <= default < len(self.tokens):
            found["unk_token"] = self.tokens[default]
        return found


def need(token_id: Optional[int], role: str, purpose: str) -> int:
    """The id of a role, which must exist."""
    if token_id is None:
        raise ValueError(lacks(role, purpose))
    return token_id


def first_id(ids: list[Optional[int]]) -> Optional[int]:
    for token_id in ids:
        if token_id is not None:
            return token_id
    return None


def lacks(role: str, purpose: str) -> str:
    return (
        f'{purpose} needs a token for the role "{role}", and this tokenizer has none. '
        f'Name one of its vocabulary with {role}_token="...".'
    )
