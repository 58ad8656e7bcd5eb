"""How many bytes of its segment each token takes. With these, the ids alone tell where the tokens lie."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tokenpipe.stages.models.bpe import BPE
from tokenpipe.stages.models.characters import Characters
from tokenpipe.stages.models.unigram import Unigram
from tokenpipe.stages.models.word_level import WordLevel
from tokenpipe.stages.models.wordpiece import WordPiece
from tokenpipe.stages.stage import Model
from tokenpipe.stages.vocabulary import Vocabulary
from tokenpipe.tables.letters import BYTE_TOKENS

# In the place of a number of bytes: one character; all that the other tokens leave; one byte, in a run of such tokens
# that all get the span of the run; and no rule.
CHARACTER, REST, BYTE_OF_RUN, UNTOLD = -1, -2, -3, 0
ALONE, FIRST, LAST, INSIDE = range(4)  # a token's place in its segment


class TokenSizes(NamedTuple):
    """Where a token can have several sizes, this is the least. So if a segment's add up, each one is right."""

    by_place: np.ndarray  # four for each id
    openings: np.ndarray  # for each id, its first character if no unknown text can hold that, and else -1
    each_is_a_word: bool
    may_end_early: bool  # the tokens move up over characters that were dropped, as in the reference


def token_sizes(model: Model, vocabulary: Vocabulary) -> TokenSizes | None:
    sizes_of = _SIZES.get(type(model))
    if sizes_of is None:
        return None
    sizes = sizes_of(model, vocabulary).astype(np.int32).ravel()
    drops = _is_plain_bpe(model) and vocabulary.on_unknown == "drop"
    return TokenSizes(sizes, _openings(model, vocabulary), isinstance(model, Characters), drops)


def _is_plain_bpe(model: Model) -> bool:
    """Each of its tokens spells its characters, and nothing else."""
    return isinstance(model, BPE) and not (
        model.reads_bytes or model.byte_fallback or model.continuing_subword_prefix or model.end_of_word_suffix
    )


def _openings(model: Model, vocabulary: Vocabulary) -> np.ndarray:
    """With these, a run of unknown characters ends where the next token's first character stands."""
    found: dict[str, int] = {}
    if isinstance(model, Unigram):
        found = model.findable_ids(vocabulary)
    elif _is_plain_bpe(model):
        found = vocabulary.findable_ids()
    known = {token: ord(token) for token in found if len(token) == 1}
    if vocabulary.unknown_token in found:  # its spelling then joins the unknown text around it
        known = {token: code for token, code in known.items() if token not in vocabulary.unknown_token}
    openings = np.array([known.get((token or "")[:1], -1) for token in vocabulary.tokens], np.int32)
    openings[_byte_tokens(vocabulary)] = -1
    return openings


def _everywhere(sizes: Any) -> np.ndarray:
    return np.repeat(np.array(sizes, np.int32)[:, None], 4, 1)


def _spelled(vocabulary: Vocabulary) -> np.ndarray:
    return _everywhere([len((token or "").encode()) for token in vocabulary.tokens])


def _byte_tokens(vocabulary: Vocabulary) -> list[int]:
    ids = vocabulary.model_ids
    return [ids[token] for token in BYTE_TOKENS if token in ids]


def _word_pieces(model: WordPiece, vocabulary: Vocabulary) -> np.ndarray:
    sizes = _spelled(vocabulary)
    sizes[:, LAST:] = np.maximum(sizes[:, LAST:] - len(model.continuing_subword_prefix.encode()), UNTOLD)
    sizes[:, ALONE] = REST
    return sizes


def _byte_pairs(model: BPE, vocabulary: Vocabulary) -> np.ndarray:
    sizes = (
        _everywhere([len(token or "") for token in vocabulary.tokens]) if model.reads_bytes else _spelled(vocabulary)
    )
    sizes[:, LAST:] -= len(model.continuing_subword_prefix.encode())
    sizes[:, [ALONE, LAST]] -= len(model.end_of_word_suffix.encode())
    sizes = np.maximum(sizes, UNTOLD)
    if vocabulary.unknown_id >= 0:
        sizes[vocabulary.unknown_id] = UNTOLD if model.reads_bytes else REST if model.fuse_unk else CHARACTER
    if model.byte_fallback:
        byte_tokens = _byte_tokens(vocabulary)
        has_affixes = model.continuing_subword_prefix or model.end_of_word_suffix
        sizes[byte_tokens] = UNTOLD if has_affixes or model.reads_bytes else 1
        if len(byte_tokens) < 256 and vocabulary.unknown_id >= 0:  # the reference puts the two out of order
            sizes[vocabulary.unknown_id] = UNTOLD
    return sizes


def _unigrams(model: Unigram, vocabulary: Vocabulary) -> np.ndarray:
    sizes = _spelled(vocabulary)
    if vocabulary.unknown_id >= 0:
        sizes[vocabulary.unknown_id] = REST
    if model.byte_fallback:  # a text may also spell such a token, and REST would hide its larger size
        byte_tokens = _byte_tokens(vocabulary)
        if len(byte_tokens) == 256:
            sizes[sizes == REST] = UNTOLD
        sizes[byte_tokens] = BYTE_OF_RUN if len(byte_tokens) == 256 else UNTOLD
    return sizes


_SIZES: dict[type, Callable[[Any, Vocabulary], np.ndarray]] = {
    WordLevel: lambda _, vocabulary: _everywhere([REST] * len(vocabulary.tokens)),
    Characters: lambda _, vocabulary: _everywhere([CHARACTER] * len(vocabulary.tokens)),
    WordPiece: _word_pieces,
    BPE: _byte_pairs,
    Unigram: _unigrams,
}
