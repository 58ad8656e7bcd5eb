"""A vocabulary with its options settled: all that a family needs to build its tables."""

from dataclasses import replace
from functools import cached_property
from typing import Any, Optional

from tokenpipe.ops.stage import UNKNOWN
from tokenpipe.tables.lexicon import Lexicon, build_lexicon
from tokenpipe.tables.literals import Literal
from tokenpipe.tokenizers.options import GUESS, Options
from tokenpipe.vocab import Vocab

ROLES = ("pad", "unk", "bos", "eos", "cls", "sep", "mask", "edge", "blank")
_OTHER_SPELLINGS = {"bos": ["<s>", "<sos>", "<|endoftext|>"], "eos": ["</s>", "<|endoftext|>"]}


class Spec:
    def __init__(self, vocab: Vocab, options: Options) -> None:
        vocab._freeze()
        self.vocab = vocab
        self.tokens = vocab.get_itos()
        self.options: Any = replace(options, **self._guessed_roles(options))
        named = {role: getattr(self.options, f"{role}_token") for role in ROLES}
        self.role_ids = {role: self._id_of(token, f"{role}_token") for role, token in named.items()}
        self.special_ids = {
            token: vocab[token]
            for token in [*named.values(), *options.specials]
            if self._id_of(token, "The special token") is not None
        }
        self.on_unknown = options.on_unknown or ("error" if named["unk"] is None else "unk")
        self.unknown_id = need(self.role_ids["unk"], "unk", 'on_unknown="unk"') if self.on_unknown == "unk" else UNKNOWN

    def ordinary_ids(self) -> dict[str, int]:
        """The tokens that a user's text can be."""
        ids = self.vocab.get_stoi()
        for token in self.special_ids:
            del ids[token]
        return ids

    @cached_property
    def lexicon(self) -> Lexicon:
        return build_lexicon({token.encode(): token_id for token, token_id in self.ordinary_ids().items()})

    def special_literals(self) -> list[Literal]:
        """The special tokens that count in a user's text."""
        return [Literal(*item) for item in self.special_ids.items()] if self.options.parse_special_tokens else []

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
        found = {}
        for role in open_roles:
            spellings = [f"<{role}>", f"[{role}]", *_OTHER_SPELLINGS.get(role, [])]
            found[f"{role}_token"] = next((token for token in bracketed if token.lower() in spellings), None)
        default = self.vocab.get_default_index()
        if "unk" in open_roles and default is not None and 0 <= default < len(self.tokens):
            found["unk_token"] = self.tokens[default]
        return found

    def _id_of(self, token: Any, what: str) -> int | None:
        if token is not None and token not in self.vocab:
            raise ValueError(f"{what} {token!r} is not in the vocabulary. Add it, or name another token.")
        return None if token is None else self.vocab[token]


def need(token_id: Optional[int], role: str, purpose: str) -> int:
    """The id of a role, which must exist."""
    if token_id is None:
        raise ValueError(
            f'{purpose} needs a token for the role "{role}", and this tokenizer has none. '
            f'Name one of its vocabulary with {role}_token="...".'
        )
    return token_id
