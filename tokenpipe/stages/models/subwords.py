"""What the subword models share. Most pieces are one token and cost one lookup; only the hard ones are split."""

from typing import ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor

from tokenpipe.core import utf8
from tokenpipe.core.control_flow import unless_empty
from tokenpipe.core.ids import UNKNOWN
from tokenpipe.core.indexing import arange_like, expand, extend, offsets_of, positions, sum_into
from tokenpipe.core.tracing import is_traced, surely_none
from tokenpipe.stages.lookup import Lookup, chunks_at_each_byte, earlier_equals
from tokenpipe.stages.segments import Segments
from tokenpipe.stages.stage import Stage, Tokens, only_ids
from tokenpipe.tables.lexicon import Lexicon, strings_of

TOKENS_AT_ONCE = 1 << 14  # to bound the memory that splitting a whole vocabulary takes


class Subwords(NamedTuple):
    ids: Tensor
    pieces: Tensor  # the number of each one's piece, rising
    firsts: Tensor  # the position of its first byte
    lasts: Tensor


class SubwordStage(Stage):
    """`whole` maps each piece that may be one token to its id. Unless `trusts_whole`, `split` has to agree."""

    __jit_ignored_attributes__: ClassVar[list[str]] = ["whole"]

    def __init__(self, whole: Lexicon, trusts_whole: bool, *tables: np.ndarray) -> None:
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
                self.lookup = Lookup(self.whole if self.trusts_whole else self._reproducible())
        return self

    def _reproducible(self) -> Lexicon:
        """`whole`, where each piece has the id that `split` gives it, or none if that gives several."""
        whole, kept = self.whole, np.full_like(self.whole.ids, UNKNOWN)
        count = len(kept) - whole.depth
        for first in range(0, count, TOKENS_AT_ONCE):
            entries = np.arange(first, min(first + TOKENS_AT_ONCE, count), dtype=np.int64)
            values, offsets = map(torch.from_numpy, strings_of(whole, entries))
            ids, numbers, firsts, lasts = self.split(values, offsets[:-1], offsets.diff())
            alone = (numbers.bincount()[numbers] == 1) & (lasts + 1 - firsts == offsets.diff()[numbers]) & (ids >= 0)
            kept[first + numbers[alone].numpy()] = ids[alone].numpy()
        return whole._replace(ids=kept)

    def forward(self, segments: Segments) -> Tokens:
        if not torch.jit.is_scripting():
            self.__prepare_scriptable__()
        return self.tokens(segments)

    def tokens(self, segments: Segments) -> Tokens:
        values, starts, sizes = segments.values, segments.starts, segments.ends - segments.starts
        chunks = chunks_at_each_byte(values)
        whole = self.lookup(chunks, starts, sizes)
        hard = positions((whole < 0) & (sizes > 0))
        ids, pieces, firsts, lasts = self._split_if_any(values, chunks, starts[hard], sizes[hard])
        return combine(segments, whole, ids, hard[pieces], firsts, lasts, segments.origins is not None)

    def _split_if_any(self, values: Tensor, chunks: Tensor, starts: Tensor, sizes: Tensor) -> Subwords:
        if not torch.jit.is_scripting():  # noqa: SIM102
            if is_traced():
                return Subwords(*unless_empty(starts, self._split_each_once, values, chunks, starts, sizes))
        if surely_none(starts):
            return Subwords(starts, starts, starts, starts)
        return self._split_each_once(values, chunks, starts, sizes)

    def _split_each_once(self, values: Tensor, chunks: Tensor, starts: Tensor, sizes: Tensor) -> Subwords:
        """A piece that repeats another gets a copy of its tokens."""
        is_few = not is_traced() and starts.size(0) < 64
        equals = arange_like(starts) if is_few else earlier_equals(chunks, starts, sizes)
        distinct = positions(equals == arange_like(equals))
        ids, pieces, firsts, lasts = self.split(values, starts[distinct], sizes[distinct])
        if is_few:
            return Subwords(ids, pieces, firsts, lasts)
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
    if surely_none(pieces) and not (spans or segments.may_be_empty):
        return only_ids(whole, torch.arange(whole.size(0) + 1, device=whole.device))
    counts = sum_into(torch.ones_like(pieces), pieces, starts.size(0))
    words, ranks, offsets = expand(torch.maximum(counts, (ends > starts).long()))
    slots = positions(counts[words] > 0)
    ids = whole[words].scatter(0, slots, subwords)
    if not spans:
        return only_ids(ids, offsets)
    return Tokens(
        ids, offsets, starts[words].scatter(0, slots, firsts), (ends[words] - 1).scatter(0, slots, lasts), ranks == 0
    )
