"""What the objectives that predict the next token share: padding or packing their documents."""

from typing import Any

import torch
from torch import Tensor

from tokenpipe.collate.base import Collator
from tokenpipe.ops import packing
from tokenpipe.ops.layout import Layout, Template, check_choice, pad, wrap
from tokenpipe.ragged import Ragged
from tokenpipe.tokenizers import Tokenizer
from tokenpipe.tokenizers.request import override


class NextToken(Collator):
    """With `pack`, a long document is split and not cut, unless the collator itself is given a `truncation`."""

    def __init__(self, tokenizer: Tokenizer, key: str, pack: str | None, **options: Any) -> None:
        super().__init__(tokenizer, **options)
        self.key, self.pack = key, pack
        if pack is not None:
            check_choice("pack", pack, ["concat", "best_fit"])
            self._packed_length()
            if self.keep:
                raise ValueError("A packed row holds many documents, so keep= has no one row to take a field from.")

    def _documents(self, rows: list[str], pairs: list[str] | None, device: torch.device) -> tuple[Ragged, Ragged]:
        """The inputs of each document, and what goes under `key`, in `_document_layout`."""
        raise NotImplementedError

    def _document_layout(self) -> Layout:
        request = self._request()
        if self.pack is None or self.truncation is not None:
            return request.layout
        return override(request, self.tokenizer.vocab_size, truncation="none").layout

    def _padded(self, inputs: Ragged, answers: Ragged) -> dict[str, Tensor]:
        request = self._request()
        batch = self.tokenizer._pad(inputs, request)
        batch[self.key] = pad(answers, request.layout, self.ignore_index, torch.int64)[0]
        return batch

    def _packed(self, inputs: Ragged, answers: Ragged) -> dict[str, Tensor]:
        tokenizer, length = self.tokenizer, self._packed_length()
        plan = packing.concatenate(inputs, length) if self.pack == "concat" else packing.best_fit(inputs, length)
        request = override(self._request(), tokenizer.vocab_size, padding="max_length", padding_side="right")
        batch = tokenizer._pad(Ragged(inputs.values[plan.sources], plan.offsets), request)
        packed = Ragged(answers.values[plan.sources], plan.offsets)
        batch[self.key] = pad(packed, request.layout, self.ignore_index, torch.int64)[0]
        batch["position_ids"] = pad(Ragged(plan.ranks, plan.offsets), request.layout, 0, torch.int64)[0]
        return batch

    def _packed_length(self) -> int:
        length = self._request().layout.max_length
        if length is None:
            raise ValueError("pack= needs a max_length: the length of the rows to fill.")
        return length

    def _finished(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        """The last touch to a padded or packed batch."""
        return batch

    def _collate(self, rows: list[str], pairs: list[str] | None, device: torch.device) -> dict[str, Tensor]:
        inputs, answers = self._documents(rows, pairs, device)
        return self._finished(self._padded(inputs, answers) if self.pack is None else self._packed(inputs, answers))


def shifted(ids: Ragged, opening: list[int], closing: int, layout: Layout) -> tuple[Ragged, Ragged]:
    """Inputs, and at each position the token that follows. A row that is cut ends with its true next token."""
    nothing: list[int] = []
    return (
        wrap(ids, None, Template(opening, nothing, nothing, False), layout),
        wrap(ids, None, Template(opening[1:], nothing, [closing], False), layout),
    )
