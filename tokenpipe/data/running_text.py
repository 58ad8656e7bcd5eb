"""Documents laid end to end, with a separator after each, and read by position. Nothing is copied ahead."""

from bisect import bisect_left, bisect_right
from typing import Literal

import numpy as np

from tokenpipe.core.checks import check_count
from tokenpipe.core.ragged import Ragged
from tokenpipe.core.validation import validate_offsets
from tokenpipe.data.checksums import checksum
from tokenpipe.data.tokens import TokenDataset
from tokenpipe.formats.token_files import broken, shard_paths

_SAMPLED_VALUES = 1 << 14


class RunningText:
    def __init__(self, documents: TokenDataset | Ragged, separator: int | Literal["auto"] | None) -> None:
        if separator == "auto":
            separator = _closing_id(documents) if isinstance(documents, TokenDataset) else None
        self.separator = separator = None if separator is None else check_count("separator", separator, 0)
        self.documents: TokenDataset | Ragged
        if isinstance(documents, TokenDataset):
            self.documents = _checked_dataset(documents, separator)
            bounds = list(zip(documents._tokens, documents._documents, strict=True))
        elif isinstance(documents, Ragged):
            self.documents = _checked_rows(documents, separator)
            bounds = [(0, 0), (len(documents.values), len(documents))]
        else:
            raise TypeError(
                f"documents must be a TokenDataset or a Ragged of ids, not {type(documents).__name__}. "
                "From texts, use tok.encode_batch(texts, add_special_tokens=False)."
            )
        # Where each shard starts. A Ragged is one shard.
        self._starts = [tokens + count * (separator is not None) for tokens, count in bounds]

    def __len__(self) -> int:
        return self._starts[-1]

    def read(self, start: int, end: int) -> np.ndarray:
        parts = []
        while start < end:
            number = bisect_right(self._starts, start) - 1
            first, stop = self._starts[number], min(end, self._starts[number + 1])
            parts.append(self._read_shard(number, start - first, stop - first))
            start = stop
        return np.concatenate(parts)

    def checksum(self) -> int:
        if isinstance(self.documents, TokenDataset):
            return checksum(self.documents._manifest["shards"])
        arrays = self.documents.values, self.documents.offsets
        return checksum([len(self), *(array[:: len(array) // _SAMPLED_VALUES + 1] for array in arrays)])

    def _read_shard(self, number: int, start: int, end: int) -> np.ndarray:
        documents = self.documents
        if isinstance(documents, Ragged):
            ids, offsets = documents.values.numpy(), documents.offsets.numpy()
        else:
            ids, offsets = documents._shard(number)
        first = last = 0
        if self.separator is not None:
            first, last = _separators_before(offsets, start), _separators_before(offsets, end)
        ids, places = ids[start - first : end - last], offsets[first + 1 : last + 1] - (start - first)
        if isinstance(documents, TokenDataset):
            if len(ids) + len(places) != end - start or (np.diff(places, prepend=0, append=len(ids)) < 0).any():
                raise broken(shard_paths(documents._folder, number)[1], "its offsets fall")
            ids = documents._checked(ids, number)
        ids = ids.astype(np.int64, copy=False)
        return ids if self.separator is None else np.insert(ids, places, self.separator)


def _separators_before(offsets: np.ndarray, position: int) -> int:
    return bisect_left(range(len(offsets) - 1), position, key=lambda document: offsets[document + 1] + document)


def _closing_id(dataset: TokenDataset) -> int | None:
    closing = dataset._manifest.get("closing_id")
    if closing is None and dataset._documents[-1] > 1 and dataset._length is None:
        cause = "their tokenizer has none" if "closing_id" in dataset._manifest else "an earlier tokenpipe wrote them"
        raise ValueError(
            f"The token files in {dataset._folder} record no closing id, since {cause}. Pass the id that ends a "
            "document, as in separator=tok.eos_id. To put nothing between the documents, pass separator=None."
        )
    return closing


def _checked_dataset(dataset: TokenDataset, separator: int | None) -> TokenDataset:
    if dataset._length is not None:
        raise ValueError("ContiguousBatches cuts its own windows. Open the TokenDataset without length=.")
    if separator is not None and separator >= (size := dataset._manifest["vocab_size"]):
        raise ValueError(f"separator={separator} is not an id of the vocabulary, whose size is {size}.")
    return dataset


def _checked_rows(rows: Ragged, separator: int | None) -> Ragged:
    rows = validate_offsets(Ragged(rows.values.detach().cpu(), rows.offsets.cpu()))
    values, offsets = rows.values.numpy(), rows.offsets.numpy()
    if values.dtype.kind not in "iu":
        raise TypeError(f"The values of the Ragged must be integer ids, not {rows.values.dtype}.")
    ends = offsets[1:][np.diff(offsets) > 0]
    if separator is not None and len(ends) and (values[ends - 1] == separator).all():
        raise ValueError(
            f"Every document ends with the id {separator} already, and separator= would add it again. "
            "Leave that out, or encode the texts with add_special_tokens=False."
        )
    return rows
