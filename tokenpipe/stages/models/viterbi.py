"""The path with the highest score through each piece, for all pieces at once.

Scores are added up from the left, one at a time as in the references, since rounding decides between paths of the same
tokens in another order. So step k follows the edges from each piece's k-th node. Nodes are numbered step by step, and
a run of steps works on a copy of only those that it can touch: a long piece then takes linear time.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from tokenpipe.core.control_flow import loop
from tokenpipe.core.indexing import as_size, expand, extend, offsets_of, reachable, sum_into
from tokenpipe.core.tracing import is_traced

LARGEST_SUM = 1e5  # past this, `sentencepiece` counts on from 0


class Nodes(NamedTuple):
    """The places before, between and after the characters of each piece."""

    steps: Tensor  # for each node, how many characters of its piece come before it
    lanes: Tensor  # and the place of its piece, when the longest come first
    pieces: Tensor
    offsets: Tensor  # of each step's nodes


def nodes_of(lengths: Tensor) -> Nodes:
    """For pieces of so many characters."""
    order = extend(lengths, 0, 1, -1).argsort(descending=True)  # onnxruntime cannot sort nothing
    ending = sum_into(torch.ones_like(lengths), lengths, as_size(extend(lengths, 0, 1).max()) + 1)
    steps, lanes, offsets = expand(lengths.size(0) - offsets_of(ending)[:-1])
    return Nodes(steps, lanes, order[lanes], offsets)


class Viterbi(nn.Module):
    def __init__(self, longest: int, restarts: bool) -> None:
        """No edge spans over `longest` characters. With `restarts`, a sum past LARGEST_SUM goes back to 0."""
        super().__init__()
        self.longest, self.restarts, self.largest_sum, self.steps_in_a_run = longest, restarts, LARGEST_SUM, 64

    def forward(self, nodes: Nodes, sources: Tensor, targets: Tensor, scores: Tensor, ends: Tensor) -> Tensor:
        """The edges of the best paths to the nodes that `ends` marks. The edges come in the order of their sources."""
        count, offsets = nodes.steps.size(0), nodes.offsets
        edges = offsets_of(sum_into(torch.ones_like(sources), sources, count))[offsets]
        best = torch.where(nodes.steps == 0, 0.0, float("-inf")).to(scores.dtype)
        lattice = [offsets, nodes.lanes, edges, sources, targets, scores]
        winners = self._all_runs(offsets.new_zeros([]), best, torch.full_like(nodes.steps, sources.size(0)), lattice)
        on_path = reachable(extend(sources, 0, 1, count)[winners], ends)
        return winners[on_path & (nodes.steps > 0)]

    def _all_runs(self, step: Tensor, best: Tensor, winners: Tensor, lattice: list[Tensor]) -> Tensor:
        """Of each node, `best` is the highest sum so far, and `winners` the edge that gave it."""
        last = torch.full_like(step, lattice[0].size(0) - 2)
        if not torch.jit.is_scripting():  # noqa: SIM102
            if is_traced():
                return self._traced_runs((step, best, winners), last, lattice)
        while bool(step < last):
            step, best, winners = self._run(step, best, winners, last, lattice)
        return winners

    def _traced_runs(self, state: tuple[Tensor, ...], last: Tensor, lattice: list[Tensor]) -> Tensor:
        def run(step: Tensor, best: Tensor, winners: Tensor, last: Tensor, *lattice: Tensor) -> Any:
            return self._run(step, best, winners, last, list(lattice))

        return loop(lambda step, _, __, last, *___: step < last, run, state, last, *lattice)[2]

    def _run(
        self, step: Tensor, best: Tensor, winners: Tensor, last: Tensor, lattice: list[Tensor]
    ) -> tuple[Tensor, Tensor, Tensor]:
        offsets, lanes = lattice[0], lattice[1]
        stop, base = torch.minimum(step + self.steps_in_a_run, last), _at(offsets, step)
        near = _between(base, _at(offsets, torch.minimum(stop + self.longest, last + 1)))
        sums = best[near]
        if self.restarts:
            reached = sums[lanes[near]]
            sums = sums - torch.where(reached.abs() > self.largest_sum, reached, 0.0)
        step, sums, edges = self._all_steps(step, sums, winners[near], base, stop, lattice)
        return step, best.scatter(0, near, sums), winners.scatter(0, near, edges)

    def _all_steps(
        self, step: Tensor, best: Tensor, winners: Tensor, base: Tensor, stop: Tensor, lattice: list[Tensor]
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Here the nodes are counted from `base`."""
        if not torch.jit.is_scripting():  # noqa: SIM102
            if is_traced():
                return self._traced_steps((step, best, winners), base, stop, lattice)
        while bool(self._goes_on(step, best, base, stop, lattice[0])):
            step, best, winners = _step(step, best, winners, base, lattice)
        return step, best, winners

    def _traced_steps(self, state: tuple[Tensor, ...], base: Tensor, stop: Tensor, lattice: list[Tensor]) -> Any:
        return loop(
            lambda step, best, _, base, stop, *lattice: self._goes_on(step, best, base, stop, lattice[0]),
            lambda step, best, winners, base, _, *lattice: _step(step, best, winners, base, list(lattice)),
            state,
            base,
            stop,
            *lattice,
        )

    def _goes_on(self, step: Tensor, best: Tensor, base: Tensor, stop: Tensor, offsets: Tensor) -> Tensor:
        goes_on = step < stop
        if self.restarts:
            sums = best[_between(_at(offsets, step) - base, _at(offsets, step + 1) - base)]
            goes_on = goes_on & ~(sums.abs() > self.largest_sum).any()
        return goes_on


def _step(
    step: Tensor, best: Tensor, winners: Tensor, base: Tensor, lattice: list[Tensor]
) -> tuple[Tensor, Tensor, Tensor]:
    """No two of its edges have the same target. Of equal sums, the earlier stays."""
    _, _, edge_offsets, sources, targets, scores = lattice
    following = step + 1
    edges = _between(_at(edge_offsets, step), _at(edge_offsets, following))
    reached = targets.gather(0, edges) - base
    sums, before = best.gather(0, sources.gather(0, edges) - base) + scores.gather(0, edges), best.gather(0, reached)
    chosen = torch.where(sums > before, edges, winners.gather(0, reached))
    return following, best.scatter(0, reached, torch.maximum(sums, before)), winners.scatter(0, reached, chosen)


def _at(values: Tensor, index: Tensor) -> Tensor:
    """`values[index]`, for an index without dimensions, which an export would otherwise have to read."""
    return values[index[None]][0]


def _between(start: Tensor, end: Tensor) -> Tensor:
    return torch.arange(as_size(end - start), device=start.device) + start
