"""Hide some tokens, and learn to restore them."""

from numbers import Real
from typing import Any

import torch
from torch import Tensor

from tokenpipe.collate.collator import Collator
from tokenpipe.core.checks import check_choice, check_count, check_flag
from tokenpipe.core.indexing import offsets_of, positions, row_indices
from tokenpipe.core.ragged import Ragged
from tokenpipe.engines.choice import choose_engine
from tokenpipe.inputs.columns import Columns
from tokenpipe.layout.batch import Matrices, PerToken, Rows, assembled, batch_matrices
from tokenpipe.layout.layout import Layout, SpecialIds, need
from tokenpipe.layout.masking import Masking, hide
from tokenpipe.tables import token_kinds


class MaskedLM(Collator):
    """Chooses tokens with this `probability`, and at least one a row. `labels` hold their ids, and nothing else.

    Of the chosen, `mask_share` become the mask token, `random_share` a random ordinary one, and the rest stay.
    They are chosen `span` tokens at a time, or with `whole_words` so many words. In `eval()`, a row's mask is fixed.
    In DNA, a token with N or another ambiguous base is neither chosen nor drawn, unless `learn_ambiguous` is set.
    In training each rank draws its own masks; `rank` replaces that of torch.distributed.
    Given `tok.for_genes(...)`, it takes cells, and with `mask="expression"` hides their values instead of their ids.
    With `pack`, pass `model`. A text that is longer than a row then becomes several windows.

    >>> import tokenpipe as tp
    >>> batch = MaskedLM(tp.CaptionTokenizer.fit(["a b"]), mask_share=1.0)(["b"])
    >>> batch["input_ids"].tolist(), batch["labels"].tolist()
    ([[1]], [[3]])
    """

    def __init__(
        self,
        tokenizer: Any,
        probability: float = 0.15,
        *,
        mask_share: float = 0.8,
        random_share: float | None = None,
        whole_words: bool = False,
        span: int = 1,
        learn_ambiguous: bool = False,
        mask: str = "genes",
        mask_value: float = -2,
        rank: int | None = None,
        **options: Any,
    ) -> None:
        super().__init__(tokenizer, **options)
        self.set_rank(self.rank if rank is None else rank)
        steps = self.tokenizer.row_encoder.spec.steps
        self.probability, self.mask_share = _share("probability", probability), _share("mask_share", mask_share)
        self.random_share = (1 - self.mask_share) / 2 if random_share is None else _share("random_share", random_share)
        if self.mask_share + self.random_share > 1 + 1e-9:
            raise ValueError(f"mask_share={mask_share} and random_share={random_share} add up to more than 1.")
        if whole_words and not steps.shows_words:
            raise ValueError(f"The tokens of this {type(tokenizer).__name__} do not show its words. Use span= instead.")
        self.whole_words, self.span = bool(whole_words), check_count("span", span, 1)
        self.learn_ambiguous = check_flag("learn_ambiguous", learn_ambiguous)
        self._overlap = steps.model.overlap  # a base is hidden only once all the k-mers that hold it are
        self.mask, self.mask_value = mask, self._checked_mask_value(mask, mask_value)
        self._mask_id(self.layout().special)

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Earlier releases had the first two only for cells, and learnt every token.
        super().__setstate__({"mask": "genes", "mask_value": -2.0, "learn_ambiguous": True} | state)

    def objective(self, rows: Rows) -> dict[str, Rows]:
        ids, _, layout, per_token, per_row, _ = assembled(rows)
        kinds, ordinary = self._token_kinds(ids.offsets)
        if self.mask == "expression":
            if len(per_token) == 0:
                raise ValueError(_lacks_expression())
            values = per_token[0].values
            shown, chosen = self._hide_values(ids, values, kinds)
            labels = PerToken("labels", values.masked_fill(~chosen, self.ignore_index), self.ignore_index)
            return {"input_ids": Rows(ids, None, layout, [PerToken("expression", shown, 0), labels], per_row, None)}
        masking = self._masking(self._mask_id(layout.special), self.ignore_index)
        ids, hidden = hide(ids, self.drawn_keys(ids), kinds, ordinary, masking)
        return {"input_ids": self.labelled(Rows(ids, None, layout, per_token, per_row, None), {"labels": hidden})}

    @staticmethod
    def matrices(layout: Layout, ignore_index: int) -> Matrices | None:
        return batch_matrices(layout)

    def _in_one_step(self, columns: Columns) -> dict[str, Tensor] | None:
        """Such a batch is masked where it stands."""
        if (batch := super()._in_one_step(columns)) is not None:
            encoder, ids = self.tokenizer.row_encoder, batch["input_ids"]
            masking = self._masking(self._mask_id(encoder.layout.special), self.ignore_index)
            keys = self.draw_keys(ids.size(0)) if self.training else None
            batch["labels"] = choose_engine().hide_in_batch(batch, keys, *self._token_kinds(ids), masking)
        return batch

    def _token_kinds(self, beside: Tensor) -> tuple[Tensor, Tensor]:
        return self.tokenizer.row_encoder.decoder.token_kinds(beside, not self.learn_ambiguous)

    def _mask_id(self, special: SpecialIds) -> int:
        return need(special.mask, "mask", "MaskedLM") if self.mask_share > 0 and self.mask == "genes" else 0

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

    def _hide_values(self, ids: Ragged, values: Tensor, kinds: Tensor) -> tuple[Tensor, Tensor]:
        """The values to show, and which were chosen. A random one is that of a gene of the same cell."""
        # In the place of ids, `hide` puts codes: -1 to mask, and -2 - n to replace by the draw n.
        codes = -2 - torch.arange(kinds.size(0), dtype=torch.int32, device=kinds.device)
        inputs, labels = hide(ids, self.drawn_keys(ids), kinds, codes, self._masking(-1, -1))
        fates, is_gene = inputs.values.long(), kinds[ids.values.long()] != token_kinds.SPECIAL
        at, bounds = positions(fates < -1), offsets_of(is_gene)[ids.offsets]
        cell = row_indices(ids.offsets, fates.size(0))[at]
        donors = bounds[cell] + (-2 - fates[at]) * (bounds[cell + 1] - bounds[cell]) // codes.size(0)
        shown = values.scatter(0, at, values[positions(is_gene)[donors]])
        return shown.masked_fill(fates == -1, self.mask_value), labels.values >= 0

    def _checked_mask_value(self, mask: str, value: Any) -> float:
        check_choice("mask", mask, ["genes", "expression"])
        if not isinstance(value, Real):
            raise TypeError(f"mask_value must be a number, not {value!r}.")
        expression = self.cells.row_encoder.expression if self.input_kind == "cells" else None  # type: ignore[union-attr]
        if expression is None and (mask == "expression" or value != -2):
            raise ValueError(_lacks_expression())
        if expression == "bins" and not float(value).is_integer():
            raise ValueError(f"Bins are whole numbers, so mask_value must be one, not {value}.")
        return float(value)


def _lacks_expression() -> str:
    return 'mask="expression" needs values to mask: for_genes(..., expression="bins"), "rank" or "normalized".'


def _share(name: str, value: float) -> float:
    if not isinstance(value, Real) or not 0 <= value <= 1:
        raise ValueError(f"{name} must be a number from 0 to 1, not {value!r}.")
    return float(value)
