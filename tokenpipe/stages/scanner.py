"""Run a DFA over a text in stock operations, which cannot take one step a byte.

Blocks of the text run side by side, each from a guess at its first state. Those whose guess was wrong run again, and
on real text a few rounds settle all. Where they do not, as on a long number that is split in threes, each block that
is in doubt gets its map of all states, and the maps are composed by doubling.
"""

import numpy as np
import torch
from torch import Tensor

from tokenpipe.core.control_flow import loop, unless_empty
from tokenpipe.core.indexing import arange_like, extend, offsets_of, positions, run_bounds
from tokenpipe.core.scripting import not_inlined
from tokenpipe.core.tracing import is_traced
from tokenpipe.stages.stage import Stage
from tokenpipe.tables.regex.dfa import Dfa

BLOCK = 8
MOST_LISTED = 1 << 17  # entries of a table that `one_by_one` takes


class Scanner(Stage):
    """From symbols to outputs, both as matrices with a block of the text in each column."""

    def __init__(self, dfa: Dfa) -> None:
        super().__init__(dfa.following.astype(np.int64), dfa.outputs.astype(np.int64))
        self.restart = dfa.restart
        self.following: list[int] = dfa.following[:MOST_LISTED].tolist()
        self.guess_from, self.most_rounds = 3, 24  # a guess comes from the last symbols of the block before

    def forward(self, blocks: Tensor) -> Tensor:
        guesses = _shifted(self._run(torch.zeros_like(blocks[0]), blocks[-self.guess_from :])[0])
        exits, steps = self._run(guesses, blocks)
        places, redone = self._mend_if_wrong(guesses, exits, blocks)
        all_steps = torch.cat(steps).scatter(0, places, redone)
        return self.tables_on_device(blocks)[1].gather(0, all_steps).view_as(blocks)

    def one_by_one(self, symbols: Tensor) -> Tensor:
        """For a short text, which is not in blocks. An operation on a tensor takes as long as dozens on a list."""
        read: list[int] = symbols.tolist()
        state, steps = 0, read[:0]
        for symbol in read:
            steps.append(state + symbol)
            state = self.following[state + symbol]
        return self.tables_on_device(symbols)[1][torch.tensor(steps, dtype=torch.int64, device=symbols.device)]

    def _run(self, states: Tensor, blocks: Tensor) -> tuple[Tensor, list[Tensor]]:
        """The state after each block, and where each step read the tables."""
        following, steps = self.tables_on_device(states)[0], []
        for symbols in blocks.unbind(0):
            steps.append(states + symbols)
            states = following.gather(0, steps[-1])
        return states, steps

    def _mend_if_wrong(self, guesses: Tensor, exits: Tensor, blocks: Tensor) -> tuple[Tensor, Tensor]:
        is_wrong = guesses != _shifted(exits)
        if not torch.jit.is_scripting():  # noqa: SIM102
            if is_traced():
                return unless_empty(is_wrong, self._mend, guesses, exits, blocks)
        return self._mend(guesses, exits, blocks) if bool(is_wrong.any()) else (exits[:0], exits[:0])

    def _mend(self, guesses: Tensor, exits: Tensor, blocks: Tensor) -> tuple[Tensor, Tensor]:
        """The places and the true steps of the blocks whose guess was wrong."""
        entries = _shifted(self._settled(guesses, exits, blocks))
        wrong = positions(entries != guesses)
        places = arange_like(blocks)[:, None] * blocks.size(1) + wrong
        return places.flatten(), torch.cat(self._run(entries[wrong], blocks.index_select(1, wrong))[1])

    def _settled(self, used: Tensor, exits: Tensor, blocks: Tensor) -> Tensor:
        """The true state after each block. `exits` are those that the states `used` have led to."""
        following, rounds = self.tables_on_device(exits)[0], exits.new_zeros([])
        if not torch.jit.is_scripting():  # noqa: SIM102
            if is_traced():
                used, exits, _ = loop(self._goes_on, self._round, (used, exits, rounds), blocks)
                return _by_maps(following, self.restart, used, exits, blocks)
        while bool(self._goes_on(used, exits, rounds, blocks)):
            used, exits, rounds = self._round(used, exits, rounds, blocks)
        return exits if int(rounds) < self.most_rounds else _by_maps(following, self.restart, used, exits, blocks)

    def _goes_on(self, used: Tensor, exits: Tensor, rounds: Tensor, blocks: Tensor) -> Tensor:
        return (used != _shifted(exits)).any() & (rounds < self.most_rounds)

    def _round(self, used: Tensor, exits: Tensor, rounds: Tensor, blocks: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        entries = _shifted(exits)
        wrong = positions(used != entries)
        redone = self._run(entries[wrong], blocks.index_select(1, wrong))[0]
        return entries, exits.scatter(0, wrong, redone), rounds + 1


@not_inlined
def _by_maps(following: Tensor, restart: int, used: Tensor, exits: Tensor, blocks: Tensor) -> Tensor:
    # A wrong block puts those after it in doubt, up to the next segment.
    entries, restarts = _shifted(exits), (blocks >= restart).any(0)
    wrong_before = offsets_of(used != entries)
    in_doubt = wrong_before[1:] > wrong_before[run_bounds(exits * 0, _shifted(restarts))[0]]
    chosen = positions(in_doubt)

    row = 2 * restart
    every = torch.arange(0, following.size(0), row, device=exits.device)
    maps = torch.where(_shifted(in_doubt)[chosen][:, None], every, entries[chosen][:, None])
    for symbols in blocks.index_select(1, chosen)[:, :, None].unbind(0):
        maps = following[maps + symbols]
    return exits.scatter(0, chosen, _composed(maps // row) * row)


def _shifted(values: Tensor) -> Tensor:
    return extend(values[:-1], 1, 0)


def _composed(maps: Tensor) -> Tensor:
    """For each row, the result of applying all rows up to it. The first row is constant."""
    previous = (arange_like(maps) - 1).clamp(min=0)
    if not torch.jit.is_scripting():  # noqa: SIM102
        if is_traced():
            return loop(_varies, _double, (maps, previous))[0][:, 0]
    while bool(_varies(maps, previous)):
        maps, previous = _double(maps, previous)
    return maps[:, 0]


def _varies(maps: Tensor, previous: Tensor) -> Tensor:
    return (maps != maps[:, :1]).any()


def _double(maps: Tensor, previous: Tensor) -> tuple[Tensor, Tensor]:
    return maps.gather(1, maps.gather(0, previous[:, None].expand_as(maps))), previous[previous]
