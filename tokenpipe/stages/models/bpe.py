"""BPE, and its stage for pieces that are read as bytes. `character_pairs.py` has the one for characters."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from tokenpipe.core.indexing import arange_like, expand, extend, offsets_of
from tokenpipe.core.ragged import join_bytes
from tokenpipe.stages.models.character_pairs import CharacterPairs, GrowingCharacterPairs
from tokenpipe.stages.models.merger import Merger
from tokenpipe.stages.models.subwords import Subwords, SubwordStage
from tokenpipe.stages.stage import Model, Stage
from tokenpipe.stages.vocabulary import Vocabulary
from tokenpipe.tables import letters, merges


@dataclass(frozen=True)
class BPE(Model):
    merges: Sequence[merges.Merge]
    ignore_merges: bool = False  # for a piece that is a token
    reads_bytes: bool = True  # then none of the settings below is used
    byte_fallback: bool = False
    fuse_unk: bool = False
    continuing_subword_prefix: str = ""
    end_of_word_suffix: str = ""

    def stage(self, vocabulary: Vocabulary) -> Stage:
        ids = vocabulary.model_ids
        triples = merges.merge_ids(ids, self.merges, self.continuing_subword_prefix)
        missing_id = merges.DROPPED if vocabulary.on_unknown == "drop" else vocabulary.unknown_id
        if self.reads_bytes:
            spellings = vocabulary.token_bytes
            whole = {spelling: token_id for token_id in ids.values() if (spelling := spellings[token_id])}
            byte_ids = np.array([ids.get(char, missing_id) for char in merges.byte_alphabet()], np.int32)
            return BytePairs(byte_ids, triples, whole, self.ignore_merges)

        prefix, suffix = self.continuing_subword_prefix, self.end_of_word_suffix
        alphabet = letters.build_letters(ids, triples, prefix, suffix, self.byte_fallback, missing_id, self.fuse_unk)
        ending = "" if self.ignore_merges else suffix
        whole = {token.removesuffix(ending).encode(): ids[token] for token in ids if token.endswith(ending)}
        whole.pop(b"", None)
        kind = GrowingCharacterPairs if letters.spells_affixes(alphabet) else CharacterPairs
        return kind(alphabet, triples, whole, self.ignore_merges)

    def meets_unknown(self, vocabulary: Vocabulary) -> bool:
        if self.reads_bytes:
            return any(char not in vocabulary.model_ids for char in merges.byte_alphabet())
        return bool((letters.fallback_ids(vocabulary.model_ids, self.byte_fallback) < 0).any())


class BytePairs(SubwordStage):
    __jit_ignored_attributes__ = ["byte_ids", "merges", "triples", "whole"]  # noqa: RUF012

    def __init__(
        self, byte_ids: np.ndarray, triples: np.ndarray, whole: Mapping[bytes, int], ignore_merges: bool
    ) -> None:
        super().__init__(whole, ignore_merges, byte_ids)
        self.byte_ids, self.merges, self.triples = byte_ids, merges.build_merges(triples), triples
        self.drops_bytes = bool((byte_ids == merges.DROPPED).any())

    def prepare(self) -> None:
        self.merger = Merger(self.merges, self.triples, merges.build_reach(*join_bytes(list(self.whole)), 256))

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


def _closed_up(data: Tensor, ranks: Tensor, kept: Tensor) -> tuple[Tensor, Tensor]:
    """The first and last byte that the reference takes each kept one for, as it slides them to their piece's start.

    It measures in the vocabulary's spelling, where a byte that is not printable ASCII takes two.
    """
    widths = 1 + ((data <= 0x20) | (data >= 0x7F)).long()
    covering, _, before = expand(widths)
    dropped = offsets_of(widths * (~kept).long())[:-1]
    places = (before[:-1] - dropped + dropped[arange_like(ranks) - ranks])[kept]
    return covering[places], covering[places + widths[kept] - 1]
