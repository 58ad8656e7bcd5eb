"""The model of byte-level BPE: split by a pattern, look pieces up whole, and merge the bytes of the rest."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tokenpipe.ops import stage
from tokenpipe.ops.indexing import arange_like, expand, extend, marks, offsets_of, positions, sum_into
from tokenpipe.ops.lookup import Lookup, chunks_at_each_byte
from tokenpipe.ops.merger import Merger
from tokenpipe.ops.pattern import Pattern
from tokenpipe.ops.splitter import Pieces, Splitter
from tokenpipe.ragged import Ragged, join_bytes
from tokenpipe.tables import merges
from tokenpipe.tables.classes import Classes
from tokenpipe.tables.lexicon import build_lexicon


class Rules(NamedTuple):
    pattern: str
    digits: Classes | None  # splits a text into parts, before all else
    add_prefix_space: bool  # to each such part
    ignore_merges: bool  # for a piece that is a token


class BPE(stage.Stage):
    """`whole` maps the bytes of each token that a piece can be to its id."""

    __jit_ignored_attributes__ = ["merges", "triples", "whole"]  # noqa: RUF012

    def __init__(self, rules: Rules, tables: merges.Merges, triples: np.ndarray, whole: Mapping[bytes, int]) -> None:
        super().__init__(tables.byte_ids)
        self.merges, self.triples, self.whole = tables, triples, whole
        self.digits = Splitter(rules.digits) if rules.digits else None
        self.pattern = Pattern(rules.pattern)
        self.add_prefix_space, self.ignore_merges = rules.add_prefix_space, rules.ignore_merges
        self.drops_bytes = bool((tables.byte_ids == merges.DROPPED).any())

    def __prepare_scriptable__(self) -> "BPE":
        """Build what only the definition needs, which would double the time to open a tokenizer."""
        if "lookup" not in self._modules:
            with torch.device("cpu"):
                self.merger = Merger(self.merges, self.triples, list(self.whole))
                self.lookup = Lookup(build_lexicon(self.whole if self.ignore_merges else self._reproducible()))
        return self

    def _reproducible(self) -> dict[bytes, int]:
        """The tokens that the merges arrive at from their bytes. Only those may be taken whole."""
        data, offsets = map(torch.from_numpy, join_bytes(list(self.whole)))
        ids, starts = self.merger(data.long(), marks(offsets, len(data) + 1)[:-1])
        first = offsets_of(marks(starts, len(data)))[offsets]
        same = (first.diff() == 1) & (
            extend(ids, 0, 1)[first[:-1]] == torch.tensor(list(self.whole.values()), dtype=torch.int64)
        )
        return {
            spelling: self.whole[spelling] for spelling, kept in zip(self.whole, same.tolist(), strict=True) if kept
        }

    def forward(self, text: Ragged) -> stage.Tokens:
        if not torch.jit.is_scripting():
            self.__prepare_scriptable__()
        rows = arange_like(text.offsets)
        if self.digits is not None:
            starts, _, rows = self.digits(text)
            text = Ragged(text.values, extend(starts, 0, 1, text.values.size(0)))
        sources = arange_like(text.values)
        if self.add_prefix_space:
            text, sources = _with_prefix_space(text)
        ids, offsets, firsts, lasts, opens_word = self._tokens(text.values, self.pattern(text))
        return stage.Tokens(ids, offsets[rows], sources[firsts], sources[lasts], opens_word)

    def _tokens(self, values: Tensor, pieces: Pieces) -> stage.Tokens:
        starts, ends, offsets = pieces
        whole = self.lookup(chunks_at_each_byte(values), starts, ends - starts)
        hard = positions(whole == stage.UNKNOWN)
        owners, ranks, _ = expand((ends - starts)[hard])
        at = starts[hard][owners] + ranks
        data, first_at, last_at = values[at].long(), at, at
        if self.drops_bytes:  # then their neighbours meet
            kept = self.tables_beside(values)[0][data] != merges.DROPPED
            first, last = _closed_up(data, ranks, kept)
            data, owners, first_at, last_at = data[kept], owners[kept], at[first], at[last]
        ids, firsts = self.merger(data, owners != extend(owners, 1, 0, -1)[:-1])

        counts = sum_into(torch.ones_like(ids), hard[owners[firsts]], starts.size(0))
        words, ranks, token_offsets = expand(counts.clamp(min=1))
        slots = positions(counts[words] > 0)
        return stage.Tokens(
            ids=whole[words].scatter(0, slots, ids),
            offsets=token_offsets[offsets],
            firsts=starts[words].scatter(0, slots, first_at[firsts]),
            lasts=(ends[words] - 1).scatter(0, slots, last_at[extend(firsts, 0, 1, data.size(0))[1:] - 1]),
            opens_word=ranks == 0,
        )


def _closed_up(data: Tensor, ranks: Tensor, kept: Tensor) -> tuple[Tensor, Tensor]:
    """The first and last byte that the reference takes each kept one for, as it slides them to their piece's start.

    It measures in the vocabulary's spelling, where a byte that is not printable ASCII takes two.
    """
    widths = 1 + ((data <= 0x20) | (data >= 0x7F)).long()
    covering, _, before = expand(widths)
    dropped = offsets_of(widths * (~kept).long())[:-1]
    places = (before[:-1] - dropped + dropped[arange_like(ranks) - ranks])[kept]
    return covering[places], covering[places + widths[kept] - 1]


def _with_prefix_space(text: Ragged) -> tuple[Ragged, Tensor]:
    """Also returns the position of the byte that each one stands for."""
    values = text.values
    doubled = marks(text.offsets, values.size(0) + 1)[:-1] & (values != 0x20)
    sources, ranks, offsets = expand(1 + doubled.long())
    return Ragged(torch.where(doubled[sources] & (ranks == 0), 0x20, values[sources]), offsets[text.offsets]), sources
