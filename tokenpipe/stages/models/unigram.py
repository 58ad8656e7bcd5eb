"""The model that takes the tokens whose scores have the highest sum.

A character that is no token is unknown, and scores below all others. Unknown neighbours are fused, and then spelled
in the tokens of their bytes if the model falls back to those.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tokenpipe.core import ids
from tokenpipe.core.indexing import as_size, expand, extend, marks, offsets_of, positions, sum_into
from tokenpipe.stages.lookup import LongestMatch, Sieve, chunks_at_each_byte
from tokenpipe.stages.models.sampling import Sampling, drawn_path
from tokenpipe.stages.models.subwords import Subwords, SubwordStage, characters_of
from tokenpipe.stages.models.viterbi import Nodes, Viterbi, nodes_of
from tokenpipe.stages.stage import Model, Stage
from tokenpipe.stages.vocabulary import Vocabulary
from tokenpipe.tables.letters import fallback_ids
from tokenpipe.tables.lexicon import build_lexicon
from tokenpipe.tables.prefixes import build_prefixes

UNKNOWN_PENALTY = 10


@dataclass(frozen=True)
class Unigram(Model):
    scores: Sequence[float | None]  # by id. A token whose score is None or not finite is never found in a text
    byte_fallback: bool = False
    sentencepiece: bool = False  # add as that library does: in float32, and from 0 again when a sum gets large
    alpha: float | None = None  # in training, a path's chance is in proportion to e to its sum times this

    def stage(self, vocabulary: Vocabulary) -> Stage:
        scores = np.array(self.scores, np.float32 if self.sentencepiece else np.float64)
        scored = np.isfinite(scores)
        lowest = float(scores[scored].min()) if scored.any() else 0.0
        scores = np.append(scores, lowest - UNKNOWN_PENALTY).astype(scores.dtype)
        byte_ids = fallback_ids(vocabulary.model_ids, self.byte_fallback)
        return BestPath(self.findable_ids(vocabulary), scores, byte_ids, vocabulary.unknown_id)

    def sampler(self, stage: Any) -> Stage | None:
        return None if self.alpha is None else SampledPath(stage, self.alpha)

    def findable_ids(self, vocabulary: Vocabulary) -> dict[str, int]:
        scored = np.isfinite(np.array(self.scores, np.float32 if self.sentencepiece else np.float64))
        usable = [*scored.tolist(), *[False] * len(vocabulary.vocab)]
        return {token: token_id for token, token_id in vocabulary.findable_ids().items() if token and usable[token_id]}

    def meets_unknown(self, vocabulary: Vocabulary) -> bool:
        return bool((fallback_ids(vocabulary.model_ids, self.byte_fallback) < 0).any())

    def finite_scores(self, tokens: Sequence[str]) -> list[float]:
        """For a format in which every token can be found: one without a score gets less than its characters."""
        scores = [score if score is not None and math.isfinite(score) else None for score in self.scores]
        lowest = min([-1.0, *filter(None, scores)])
        pairs = zip(tokens, [*scores, *[None] * len(tokens)], strict=False)
        return [lowest * (len(token) + 1) if score is None else score for token, score in pairs]


class BestPath(SubwordStage):
    """The last of the `scores` is that of an unknown character."""

    __jit_ignored_attributes__ = ["byte_ids", "ids", "scores", "whole"]  # noqa: RUF012
    takes_gaps = False  # the kernel cuts pieces into parts

    def __init__(self, tokens: Mapping[str, int], scores: np.ndarray, byte_ids: np.ndarray, unknown_id: int) -> None:
        whole = build_lexicon(dict(zip(map(str.encode, tokens), tokens.values(), strict=True)))
        super().__init__(whole, False, byte_ids, scores)
        self.ids, self.scores, self.byte_ids, self.unknown_id = tokens, scores, byte_ids, unknown_id
        self.longest, self.restarts = max(map(len, tokens), default=1), bool(scores.dtype == np.float32)

    def prepare(self) -> None:
        self.matcher = LongestMatch(build_prefixes(self.whole))
        self.sieve = Sieve(self.matcher.prefixes.lexicon)
        self.viterbi = Viterbi(self.longest, self.restarts)

    def split(self, values: Tensor, starts: Tensor, sizes: Tensor) -> Subwords:
        scores, chunks = self.tables_on_device(values)[1], chunks_at_each_byte(values)
        pieces, at, widths = characters_of(values, starts, sizes)
        lengths = sum_into(torch.ones_like(pieces), pieces, starts.size(0))
        nodes = nodes_of(lengths)
        characters = offsets_of(lengths)[nodes.pieces] + nodes.steps  # the one after each node
        room = lengths[nodes.pieces] - nodes.steps
        sources, spans, found = self._edges(chunks, at, widths, characters, room)
        edge_scores = scores[torch.where(found < 0, scores.size(0) - 1, found)]
        path = self._path(nodes, characters, room, sources, spans, edge_scores)

        # From here on, a token sits at its first character.
        on_path = torch.full_like(at, ids.NO_TOKEN).scatter(0, characters[sources[path]], found[path])
        firsts = positions(on_path != ids.NO_TOKEN)
        found = on_path[firsts]
        unknown = (found == ids.UNKNOWN) | (found == self.unknown_id)
        kept = positions(~(unknown & extend(unknown, 1, 0)[:-1]) | (at[firsts] == starts[pieces[firsts]]))
        firsts = firsts[kept]
        lasts = (at + widths - 1)[extend(firsts, 0, 1, at.size(0))[1:] - 1]
        tokens = Subwords(found[kept], pieces[firsts], at[firsts], lasts)
        return self._settled(values, chunks, tokens, positions(unknown[kept]))

    def _path(
        self, nodes: Nodes, characters: Tensor, room: Tensor, sources: Tensor, spans: Tensor, scores: Tensor
    ) -> Tensor:
        targets = nodes.offsets[nodes.steps[sources] + spans] + nodes.lanes[sources]
        return self.viterbi(nodes, sources, targets, scores, room == 0)

    def _edges(
        self, chunks: Tensor, at: Tensor, widths: Tensor, characters: Tensor, room: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The node, length and id of each token that stands in the pieces, and of each unknown character."""
        bytes_before = offsets_of(widths)
        numbers = marks(bytes_before, as_size(bytes_before[-1]) + 1).cumsum(0) - 1  # of each byte's character
        starts, before = extend(at, 0, 1)[characters], bytes_before[characters]
        ends = torch.minimum(before + self.matcher.most_bytes(chunks, starts), bytes_before[characters + room])
        sources, ranks, _ = expand(torch.maximum(numbers[ends] - characters, room.clamp(max=1)))
        sizes = bytes_before.gather(0, characters.gather(0, sources) + ranks + 1) - before.gather(0, sources)
        likely = positions(self.sieve(chunks[starts].gather(0, sources), sizes) | (ranks == 0))
        sources, ranks = sources.gather(0, likely), ranks.gather(0, likely)
        found = self.matcher.lookup(chunks, starts.gather(0, sources), sizes.gather(0, likely))
        kept = positions((found >= 0) | (ranks == 0))
        return sources.gather(0, kept), ranks.gather(0, kept) + 1, found.gather(0, kept)

    def _settled(self, values: Tensor, chunks: Tensor, tokens: Subwords, unknown: Tensor) -> Subwords:
        """An `unknown` one becomes the token that it spells, or its bytes, which each get its whole span."""
        starts, sizes = tokens.firsts[unknown], (tokens.lasts + 1 - tokens.firsts)[unknown]
        found = self.matcher.lookup(chunks, starts, sizes)
        owners, ranks, _ = expand(sizes)
        spelled = self.tables_on_device(values)[0][values[starts[owners] + ranks].long()].long()
        falls_back = (found < 0) & (sum_into((spelled < 0).long(), owners, sizes.size(0)) == 0)
        byte_counts = torch.zeros_like(tokens.ids).scatter(0, unknown, sizes * falls_back)
        sources, _, _ = expand(byte_counts.clamp(min=1))
        settled = tokens.ids.scatter(0, unknown, torch.where(found < 0, self.unknown_id, found))[sources]
        settled = settled.scatter(0, positions(byte_counts[sources] > 0), spelled[positions(falls_back[owners])])
        return Subwords(settled, tokens.pieces[sources], tokens.firsts[sources], tokens.lasts[sources])


class SampledPath(Sampling, BestPath):
    def __init__(self, best: BestPath, alpha: float) -> None:
        super().__init__(best.ids, best.scores, best.byte_ids, best.unknown_id)
        self.alpha = alpha

    def _path(
        self, nodes: Nodes, characters: Tensor, room: Tensor, sources: Tensor, spans: Tensor, scores: Tensor
    ) -> Tensor:
        return drawn_path(characters[sources], spans, scores.double() * self.alpha, int((room > 0).sum()))
