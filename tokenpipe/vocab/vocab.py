"""Vocab: tokens to ids and back, with torchtext's methods."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, SupportsIndex

import torch
from torch import Tensor

from tokenpipe.core.checks import check_count, check_integer
from tokenpipe.core.files import StrPath
from tokenpipe.vocab.storage import read_vocab, write_vocab
from tokenpipe.vocab.tokens import Tokens, checked_token
from tokenpipe.vocab.vectors import read_vectors


class VocabError(ValueError, RuntimeError):
    """A ValueError that code written for torchtext, which raises RuntimeError, catches too."""


class Vocab:
    """Tokens and their ids, from a list, a token -> id mapping, or another Vocab (torchtext's too).

    In a list, None marks an unused id. A repeated token keeps all its ids, and maps to the last.

    >>> vocab = Vocab(["<unk>", "a", "b"])
    >>> vocab.set_default_index(0)
    >>> vocab(["b", "z"]), vocab.lookup_token(1)
    ([2, 0], 'a')
    """

    def __init__(self, tokens: Iterable[str | None] | Mapping[str, int]) -> None:
        source, default_index = _unwrap(tokens)
        self._frozen, self._tokens = False, Tokens.of(source)
        self.set_default_index(default_index)

    @classmethod
    def load(cls, path: StrPath) -> Vocab:
        """Read a .txt or .json file, or else a pickle or `torch.save` file, running no code from it."""
        tokens, default_index = read_vocab(path)
        try:
            vocab = cls(tokens)
            vocab.set_default_index(default_index)
        except (TypeError, ValueError) as error:
            raise ValueError(f"{path}: {error}") from None
        return vocab

    def save(self, path: StrPath) -> None:
        """Write a .txt or .json file. Neither holds the default index."""
        write_vocab(self.get_itos(), path)

    def load_vectors(self, path: StrPath, dim: int | None = None) -> tuple[Tensor, Tensor]:
        """From a GloVe, fastText or word2vec text file: a float32 row for each id, and a mask of those that it has.

        The other rows are zero. The file may be compressed, and is never held in memory.
        Of the files in a .zip such as GloVe's, `dim` chooses the one with vectors of that size.
        """
        matrix, found = read_vectors(path, self.get_itos(), None if dim is None else check_count("dim", dim, 1))
        return torch.from_numpy(matrix), torch.from_numpy(found)

    def __len__(self) -> int:
        """The largest id + 1, which sizes an embedding."""
        return len(self._tokens)

    def __iter__(self) -> Iterator[str]:
        return (token for token in self._tokens if token is not None)

    def __contains__(self, token: object) -> bool:
        return token in self._tokens

    def __getitem__(self, token: str) -> int:
        if not isinstance(token, str):
            raise TypeError(f"A token is a string, not {type(token).__name__}. For an id, use lookup_token(id).")
        if (index := self._tokens.find(token)) is None and (index := self._default_index) is None:
            raise VocabError(
                f"Token {token!r} not found and default index is not set. "
                "To give unknown tokens an id, call set_default_index(id)."
            )
        return index

    def lookup_indices(self, tokens: Iterable[str]) -> list[int]:
        """The id of each token."""
        if isinstance(tokens, str):
            raise TypeError("Expected a list of tokens, not one string. For one token, use vocab[token].")
        return [self[token] for token in tokens]

    __call__ = forward = lookup_indices

    def lookup_token(self, index: SupportsIndex) -> str:
        """The token that has this id."""
        index = check_integer("An id", index)
        if not 0 <= index < len(self):
            raise VocabError(f"Id {index} is out of range for a vocabulary of size {len(self)}.")
        token = self._tokens[index]
        if token is None:
            raise VocabError(f"Id {index} is unused: no token of this vocabulary has it.")
        return token

    def lookup_tokens(self, indices: Iterable[SupportsIndex]) -> list[str]:
        """The token of each id."""
        return [self.lookup_token(index) for index in indices]

    def get_itos(self) -> list[str | None]:
        """The tokens by id, with None at an unused id."""
        return list(self._tokens)

    def get_stoi(self) -> dict[str, int]:
        """The id of every token."""
        return self._tokens.ids()

    def get_default_index(self) -> int | None:
        """What an unknown token maps to; None if it is an error."""
        return self._default_index

    def set_default_index(self, index: int | None) -> None:
        """Map unknown tokens to `index`. As in torchtext, it need not be a token's id."""
        self._require_unfrozen()
        self._default_index = None if index is None else check_integer("The default index", index)

    def append_token(self, token: str) -> None:
        """Give a new token the id `len(self)`."""
        self._tokens.append(self._checked_new_token(token, len(self)))

    def insert_token(self, token: str, index: int) -> None:
        """Give a new token this id, and move later tokens up by one. The default index stays as it is."""
        index = check_integer("An id", index)
        token = self._checked_new_token(token, index)
        if not 0 <= index <= len(self):
            raise VocabError(f"Cannot insert {token!r} at {index}: choose an id from 0 to {len(self)}.")
        self._tokens = Tokens([*self._tokens[:index], token, *self._tokens[index:]])

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Vocab):
            return NotImplemented
        return self._tokens == other._tokens and self._default_index == other._default_index

    def __repr__(self) -> str:
        default = "" if self._default_index is None else f", default_index={self._default_index}"
        return f"Vocab(size={len(self)}{default})"

    def __getstate__(self) -> dict[str, Any]:
        # `Vocab.load` finds these keys in a pickle, so they are part of the file format.
        return {"itos": self.get_itos(), "default_index": self._default_index, "frozen": self._frozen}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._tokens = Tokens(state["itos"])
        self._default_index = state["default_index"]
        self._frozen = state["frozen"]

    def _require_unfrozen(self) -> None:
        if self._frozen:
            raise VocabError(
                "This vocabulary cannot change, because a tokenizer's tables were built from it. "
                "Change a copy, tp.Vocab(tok.vocab), and build a new tokenizer from that."
            )

    def _checked_new_token(self, token: str, index: int) -> str:
        self._require_unfrozen()
        token = checked_token(token, index)
        if token in self:
            raise VocabError(f"Token {token!r} already exists in the vocabulary, with id {self[token]}.")
        return token


VocabLike = Vocab | Iterable[str | None] | Mapping[str, int] | StrPath


def freeze(vocab: Vocab) -> None:
    """Refuse all further changes, since a tokenizer's tables are built from it."""
    vocab._frozen = True


def tokens_of(vocab: Vocab) -> Tokens:
    """Its own, which the caller must not change."""
    return vocab._tokens


def as_vocab(source: VocabLike) -> Vocab:
    """A new, unfrozen Vocab from anything that describes one, a path included."""
    return Vocab.load(source) if isinstance(source, str | os.PathLike) else Vocab(source)


def _unwrap(source: Any) -> tuple[Any, int | None]:
    """The tokens and the default index of a vocabulary object; anything else is the tokens already."""
    if type(source) is Vocab:
        return tokens_of(source), source.get_default_index()
    if hasattr(source, "get_itos"):  # torchtext 0.18's
        return source.get_itos(), source.get_default_index()
    if hasattr(source, "itos"):  # torchtext 0.6's
        return source.itos, getattr(source, "unk_index", None)
    return source, None
