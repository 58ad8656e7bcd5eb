"""Hide some tokens, and learn to restore them."""

from numbers import Real
from typing import Any

import torch
from torch import Tensor

from tokenpipe.collate.base import Collator
from tokenpipe.ops.layout import check_count, pad
from tokenpipe.ops.masking import Masking, hide
from tokenpipe.ragged import Ragged
from tokenpipe.tokenizers import KmerTokenizer, Tokenizer
from tokenpipe.tokenizers.spec import need


class MaskedLM(Collator):
    """Chooses tokens with this `probability`, and at least one a row. `labels` hold their ids, and nothing else.

    Of the chosen, `mask_share` become the mask token, `random_share` a random ordinary one, and the rest stay.
    They are chosen `span` tokens at a time, or with `whole_words` so many words. In `eval()`, a row's mask is fixed.

    >>> import tokenpipe as tp
    >>> batch = MaskedLM(tp.CaptionTokenizer.fit(["a b"]), mask_share=1.0)(["b"])
    >>> batch["input_ids"].tolist(), batch["labels"].tolist()
    ([[1]], [[3]])
    """

    def __init__(
        self,
        tokenizer: Tokenizer,
        probability: float = 0.15,
        *,
        mask_share: float = 0.8,
        random_share: float | None = None,
        whole_words: bool = False,
        span: int = 1,
        **options: Any,
    ) -> None:
        super().__init__(tokenizer, **options)
        self.probability, self.mask_share = _share("probability", probability), _share("mask_share", mask_share)
        self.random_share = (1 - self.mask_share) / 2 if random_share is None else _share("random_share", random_share)
        if self.mask_share + self.random_share > 1 + 1e-9:
            raise ValueError(f"mask_share={mask_share} and random_share={random_share} add up to more than 1.")
        if whole_words and not tokenizer._shows_words():
            raise ValueError(f"The tokens of this {type(tokenizer).__name__} do not show its words. Use span= instead.")
        self.whole_words, self.span = bool(whole_words), check_count("span", span, 1)
        # A base is hidden only once all k tokens that hold it are.
        overlapping = isinstance(tokenizer, KmerTokenizer) and tokenizer._spec.options.overlapping
        self._overlap = tokenizer._spec.options.k - 1 if overlapping else 0
        self._masking()

    def _masking(self) -> Masking:
        whole = float(1 << 30)
        return Masking(
            int(self.probability * whole),
            int(self.mask_share * whole),
            int((self.mask_share + self.random_share) * whole),
            self.span + self._overlap,
            self.whole_words,
            need(self.tokenizer.mask_id, "mask", "MaskedLM") if self.mask_share > 0 else 0,
            self.ignore_index,
        )

    def _hide(self, rows: Ragged) -> tuple[Ragged, Ragged]:
        keys: Tensor | None = None
        if self.training:  # drawn on the CPU, so that a seed gives the same masks on any device
            keys = torch.randint(1 << 62, [len(rows)], device="cpu").to(rows.offsets.device)
        kinds, ordinary = self.tokenizer._decoder.kinds_beside(rows.offsets)
        return hide(rows, keys, kinds, ordinary, self._masking())

    def _collate(self, rows: list[str], pairs: list[str] | None, device: torch.device) -> dict[str, Tensor]:
        tokenizer, request = self.tokenizer, self._request()
        first, second = self._read(rows, pairs, device)
        inputs, labels = self._hide(tokenizer._assemble(first, second, request))
        batch = tokenizer._with_marks(tokenizer._pad(inputs, request), first, second, request)
        batch["labels"] = pad(labels, request.layout, self.ignore_index, torch.int64)[0]
        return batch


def _share(name: str, value: float) -> float:
    if not isinstance(value, Real) or not 0 <= value <= 1:
        raise ValueError(f"{name} must be a number from 0 to 1, not {value!r}.")
    return float(value)
