"""Random draws that follow torch's seed, and yet differ between the ranks of a job, which usually share that seed.

Every rank takes the same numbers from torch, so the ranks' generators stay in step. It then mixes its rank into them.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from multiprocessing.context import get_spawning_popen
from typing import Any, Optional

import torch
from torch import Tensor, nn

from tokenpipe.core.checks import check_count
from tokenpipe.core.indexing import arange_like
from tokenpipe.core.ragged import Ragged
from tokenpipe.core.ranks import data_parallel_ranks
from tokenpipe.layout.masking import draw, keys_of
from tokenpipe.tables import lexicon

_has_own_seed = ContextVar("tokenpipe_has_own_seed", default=False)
_key_seed: ContextVar[int | None] = ContextVar("tokenpipe_key_seed", default=None)


class DrawingModule(nn.Module):
    """Knows which rank it draws for: in a DataLoader's worker and in TorchScript too."""

    def __init__(self) -> None:
        super().__init__()
        self.rank: Optional[int] = None  # if the user gave one
        self.inherited_rank = 0  # for a spawned worker and for TorchScript, which have no process group to ask

    def set_rank(self, rank: int | None) -> None:
        self.rank = None if rank is None else check_count("rank", rank, 0)

    def drawing_rank(self) -> int:
        rank = self.rank
        if rank is not None:
            return rank
        if not torch.jit.is_scripting():
            return 0 if _has_own_seed.get() else self._process_rank()
        return self.inherited_rank

    def random_keys(self, rows: Ragged) -> Tensor:
        """A random int64 for each row, from which its draws follow. In `eval()` it depends only on the row's ids."""
        keys = self.drawn_keys(rows)
        return keys_of(rows) if keys is None else keys

    def drawn_keys(self, rows: Ragged) -> Optional[Tensor]:
        """None in `eval()`. They are drawn on the CPU, so that a seed gives the same keys on any device."""
        if not self.training:
            return None
        if not torch.jit.is_scripting():  # noqa: SIM102
            if _key_seed.get() is not None:
                return _seeded_keys(rows)
        keys = self.draw_keys(len(rows))
        return keys if rows.offsets.is_cpu else keys.to(rows.offsets.device, non_blocking=True)

    def draw_keys(self, count: int) -> Tensor:
        return keys_for_rank(torch.randint(1 << 62, [count], device="cpu"), self.drawing_rank())

    def _process_rank(self) -> int:
        ranks = data_parallel_ranks()  # the processes of one tensor-parallel group need the same batch
        return self.inherited_rank if ranks is None else ranks.rank

    def __prepare_scriptable__(self) -> "DrawingModule":
        self.inherited_rank = self._process_rank()
        return self

    def __getstate__(self) -> dict[str, Any]:
        # A checkpoint has no rank: every rank may load it.
        return super().__getstate__() | {"inherited_rank": 0 if get_spawning_popen() is None else self._process_rank()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({"rank": None, "inherited_rank": 0} | state)


@contextmanager
def own_seed(seed: int) -> Iterator[None]:
    """Draws in this block follow from `seed` alone, on any rank, and leave torch's generator as it was."""
    previous = _has_own_seed.set(True)
    try:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            yield
    finally:
        _has_own_seed.reset(previous)


@contextmanager
def keys_from(seed: int) -> Iterator[None]:
    """In this block a row's key follows from `seed` and the row's ids, and so not from the batch that it is in."""
    previous = _key_seed.set(seed)
    try:
        yield
    finally:
        _key_seed.reset(previous)


def _seeded_keys(rows: Ragged) -> Tensor:
    keys = keys_of(rows)
    return lexicon.mix(keys, torch.full_like(keys, _key_seed.get() or 0), 0)


def keys_for_rank(keys: Tensor, rank: int) -> Tensor:
    """Random int64 keys of this rank's own. Rank 0 keeps torch's, like a process that runs alone."""
    return keys if rank == 0 else lexicon.mix(keys, torch.full_like(keys, rank), 0)


def uniform_for_rank(uniform: Tensor, rank: int) -> Tensor:
    """`keys_for_rank` for a flat tensor of numbers between 0 and 1."""
    if rank == 0:
        return uniform
    return uniform_of(keys_for_rank((uniform * (1 << 24)).long(), rank), arange_like(uniform), 0)


def uniform_of(keys: Tensor, positions: Tensor, purpose: int) -> Tensor:
    """Random float32 numbers between 0 and 1, both left out, that depend on nothing but the arguments."""
    return ((draw(keys, positions, purpose) >> 7).float() + 0.5) / (1 << 23)
