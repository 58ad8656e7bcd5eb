"""Hide some tokens, and learn to restore them."""

from numbers import Real
from typing import Any, Optional

import torch
from torch import Tensor

from tokenpipe.collate.base import Collator
from tokenpipe.ops.expression import padded
from tokenpipe.ops.indexing import offsets_of, owners, positions
from tokenpipe.ops.layout import Layout, check_choice, check_count, pad
from tokenpipe.ops.masking import Masking, hide
from tokenpipe.ragged import Ragged
from tokenpipe.tokenizers import KmerTokenizer, Tokenizer
from tokenpipe.tokenizers.cells import CellRows, Cells
from tokenpipe.tokenizers.spec import need


class MaskedLM(Collator):
    """Chooses tokens with this `probability`, and at least one a row. `labels` hold their ids, and nothing else.

    Of the chosen, `mask_share` become the mask token, `random_share` a random ordinary one, and the rest stay.
    They are chosen `span` tokens at a time, or with `whole_words` so many words. In `eval()`, a row's mask is fixed.
    Given `tok.for_genes(...)`, it takes cells, and with `mask="expression"` hides their values instead of their ids.

    >>> import tokenpipe as tp
    >>> batch = MaskedLM(tp.CaptionTokenizer.fit(["a b"]), mask_share=1.0)(["b"])
    >>> batch["input_ids"].tolist(), batch["labels"].tolist()
    ([[1]], [[3]])
    """

    def __new__(cls, tokenizer: Any = None, *args: Any, **options: Any) -> "MaskedLM":
        # Scripted, a class has one signature of `forward`. So cells need their own.
        return super().__new__(_MaskedCells if cls is MaskedLM and isinstance(tokenizer, Cells) else cls)

    def __init__(
        self,
        tokenizer: Tokenizer | Cells,
        probability: float = 0.15,
        *,
        mask_share: float = 0.8,
        random_share: float | None = None,
        whole_words: bool = False,
        span: int = 1,
        **options: Any,
    ) -> None:
        super().__init__(tokenizer.tokenizer if isinstance(tokenizer, Cells) else tokenizer, **options)
        self.probability, self.mask_share = _share("probability", probability), _share("mask_share", mask_share)
        self.random_share = (1 - self.mask_share) / 2 if random_share is None else _share("random_share", random_share)
        if self.mask_share + self.random_share > 1 + 1e-9:
            raise ValueError(f"mask_share={mask_share} and random_share={random_share} add up to more than 1.")
        if whole_words and not self.tokenizer._shows_words():
            raise ValueError(f"The tokens of this {type(tokenizer).__name__} do not show its words. Use span= instead.")
        self.whole_words, self.span = bool(whole_words), check_count("span", span, 1)
        # A base is hidden only once all k tokens that hold it are.
        overlapping = isinstance(tokenizer, KmerTokenizer) and tokenizer._spec.options.overlapping
        self._overlap = self.tokenizer._spec.options.k - 1 if overlapping else 0
        self._mask_id()

    def _mask_id(self) -> int:
        return need(self.tokenizer.mask_id, "mask", "MaskedLM") if self.mask_share > 0 else 0

    def _masking(self, mask_id: int, ignore_index: int) -> Masking:
        whole = float(1 << 30)
        return Masking(
            int(self.probability * whole),
            int(self.mask_share * whole),
            int((self.mask_share + self.random_share) * whole),
            self.span + self._overlap,
            self.whole_words,
            mask_id,
            ignore_index,
        )

    def _keys(self, rows: Ragged) -> Optional[Tensor]:
        """Drawn on the CPU, so that a seed gives the same masks on any device."""
        if not self.training:
            return None
        return torch.randint(1 << 62, [len(rows)], device="cpu").to(rows.offsets.device, non_blocking=True)

    def _hide(self, rows: Ragged) -> tuple[Ragged, Ragged]:
        kinds, ordinary = self.tokenizer._decoder.kinds_beside(rows.offsets)
        return hide(rows, self._keys(rows), kinds, ordinary, self._masking(self._mask_id(), self.ignore_index))

    def _collate(self, rows: list[str], pairs: list[str] | None, device: torch.device) -> dict[str, Tensor]:
        tokenizer, request = self.tokenizer, self._request()
        first, second = self._read(rows, pairs, device)
        inputs, labels = self._hide(tokenizer._assemble(first, second, request))
        batch = tokenizer._with_marks(tokenizer._pad(inputs, request), first, second, request)
        batch["labels"] = pad(labels, request.layout, self.ignore_index, torch.int64)[0]
        return batch


class _MaskedCells(MaskedLM):
    """`MaskedLM(tok.for_genes(...))`. It takes what that module takes, and adds `labels` to its batch."""

    def __init__(
        self,
        tokenizer: Cells,
        probability: float = 0.15,
        *,
        mask: str = "genes",
        mask_value: float = -2,
        **options: Any,
    ) -> None:
        check_choice("mask", mask, ["genes", "expression"])
        if not isinstance(mask_value, Real):
            raise TypeError(f"mask_value must be a number, not {mask_value!r}.")
        if options.get("field") or options.get("keep"):
            raise TypeError("field= and keep= are for texts. A batch of cells has all of CellDataset(..., obs=[...]).")
        self.mask: str = mask
        self.mask_value: float = float(mask_value)
        layout = {name: options.pop(name) for name in Layout._fields if name in options}
        super().__init__(tokenizer, probability, **options)
        self.cells: Cells = tokenizer._with_options(**layout)  # its own, so `eval()` leaves the given one as it is
        if mask == "expression" and self.cells._expression is None:
            raise ValueError(self._lacks_expression())
        if self.cells._expression == "bins" and not self.mask_value.is_integer():
            raise ValueError(f"Bins are whole numbers, so mask_value must be one, not {mask_value}.")

    def train(self, mode: bool = True) -> "_MaskedCells":
        self.cells.train(mode)
        return super().train(mode)

    def forward(self, cells: Tensor, annotations: Optional[Tensor] = None) -> dict[str, Tensor]:  # type: ignore[override]
        return self._batch(self.cells._unpadded(cells, annotations))

    @torch.jit.export
    def forward_csr(
        self, indptr: Tensor, indices: Tensor, data: Tensor, annotations: Optional[Tensor] = None
    ) -> dict[str, Tensor]:
        return self._batch(self.cells._unpadded_csr(indptr, indices, data, annotations))

    def _mask_id(self) -> int:
        return need(self.tokenizer.mask_id, "mask", "MaskedLM") if self.mask_share > 0 and self.mask == "genes" else 0

    def _lacks_expression(self) -> str:
        return 'mask="expression" needs values to mask: for_genes(..., expression="bins"), "rank" or "normalized".'

    def _batch(self, rows: CellRows) -> dict[str, Tensor]:
        if "labels" in rows.others:
            raise ValueError("The cells have a field 'labels', which MaskedLM makes itself. Leave it out of obs=.")
        if self.mask == "genes":
            inputs, labels = self._hide(rows.ids)
            batch = self.cells._pad(CellRows(inputs, rows.expression, rows.others))
            matrix, _ = pad(labels, self.cells._request.layout, self.ignore_index, torch.int64)
            batch["labels"] = matrix.to(self.tokenizer._device())
            return batch
        values = rows.expression
        if values is None:
            raise ValueError(self._lacks_expression())
        shown, chosen = self._hide_values(rows.ids, values)
        batch = self.cells._pad(CellRows(rows.ids, shown, rows.others))
        wanted = values.masked_fill(~chosen, self.ignore_index)
        batch["labels"] = padded(wanted, batch["attention_mask"], self.ignore_index)
        return batch

    def _hide_values(self, ids: Ragged, values: Tensor) -> tuple[Tensor, Tensor]:
        """The values to show, and which were chosen. A random one is that of a gene of the same cell."""
        # In the place of ids, `hide` puts codes: -1 to mask, and -2 - n to replace by the draw n.
        kinds, _ = self.tokenizer._decoder.kinds_beside(ids.offsets)
        codes = -2 - torch.arange(kinds.size(0), dtype=torch.int32, device=kinds.device)
        inputs, labels = hide(ids, self._keys(ids), kinds, codes, self._masking(-1, -1))
        fates, is_gene = inputs.values.long(), ~self.tokenizer._decoder.is_special(ids.values)
        at, bounds = positions(fates < -1), offsets_of(is_gene)[ids.offsets]
        cell = owners(ids.offsets, fates.size(0))[at]
        donors = bounds[cell] + (-2 - fates[at]) * (bounds[cell + 1] - bounds[cell]) // codes.size(0)
        shown = values.scatter(0, at, values[positions(is_gene)[donors]])
        return shown.masked_fill(fates == -1, self.mask_value), labels.values >= 0


def _share(name: str, value: float) -> float:
    if not isinstance(value, Real) or not 0 <= value <= 1:
        raise ValueError(f"{name} must be a number from 0 to 1, not {value!r}.")
    return float(value)
