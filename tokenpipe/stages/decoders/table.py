"""From ids back to bytes.

The first operations of most decoders treat each token by itself. Those are applied to the vocabulary once, so that
decoding is a lookup in a table of spellings. Only what follows them runs at each call.
"""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from tokenpipe.core.indexing import expand, fails, first_set, keep
from tokenpipe.core.ragged import Ragged, join_bytes
from tokenpipe.core.utf8 import row_of
from tokenpipe.stages.decoders.edits import PLACES, Edit, places_of
from tokenpipe.stages.decoders.merging import BytesOfAlphabet, FuseTokens, Repair
from tokenpipe.stages.decoders.steps import Decoder, Join
from tokenpipe.stages.segments import Segments, segments_of, text_of
from tokenpipe.stages.stage import Stage
from tokenpipe.stages.vocabulary import BUCKET, Vocabulary
from tokenpipe.tables import token_kinds
from tokenpipe.tables.ambiguous import ambiguous_tokens
from tokenpipe.tables.merges import token_bytes

_BETWEEN = b"\xff"  # a byte that UTF-8 never has


class DecodingTable(Stage):
    __jit_ignored_attributes__: ClassVar[list[str]] = ["operations"]

    def __init__(self, decoders: Sequence[Decoder], vocabulary: Vocabulary, respelled: Mapping[str, str]) -> None:
        """`respelled` has the normalized forms of added tokens, which is how the reference decodes those."""
        operations = [operation for decoder in decoders or [Join()] for operation in decoder.operations()]
        while operations and isinstance(operations[-1], FuseTokens | Repair):  # making a string does both
            operations.pop()
        pool, offsets, starts = _spellings(operations, vocabulary, respelled)
        tokens, size = vocabulary.tokens + [BUCKET] * vocabulary.buckets, vocabulary.size
        used = np.append(np.not_equal(np.array(tokens, object), None), False)  # type: ignore[call-overload]
        special = np.fromiter(map(vocabulary.special_ids.__contains__, tokens), bool, size)
        inside = offsets[starts[-1] :][: size + 1]  # of the spellings inside a text
        kinds = token_kinds.build_kinds(pool, inside, special)
        for space in "▁Ġ":  # alone, it is a word's first piece
            if (space_id := vocabulary.model_id(space)) is not None and space not in vocabulary.special_ids:
                kinds[space_id] |= token_kinds.JOINS_NEXT
        ordinary, is_added = used[:-1] & ~special, np.zeros(size, bool)
        is_added[vocabulary.vocab([token.content for token in vocabulary.added_tokens])] = True
        ambiguous = ambiguous_tokens(pool, inside, ordinary & ~is_added)
        arrays = pool, offsets, used, kinds, _ids(ordinary), starts
        super().__init__(*arrays, np.where(ambiguous, kinds | token_kinds.SPECIAL, kinds), _ids(ordinary & ~ambiguous))
        stages = [stage for each in operations for stage in (each.stages() if isinstance(each, Edit) else [each])]
        self.arrays, self.stages = arrays, torch.nn.ModuleList(stages)
        self.operations = operations  # those that are left after the lookup

    def forward(self, ids: Ragged, skip_special_tokens: bool) -> Ragged:
        pool, offsets, _, kinds, _, starts_by_place, _, _ = self.tables_on_device(ids.values)
        self.check(ids)
        if skip_special_tokens:
            ids = keep(ids, kinds[ids.values.long()] != token_kinds.SPECIAL)
        spellings = ids.values + starts_by_place[places_of(ids.offsets, ids.values.size(0))]
        starts = offsets[spellings]
        tokens, ranks, bounds = expand(offsets[spellings + 1] - starts)
        segments = Segments(pool[starts[tokens] + ranks], bounds[:-1], bounds[1:], ids.offsets, None, None, ranks, True)
        for stage in self.stages:
            segments = stage(segments)
        return Ragged(segments.values, text_of(segments).offsets[segments.anchors])

    def token_kinds(self, beside: Tensor, only_definite: bool = False) -> tuple[Tensor, Tensor]:
        """The kind of each id, and the ids that are not special. With `only_definite`, ambiguous ones are too."""
        tables = self.tables_on_device(beside)
        return (tables[6], tables[7]) if only_definite else (tables[3], tables[4])

    def without_invalid(self, ids: Ragged) -> Ragged:
        """Drop the ids that have no token."""
        used = self.tables_on_device(ids.values)[2]
        return keep(ids, used[ids.values.clamp(-1, used.size(0) - 1)])

    def check(self, ids: Ragged) -> None:
        """Refuse an id that has no token."""
        used = self.tables_on_device(ids.values)[2]
        size = used.size(0) - 1
        wrong = ~used[ids.values.clamp(-1, size)]
        if fails(wrong):
            position = first_set(wrong)
            value = int(ids.values[position])
            hint = " Leave out ignored positions first: ids[ids >= 0]." if value < 0 else ""
            hint += " decode skips such ids under skip_invalid_ids=True."
            raise ValueError(
                f"Row {row_of(position, ids.offsets)} has the id {value}, which no token has "
                f"(the vocabulary's size is {size}).{hint}"
            )


def _ids(flags: np.ndarray) -> np.ndarray:
    """Never empty, since one is drawn from them."""
    return np.flatnonzero(flags).astype(np.int32) if flags.any() else np.zeros(1, np.int32)


def _spellings(
    operations: list[Edit | Stage], vocabulary: Vocabulary, respelled: Mapping[str, str]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The bytes and offsets of all spellings, and for each place in a row the number of the first token's.

    Takes the operations that it has applied off the list.
    """
    tokens = [token or "" for token in vocabulary.tokens] + [BUCKET] * vocabulary.buckets
    for token, spelling in respelled.items():
        tokens[vocabulary.vocab[token]] = spelling
    original = "\udcff".join(["", *tokens, ""]).encode(errors="surrogateescape")  # which gives _BETWEEN
    by_place = [original] * len(PLACES)
    while operations and isinstance(edit := operations[0], Edit):
        edited = {text: _edited(text, edit) for text in {by_place[place] for place in edit.places}}
        by_place = [edited[text] if place in edit.places else text for place, text in enumerate(by_place)]
        del operations[0]

    distinct = list(dict.fromkeys(by_place))
    starts = np.array([len(tokens) * distinct.index(text) for text in by_place], np.int64)
    if operations and isinstance(operations[0], BytesOfAlphabet):
        del operations[0]
        spellings = [_as_bytes(text, vocabulary) for text in distinct]
        return *join_bytes(list(chain.from_iterable(spellings))), starts
    joined = np.frombuffer(_BETWEEN + b"".join(text[1:] for text in distinct), np.uint8)
    between = np.flatnonzero(joined == ord(_BETWEEN))
    return np.delete(joined, between), between - np.arange(len(between), dtype=np.int64), starts


def _as_bytes(joined: bytes, vocabulary: Vocabulary) -> list[bytes]:
    """What the tokens stand for, if they are spelled in the byte alphabet."""
    spellings = joined.split(_BETWEEN)[1:-1]
    data = token_bytes(map(bytes.decode, spellings))
    found = [new or old for new, old in zip(data, spellings, strict=True)]
    for added in vocabulary.added_tokens:
        if not added.in_model:  # it is text, even where it looks like the byte alphabet
            found[vocabulary.vocab[added.content]] = spellings[vocabulary.vocab[added.content]]
    return found


def _edited(joined: bytes, edit: Edit) -> bytes:
    old, new = edit.old.encode(), edit.new.encode()
    if edit.at == "start":
        return joined[:-1].replace(_BETWEEN + old, _BETWEEN + new) + _BETWEEN
    if edit.at == "end":
        return _BETWEEN + joined[1:].replace(old + _BETWEEN, new + _BETWEEN)
    if edit.at == "whole":
        return joined.replace(_BETWEEN + old + _BETWEEN, _BETWEEN + new + _BETWEEN)
    if old and not edit.is_regex:
        return joined.replace(old, new)
    edited = run_on_tokens(edit._replace(places=PLACES).stages(), joined.split(_BETWEEN)[1:-1])
    return _BETWEEN.join([b"", *edited, b""])


def edited_token(token: bytes, edit: Edit) -> bytes:
    """Whatever its place."""
    return _edited(_BETWEEN + token + _BETWEEN, edit)[1:-1]


def run_on_tokens(stages: Sequence[Stage], tokens: list[bytes]) -> list[bytes]:
    """Each is a row of its own."""
    with torch.device("cpu"):
        segments = segments_of(Ragged(*map(torch.from_numpy, join_bytes(tokens))), False)
        return list(map(bytes, text_of(torch.nn.Sequential(*stages)(segments)).tolist()))
