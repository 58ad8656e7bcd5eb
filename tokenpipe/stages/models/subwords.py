"""What the subword models share. Most pieces are one token and cost one lookup; only the hard ones are split."""

from collections.abc import Mapping
from itertools import islice
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor

from tokenpipe.core import utf8
from tokenpipe.core.indexing import arange_like, expand, extend, offsets_of, positions, sum_into
from tokenpipe.core.ragged import join_bytes
from tokenpipe.stages.lookup import Lookup, chunks_at_each_byte, earlier_equals
from tokenpipe.stages.segments import Segments
from tokenpipe.stages.stage import Stage, Tokens, only_ids
from tokenpipe.tables.lexicon import build_lexicon

TOKENS_AT_ONCE = 1 << 14  # to bound the memory that splitting a whole vocabulary takes


class Subwords(NamedTuple):
    ids: Tensor
    pieces: Tensor  # the number of each one's piece, rising
    firsts: Tensor  # the position of its first byte
    lasts: Tensor


class SubwordStage(Stage):
    """`whole` maps each piece that may be one token to its id. Unless `trusts_whole`, `split` has to agree."""

    __jit_ignored_attributes__: ClassVar[list[str]] = ["whole"]

    def __init__(self, whole: Mapping[bytes, int], trusts_whole: bool, *tables: np.ndarray) -> None:
        super().__init__(*tables)
        self.whole, self.trusts_whole = whole, trusts_whole

    def prepare(self) -> None:
        """Build what `split` needs and the kernels do not, which would double the time to open a tokenizer."""
        raise NotImplementedError

    def split(self, values: Tensor, starts: Tensor, sizes: Tensor) -> Subwords:
        raise NotImplementedError

    def __prepare_scriptable__(self) -> "SubwordStage":
        if "lookup" not in self._modules:
            with torch.device("cpu"):
                self.prepare()
                self.lookup = Lookup(build_lexicon(self.whole if self.trusts_whole else self._reproducible()))
        return self

    def _reproducible(self) -> dict[bytes, int]:
        kept: dict[bytes, int] = {}
        waiting = iter(self.whole)
        while pieces := list(islice(waiting, TOKENS_AT_ONCE)):
            values, offsets = map(torch.from_numpy, join_bytes(pieces))
            ids, numbers, firsts, lasts = self.split(values, offsets[:-1], offsets.diff())
            alone = (numbers.bincount()[numbers] == 1) & (lasts + 1 - firsts == offsets.diff()[numbers])
            found = zip(map(pieces.__getitem__, numbers[alone].tolist()), ids[alone].tolist(), strict=True)
            kept |= {piece: token_id for piece, token_id in found if token_id >= 0}
        return kept

    def forward(self, segments: Segments) -> Tokens:
        if not torch.jit.is_scripting():
            self.__prepare_scriptable__()
        return self.tokens(segments)

    def tokens(self, segments: Segments) -> Tokens:
        values, starts, sizes = segments.values, segments.starts, segments.ends - segments.starts
        chunks = chunks_at_each_byte(values)
        whole = self.lookup(chunks, starts, sizes)
        hard = positions((whole < 0) & (sizes > 0))
        ids, pieces, firsts, lasts = self._split_each_once(values, chunks, starts[hard], sizes[hard])
        return combine(segments, whole, ids, hard[pieces], firsts, lasts, segments.origins is not None)

    def _split_each_once(self, values: Tensor, chunks: Tensor, starts: Tensor, sizes: Tensor) -> Subwords:
        """A piece that repeats another gets a copy of its tokens."""
        equals = earlier_equals(chunks, starts, sizes)
        distinct = positions(equals == arange_like(equals))
        ids, pieces, firsts, lasts = self.split(values, starts[distinct], sizes[distinct])
        counts = sum_into(torch.ones_like(pieces), distinct[pieces], starts.size(0))
        pieces, ranks, _ = expand(counts[equals])
        copied, shifts = offsets_of(counts)[equals][pieces] + ranks, (starts - starts[equals])[pieces]
        return Subwords(ids[copied], pieces, firsts[copied] + shifts, lasts[copied] + shifts)


def characters_of(values: Tensor, starts: Tensor, sizes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The piece, position and size of each character in these pieces."""
    pieces, ranks, _ = expand(sizes)
    at = starts[pieces] + ranks
    leads = positions(utf8.opens_character(values[at]))
    return pieces[leads], at[leads], extend(leads, 0, 1, at.size(0))[1:] - leads


def combine(
    segments: Segments, whole: Tensor, subwords: Tensor, pieces: Tensor, firsts: Tensor, lasts: Tensor, spans: bool
) -> Tokens:
    """Each piece is the `subwords` that `pieces` assigns to it, or if there are none, its `whole` id."""
    starts, ends = segments.starts, segments.ends
    counts = sum_into(torch.ones_like(pieces), pieces, starts.size(0))
    words, ranks, offsets = expand(torch.maximum(counts, (ends > starts).long()))
    slots = positions(counts[words] > 0)
    ids = whole[words].scatter(0, slots, subwords)
    if not spans:
        return only_ids(ids, offsets)
    return Tokens(
        ids, offsets, starts[words].scatter(0, slots, firsts), (ends[words] - 1).scatter(0, slots, lasts), ranks == 0
    )
