"""Batches of running text for a language model. Each batch follows from its number, so resuming reads nothing."""

from collections.abc import Iterator
from functools import lru_cache, partial
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import IterableDataset

from tokenpipe.core.checks import check_count, check_flag
from tokenpipe.core.ragged import Ragged
from tokenpipe.core.validation import validate_offsets
from tokenpipe.data import frameworks
from tokenpipe.data.checksums import checksum
from tokenpipe.data.epochs import BatchSource, Place, Settings, table_at
from tokenpipe.data.order import permuted
from tokenpipe.data.running_text import RunningText
from tokenpipe.data.sharding import Reader
from tokenpipe.data.tokens import TokenDataset
from tokenpipe.engines.numba import memory
from tokenpipe.moved import moved_name

_SAMPLED_VALUES = 1 << 14
__getattr__ = partial(moved_name, __name__)  # for the pickles of earlier releases


class ContiguousBatches(BatchSource, IterableDataset[dict[str, Tensor]]):
    """`input_ids`, and their next tokens as `targets`, from documents laid end to end. Load it with `batch_size=None`.

    The id `separator` follows each document. By default it is the closing id that token files record, and for a
    `Ragged` there is none. Row i of a batch continues row i of the batch before, unless `shuffle` is set.
    All batches are full: the last ids, which fill no batch on every rank, are left out.

    >>> documents = Ragged(torch.arange(1, 9), torch.tensor([0, 3, 8]))
    >>> [batch["input_ids"].tolist() for batch in ContiguousBatches(documents, 2, 2, separator=0)]
    [[[1, 2], [4, 5]], [[3, 0], [6, 7]]]
    """

    _state_key = "separator"

    def __init__(
        self,
        documents: TokenDataset | Ragged,
        batch_size: int,
        length: int,
        separator: int | Literal["auto"] | None = "auto",
        shuffle: bool = False,
        *,
        seed: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
    ) -> None:
        self.batch_size, self.length = check_count("batch_size", batch_size, 1), check_count("length", length, 1)
        self.shuffle, self.seed = check_flag("shuffle", shuffle), check_count("seed", seed, 0)
        self._text = _running_text(documents, separator)
        super().__init__(rank, world_size)
        len(self)  # too few ids fail here, not in a worker

    def __len__(self) -> int:
        self._follow_lightning()
        return self._step_count(self._ranks().world_size)

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_table" not in state:  # from an earlier release
            state["_table"] = table_at(int(state.pop("_epochs").notes[1].max()))
        super().__setstate__(state)

    def _check_prepared(self, loader: Any) -> None:
        frameworks.check_prepared_stream(loader, "ContiguousBatches", self._ranks().world_size > 1, True)

    def _settings(self, reader: Reader) -> Settings:
        """The rank is not among them, so one rank's state serves all."""
        return {
            "workers": reader.workers,
            "worker": reader.worker,
            "batch_size": self.batch_size,
            "length": self.length,
            "separator": next(iter(self._text.closing.tolist()), None),
            "shuffle": self.shuffle,
            "seed": self.seed,
            "checksum": _checksum(self._text),
        }

    def _steps(self, reader: Reader, place: Place) -> Iterator[tuple[int, Place]]:
        """Workers make the batches in turn."""
        numbers = range(reader.worker, self._step_count(reader.world_size), reader.workers)
        return ((numbers[step], place | {"step": step + 1}) for step in range(place["step"], len(numbers)))

    def _step_count(self, world_size: int) -> int:
        step_size = world_size * self.batch_size * self.length
        if len(self._text) <= step_size:
            raise ValueError(
                f"The documents have {len(self._text):,} ids, and one batch of {self.batch_size} x {self.length} on "
                f"{world_size} rank(s) needs {step_size + 1:,}. Lower batch_size or length."
            )
        return (len(self._text) - 1) // step_size

    def _batch(self, reader: Reader, place: Place, parts: int) -> dict[str, Tensor]:
        count, length, steps = self.batch_size, self.length, self._step_count(reader.world_size)
        windows = np.arange(reader.rank * count * steps + parts, (reader.rank + 1) * count * steps, steps)
        if self.shuffle:
            windows = permuted(windows, (len(self._text) - 1) // length, self.seed, place["epoch"])
        size, spans = count * length, _spans(count, length).copy()
        spans[:, :, 0] += windows * length
        self._text.copy(spans.reshape(-1, 3), ids := memory.empty(2 * size, np.int64))
        inputs, targets = ids.reshape(2, count, length)
        targets[:, :-1] = inputs[:, 1:]
        return {"input_ids": torch.from_numpy(inputs), "targets": torch.from_numpy(targets)}


@lru_cache(maxsize=16)
def _spans(count: int, length: int) -> np.ndarray:
    """Of rows that all start at 0: their inputs, and then their last targets."""
    inputs = [(0, length, row * length) for row in range(count)]
    return np.array([inputs, [(length, 1, (count + row + 1) * length - 1) for row in range(count)]])


def _running_text(documents: Any, separator: int | Literal["auto"] | None) -> RunningText:
    if separator == "auto":
        separator = _closing_id(documents) if isinstance(documents, TokenDataset) else None
    separator = None if separator is None else check_count("separator", separator, 0)
    if isinstance(documents, TokenDataset):
        _check_dataset(documents, separator)
        separator = None if _holds_separators(documents) else separator
    elif isinstance(documents, Ragged):
        documents = _checked_rows(documents, separator)
    else:
        raise TypeError(
            f"documents must be a TokenDataset or a Ragged of ids, not {type(documents).__name__}. "
            "From texts, use tok.encode_batch(texts, add_special_tokens=False)."
        )
    return RunningText(documents, (), [] if separator is None else [separator])


def _checksum(text: RunningText) -> int:
    documents: Any = text.documents
    if isinstance(documents, TokenDataset):
        return documents._checksum()
    arrays = documents.values, documents.offsets
    return checksum([len(text), *(array[:: len(array) // _SAMPLED_VALUES + 1] for array in arrays)])


def _holds_separators(dataset: TokenDataset) -> bool:
    return dataset._is_bare() or dataset._manifest.get("ends_with") is not None


def _closing_id(dataset: TokenDataset) -> int | None:
    closing = dataset._manifest.get("closing_id")
    if _holds_separators(dataset):
        return None
    if closing is None and dataset._documents[-1] > 1 and dataset._length is None:
        cause = "their tokenizer has none" if "closing_id" in dataset._manifest else "an earlier tokenpipe wrote them"
        raise ValueError(
            f"The token files in {dataset._folder} record no closing id, since {cause}. Pass the id that ends a "
            "document, as in separator=tok.eos_id. To put nothing between the documents, pass separator=None."
        )
    return closing


def _check_dataset(dataset: TokenDataset, separator: int | None) -> None:
    if dataset._length is not None:
        raise ValueError("ContiguousBatches cuts its own windows. Open the TokenDataset without length=.")
    if separator is not None and separator >= (size := dataset._manifest["vocab_size"]):
        raise ValueError(f"separator={separator} is not an id of the vocabulary, whose size is {size}.")
    if _holds_separators(dataset) and separator not in (None, dataset._manifest["ends_with"]):
        raise ValueError(f"{dataset._folder} holds the ids that part its documents already. Leave separator out.")


def _checked_rows(rows: Ragged, separator: int | None) -> Ragged:
    rows = validate_offsets(Ragged(rows.values.detach().cpu().contiguous(), rows.offsets.cpu()))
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
