"""Adds `.tokenize(tok)` to PyTorch's datapipes."""

from collections.abc import Iterator
from typing import Any

from torch.utils.data import IterDataPipe, functional_datapipe

from tokenpipe.inputs.columns import without_name
from tokenpipe.tokenizers.base import Tokenizer


@functional_datapipe("tokenize")
class Tokenize(IterDataPipe[Any]):
    """Each text's ids, or those of each text in a batch: whole and without special tokens, as collators take them."""

    def __init__(self, source: IterDataPipe[Any], tokenizer: Tokenizer) -> None:
        self.source, self.tokenizer = source, tokenizer

    def __iter__(self) -> Iterator[Any]:
        for item in map(without_name, self.source):
            rows = self.tokenizer.encode_batch(item, add_special_tokens=False, truncation="none", spaces=0).tolist()
            yield rows[0] if isinstance(item, str) else rows

    def __len__(self) -> int:
        return len(self.source)
