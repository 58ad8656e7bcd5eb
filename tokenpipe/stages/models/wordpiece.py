"""The model that covers a word with the longest tokens from the left, or gives it up as unknown.

Most words are one token, and cost one lookup. In the others, the longest token is found at every character
at once, and the chain of those from the word's start is followed by doubling.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from tokenpipe.core import utf8
from tokenpipe.core.control_flow import unless_empty
from tokenpipe.core.indexing import expand, positions, reachable, sum_into
from tokenpipe.core.tracing import is_traced, surely_none
from tokenpipe.stages.lookup import LongestMatch, chunks_at_each_byte
from tokenpipe.stages.models.subwords import combine
from tokenpipe.stages.segments import Segments
from tokenpipe.stages.stage import Model, Stage, Tokens
from tokenpipe.stages.vocabulary import Vocabulary
from tokenpipe.tables.lexicon import build_lexicon
from tokenpipe.tables.prefixes import Prefixes, build_prefixes


@dataclass(frozen=True)
class WordPiece(Model):
    continuing_subword_prefix: str = "##"
    max_input_chars_per_word: int = 100

    def stage(self, vocabulary: Vocabulary) -> Stage:
        return self.pieces_of(vocabulary.findable_ids(), vocabulary.unknown_id)

    def pieces_of(self, ids: Mapping[str, int], unknown_id: int) -> "LongestPieces":
        prefix = self.continuing_subword_prefix.encode()
        first = {token.encode(): token_id for token, token_id in ids.items()}
        later = {token[len(prefix) :]: token_id for token, token_id in first.items() if token.startswith(prefix)}
        opening, continuing = (build_prefixes(build_lexicon(pieces)) for pieces in [first, later])
        return LongestPieces(opening, continuing, self.max_input_chars_per_word, unknown_id)


class LongestPieces(Stage):
    def __init__(self, first: Prefixes, later: Prefixes, most_characters: int, unknown_id: int) -> None:
        super().__init__()
        self.first, self.later = LongestMatch(first), LongestMatch(later)
        self.most_characters = most_characters
        self.unknown_id = unknown_id

    def forward(self, segments: Segments) -> Tokens:
        return self.tokens(segments, segments.origins is not None)

    def tokens(self, segments: Segments, with_spans: bool) -> Tokens:
        values, starts, ends = segments.values, segments.starts, segments.ends
        chunks, sizes = chunks_at_each_byte(values), ends - starts
        if not surely_none(positions(sizes > self.most_characters)):
            characters = utf8.character_numbers(values)
            sizes = sizes * (characters[ends] - characters[starts] <= self.most_characters)
        whole = self.first.lookup(chunks, starts, sizes)
        hard = positions((sizes > 0) & (whole < 0))
        ids, piece_starts, piece_ends, words = self._cover_if_any(values, chunks, starts[hard], ends[hard])
        whole = torch.where(whole < 0, self.unknown_id, whole)
        return combine(segments, whole, ids, hard[words], piece_starts, piece_ends - 1, with_spans)

    def _cover_if_any(
        self, values: Tensor, chunks: Tensor, starts: Tensor, ends: Tensor
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        if not torch.jit.is_scripting():  # noqa: SIM102
            if is_traced():
                return unless_empty(starts, self._cover, values, chunks, starts, ends)
        return (starts, starts, starts, starts) if surely_none(starts) else self._cover(values, chunks, starts, ends)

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
