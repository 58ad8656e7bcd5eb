"""Token files as a dataset. The ids stay on disk."""

import operator
import re
import threading
import weakref
from bisect import bisect_right
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import accumulate
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from tokenpipe.core.checks import check_count
from tokenpipe.core.files import StrPath
from tokenpipe.core.forks import cached_property
from tokenpipe.core.marks import Origin, marked
from tokenpipe.core.progress import progress_bar
from tokenpipe.core.storage.urls import StorageOptions, is_url
from tokenpipe.data.checksums import checksum
from tokenpipe.data.fetching import CACHE_BYTES, fetched
from tokenpipe.formats import other_token_files as other
from tokenpipe.formats import token_files
from tokenpipe.formats.token_files import broken, changed_files, read_manifest, shard_paths
from tokenpipe.readers.paths import list_paths, open_file_limit
from tokenpipe.tokenizers import Tokenizer
from tokenpipe.tokenizers.fingerprint import fingerprint

_SCANNED_IDS = 1 << 24  # at a time
MOST_OPEN_SHARDS = 256
_PARTS_NOTHING = re.compile("unk|pad|mask", re.IGNORECASE)  # not by role: <|endoftext|> often has those roles too

# The open shards of all datasets, oldest first: the limit on open files is one for the whole process.
_open_shards: deque[tuple["weakref.ref[TokenDataset]", int]] = deque()


class TokenDataset(Dataset[Tensor]):
    """Token files, for `PackedDataset` or any collator. Item i is document i's ids, without special tokens.

    They are the folder that `encode_files` wrote; given a `tokenizer`, one that it would not have written is refused.
    Or they are .bin files of Megatron, llm.c or nanoGPT, which need the `tokenizer`. `dtype` is that of a bare .bin.
    With `length`, item i is the ith window of that many ids over the files; the last ids, which fill no window, are not
    served. Files at a URL are fetched into a local cache of at most `cache_bytes`.
    """

    _cache_bytes = CACHE_BYTES
    _wanted: Sequence[int] = ()  # the shards that are being fetched ahead

    def __init__(
        self,
        folder: StrPath | Iterable[StrPath],
        *,
        length: int | None = None,
        tokenizer: Tokenizer | None = None,
        dtype: Any = None,
        storage_options: StorageOptions = None,
        cache_bytes: int = CACHE_BYTES,
    ) -> None:
        if not isinstance(tokenizer, Tokenizer | None):
            raise TypeError(f"tokenizer must be a tokenpipe tokenizer, not {type(tokenizer).__name__}.")
        paths = [path.absolute() for path in list_paths(folder, storage_options)]
        if not paths:
            raise ValueError("There are no token files. If they come from a pattern, it matches none.")
        self._folder, self._cache_bytes = paths[0], check_count("cache_bytes", cache_bytes, 1)
        self._length = None if length is None else check_count("length", length, 1)
        is_ours = len(paths) == 1 and not are_other_token_files(paths[0])
        self._manifest = manifest = (_open_ours if is_ours else _open_others)(paths, tokenizer, dtype)
        self._documents = list(accumulate((shard["documents"] for shard in manifest["shards"]), initial=0))
        self._tokens = list(accumulate((shard["tokens"] for shard in manifest["shards"]), initial=0))
        self._open: dict[int, tuple[np.ndarray, np.ndarray]] = {}
        for number in range(len(manifest["shards"])) if not is_url(self._folder) else []:
            self._shard(number)  # a missing or short file fails here, not hours into training
        if is_ours and is_url(self._folder):
            names = {path.name for path in self._folder.glob("*.npy")}
            for path in (path for number in range(len(self._tokens) - 1) for path in self._paths(number)):
                if path.name not in names:
                    raise broken(path, "it is missing")

    def __len__(self) -> int:
        if self._length is not None:
            return self._tokens[-1] // self._length
        return len(self._bare_starts) - 1 if self._is_bare() else self._documents[-1]

    def __getitem__(self, index: int) -> Tensor:
        index, count = operator.index(index), len(self)
        if not -count <= index < count:
            raise IndexError(f"There is no item {index}: there are {count}.")
        index %= count
        length = self._length
        ids = self._document(index) if length is None else self._window(index * length, (index + 1) * length)
        return marked(torch.from_numpy(ids), Origin(self._manifest["fingerprint"], is_window=length is not None))

    def lengths(self) -> Tensor:
        """Of each item. Add the collator's special tokens for a `TokenBudgetSampler`."""
        if self._length is not None:
            return torch.full((len(self),), self._length, device="cpu")
        if not self._is_ours():  # only their ids tell which special tokens they have
            return torch.from_numpy(np.fromiter((len(self._document(at)) for at in range(len(self))), np.int64))
        parts = [np.diff(self._starts_in(number)) for number in range(len(self._tokens) - 1)]
        return torch.from_numpy(np.concatenate([np.zeros(0, np.int64), *parts]))

    def verify(self, *, progress: bool = False) -> None:
        """Read all files, and raise a ValueError that names those that do not match their checksums.

        The files of other tools have none. Their indexes are checked, and that each id is in the vocabulary.
        """
        names = []
        with progress_bar(
            self._manifest["shards"], unit="shard", leave=False, disable=None if progress else True
        ) as entries:
            for number, entry in enumerate(entries):
                if self._is_ours():
                    names += changed_files(self._folder, number, entry)
                else:
                    self._check_ids(self._shard(number)[0], number)
        if names:
            more = f" and {len(names) - 10} more" if len(names) > 10 else ""
            raise broken(self._folder, f"the checksum is wrong for {', '.join(names[:10])}{more}")

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_open": {}, "_wanted": ()}

    def _is_ours(self) -> bool:
        return self._manifest["format"] == token_files.FORMAT

    def _is_bare(self) -> bool:
        """Whether only an id parts the documents. A shard then counts as one, and a document may run on in the next."""
        return self._manifest["format"] in (other.LLM_C, other.NANO_GPT)

    def _checksum(self) -> int:
        shards = self._manifest["shards"]
        if self._is_ours():
            return checksum(shards)
        return checksum([[shard["tokens"], shard["documents"], shard["sample_crc32"]] for shard in shards])

    def _paths(self, number: int) -> tuple[Path, Path]:
        """Of a shard's ids, and of its offsets."""
        if self._is_ours():
            return shard_paths(self._folder, number)
        path = self._manifest["shards"][number]["path"]
        return path, path if self._is_bare() else other.with_ending(path, ".idx")

    def _document(self, index: int) -> np.ndarray:
        if self._is_bare():
            ids = self._window(*self._bare_starts[index : index + 2].tolist())
        else:
            number = bisect_right(self._documents, index) - 1
            ids, offsets = self._shard(number)
            at = index - self._documents[number]
            start, end = offsets[at : at + 2].tolist()
            if not 0 <= start <= end <= len(ids):
                raise broken(self._paths(number)[1], f"its document {at} runs from {start} to {end}")
            ids = self._check_ids(ids[start:end], number).astype(np.int64)
        if self._is_ours():
            return ids
        ids = ids[:-1] if ids[-1:].tolist() == [self._manifest["closing_id"]] else ids
        return ids[1:] if ids[:1].tolist() in ([self._manifest["opens_with"]], [self._manifest["ends_with"]]) else ids

    def _window(self, start: int, end: int) -> np.ndarray:
        parts = []
        while start < end:
            number = bisect_right(self._tokens, start) - 1
            first = self._tokens[number]
            parts.append(self._check_ids(self._shard(number)[0][start - first : end - first], number))
            start += len(parts[-1])
        return np.concatenate(parts, dtype=np.int64)

    @cached_property
    def _bare_starts(self) -> np.ndarray:
        """Where each document starts, and the last ends. This reads all ids."""
        opens, ends, total = self._manifest["opens_with"], self._manifest["ends_with"], self._tokens[-1]
        parts = [np.zeros(1, np.int64)]
        for number, first in enumerate(self._tokens[:-1] if (opens, ends) != (None, None) else []):
            ids = self._shard(number)[0]
            for start in range(0, len(ids), _SCANNED_IDS):
                found = np.flatnonzero(ids[start : start + _SCANNED_IDS] == (ends if opens is None else opens))
                found += first + start
                parts.append(found[(found > 0) & (found < total - (opens is None))] + (opens is None))
        return np.concatenate([*parts, np.array([total] * (total > 0), np.int64)])

    def _starts_in(self, number: int) -> np.ndarray:
        """Among all ids: where the documents start that begin in this shard, and where the last of them ends."""
        if self._is_bare():
            first, last = self._bare_starts.searchsorted(self._tokens[number : number + 2])
            return self._bare_starts[first : last + 1]
        offsets = self._open[number][1] if number in self._open else self._offsets(number)
        if (offsets[1:] < offsets[:-1]).any():
            self._refuse_shard(number, True)
        return offsets + self._tokens[number]

    def _check_ids(self, ids: np.ndarray, number: int) -> np.ndarray:
        if len(ids) and (int(ids.max()) >= self._manifest["vocab_size"] or (ids.dtype.kind == "i" and ids.min() < 0)):
            other.check_ids(ids, self._manifest["vocab_size"], self._paths(number)[0])
        return ids

    def _refuse_shard(self, number: int, for_offsets: bool) -> NoReturn:
        if not for_offsets:
            self._check_ids(self._shard(number)[0], number)
        raise broken(self._paths(number)[1], "its offsets fall")

    def _shard(self, number: int) -> tuple[np.ndarray, np.ndarray]:
        return self._open.get(number) or self._open_shard(number)

    def _open_shard(self, number: int) -> tuple[np.ndarray, np.ndarray]:
        # At two files each, they take at most a quarter of those that the process may open.
        while len(_open_shards) >= min(open_file_limit() // 8 + 1, MOST_OPEN_SHARDS):
            owner, oldest = _open_shards.popleft()
            if (dataset := owner()) is not None:
                dataset._open.pop(oldest, None)
        while self._open and not self._fit_in_cache([*self._open, number]):  # a map would keep a removed file on disk
            del self._open[next(iter(self._open))]
        stated, dtype = self._manifest["shards"][number], self._manifest["dtype"]
        with self._fetched(number, 0) as path:
            if self._is_ours():
                ids = token_files.open_array(path, token_files.ID_TYPES[dtype])
            else:
                ids = token_files.mapped(path, np.dtype(dtype), stated["start"])
        if len(ids) != stated["tokens"]:
            raise broken(self._paths(number)[0], "it is not of the size that the manifest gives")
        self._open[number] = shard = ids, self._offsets(number)
        _open_shards.append((weakref.ref(self), number))
        return shard

    def _offsets(self, number: int) -> np.ndarray:
        stated = self._manifest["shards"][number]
        if self._is_bare():
            return np.array([0, stated["tokens"]])
        with self._fetched(number, 1) as path:
            if not self._is_ours():
                return other.megatron_offsets(path, stated)
            offsets = token_files.open_offsets(path, stated["tokens"])
        if len(offsets) - 1 != stated["documents"]:
            raise broken(self._paths(number)[1], "it is not of the size that the manifest gives")
        return offsets

    def _fetched(self, number: int, which: int) -> Any:
        stated = self._manifest["shards"][number].get(["ids_crc32", "offsets_crc32"][which])
        return fetched(self._paths(number)[which], stated, self._cache_bytes)

    def _fit_in_cache(self, numbers: Iterable[int]) -> bool:
        shards, width = map(self._manifest["shards"].__getitem__, numbers), np.dtype(self._manifest["dtype"]).itemsize
        sizes = (shard["tokens"] * width + shard["documents"] * 8 for shard in shards)
        return not is_url(self._folder) or sum(sizes) <= self._cache_bytes

    def _fetch_ahead(self, numbers: Sequence[int]) -> None:
        """In the background, in this order, if all of them fit in the cache."""

        def fetch() -> None:
            with suppress(OSError, ValueError):  # whoever needs that shard gets the error
                for number, which in ((number, which) for number in numbers for which in (0, 1)):
                    if self._wanted == numbers:
                        with self._fetched(number, which):
                            pass

        if is_url(self._folder) and numbers != self._wanted:
            self._wanted = numbers
            if self._fit_in_cache(numbers):
                threading.Thread(target=fetch, daemon=True).start()


def shards_of(dataset: TokenDataset) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The ids and the offsets of each."""
    return map(dataset._shard, range(len(dataset._tokens) - 1))


def are_token_files(path: Path) -> bool:
    return (path.is_dir() and (path / token_files.MANIFEST).exists()) or are_other_token_files(path)


def are_other_token_files(path: Path) -> bool:
    if path.suffix in (".bin", ".idx"):
        return not path.is_dir()
    return not path.exists() and other.with_ending(path, ".idx").exists()


def _open_ours(paths: list[Path], tokenizer: Tokenizer | None, dtype: Any) -> dict[str, Any]:
    manifest = read_manifest(paths[0])
    if dtype is not None and id_type(dtype) != manifest["dtype"]:
        raise ValueError(f"{paths[0]} says that its ids are {manifest['dtype']}. Leave dtype out.")
    if tokenizer is not None and fingerprint(tokenizer) != manifest["fingerprint"]:
        raise ValueError(
            f"{paths[0]} was written by another tokenizer than this {tokenizer!r:.200}: their vocabularies "
            "differ, or options that change ids. Use the one that wrote it, or encode the files again."
        )
    return manifest


def _open_others(paths: list[Path], tokenizer: Tokenizer | None, dtype: Any) -> dict[str, Any]:
    if tokenizer is None:
        raise ValueError(f"{paths[0]} does not say which tokenizer wrote it. Name that one with tokenizer=.")
    opening = tokenizer.cls_id if tokenizer.bos_id is None else tokenizer.bos_id
    closing, given = token_files.closing_id_of(tokenizer), None if dtype is None else id_type(dtype)
    added = tokenizer.row_encoder.spec.vocabulary.added_tokens
    specials = [token.content for token in added if token.special and not _PARTS_NOTHING.search(token.content)]
    markers = {tokenizer.vocab[token]: token for token in specials}
    manifest = other.describe_files(paths, tokenizer.vocab_size, opening, closing, markers, given)
    return manifest | {"fingerprint": fingerprint(tokenizer)}


def id_type(dtype: Any) -> np.dtype:
    with suppress(TypeError):
        if (
            found := np.dtype(str(dtype).removeprefix("torch.") if isinstance(dtype, torch.dtype) else dtype)
        ).kind in "iu":
            return found
    raise TypeError(f'dtype is a type of integers, such as "uint16", not {dtype!r:.60}.')
