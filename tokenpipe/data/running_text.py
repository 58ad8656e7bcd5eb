"""Documents laid end to end, each between its special tokens, and read by position. Nothing is copied ahead."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tokenpipe.core.ragged import Ragged
from tokenpipe.data.tokens import TokenDataset
from tokenpipe.engines.numba.running_text import BAD_OFFSETS, copy_spans, find_shards

NOTHING = np.zeros(0, np.int64)


class Stored(NamedTuple):
    """One value for each token of some documents, in memory or in the cache."""

    arrays: Mapping[str, np.ndarray]  # which has "offsets" too
    key: str


class RunningText:
    def __init__(
        self, documents: TokenDataset | Ragged | Stored, opening: Sequence[int] = (), closing: Sequence[int] = ()
    ) -> None:
        self.documents, self.added = documents, len(opening) + len(closing)
        self.opening, self.closing = np.array(opening, np.int64), np.array(closing, np.int64)
        if isinstance(documents, TokenDataset):
            sizes = list(zip(documents._tokens, documents._documents, strict=True))
        else:
            values, offsets = self._shard(0)
            sizes = [(0, 0), (len(values), len(offsets) - 1)]
        self.shard_starts = np.array([tokens + count * self.added for tokens, count in sizes])

    def __len__(self) -> int:
        return int(self.shard_starts[-1])

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "separator" in state:  # from an earlier release
            state = vars(RunningText(state["documents"], (), [state["separator"]] * (state["separator"] is not None)))
        vars(self).update(state)

    def copy(self, spans: np.ndarray, out: np.ndarray, positions: np.ndarray = NOTHING) -> None:
        """Each span is a start here, a size, and a start in `out` and `positions`."""
        dataset = self.documents if isinstance(self.documents, TokenDataset) else None
        limit = 0 if dataset is None else dataset._manifest["vocab_size"]
        for number in self._shards_of(spans):
            values, offsets = self._shard(number)
            base = self.shard_starts[number]
            fault = copy_spans(values, offsets, self.opening, self.closing, base, limit, spans, out, positions)
            if fault and dataset is not None:
                dataset._refuse_shard(number, fault == BAD_OFFSETS)

    def bounds(self) -> Iterator[np.ndarray]:
        """For each shard: where its documents start, and where the last one ends."""
        documents = self.documents
        for number in range(len(self.shard_starts) - 1):
            if isinstance(documents, TokenDataset):
                starts, before = documents._starts_in(number), documents._documents[number]
            else:
                starts, before = self._shard(0)[1], 0
            yield starts + np.arange(before, before + len(starts)) * self.added

    def within_shards(self, numbers: np.ndarray) -> np.ndarray:
        """The number that each of these documents has in its shard."""
        if not isinstance(self.documents, TokenDataset):
            return numbers
        firsts = np.array(self.documents._documents)
        return numbers * 0 if self.documents._is_bare() else numbers - firsts[firsts.searchsorted(numbers, "right") - 1]

    def spans_of(self, numbers: np.ndarray) -> np.ndarray:
        """Of these documents of our own token files, to be copied end to end."""
        firsts, spans = self.documents._documents, np.empty((len(numbers), 4), np.int64)  # type: ignore[union-attr]
        shards = np.searchsorted(firsts, numbers, "right") - 1
        for shard in np.flatnonzero(np.bincount(shards)).tolist():
            offsets, at = self._shard(shard)[1], np.flatnonzero(shards == shard)
            spans[at, 3] = inner = numbers[at] - firsts[shard]
            spans[at, 0] = self.shard_starts[shard] + offsets[inner] + inner * self.added
            spans[at, 1] = sizes = offsets[inner + 1] - offsets[inner] + self.added
            if sizes.min() < self.added or offsets[inner].min() < 0 or offsets[inner + 1].max() > offsets[-1]:
                self.documents._refuse_shard(shard, True)  # type: ignore[union-attr]
        spans[:, 2] = spans[:, 1].cumsum() - spans[:, 1]
        return spans

    def _shards_of(self, spans: np.ndarray) -> Sequence[int]:
        if len(self.shard_starts) == 2:
            return [0]
        find_shards(spans, self.shard_starts, is_needed := np.zeros(len(self.shard_starts) - 1, bool))
        return is_needed.nonzero()[0].tolist()

    def _shard(self, number: int) -> tuple[np.ndarray, np.ndarray]:
        documents = self.documents
        if isinstance(documents, TokenDataset):
            return documents._shard(number)
        if isinstance(documents, Stored):
            return documents.arrays[documents.key], documents.arrays["offsets"]
        return documents.values.numpy(), documents.offsets.numpy()
