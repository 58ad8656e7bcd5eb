"""BPE's merges, for all pieces at once.

The reference merges the lowest-ranked pair of a piece, again and again. A round here merges every pair that
nothing can disturb before its turn: none of lower rank is near enough to grow into a token that touches it. So
the rounds that a piece takes depend on the vocabulary, and hardly on the piece's length.
"""

import numpy as np
import torch
from torch import Tensor

from tokenpipe.core.control_flow import loop
from tokenpipe.core.indexing import arange_like, extend, max_into, min_into, positions
from tokenpipe.core.tracing import is_traced
from tokenpipe.stages.lookup import ranks_of_pairs
from tokenpipe.stages.stage import Stage
from tokenpipe.tables import merges


class Merger(Stage):
    def __init__(self, tables: merges.Merges, triples: np.ndarray, reach: np.ndarray) -> None:
        disruptive = np.append(merges.disruptive_merges(triples), False)
        super().__init__(tables.slots, tables.results, disruptive, reach)
        self.shift, self.depth = tables.shift, tables.depth
        self.orderly = not disruptive.any()

    def reach(self, left: Tensor, right: Tensor) -> Tensor:
        """The most symbols in a token that has these two letters side by side."""
        return self.tables_on_device(left)[3].gather(0, merges.reach_slot(left, right)).long()

    def forward(self, symbols: Tensor, letters: Tensor, opens: Tensor) -> tuple[Tensor, Tensor]:
        """From the id and the letter of each symbol, and which open a piece: the ids, and each one's first symbol."""
        size, here, reach = symbols.size(0), arange_like(symbols), self.reach(extend(letters, 1, 0)[:-1], letters)
        opens = opens | (reach == 0)
        groups, joins_previous = self._groups(opens, reach)

        # Symbols form linked lists, and a merged one stays in its left place. Position `size` stands for "none".
        ids = extend(symbols, 0, 1, -1)
        following = extend(torch.where(extend(opens, 0, 1, 1)[1:], size, here + 1), 0, 1, size)
        previous = extend(torch.where(opens, size, here - 1), 0, 1, size)
        ranks = self._ranks(ids, ids[following], False)
        if not torch.jit.is_scripting():  # noqa: SIM102
            if is_traced():
                return _survivors(self._traced_rounds((ids, ranks, following, previous), groups, joins_previous))
        while bool(_can_merge(ranks)):
            ids, ranks, following, previous = self._round(ids, ranks, following, previous, groups, joins_previous)
        return _survivors(ids)

    def _traced_rounds(self, state: tuple[Tensor, ...], *fixed: Tensor) -> Tensor:
        return loop(lambda *now: _can_merge(now[1]), self._round, state, *fixed)[0]

    def _groups(self, opens: Tensor, reach: Tensor) -> tuple[Tensor, Tensor]:
        """Cut each piece into groups as wide as its longest possible token: only neighbours affect each other."""
        pieces, starts = opens.cumsum(0) - 1, positions(opens)
        heads = opens
        if self.orderly:
            widths = max_into(reach * ~opens, pieces, starts.size(0), 1)
            heads = (arange_like(opens) - starts[pieces]) % widths[pieces] == 0
        return extend(heads.cumsum(0) - 1, 0, 1), ~opens[heads]

    def _round(
        self, ids: Tensor, ranks: Tensor, following: Tensor, previous: Tensor, groups: Tensor, joins_previous: Tensor
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        results = self.tables_on_device(ids)[1]
        none = ids.size(0) - 1
        left = self._ready(ranks, previous, groups, joins_previous)
        right = following.gather(0, left)
        after = following.gather(0, right)
        ids = ids.scatter(0, left, results.gather(0, ranks.gather(0, left)).long())
        ids = ids.scatter(0, right, torch.full_like(right, merges.DROPPED))
        following = following.scatter(0, left, after)
        previous = previous.scatter(0, after, torch.where(after == none, none, left))
        changed = torch.cat([left, previous.gather(0, left)])
        ranks = ranks.scatter(0, right, torch.full_like(right, merges.NO_MERGE))
        # An export cannot skip operations on nothing, so it takes the way that has fewer.
        new_ranks = self._ranks(ids.gather(0, changed), ids.gather(0, following.gather(0, changed)), is_traced())
        return ids, ranks.scatter(0, changed, new_ranks), following, previous

    def _ready(self, ranks: Tensor, previous: Tensor, groups: Tensor, joins_previous: Tensor) -> Tensor:
        """The left symbols of the pairs to merge now."""
        disruptive = self.tables_on_device(ranks)[2]
        live = positions(ranks < merges.NO_MERGE)
        live_ranks, live_groups = ranks.gather(0, live), groups.gather(0, live)
        lowest = min_into(live_ranks, live_groups, joins_previous.size(0), merges.NO_MERGE)
        if self.orderly:  # or else each piece is one group
            on_left = torch.where(joins_previous, extend(lowest, 1, 0)[:-1], lowest)
            on_right = torch.where(extend(joins_previous, 0, 1)[1:], extend(lowest, 0, 1)[1:], lowest)
            lowest = torch.minimum(lowest, torch.minimum(on_left, on_right))
        ready = live[live_ranks == lowest.gather(0, live_groups)]

        # In a run such as "aaaa" every other pair merges, counted from its start; so that start must be ready too.
        before, ready_ranks, ready_groups = previous.gather(0, ready), ranks.gather(0, ready), groups.gather(0, ready)
        in_run = ranks.gather(0, before) == ready_ranks
        continues = in_run & (before == extend(ready, 1, 0, -1)[:-1])
        heads = positions(~continues).gather(0, (~continues).cumsum(0) - 1)
        chosen = ~in_run.gather(0, heads) & (((arange_like(ready) - heads) & 1) == 0)
        # A disruptive merge may be followed at once by an earlier one, which comes before its own next use.
        leftmost = ready_groups != extend(ready_groups, 1, 0, -1)[:-1]
        return ready[chosen & (leftmost | ~disruptive.gather(0, ready_ranks))]

    def _ranks(self, left: Tensor, right: Tensor, at_once: bool) -> Tensor:
        return ranks_of_pairs(self.tables_on_device(left)[0], self.shift, self.depth, left, right, at_once)


def _can_merge(ranks: Tensor) -> Tensor:
    return (ranks < merges.NO_MERGE).any()


def _survivors(ids: Tensor) -> tuple[Tensor, Tensor]:
    starts = positions(ids[:-1] != merges.DROPPED)
    return ids[starts], starts
