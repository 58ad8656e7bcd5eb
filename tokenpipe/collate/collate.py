"""No objective: only tokens, and the other fields of the rows."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from tokenpipe.collate.base import Collator, refuse_ignore_index
from tokenpipe.layout.batch import to_batch
from tokenpipe.tokenizers.base import Tokenizer


class Collate(Collator):
    """Tokenizes the `field` of dict rows, and passes on the fields in `keep`, such as the image beside a caption.

    >>> import tokenpipe as tp
    >>> collator = Collate(tp.WordTokenizer.fit(["a b"]), field="caption", keep="image")
    >>> batch = collator([{"caption": "a b", "image": torch.zeros(3, 8, 8)}])
    >>> batch["input_ids"].tolist(), batch["image"].shape
    ([[3, 4]], torch.Size([1, 3, 8, 8]))
    """

    makes_windows = True

    def __init__(
        self,
        tokenizer: Tokenizer,
        field: str | tuple[str, str] | None = None,
        keep: str | Iterable[str] = (),
        **options: Any,
    ) -> None:
        refuse_ignore_index("Collate", options)
        super().__init__(tokenizer, field=field, keep=keep, **options)

    def _collate(self, rows: list[str], pairs: list[str] | None, device: torch.device) -> dict[str, Tensor]:
        return to_batch(self._read(rows, pairs, device))
