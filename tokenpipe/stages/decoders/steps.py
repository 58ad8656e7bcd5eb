"""The decoders. Each is applied to the vocabulary once, and decoding is then a lookup in the resulting table."""

from dataclasses import dataclass
from typing import NamedTuple

from tokenpipe.stages.vocabulary import Vocabulary


class Spellings(NamedTuple):
    """By id, the bytes of a token at the start of a row, and anywhere else."""

    first: list[bytes]
    later: list[bytes]


@dataclass(frozen=True)
class Decoder:
    def spell(self, tokens: Spellings, vocabulary: Vocabulary) -> Spellings:
        raise NotImplementedError


@dataclass(frozen=True)
class Fuse(Decoder):
    """Nothing stands between tokens. Without any decoder, a space does."""

    def spell(self, tokens: Spellings, vocabulary: Vocabulary) -> Spellings:
        return tokens


@dataclass(frozen=True)
class ByteLevelDecoder(Decoder):
    def spell(self, tokens: Spellings, vocabulary: Vocabulary) -> Spellings:
        spellings = [data or token for token, data in zip(tokens.first, vocabulary.token_bytes, strict=True)]
        for token in vocabulary.added_tokens:
            if not token.in_model:  # it is text, even where it looks like the byte alphabet
                spellings[vocabulary.vocab[token.content]] = token.content.encode()
        return Spellings(spellings, spellings)


_CLEANUP = {b" .": b".", b" ?": b"?", b" !": b"!", b" ,": b",", b" ' ": b"'", b" n't": b"n't", b" 'm": b"'m"}
_CLEANUP |= {b" do not": b" don't", b" 's": b"'s", b" 've": b"'ve", b" 're": b"'re"}


@dataclass(frozen=True)
class WordPieceDecoder(Decoder):
    prefix: str = "##"
    cleanup: bool = True

    def spell(self, tokens: Spellings, vocabulary: Vocabulary) -> Spellings:
        prefix = self.prefix.encode()
        later = [token[len(prefix) :] if token.startswith(prefix) else b" " + token for token in tokens.later]
        return Spellings(_cleaned(tokens.first), _cleaned(later)) if self.cleanup else Spellings(tokens.first, later)


def _cleaned(tokens: list[bytes]) -> list[bytes]:
    """Each token by itself, as the reference does."""
    joined = b"\xff".join(tokens)  # a byte that UTF-8 never has
    for old, new in _CLEANUP.items():
        joined = joined.replace(old, new)
    return joined.split(b"\xff") if tokens else []
