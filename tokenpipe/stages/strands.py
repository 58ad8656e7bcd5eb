"""The reverse complement of rows of ids, and the table of `one_hot`."""

from collections.abc import Collection, Sequence

import numpy as np
import torch
from torch import Tensor

from tokenpipe.core.indexing import arange_like, expand, extend, fails, offsets_of, run_bounds
from tokenpipe.stages.stage import Stage


class BaseChannels(Stage):
    """For each byte, a flag for each of A, C, G and T. The table is empty if the alphabet is not of nucleotides."""

    def forward(self, beside: Tensor) -> Tensor:
        channels = self.tables_on_device(beside)[0]
        if channels.size(0) == 0:
            raise ValueError("This alphabet is not one of nucleotides, so it has no four channels for one_hot.")
        return channels


class OtherStrand(Stage):
    """`complements` has the other strand's id for each id. It is empty if the alphabet is not of nucleotides."""

    def __init__(self, complements: np.ndarray, fixed_ids: Collection[int]) -> None:
        super().__init__(complements, ~np.isin(np.arange(len(complements), dtype=np.int64), list(fixed_ids)))

    def forward(self, ids: Tensor) -> tuple[Tensor, Tensor]:
        """Reverse each run between fixed tokens. Also returns where each id came from, counted flat."""
        complements, moves = self.tables_on_device(ids)
        if moves.size(0) == 0:
            raise ValueError("This alphabet is not one of nucleotides, so it has no complement.")
        flat = ids.flatten().long()
        if ids.is_floating_point() or fails((flat < 0) | (flat >= moves.size(0))):
            raise ValueError(f"reverse_complement takes integer ids from 0 to {moves.size(0) - 1}.")
        here, moving = arange_like(flat), moves[flat]
        starts, ends = run_bounds(moving, _opens_row(here, ids))
        sources = torch.where(moving, starts + ends - 1 - here, here)
        return complements[flat[sources]].to(ids.dtype).view(ids.shape), sources

    def offsets(self, ids: Tensor, offsets: Tensor) -> Tensor:
        """The `offset_mapping` of the other strand: its tokens' places in the original text."""
        return offsets.flatten(0, -2)[self.forward(ids)[1]].view(offsets.shape)

    def complement_map(self) -> dict[int, int]:
        return dict(enumerate(self._originals[0].tolist()))


class OtherKmerStrand(Stage):
    """For k-mers side by side, where a stretch of bases ends in the single bases that are left over.

    Reversed, it would start with them, which no tokenized text does. So each stretch is cut into k-mers again. It has
    as many tokens as before.
    """

    def __init__(
        self, reverse: OtherStrand, k: int, kmer_ids: np.ndarray, base_ids: Sequence[int], size: int, unknown_id: int
    ) -> None:
        """`kmer_ids` and `base_ids` go by number. One that is not in the vocabulary is negative."""
        numbers, sizes = np.zeros(size, np.int32), np.zeros(size, np.int8)
        for ids, bases in [(kmer_ids, k), (np.array(base_ids, np.int64), 1)]:
            numbers[ids[ids >= 0]], sizes[ids[ids >= 0]] = np.flatnonzero(ids >= 0), bases
        id_of_number = np.concatenate([base_ids, kmer_ids], dtype=np.int32)
        super().__init__(numbers, sizes, np.where(id_of_number < 0, unknown_id, id_of_number))
        self.reverse, self.k = reverse, k

    def forward(self, ids: Tensor) -> tuple[Tensor, Tensor]:
        flipped, sources = self.reverse(ids)
        numbers, _, id_of_number = self.tables_on_device(ids)
        flat = flipped.flatten().long()
        sizes, new_sizes, starts, ends = self._stretches(flipped)
        tokens, places, _ = expand(sizes)
        digits = extend((numbers[flat][tokens] >> 2 * (sizes[tokens] - 1 - places)) & 3, 0, self.k)
        firsts = offsets_of(new_sizes)[:-1]
        kmers = digits[firsts]
        for place in range(1, self.k):
            kmers = kmers * 4 + digits[firsts + place]
        recut = id_of_number[torch.where(new_sizes == 1, digits[firsts], kmers + 4)]
        flat = torch.where(sizes[starts] != sizes[ends - 1], recut, flat)
        if fails(flat < 0):
            raise ValueError("The other strand has a k-mer that is not in the vocabulary, and there is no unk token.")
        return flat.to(ids.dtype).view(ids.shape), sources

    def offsets(self, ids: Tensor, offsets: Tensor) -> Tensor:
        spans = self.reverse.offsets(ids, offsets).flatten(0, -2)
        sizes, new_sizes, starts, ends = self._stretches(self.reverse(ids)[0])
        firsts = offsets_of(new_sizes)
        before, opening = firsts[:-1] - firsts[starts], spans[starts]
        runs_backward = opening[:, 0] > spans[ends - 1, 0]  # unless the batch is reversed for the second time
        left = torch.where(runs_backward, opening[:, 1] - before - new_sizes, opening[:, 0] + before)
        recut = torch.stack([left, left + new_sizes], 1).to(spans.dtype)
        return torch.where((sizes[starts] != sizes[ends - 1])[:, None], recut, spans).view(offsets.shape)

    def complement_map(self) -> dict[int, int]:
        return self.reverse.complement_map()

    def _stretches(self, flipped: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Each token's bases now and once it is cut again, and the bounds of its stretch: single bases, then k-mers."""
        sizes = self.tables_on_device(flipped)[1][flipped.flatten().long()].long()
        here = arange_like(sizes)
        starts, ends = run_bounds(sizes > 0, _opens_row(here, flipped) | (sizes < extend(sizes, 1, 0)[:-1]))
        return sizes, sizes[starts + ends - 1 - here], starts, ends


def _opens_row(here: Tensor, ids: Tensor) -> Tensor:
    return here % max(ids.size(-1), 1) == 0
