"""The models that draw their tokens at random, in training. Each call takes one seed from torch."""

from typing import Any

import torch
from torch import Tensor

from tokenpipe.core import ids
from tokenpipe.core.indexing import offsets_of, positions, sum_into
from tokenpipe.stages.models.draws import draw_path, merge_with_dropout
from tokenpipe.stages.models.subwords import combine
from tokenpipe.stages.segments import Segments
from tokenpipe.stages.stage import Stage, Tokens
from tokenpipe.tables import merges


def draw_seed() -> int:
    return int(torch.randint(1 << 62, [1], device="cpu"))


class Sampling:
    """Goes before a `SubwordStage`. Every piece is split, also one that is a token or repeats another."""

    is_prepared = False

    def __prepare_scriptable__(self: Any) -> Any:
        if not self.is_prepared:
            with torch.device("cpu"):
                self.prepare()
            self.is_prepared = True
        return self

    def forward(self, segments: Segments) -> Tokens:
        if not torch.jit.is_scripting():
            self.__prepare_scriptable__()
        starts, sizes = segments.starts, segments.ends - segments.starts
        filled = positions(sizes > 0)
        found, pieces, firsts, lasts = self.split(segments.values, starts[filled], sizes[filled])  # type: ignore[attr-defined]
        whole = torch.full_like(starts, ids.UNKNOWN)
        return combine(segments, whole, found, filled[pieces], firsts, lasts, segments.origins is not None)


class DroppingMerger(Stage):
    """In the place of a `Merger`."""

    def __init__(self, tables: merges.Merges, dropout: float) -> None:
        super().__init__()
        self.slots: list[int] = tables.slots.tolist()
        self.results: list[int] = [*tables.results.tolist(), 0]  # TorchScript cannot tell the type of an empty list
        self.shift, self.dropout = tables.shift, dropout

    def forward(self, symbols: Tensor, letters: Tensor, opens: Tensor) -> tuple[Tensor, Tensor]:
        listed: list[int] = symbols.tolist()
        bounds: list[int] = positions(opens).tolist()
        bounds.append(len(listed))
        state, table = [draw_seed()], (self.slots, self.results, self.shift)
        for piece in range(len(bounds) - 1):
            start, end = bounds[piece], bounds[piece + 1]
            merge_with_dropout(listed, start, end, table, self.dropout, state, [0] * (9 * (end - start)))
        merged = torch.tensor(listed, dtype=torch.int64, device=symbols.device)
        firsts = positions(merged != merges.DROPPED)
        return merged[firsts], firsts


def drawn_path(starts: Tensor, lengths: Tensor, weights: Tensor, characters: int) -> Tensor:
    """The numbers of the tokens on a random path. Each token has a first character, a length and a weight."""
    order = (starts * (characters + 1) + lengths).argsort()
    firsts: list[int] = offsets_of(sum_into(torch.ones_like(starts), starts, characters)).tolist()
    ends: list[int] = (starts + lengths)[order].tolist()
    listed: list[float] = weights[order].tolist()
    draw_path(characters, firsts, ends, listed, [draw_seed()], [0.0] * (characters + 1))
    path, at = ends[:0], 0
    while at < characters:
        path.append(firsts[at])
        at = ends[firsts[at]]
    return order[torch.tensor(path, dtype=torch.int64, device=starts.device)]
