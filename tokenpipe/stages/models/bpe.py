"""The model of byte-level BPE: look pieces up whole, and merge the bytes of the rest."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from tokenpipe.core.indexing import arange_like, expand, extend, marks, offsets_of, positions
from tokenpipe.core.ragged import join_bytes
from tokenpipe.stages.lookup import Lookup, chunks_at_each_byte
from tokenpipe.stages.models.merger import Merger
from tokenpipe.stages.models.subwords import combine
from tokenpipe.stages.segments import Segments
from tokenpipe.stages.stage import Model, Stage, Tokens
from tokenpipe.stages.vocabulary import Vocabulary
from tokenpipe.tables import merges
from tokenpipe.tables.lexicon import build_lexicon


@dataclass(frozen=True)
class BPE(Model):
    merges: Sequence[str]  # each two tokens with a space between
    ignore_merges: bool = False  # for a piece that is a token
    reads_bytes: bool = True
    byte_fallback: bool = False
    fuse_unk: bool = False
    continuing_subword_prefix: str = ""
    end_of_word_suffix: str = ""

    def stage(self, vocabulary: Vocabulary) -> Stage:
        ids = vocabulary.model_ids
        triples = merges.merge_ids(ids, self.merges)
        missing_id = merges.DROPPED if vocabulary.on_unknown == "drop" else vocabulary.unknown_id
        whole = {
            spelling: ids[token]
            for token, spelling in zip(vocabulary.tokens, vocabulary.token_bytes, strict=True)
            if spelling and token in ids
        }
        return BytePairs(merges.build_merges(ids, triples, missing_id), triples, whole, self.ignore_merges)

    def meets_unknown(self, vocabulary: Vocabulary) -> bool:
        return any(char not in vocabulary.model_ids for char in merges.byte_alphabet())


class BytePairs(Stage):
    """`whole` maps the bytes of each token that a piece can be to its id."""

    __jit_ignored_attributes__ = ["merges", "triples", "whole"]  # noqa: RUF012

    def __init__(
        self, tables: merges.Merges, triples: np.ndarray, whole: Mapping[bytes, int], ignore_merges: bool
    ) -> None:
        super().__init__(tables.byte_ids)
        self.merges, self.triples, self.whole, self.ignore_merges = tables, triples, whole, ignore_merges
        self.drops_bytes = bool((tables.byte_ids == merges.DROPPED).any())

    def __prepare_scriptable__(self) -> "BytePairs":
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

    def forward(self, segments: Segments) -> Tokens:
        if not torch.jit.is_scripting():
            self.__prepare_scriptable__()
        values, starts, sizes = segments.values, segments.starts, segments.ends - segments.starts
        whole = self.lookup(chunks_at_each_byte(values), starts, sizes)
        hard = positions(whole < 0)
        pieces, ranks, _ = expand(sizes[hard])
        at = starts[hard][pieces] + ranks
        data, first_at, last_at = values[at].long(), at, at
        if self.drops_bytes:  # then their neighbours meet
            kept = self.tables_on_device(values)[0][data] != merges.DROPPED
            first, last = _closed_up(data, ranks, kept)
            data, pieces, first_at, last_at = data[kept], pieces[kept], at[first], at[last]
        ids, firsts = self.merger(data, pieces != extend(pieces, 1, 0, -1)[:-1])
        lasts = extend(firsts, 0, 1, data.size(0))[1:] - 1
        with_spans = segments.origins is not None
        return combine(segments, whole, ids, hard[pieces[firsts]], first_at[firsts], last_at[lasts], with_spans)


def _closed_up(data: Tensor, ranks: Tensor, kept: Tensor) -> tuple[Tensor, Tensor]:
    """The first and last byte that the reference takes each kept one for, as it slides them to their piece's start.

    It measures in the vocabulary's spelling, where a byte that is not printable ASCII takes two.
    """
    widths = 1 + ((data <= 0x20) | (data >= 0x7F)).long()
    covering, _, before = expand(widths)
    dropped = offsets_of(widths * (~kept).long())[:-1]
    places = (before[:-1] - dropped + dropped[arange_like(ranks) - ranks])[kept]
    return covering[places], covering[places + widths[kept] - 1]
