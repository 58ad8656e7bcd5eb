"""Token files as a dataset. The ids stay on disk."""

import operator
import weakref
from bisect import bisect_right
from collections import deque
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset
from tqdm import tqdm

from tokenpipe.core.checks import check_count
from tokenpipe.core.files import StrPath
from tokenpipe.core.marks import Origin, marked
from tokenpipe.formats.token_files import broken, changed_files, open_shard, read_manifest, shard_paths
from tokenpipe.readers.paths import open_file_limit
from tokenpipe.tokenizers import Tokenizer
from tokenpipe.tokenizers.fingerprint import fingerprint

MOST_OPEN_SHARDS = 256

# The open shards of all datasets, oldest first: the limit on open files is one for the whole process.
_open_shards: deque[tuple["weakref.ref[TokenDataset]", int]] = deque()


class TokenDataset(Dataset[Tensor]):
    """The folder that `encode_files` wrote, for any collator. Item i is document i's ids, without special tokens.

    With `length`, it is the ith window of that many ids over all documents laid end to end; the last ids, which
    fill no window, are not served. For a language model, use `ContiguousBatches` instead.
    Given a `tokenizer`, files that it would not have written are refused.
    """

    def __init__(self, folder: StrPath, *, length: int | None = None, tokenizer: Tokenizer | None = None) -> None:
        self._folder = Path(folder).absolute()
        self._length = None if length is None else check_count("length", length, 1)
        self._manifest = manifest = read_manifest(self._folder)
        if tokenizer is not None:
            if not isinstance(tokenizer, Tokenizer):
                raise TypeError(f"tokenizer must be a tokenpipe tokenizer, not {type(tokenizer).__name__}.")
            if fingerprint(tokenizer) != manifest["fingerprint"]:
                raise ValueError(
                    f"{folder} was written by another tokenizer than this {tokenizer!r:.200}: their vocabularies "
                    "differ, or options that change ids. Use the one that wrote it, or encode the files again."
                )
        self._documents = list(accumulate((shard["documents"] for shard in manifest["shards"]), initial=0))
        self._tokens = list(accumulate((shard["tokens"] for shard in manifest["shards"]), initial=0))
        self._open: dict[int, tuple[np.ndarray, np.ndarray]] = {}
        for number in range(len(manifest["shards"])):
            self._shard(number)  # a missing or short file fails here, not hours into training

    def __len__(self) -> int:
        return self._documents[-1] if self._length is None else self._tokens[-1] // self._length

    def __getitem__(self, index: int) -> Tensor:
        index, count = operator.index(index), len(self)
        if not -count <= index < count:
            raise IndexError(f"There is no item {index}: there are {count}.")
        index %= count
        length = self._length
        ids = self._document(index) if length is None else self._window(index * length, (index + 1) * length)
        return marked(torch.from_numpy(ids), Origin(self._manifest["fingerprint"], is_window=length is not None))

    def lengths(self) -> Tensor:
        """Of each item, without reading its ids. Add the collator's special tokens for a `TokenBudgetSampler`."""
        if self._length is not None:
            return torch.full((len(self),), self._length, device="cpu")
        parts = [np.zeros(0, np.int64)]
        for number in range(len(self._manifest["shards"])):
            offsets = self._shard(number)[1]
            if (offsets[1:] < offsets[:-1]).any():
                raise broken(shard_paths(self._folder, number)[1], "its offsets fall")
            parts.append(np.diff(offsets))
        return torch.from_numpy(np.concatenate(parts))

    def verify(self, *, progress: bool = False) -> None:
        """Read all files, and raise a ValueError that names those that do not match their checksums."""
        with tqdm(self._manifest["shards"], unit="shard", leave=False, disable=None if progress else True) as entries:
            names = [name for at, entry in enumerate(entries) for name in changed_files(self._folder, at, entry)]
        if names:
            more = f" and {len(names) - 10} more" if len(names) > 10 else ""
            raise broken(self._folder, f"the checksum is wrong for {', '.join(names[:10])}{more}")

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_open": {}}

    def _document(self, index: int) -> np.ndarray:
        number = bisect_right(self._documents, index) - 1
        ids, offsets = self._shard(number)
        at = index - self._documents[number]
        start, end = offsets[at : at + 2].tolist()
        if not 0 <= start <= end <= len(ids):
            raise broken(shard_paths(self._folder, number)[1], f"its document {at} runs from {start} to {end}")
        return self._checked(ids[start:end], number)

    def _window(self, start: int, end: int) -> np.ndarray:
        parts = []
        while start < end:
            number = bisect_right(self._tokens, start) - 1
            first = self._tokens[number]
            parts.append(self._checked(self._shard(number)[0][start - first : end - first], number))
            start += len(parts[-1])
        return np.concatenate(parts)

    def _checked(self, ids: np.ndarray, number: int) -> np.ndarray:
        if len(ids) and int(ids.max()) >= self._manifest["vocab_size"]:
            raise broken(shard_paths(self._folder, number)[0], f"the id {ids.max()} is not in the vocabulary")
        return ids.astype(np.int64)

    def _shard(self, number: int) -> tuple[np.ndarray, np.ndarray]:
        return self._open.get(number) or self._open_shard(number)

    def _open_shard(self, number: int) -> tuple[np.ndarray, np.ndarray]:
        # At two files each, they take at most a quarter of those that the process may open.
        while len(_open_shards) >= min(open_file_limit() // 8 + 1, MOST_OPEN_SHARDS):
            owner, oldest = _open_shards.popleft()
            if (dataset := owner()) is not None:
                dataset._open.pop(oldest, None)
        ids, offsets = open_shard(self._folder, number, self._manifest["dtype"])
        stated = self._manifest["shards"][number]
        if (len(ids), len(offsets) - 1) != (stated["tokens"], stated["documents"]):
            raise broken(shard_paths(self._folder, number)[0], "it is not of the size that the manifest gives")
        self._open[number] = ids, offsets
        _open_shards.append((weakref.ref(self), number))
        return ids, offsets
