"""N-grams of words, in torchtext's order and spelling: a row's words, then each two with a space between, and so on.

A stage writes them out as pieces of their own, so that they are counted, looked up and aligned as words are.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from tokenpipe.core import ids
from tokenpipe.core.indexing import arange_like, expand, extend, offsets_of, positions, row_indices
from tokenpipe.core.ragged import Ragged
from tokenpipe.stages.lookup import chunks_at_each_byte, hashes_of
from tokenpipe.stages.models.word_level import WordLevel, WordLookup
from tokenpipe.stages.segments import Segments, rewritten
from tokenpipe.stages.stage import Stage, Tokens
from tokenpipe.stages.vocabulary import Vocabulary
from tokenpipe.tables.lexicon import Lexicon

LONGEST_NGRAM = 16


@dataclass(frozen=True)
class Ngrams(WordLevel):
    longest: int = 2  # in words

    @property
    def keeps_order(self) -> bool:
        return False

    def own_stages(self) -> list[Stage]:
        return [NgramWriter(self.longest)]

    def stage(self, vocabulary: Vocabulary) -> Stage:
        return NgramLookup(vocabulary.lexicon, vocabulary.unknown_id, len(vocabulary.vocab), vocabulary.buckets)


class NgramWriter(Stage):
    """An added token keeps its place among the words, and is in no n-gram."""

    reads_whole_rows = True

    def __init__(self, longest: int) -> None:
        super().__init__()
        self.longest = longest

    def forward(self, segments: Segments) -> Segments:
        is_word, settled = segments.ends > segments.starts, segments.settled
        starts, ends, anchors = segments.starts[is_word], segments.ends[is_word], offsets_of(is_word)[segments.anchors]
        kinds = torch.full_like(anchors, ids.ROW) if settled is None else settled.ids
        rows, runs = anchors[kinds == ids.ROW], row_indices(anchors[kinds != ids.NO_TOKEN], starts.size(0))
        firsts, lasts, offsets = self._ngrams(rows, runs)

        # Each n-gram is a span of the words, once each of these has a space after it.
        words, ranks, bounds = expand(ends - starts + 1)
        is_space = ranks == (ends - starts)[words]
        spaced = starts[words] + ranks - is_space.long()
        ngrams, ranks, new_bounds = expand(bounds[lasts + 1] - 1 - bounds[firsts])
        at = bounds[firsts][ngrams] + ranks
        values = segments.values[spaced[at]].masked_fill(is_space[at], 0x20)
        text = rewritten(segments, Ragged(values, new_bounds), spaced[at])
        anchors = anchors + (offsets - rows)[(kinds == ids.ROW).cumsum(0) - 1]
        return Segments(values, text.starts, text.ends, anchors, settled, text.origins, text.row_starts, False)

    def _ngrams(self, rows: Tensor, runs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The first and the last word of each, and the offsets of each row's. It lies within one of the `runs`."""
        begins = [runs == extend(runs, 0, more, -1)[more:] for more in range(self.longest)]
        before = [offsets_of(each)[rows] for each in begins]
        offsets = torch.stack(before).sum(0)
        firsts = torch.cat([positions(each) for each in begins])
        lasts = torch.cat([positions(each) + more for more, each in enumerate(begins)])
        row_of_word, ahead, places = row_indices(rows, runs.size(0)), offsets[:-1], [firsts[:0]]
        for more, each in enumerate(begins):
            own_rows = row_of_word[positions(each)]
            places.append(arange_like(own_rows) + (ahead - before[more][:-1])[own_rows])
            ahead = ahead + before[more][1:] - before[more][:-1]
        order = torch.cat(places)
        return firsts.scatter(0, order, firsts), lasts.scatter(0, order, lasts), offsets


class NgramLookup(WordLookup):
    """An n-gram that the vocabulary lacks gets one of the `buckets` ids from `first_bucket` on, if there are any."""

    def __init__(self, lexicon: Lexicon, unknown_id: int, first_bucket: int, buckets: int) -> None:
        super().__init__(lexicon, unknown_id)
        self.first_bucket, self.buckets = first_bucket, buckets

    def forward(self, segments: Segments) -> Tokens:
        starts, ends, chunks = segments.starts, segments.ends, chunks_at_each_byte(segments.values)
        found = self.lookup(chunks, starts, ends - starts)
        if self.buckets > 0:
            spaces, hashes = offsets_of(segments.values == 0x20), hashes_of(chunks, starts, ends - starts)
            bucket = ((hashes >> 32) & 0x7FFFFFFF) % torch.full_like(hashes, self.buckets)
            found = torch.where((found < 0) & (spaces[ends] > spaces[starts]), self.first_bucket + bucket, found)
        found = torch.where(found < 0, self.unknown_id, found)
        offsets = torch.arange(starts.size(0) + 1, device=starts.device)
        return Tokens(found, offsets, starts, ends - 1, torch.ones_like(found, dtype=torch.bool))
