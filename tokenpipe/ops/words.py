"""The model that takes each piece as one token."""

import torch
from torch import nn

from tokenpipe.ops import stage
from tokenpipe.ops.lookup import Lookup, chunks_at_each_byte
from tokenpipe.ops.splitter import Splitter
from tokenpipe.ragged import Ragged
from tokenpipe.tables.classes import Classes
from tokenpipe.tables.lexicon import Lexicon


class Words(nn.Module):
    def __init__(self, classes: Classes, lexicon: Lexicon, unknown_id: int) -> None:
        super().__init__()
        self.splitter = Splitter(classes)
        self.lookup = Lookup(lexicon)
        self.unknown_id = unknown_id

    def forward(self, text: Ragged) -> stage.Tokens:
        starts, ends, offsets = self.splitter(text)
        ids = self.lookup(chunks_at_each_byte(text.values), starts, ends - starts)
        ids = torch.where(ids == stage.UNKNOWN, self.unknown_id, ids)
        return stage.Tokens(ids, offsets, starts, ends - 1, torch.ones_like(ids, dtype=torch.bool))
