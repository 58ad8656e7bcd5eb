"""The model that takes each piece as one token."""

import torch

from tokenpipe.core import ids
from tokenpipe.core.indexing import offsets_of, positions
from tokenpipe.stages.lookup import Lookup, chunks_at_each_byte
from tokenpipe.stages.segments import Segments
from tokenpipe.stages.stage import Model, Stage, Tokens, only_ids
from tokenpipe.stages.vocabulary import Vocabulary
from tokenpipe.tables.lexicon import Lexicon


class WordLevel(Model):
    def stage(self, vocabulary: Vocabulary) -> Stage:
        return WordLookup(vocabulary.lexicon, vocabulary.unknown_id)


class WordLookup(Stage):
    def __init__(self, lexicon: Lexicon, unknown_id: int) -> None:
        super().__init__()
        self.lookup = Lookup(lexicon)
        self.unknown_id = unknown_id

    def forward(self, segments: Segments) -> Tokens:
        starts, sizes = segments.starts, segments.ends - segments.starts
        offsets = torch.arange(starts.size(0) + 1, device=starts.device)
        if segments.may_be_empty:
            words, offsets = positions(sizes > 0), offsets_of(sizes > 0)
            starts, sizes = starts[words], sizes[words]
        found = self.lookup(chunks_at_each_byte(segments.values), starts, sizes)
        found = torch.where(found == ids.UNKNOWN, self.unknown_id, found)
        if segments.origins is None:
            return only_ids(found, offsets)
        return Tokens(found, offsets, starts, starts + sizes - 1, torch.ones_like(found, dtype=torch.bool))
