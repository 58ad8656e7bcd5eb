"""Run a DFA over a text in stock operations, which cannot take one step a byte.

Blocks of the text run side by side, each from a guess at its first state. Those whose guess was wrong run again, and
on real text a few rounds settle all. Where they do not, as on a long number that is split in threes, each block that
is in doubt gets its map of all states, and the maps are composed by doubling.
"""

import numpy as np
import torch
from torch import Tensor

from tokenpipe.core.indexing import arange_like, extend, offsets_of, positions, run_bounds
from tokenpipe.core.tracing import is_traced
from tokenpipe.stages.stage import Stage
from tokenpipe.tables.regex.dfa import Dfa


class Scanner(Stage):
    def __init__(self, dfa: Dfa) -> None:
        super().__init__(dfa.following.astype(np.int64), dfa.outputs.astype(np.int64))
        self.restart, self.state_count = dfa.restart, len(dfa.following) // (2 * dfa.restart)
        self.width, self.guess_from, self.most_rounds = 16, 4, 12

    def forward(self, symbols: Tensor) -> Tensor:
        """The output for each symbol."""
        following, outputs = self.tables_on_device(symbols)
        count = symbols.size(0) // self.width + 2
        blocks = extend(symbols, 0, 2 * self.width).gather(0, torch.arange(count * self.width, device=symbols.device))
        blocks = blocks.view(count, self.width)
        state, entries = _shifted(self._exits(blocks)), []
        for column in blocks.t().unbind(0):
            entries.append(state + column)
            state = following.gather(0, entries[-1])
        return outputs.gather(0, torch.stack(entries, 1).flatten().gather(0, arange_like(symbols)))

    def _run(self, state: Tensor, blocks: Tensor) -> Tensor:
        following = self.tables_on_device(state)[0]
        for column in blocks.t().unbind(0):
            state = following.gather(0, state + column)
        return state

    def _exits(self, blocks: Tensor) -> Tensor:
        """The state after each block."""
        exits = self._run(torch.zeros_like(blocks[:, 0]), blocks[:, self.width - self.guess_from :])
        used, rounds = torch.full_like(exits, -1), exits.new_zeros([])
        if not torch.jit.is_scripting():  # noqa: SIM102
            if is_traced():
                used, exits, _ = self._traced_rounds((used, exits, rounds), blocks)
                return self._by_maps(used, exits, blocks)
        while bool(self._goes_on(used, exits, rounds)):
            used, exits, rounds = self._round(used, exits, rounds, blocks)
        return exits if int(rounds) < self.most_rounds else self._by_maps(used, exits, blocks)

    def _traced_rounds(self, state: tuple[Tensor, ...], *fixed: Tensor) -> tuple[Tensor, ...]:
        return torch.while_loop(self._goes_on, lambda *now: self._round(*now, *fixed), state)

    def _goes_on(self, used: Tensor, exits: Tensor, rounds: Tensor) -> Tensor:
        return (used != _shifted(exits)).any() & (rounds < self.most_rounds)

    def _round(self, used: Tensor, exits: Tensor, rounds: Tensor, blocks: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Run each block whose exit came from another state (`used`) than the one that its neighbour ends in."""
        entries = _shifted(exits)
        wrong = positions(used != entries)
        return entries, exits.scatter(0, wrong, self._run(entries[wrong], blocks.index_select(0, wrong))), rounds + 1

    def _by_maps(self, used: Tensor, exits: Tensor, blocks: Tensor) -> Tensor:
        # A wrong block puts those after it in doubt, up to the next segment.
        entries, restarts = _shifted(exits), blocks.amax(1) >= self.restart
        wrong_before = offsets_of(used != entries)
        in_doubt = wrong_before[1:] > wrong_before[run_bounds(exits * 0, _shifted(restarts))[0]]
        chosen = positions(in_doubt)

        row = 2 * self.restart
        every = torch.arange(self.state_count, device=exits.device) * row
        maps = torch.where(_shifted(in_doubt)[chosen][:, None], every, entries[chosen][:, None])
        following = self.tables_on_device(exits)[0]
        for column in blocks.index_select(0, chosen)[:, :, None].unbind(1):
            maps = following[maps + column]
        return exits.scatter(0, chosen, _composed(maps // row) * row)


def _shifted(values: Tensor) -> Tensor:
    return torch.cat([values.new_zeros([1]), values[:-1]])


def _composed(maps: Tensor) -> Tensor:
    """For each row, the result of applying all rows up to it. The first row is constant."""
    previous = (arange_like(maps) - 1).clamp(min=0)
    if not torch.jit.is_scripting():  # noqa: SIM102
        if is_traced():
            return torch.while_loop(_varies, _double, (maps, previous))[0][:, 0]
    while bool(_varies(maps, previous)):
        maps, previous = _double(maps, previous)
    return maps[:, 0]


def _varies(maps: Tensor, previous: Tensor) -> Tensor:
    return (maps != maps[:, :1]).any()


def _double(maps: Tensor, previous: Tensor) -> tuple[Tensor, Tensor]:
    return maps.gather(1, maps.gather(0, previous[:, None].expand_as(maps))), previous[previous]
