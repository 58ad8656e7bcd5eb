"""`trim_offsets` of Hugging Face's tokenizers: a token's span leaves out the spaces at its ends."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tokenpipe.core import utf8
from tokenpipe.core.indexing import run_bounds
from tokenpipe.stages.stage import Stage
from tokenpipe.stages.vocabulary import Vocabulary
from tokenpipe.tables import literals

SPACES = "Ġ \t\n\r"  # the first is how a byte-level vocabulary spells a space


class Trims(NamedTuple):
    leading: np.ndarray  # for each id, the spaces that its spelling begins with
    trailing: np.ndarray
    is_added: np.ndarray
    neighbours: np.ndarray


class Trimmer(Stage):
    """`keeps_prefix` leaves one space at the start of a row, which the tokenizer may have added itself."""

    def __init__(self, vocabulary: Vocabulary, keeps_prefix: bool) -> None:
        spelled = [token or "" for token in vocabulary.tokens]
        leading = np.array([len(token) - len(token.lstrip(SPACES)) for token in spelled], np.int64)
        trailing = np.array([len(token) - len(token.rstrip(SPACES)) for token in spelled], np.int64)
        is_added = np.zeros(len(spelled), bool)
        is_added[[vocabulary.vocab[token.content] for token in vocabulary.added_tokens]] = True
        trims = Trims(leading, trailing, is_added, literals.neighbours())
        super().__init__(*trims)
        self.trims, self.keeps_prefix = trims, keeps_prefix

    def forward(self, values: Tensor, ids: Tensor, starts: Tensor, ends: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Spans are in characters of the whole text, and `rows` says where each token's row starts."""
        leading, trailing, is_added, neighbours = self.tables_on_device(values)
        # An added token may have taken any whitespace around it, so for those count in the text.
        space = utf8.per_byte(neighbours, values)[utf8.opens_character(values)] == literals.SPACE
        run_starts, run_ends = run_bounds(space, torch.zeros_like(space))
        before = torch.where(
            is_added[ids], (torch.minimum(run_ends[starts], ends) - starts) * space[starts], leading[ids]
        )
        after = torch.where(
            is_added[ids], (ends - torch.maximum(run_starts[ends - 1], starts)) * space[ends - 1], trailing[ids]
        )
        if self.keeps_prefix:
            before = torch.where((starts == rows) & (before == 1), 0, before)
        starts = torch.minimum(starts + before, ends)
        return starts, torch.where(ends - rows >= after, torch.maximum(ends - after, starts), ends)
