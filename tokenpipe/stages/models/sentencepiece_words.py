"""SentencePiece's word model: each piece is one token, and unknown ones become their bytes or else are fused."""

from dataclasses import dataclass

import numpy as np
import torch

from tokenpipe.core import ids
from tokenpipe.core.indexing import expand, extend, marks, max_into, offsets_of, positions
from tokenpipe.stages.lookup import Lookup, chunks_at_each_byte
from tokenpipe.stages.segments import Segments
from tokenpipe.stages.stage import Model, Stage, Tokens, only_ids
from tokenpipe.stages.vocabulary import Vocabulary
from tokenpipe.tables.letters import fallback_ids
from tokenpipe.tables.lexicon import Lexicon


@dataclass(frozen=True)
class SentencePieceWords(Model):
    byte_fallback: bool = False

    def stage(self, vocabulary: Vocabulary) -> Stage:
        byte_ids = fallback_ids(vocabulary.model_ids, self.byte_fallback)
        if self.byte_fallback and (byte_ids < 0).any():
            raise ValueError("Words with byte_fallback need a token for each byte, from <0x00> to <0xFF>.")
        return WordsWithFallback(vocabulary.lexicon, vocabulary.unknown_id, byte_ids)


class WordsWithFallback(Stage):
    __jit_ignored_attributes__ = ["byte_ids"]  # noqa: RUF012

    def __init__(self, lexicon: Lexicon, unknown_id: int, byte_ids: np.ndarray) -> None:
        super().__init__(byte_ids)
        self.byte_ids = byte_ids
        self.lookup, self.unknown_id, self.has_bytes = Lookup(lexicon), unknown_id, bool(byte_ids[0] >= 0)

    def forward(self, segments: Segments) -> Tokens:
        present = segments.ends > segments.starts
        words, before = positions(present), offsets_of(present)
        values, starts, ends = segments.values, segments.starts[words], segments.ends[words]
        found = self.lookup(chunks_at_each_byte(values), starts, ends - starts).long()
        unknown = found == ids.UNKNOWN
        if self.has_bytes:
            sources, ranks, offsets = expand(torch.where(unknown, ends - starts, 1))
            firsts, is_byte = starts[sources] + ranks, unknown[sources]
            found = torch.where(is_byte, self.tables_on_device(values)[0][values[firsts].long()].long(), found[sources])
            lasts, opens = torch.where(is_byte, firsts, ends[sources] - 1), ranks == 0
        else:
            follows_anchor = marks(before[segments.anchors], words.size(0) + 1)[:-1]
            kept = ~(unknown & extend(unknown, 1, 0)[:-1]) | follows_anchor
            sources, offsets = positions(kept), offsets_of(kept)
            found, opens = torch.where(unknown, self.unknown_id, found)[sources], kept[sources]
            firsts, lasts = starts[sources], max_into(ends - 1, offsets[1:] - 1, sources.size(0), 0)
        if segments.origins is None:
            return only_ids(found, offsets[before])
        return Tokens(found, offsets[before], firsts, lasts, opens)
