"""Normalizers that apply a SentencePiece model's rules. `sentencepiece` and `tokenizers` do that differently."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from tokenpipe.core import utf8
from tokenpipe.core.indexing import arange_like, expand, extend, marks, offsets_of, positions, reachable, row_indices
from tokenpipe.core.ragged import Ragged
from tokenpipe.core.tracing import surely_none
from tokenpipe.stages.lookup import LongestMatch, chunks_at_each_byte
from tokenpipe.stages.normalizers.clusters import opens_cluster
from tokenpipe.stages.normalizers.edits import Edits, edited, sources_by_weight, weights_after
from tokenpipe.stages.segments import Segments, rewritten, text_of
from tokenpipe.stages.stage import Stage, Step
from tokenpipe.tables import precompiled
from tokenpipe.tables.graphemes import grapheme_kinds
from tokenpipe.tables.lexicon import build_lexicon
from tokenpipe.tables.prefixes import build_prefixes


@dataclass(frozen=True)
class Precompiled(Step):
    precompiled_charsmap: str  # base64

    def stages(self) -> list[Stage]:
        return [ClusterRewriter(precompiled.read_rules(self.precompiled_charsmap))]


@dataclass(frozen=True)
class SentencePieceCharsmap(Step):
    """As `sentencepiece`, which leaves a model's user-defined symbols as they are. Spaces are left to later steps."""

    precompiled_charsmap: str  # base64; empty for no rules
    user_symbols: Sequence[str] = ()

    def __post_init__(self) -> None:
        if isinstance(self.user_symbols, str) or not all(isinstance(each, str) and each for each in self.user_symbols):
            raise TypeError(
                f"user_symbols must be a list of strings that are not empty, not {self.user_symbols!r:.60}."
            )

    def stages(self) -> list[Stage]:
        if not self.precompiled_charsmap:
            return []
        rules = precompiled.read_rules(self.precompiled_charsmap, tuple(self.user_symbols))
        return [LongestRewriter(rules, self.user_symbols)]


class RuleFinder(Stage):
    """Finds the longest key at a position, or else the shortest."""

    def __init__(self, rules: precompiled.Rules, shortest: bool, most_bytes: int) -> None:
        super().__init__(rules.classes.of_code, rules.labels, rules.bases, rules.starts, rules.sizes, rules.pool)
        self.rules, self.shortest, self.most_bytes = rules, shortest, min(most_bytes, rules.longest)

    def forward(self, values: Tensor, starts: Tensor, ends: Tensor) -> tuple[Tensor, Tensor]:
        """The unit and size of the key that begins each span, or 0 and 0."""
        _, labels, bases, replacements, _, _ = self.tables_on_device(values)
        values, room = extend(values, 0, self.most_bytes + 1), ends - starts
        units, found, sizes = torch.zeros_like(starts), torch.zeros_like(starts), torch.zeros_like(starts)
        alive, byte = room > 0, values[starts].long()
        for size in range(1, self.most_bytes + 1):
            units = bases[units].long() ^ byte
            alive = alive & (labels[units].long() == byte) & (room >= size)
            byte = values[starts + size].long()
            is_key = alive & (replacements[units] >= 0) & utf8.opens_character(byte)
            found, sizes = torch.where(is_key, units, found), torch.where(is_key, size, sizes)
            if self.shortest:
                alive = alive & ~is_key
        return found, sizes

    def likely(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """The position and class of each character that points to a key."""
        classes = utf8.per_byte(self.tables_on_device(values)[0], values)
        starts = positions((classes != 0) & utf8.opens_character(values))
        return starts, classes[starts]

    def edits(self, starts: Tensor, ends: Tensor, units: Tensor) -> tuple[Edits, Tensor]:
        """Also returns the edit of each new byte."""
        _, _, _, replacements, sizes, pool = self.tables_on_device(starts)
        numbers, ranks, offsets = expand(sizes[units].long())
        return Edits(starts, ends, pool[replacements[units].long()[numbers] + ranks], offsets), numbers


class LongestRewriter(Stage):
    """From left to right, pass over the longest symbol, or else replace the longest key."""

    def __init__(self, rules: precompiled.Rules, symbols: Sequence[str]) -> None:
        super().__init__()
        self.finder = RuleFinder(rules, shortest=False, most_bytes=rules.longest)
        self.symbols = LongestMatch(build_prefixes(build_lexicon(dict.fromkeys(map(str.encode, symbols), 0))))
        self.has_symbols = bool(symbols)

    def forward(self, segments: Segments) -> Segments:
        text, values, size = text_of(segments), segments.values, segments.values.size(0)
        likely, classes = self.finder.likely(values)
        if surely_none(likely):
            return segments

        before = utf8.previous_characters(values, likely[positions((classes & precompiled.FOLLOWS) != 0)])
        starts = positions(marks(torch.cat([before, likely]), size))
        limits = text.offsets[row_indices(text.offsets, size)[starts] + 1]
        units, sizes = self.finder(values, starts, limits)
        if self.has_symbols:
            spared = self.symbols(chunks_at_each_byte(values), starts, limits - starts)[1]
            units, sizes = units * (spared == 0), torch.where(spared > 0, spared, sizes)

        matches = positions(sizes > 0)
        starts, ends, units = starts[matches], (starts + sizes)[matches], units[matches]
        reached = reachable(offsets_of(marks(starts, size))[ends], arange_like(starts) == 0)
        winners = positions(reached & (units != 0))
        edits, numbers = self.finder.edits(starts[winners], ends[winners], units[winners])
        new_text, sources = edited(text, edits)
        if segments.origins is not None:
            sources = torch.cat([arange_like(values), edits.starts[numbers]])[sources]
        return rewritten(segments, new_text, sources)


class ClusterRewriter(Stage):
    """A short grapheme cluster that begins with a key is replaced whole, by the rule of the shortest such key.

    In other clusters, each character that is a key is replaced.
    """

    def __init__(self, rules: precompiled.Rules) -> None:
        self.graphemes = grapheme_kinds()
        super().__init__(self.graphemes)
        self.finder = RuleFinder(rules, shortest=True, most_bytes=precompiled.SHORT_CLUSTER)

    def forward(self, segments: Segments) -> Segments:
        text, values = text_of(segments), segments.values
        likely = self.finder.likely(values)[0]
        if surely_none(likely):
            return segments

        opens = opens_cluster(text, self.tables_on_device(values)[0])
        bounds, clusters = positions(opens), opens.cumsum(0)[likely]
        starts, ends = bounds[clusters - 1], bounds[clusters]
        units = self.finder(values, starts, torch.where(ends - starts <= precompiled.SHORT_CLUSTER, ends, starts))[0]
        is_whole = units != 0
        starts = torch.where(is_whole, starts, likely)
        ends = torch.where(is_whole, ends, likely + utf8.characters_at(values, likely)[1])
        units = torch.where(is_whole, units, self.finder(values, starts, ends)[0])

        found = positions((units != 0) & (starts != extend(starts, 1, 0, -1)[:-1]))
        edits, numbers = self.finder.edits(starts[found], ends[found], units[found])
        new_text, sources = edited(text, edits)
        if segments.origins is not None:
            sources = sources_by_weight(text, new_text, _weights(text, new_text, sources, edits, numbers))
        return rewritten(segments, new_text, sources)


def _weights(text: Ragged, new_text: Ragged, picks: Tensor, edits: Edits, numbers: Tensor) -> Tensor:
    """Each new character uses up an old one while there are any. Those left over go to the last one so far.

    Where the segment has none yet, `tokenizers` forgets them, and the offsets that follow are too low.
    """
    old_before, opens = offsets_of(utf8.opens_character(text.values)), utf8.opens_character(edits.values)
    old_counts, new_before = old_before[edits.ends] - old_before[edits.starts], offsets_of(opens)
    first_new = new_before[edits.offsets]
    weights = weights_after(text, picks, (opens & (new_before[:-1] - first_new[numbers] < old_counts[numbers])).long())

    left_over = (old_counts - (first_new[1:] - first_new[:-1])).clamp(min=0)
    new_ends = edits.ends + edits.offsets[1:] - (edits.ends - edits.starts).cumsum(0)
    takers = positions(new_ends > new_text.offsets[row_indices(text.offsets, text.values.size(0))[edits.starts]])
    return weights.scatter_add(0, utf8.previous_characters(new_text.values, new_ends[takers]), left_over[takers])
