"""BPE, and its stage for pieces that are read as bytes. `character_pairs.py` has the one for characters."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from torch import Tensor

from tokenpipe.core.indexing import arange_like, expand, extend, offsets_of
from tokenpipe.stages.models.character_pairs import CharacterPairs, GrowingCharacterPairs
from tokenpipe.stages.models.merger import Merger
from tokenpipe.stages.models.sampling import DroppingMerger, Sampling
from tokenpipe.stages.models.subwords import Subwords, SubwordStage
from tokenpipe.stages.stage import Model, Stage
from tokenpipe.stages.vocabulary import Vocabulary
from tokenpipe.tables import letters, merges
from tokenpipe.tables.lexicon import Lexicon, build_lexicon, lexicon_of, strings_of
from tokenpipe.tables.merges import MergesById
from tokenpipe.vocab.vocab import tokens_of


@dataclass(frozen=True)
class BPE(Model):
    merges: Sequence[merges.Merge]
    ignore_merges: bool = False  # for a piece that is a token
    reads_bytes: bool = True  # then none of the settings below is used
    byte_fallback: bool = False
    fuse_unk: bool = False
    continuing_subword_prefix: str = ""
    end_of_word_suffix: str = ""
    dropout: float = 0.0

    def stage(self, vocabulary: Vocabulary) -> Stage:
        listed = self._by_id(vocabulary)
        missing_id = merges.DROPPED if vocabulary.on_unknown == "drop" else vocabulary.unknown_id
        if self.reads_bytes:
            spelled, is_spelled = merges.unspelled(vocabulary.spellings)
            found = np.flatnonzero(is_spelled & vocabulary.in_model)
            byte_ids, single = np.full(256, missing_id, np.int32), found[spelled.sizes[found] == 1]
            byte_ids[spelled.data[spelled.offsets[single]]] = single
            lexicon = lexicon_of(spelled.data, spelled.offsets[found], spelled.sizes[found], found)
            return BytePairs(byte_ids, listed, lexicon, self.ignore_merges)

        ids = vocabulary.model_ids
        prefix, suffix = self.continuing_subword_prefix, self.end_of_word_suffix
        settings = prefix, suffix, self.byte_fallback, missing_id, self.fuse_unk
        alphabet = letters.build_letters(ids, listed.triples, *settings)
        ending = "" if self.ignore_merges else suffix
        whole = {token.removesuffix(ending).encode(): ids[token] for token in ids if token.endswith(ending)}
        kind = GrowingCharacterPairs if letters.spells_affixes(alphabet) else CharacterPairs
        return kind(alphabet, listed, build_lexicon(whole), self.ignore_merges)

    def sampler(self, stage: Any) -> Stage | None:
        if self.dropout == 0:
            return None
        kind = {BytePairs: SampledBytePairs, CharacterPairs: SampledCharacterPairs}.get(
            type(stage), SampledGrowingPairs
        )
        sampler = kind(stage.byte_ids if self.reads_bytes else stage.letters, stage.listed, stage.whole, False)
        sampler.dropout = self.dropout
        return sampler

    def _by_id(self, vocabulary: Vocabulary) -> MergesById:
        known, prefix, packed = self.merges, self.continuing_subword_prefix, tokens_of(vocabulary.vocab).packed
        is_plain = not prefix and len(vocabulary.vocab) < merges.NO_MERGE
        if is_plain and isinstance(known, MergesById) and known.tokens is packed:
            in_model = vocabulary.in_model
            if in_model[: len(packed)].all() or in_model[known.triples].all():
                return known
        return MergesById(vocabulary.spellings, merges.merge_ids(vocabulary.model_ids, known, prefix))

    def meets_unknown(self, vocabulary: Vocabulary) -> bool:
        if self.reads_bytes:
            return None in map(vocabulary.model_id, merges.byte_alphabet())
        return bool((letters.fallback_ids(vocabulary.model_ids, self.byte_fallback) < 0).any())


class BytePairs(SubwordStage):
    __jit_ignored_attributes__ = ["byte_ids", "listed", "merges", "whole"]  # noqa: RUF012

    def __init__(self, byte_ids: np.ndarray, listed: MergesById, whole: Lexicon, ignore_merges: bool) -> None:
        super().__init__(whole, ignore_merges, byte_ids)
        self.byte_ids, self.listed, self.merges = byte_ids, listed, listed.table
        self.drops_bytes = bool((byte_ids == merges.DROPPED).any())

    def prepare(self) -> None:
        self.merger = Merger(self.merges, self.listed.triples, merges.build_reach(*strings_of(self.whole), 256))

    def split(self, values: Tensor, starts: Tensor, sizes: Tensor) -> Subwords:
        byte_ids = self.tables_on_device(values)[0]
        pieces, ranks, _ = expand(sizes)
        at = starts[pieces] + ranks
        data, first_at, last_at = values[at].long(), at, at
        if self.drops_bytes:  # then their neighbours meet
            kept = byte_ids[data] != merges.DROPPED
            first, last = _closed_up(data, ranks, kept)
            data, pieces, first_at, last_at = data[kept], pieces[kept], at[first], at[last]
        ids, firsts = self.merger(byte_ids[data].long(), data, pieces != extend(pieces, 1, 0, -1)[:-1])
        lasts = extend(firsts, 0, 1, data.size(0))[1:] - 1
        return Subwords(ids, pieces[firsts], first_at[firsts], last_at[lasts])


class _Dropping(Sampling):
    if TYPE_CHECKING:  # TorchScript reads the annotations that exist at run time
        merger: Any

    def prepare(self: Any) -> None:
        self.merger = DroppingMerger(self.merges, self.dropout)


class SampledBytePairs(_Dropping, BytePairs):
    pass


class SampledCharacterPairs(_Dropping, CharacterPairs):
    pass


class SampledGrowingPairs(_Dropping, GrowingCharacterPairs):
    pass


def _closed_up(data: Tensor, ranks: Tensor, kept: Tensor) -> tuple[Tensor, Tensor]:
    """The first and last byte that the reference takes each kept one for, as it slides them to their piece's start.

    It measures in the vocabulary's spelling, where a byte that is not printable ASCII takes two.
    """
    widths = 1 + ((data <= 0x20) | (data >= 0x7F)).long()
    covering, _, before = expand(widths)
    dropped = offsets_of(widths * (~kept).long())[:-1]
    places = (before[:-1] - dropped + dropped[arange_like(ranks) - ranks])[kept]
    return covering[places], covering[places + widths[kept] - 1]
