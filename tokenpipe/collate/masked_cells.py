"""`MaskedLM` for cells, which has another signature, and can hide expression values in the place of ids."""

from numbers import Real
from operator import methodcaller
from typing import Any, Optional

import torch
from torch import Tensor

from tokenpipe.cells.cells import Cells, with_options
from tokenpipe.cells.options import SHAPING_OPTIONS
from tokenpipe.collate.masked_lm import MaskedLM
from tokenpipe.core.checks import check_choice
from tokenpipe.core.indexing import offsets_of, positions, row_indices
from tokenpipe.core.ragged import Ragged
from tokenpipe.layout.batch import Rows, assemble, assemble_values, padded_ids
from tokenpipe.layout.layout import SpecialIds, need
from tokenpipe.layout.masking import hide
from tokenpipe.layout.padding import pad_like
from tokenpipe.tables import token_kinds
from tokenpipe.tokenizers.device import deliver


class MaskedCells(MaskedLM):
    """`MaskedLM(tok.for_genes(...))`. It takes what that module takes, and adds `labels` to its batch."""

    input_kind = "cells"
    makes_windows = False

    def __init__(
        self,
        tokenizer: Cells,
        probability: float = 0.15,
        *,
        mask: str = "genes",
        mask_value: float = -2,
        rank: int | None = None,
        **options: Any,
    ) -> None:
        check_choice("mask", mask, ["genes", "expression"])
        if not isinstance(mask_value, Real):
            raise TypeError(f"mask_value must be a number, not {mask_value!r}.")
        self.mask: str = mask
        self.mask_value: float = float(mask_value)
        shaping = take_shaping_options(options)
        rank = tokenizer.rank if rank is None else rank
        super().__init__(tokenizer.tokenizer, probability, rank=rank, **options)
        # Its own, so `eval()` leaves the given one as it is.
        self.cells: Cells = with_options(tokenizer, rank=rank, **shaping)
        expression = self.cells.row_encoder.expression
        if mask == "expression" and expression is None:
            raise ValueError(_lacks_expression())
        if expression == "bins" and not self.mask_value.is_integer():
            raise ValueError(f"Bins are whole numbers, so mask_value must be one, not {mask_value}.")

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle names only the public class, which picks this one again."""
        return methodcaller("__new__", MaskedLM, self.cells), (MaskedLM,), self.__getstate__()

    def train(self, mode: bool = True) -> "MaskedCells":
        self.cells.train(mode)
        return super().train(mode)

    def forward(self, cells: Tensor, annotations: Optional[Tensor] = None) -> dict[str, Tensor]:  # type: ignore[override]
        if not torch.jit.is_scripting():
            self.cells.current_encoder()
        encoder = self.cells.row_encoder
        rows = encoder.read(cells, annotations, self.cells.training, self.drawing_rank())
        return self._batch(rows, encoder.token_kinds(rows.first))

    @torch.jit.export
    def forward_csr(
        self, indptr: Tensor, indices: Tensor, data: Tensor, annotations: Optional[Tensor] = None
    ) -> dict[str, Tensor]:
        if not torch.jit.is_scripting():
            self.cells.current_encoder()
        encoder = self.cells.row_encoder
        rows = encoder.read_csr(indptr, indices, data, annotations, self.cells.training, self.drawing_rank())
        return self._batch(rows, encoder.token_kinds(rows.first))

    def _mask_id(self, special: SpecialIds) -> int:
        return need(special.mask, "mask", "MaskedLM") if self.mask_share > 0 and self.mask == "genes" else 0

    def _batch(self, rows: Rows, kinds: tuple[Tensor, Tensor]) -> dict[str, Tensor]:
        if "labels" in rows.per_row:
            raise ValueError("The cells have a field 'labels', which MaskedLM makes itself. Leave it out of obs=.")
        batch = self._masked(rows, kinds) if self.mask == "genes" else self._masked_values(rows, kinds[0])
        return deliver(batch, self.tokenizer.output_device())

    def _masked_values(self, rows: Rows, kinds: Tensor) -> dict[str, Tensor]:
        if len(rows.per_token) == 0:
            raise ValueError(_lacks_expression())
        ids, values = assemble(rows), assemble_values(rows, rows.per_token[0])
        shown, chosen = self._hide_values(ids, values, kinds)
        batch = padded_ids(ids, rows.layout)
        real = batch["attention_mask"]
        batch["expression"] = pad_like(shown, real, 0)
        batch.update(rows.per_row)
        batch["labels"] = pad_like(values.masked_fill(~chosen, self.ignore_index), real, self.ignore_index)
        return batch

    def _hide_values(self, ids: Ragged, values: Tensor, kinds: Tensor) -> tuple[Tensor, Tensor]:
        """The values to show, and which were chosen. A random one is that of a gene of the same cell."""
        # In the place of ids, `hide` puts codes: -1 to mask, and -2 - n to replace by the draw n.
        codes = -2 - torch.arange(kinds.size(0), dtype=torch.int32, device=kinds.device)
        inputs, labels = hide(ids, self.random_keys(ids), kinds, codes, self._masking(-1, -1))
        fates, is_gene = inputs.values.long(), kinds[ids.values.long()] != token_kinds.SPECIAL
        at, bounds = positions(fates < -1), offsets_of(is_gene)[ids.offsets]
        cell = row_indices(ids.offsets, fates.size(0))[at]
        donors = bounds[cell] + (-2 - fates[at]) * (bounds[cell + 1] - bounds[cell]) // codes.size(0)
        shown = values.scatter(0, at, values[positions(is_gene)[donors]])
        return shown.masked_fill(fates == -1, self.mask_value), labels.values >= 0


def take_shaping_options(options: dict[str, Any]) -> dict[str, Any]:
    """Of a collator's options, remove and return those that belong to its module for cells."""
    if options.get("field") or options.get("keep"):
        raise TypeError("field= and keep= are for texts. A batch of cells has all of CellDataset(..., obs=[...]).")
    if options.get("overlap") is not None:
        raise TypeError("overlap= is for texts. A cell is one row, which max_length cuts.")
    return {name: options.pop(name) for name in SHAPING_OPTIONS if name in options}


def _lacks_expression() -> str:
    return 'mask="expression" needs values to mask: for_genes(..., expression="bins"), "rank" or "normalized".'
