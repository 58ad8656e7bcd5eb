"""The model that covers a word with the longest tokens from the left, or gives it up as unknown.

Most words are one token, and cost one lookup. In the others, the longest token is found at every character
at once, and the chain of those from the word's start is followed by doubling.
"""

import torch
from torch import Tensor, nn

from tokenpipe.ops import stage, utf8
from tokenpipe.ops.indexing import expand, positions, reachable, sum_into
from tokenpipe.ops.lookup import LongestMatch, chunks_at_each_byte
from tokenpipe.ops.splitter import Splitter
from tokenpipe.ragged import Ragged
from tokenpipe.tables.classes import Classes
from tokenpipe.tables.prefixes import Prefixes


class WordPiece(nn.Module):
    def __init__(
        self, classes: Classes, first: Prefixes, later: Prefixes, most_characters: int, unknown_id: int
    ) -> None:
        super().__init__()
        self.splitter = Splitter(classes)
        self.first, self.later = LongestMatch(first), LongestMatch(later)
        self.most_characters = most_characters
        self.unknown_id = unknown_id

    def forward(self, text: Ragged) -> stage.Tokens:
        starts, ends, offsets = self.splitter(text)
        chunks, characters = chunks_at_each_byte(text.values), utf8.character_numbers(text.values)
        allowed = characters[ends] - characters[starts] <= self.most_characters
        whole = self.first.lookup(chunks, starts, (ends - starts) * allowed)
        hard = positions(allowed & (whole == stage.UNKNOWN))
        piece_ids, piece_starts, piece_ends, owners = self._cover(text.values, chunks, starts[hard], ends[hard])

        piece_counts = sum_into(torch.ones_like(owners), hard[owners], starts.size(0))
        words, ranks, token_offsets = expand(piece_counts.clamp(min=1))
        slots = positions(piece_counts[words] > 0)
        return stage.Tokens(
            ids=torch.where(whole == stage.UNKNOWN, self.unknown_id, whole)[words].scatter(0, slots, piece_ids),
            offsets=token_offsets[offsets],
            firsts=starts[words].scatter(0, slots, piece_starts),
            lasts=ends[words].scatter(0, slots, piece_ends) - 1,
            opens_word=ranks == 0,
        )

    def _cover(
        self, values: Tensor, chunks: Tensor, starts: Tensor, ends: Tensor
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The id, span and word of each piece of those words that can be covered."""
        words, ranks, word_offsets = expand(ends - starts)
        at, heads = starts[words] + ranks, word_offsets[:-1]
        room = ends[words] - at
        ids, sizes = self.later(chunks, at, room * ((ranks > 0) & utf8.opens_character(values[at])))
        first_ids, first_sizes = self.first(chunks, starts, ends - starts)
        ids, sizes = ids.scatter(0, heads, first_ids), sizes.scatter(0, heads, first_sizes)

        following = torch.where((sizes == 0) | (sizes == room), at.size(0), word_offsets[words] + ranks + sizes)
        chosen = reachable(following, ranks == 0)
        stuck = sum_into((chosen & (sizes == 0)).long(), words, starts.size(0)) > 0
        kept = positions(chosen & ~stuck[words])
        return ids[kept], at[kept], at[kept] + sizes[kept], words[kept]
