"""No objective: only tokens, and the other fields of the rows."""

from collections.abc import Iterable, Mapping
from typing import Any

from tokenpipe.collate.collator import Collator, refuse_ignore_index
from tokenpipe.tokenizers.base import Tokenizer


class Collate(Collator):
    """Tokenizes the `field` of dict rows, and passes on the fields in `keep`, such as the image beside a caption.

    >>> import torch, tokenpipe as tp
    >>> collator = Collate(tp.WordTokenizer.fit(["a b"]), field="caption", keep="image")
    >>> batch = collator([{"caption": "a b", "image": torch.zeros(3, 8, 8)}])
    >>> batch["input_ids"].tolist(), batch["image"].shape
    ([[3, 4]], torch.Size([1, 3, 8, 8]))
    """

    packs, makes_bags, takes_ngrams = False, True, True

    def __init__(
        self,
        tokenizer: Tokenizer,
        field: str | tuple[str, str] | None = None,
        keep: str | Iterable[str] | Mapping[str, str] = (),
        **options: Any,
    ) -> None:
        refuse_ignore_index("Collate", options)
        super().__init__(tokenizer, field=field, keep=keep, **options)
