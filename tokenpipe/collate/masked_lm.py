"""Hide some tokens, and learn to restore them."""

from functools import partial
from numbers import Real
from typing import Any

import torch
from torch import Tensor

from tokenpipe.collate.base import Collator
from tokenpipe.core.checks import check_count
from tokenpipe.layout.batch import Rows, assemble, complete, in_windows, padded_ids
from tokenpipe.layout.draws import DrawingModule
from tokenpipe.layout.layout import SpecialIds, need
from tokenpipe.layout.masking import Masking, hide
from tokenpipe.layout.padding import pad
from tokenpipe.moved import moved_name

__getattr__ = partial(moved_name, __name__)


class MaskedLM(Collator, DrawingModule):
    """Chooses tokens with this `probability`, and at least one a row. `labels` hold their ids, and nothing else.

    Of the chosen, `mask_share` become the mask token, `random_share` a random ordinary one, and the rest stay.
    They are chosen `span` tokens at a time, or with `whole_words` so many words. In `eval()`, a row's mask is fixed.
    In training each rank draws its own masks; `rank` replaces that of torch.distributed.
    Given `tok.for_genes(...)`, it takes cells, and with `mask="expression"` hides their values instead of their ids.

    >>> import tokenpipe as tp
    >>> batch = MaskedLM(tp.CaptionTokenizer.fit(["a b"]), mask_share=1.0)(["b"])
    >>> batch["input_ids"].tolist(), batch["labels"].tolist()
    ([[1]], [[3]])
    """

    makes_windows = True

    def __init__(
        self,
        tokenizer: Any,
        probability: float = 0.15,
        *,
        mask_share: float = 0.8,
        random_share: float | None = None,
        whole_words: bool = False,
        span: int = 1,
        rank: int | None = None,
        **options: Any,
    ) -> None:
        super().__init__(tokenizer, **options)
        self.set_rank(rank)
        steps = self.tokenizer.row_encoder.spec.steps
        self.probability, self.mask_share = _share("probability", probability), _share("mask_share", mask_share)
        self.random_share = (1 - self.mask_share) / 2 if random_share is None else _share("random_share", random_share)
        if self.mask_share + self.random_share > 1 + 1e-9:
            raise ValueError(f"mask_share={mask_share} and random_share={random_share} add up to more than 1.")
        if whole_words and not steps.shows_words:
            raise ValueError(f"The tokens of this {type(tokenizer).__name__} do not show its words. Use span= instead.")
        self.whole_words, self.span = bool(whole_words), check_count("span", span, 1)
        self._overlap = steps.model.overlap  # a base is hidden only once all the k-mers that hold it are
        self._mask_id(self._layout().special)

    def _mask_id(self, special: SpecialIds) -> int:
        return need(special.mask, "mask", "MaskedLM") if self.mask_share > 0 else 0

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

    def _collate(self, rows: list[str], pairs: list[str] | None, device: torch.device) -> dict[str, Tensor]:
        encoded = in_windows(self._read(rows, pairs, device))
        return self._masked(encoded, self.tokenizer.row_encoder.token_kinds(encoded.first))

    def _masked(self, rows: Rows, kinds: tuple[Tensor, Tensor]) -> dict[str, Tensor]:
        ids, layout = assemble(rows), rows.layout
        masking = self._masking(self._mask_id(layout.special), self.ignore_index)
        inputs, labels = hide(ids, self.random_keys(ids), kinds[0], kinds[1], masking)
        batch = complete(padded_ids(inputs, layout), rows)
        batch["labels"] = pad(labels, layout.options, self.ignore_index, torch.int64)[0]
        return batch


def _share(name: str, value: float) -> float:
    if not isinstance(value, Real) or not 0 <= value <= 1:
        raise ValueError(f"{name} must be a number from 0 to 1, not {value!r}.")
    return float(value)
