"""Which spans of a running text make each row. A plan covers some *ranges* of the text: pairs of a start and an end."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from tokenpipe.data.packed.digests import digest
from tokenpipe.data.packed.encoding import Corpus
from tokenpipe.data.running_text import RunningText
from tokenpipe.engines.numba.running_text import best_fit, next_fit, place_rows
from tokenpipe.readers.cache import CachedArrays, cache_path

_VERSION = 1
_CHUNK_DOCUMENTS, _CHUNK_TOKENS = 1 << 20, 1 << 26  # pieces are fitted among so many, which bounds the memory


class Windows:
    """The ranges end to end, cut wherever a row ends. With `by_shard`, each shard starts a new row."""

    def __init__(self, text: RunningText, ranges: np.ndarray, length: int, by_shard: bool) -> None:
        cuts = text.shard_starts if by_shard else text.shard_starts[[0, -1]]
        points = np.union1d(ranges, cuts)
        is_kept = _within(points[:-1], ranges)
        self.starts, sizes, self.length = points[:-1][is_kept], np.diff(points)[is_kept], length
        before, firsts = _offsets(sizes), self.starts.searchsorted(cuts)
        self.first_rows = _offsets(-(-np.diff(before[firsts]) // length))
        self.firsts = before[:-1] + (self.first_rows * length - before[firsts])[:-1].repeat(np.diff(firsts))
        self.ends = self.firsts + sizes

    def spans(self, rows: np.ndarray, places: np.ndarray) -> np.ndarray:
        """`places` are where the rows start in a flat batch."""
        starts = rows * self.length
        if len(self.starts) == 1:
            owners, ranges = slice(None), slice(None)
        else:
            owners, ranges = _expanded(
                self.ends.searchsorted(starts, "right"), self.firsts.searchsorted(starts + self.length)
            )
        starts, firsts = starts[owners], self.firsts[ranges]
        lows, spans = np.maximum(starts, firsts), np.empty((len(starts), 3), np.int64)
        spans[:, 0] = lows - firsts + self.starts[ranges]
        spans[:, 1] = np.minimum(starts + self.length, self.ends[ranges]) - lows
        spans[:, 2] = lows - starts + places[owners]
        return spans


class Pieces:
    """Rows of whole documents, by an index. Only a document that is longer than a row is split."""

    def __init__(self, index: Mapping[str, np.ndarray]) -> None:
        self.index = index

    @property
    def first_rows(self) -> np.ndarray:
        return self.index["first_rows"]

    def spans(self, rows: np.ndarray, places: np.ndarray) -> np.ndarray:
        offsets = self.index["offsets"]
        index = self.index["spans"].reshape(offsets[-1], -1)
        spans = np.empty(((offsets[rows + 1] - offsets[rows]).sum(), index.shape[1]), np.int64)
        place_rows(index, offsets, rows, places, spans)
        return spans


def plan_rows(corpus: Corpus, ranges: np.ndarray, length: int, method: str, by_shard: bool) -> Windows | Pieces:
    text = corpus.documents.ids
    if method == "concat" and not corpus.documents.are_whole:
        return Windows(text, ranges, length, by_shard)
    key = cache_path("rows", [], digest([_VERSION, corpus.key.name, ranges, length, method, by_shard]))
    return Pieces(CachedArrays(key, corpus.name, partial(_index, text, ranges, length, method, by_shard)))


def _index(
    text: RunningText, ranges: np.ndarray, length: int, method: str, by_shard: bool, about: dict[str, Any]
) -> Iterator[dict[str, np.ndarray]]:
    """ "first_rows" are those of each shard, or else only 0 and the number of rows."""
    rows = pieces = documents = 0
    yield {"offsets": np.zeros(1, np.int64), "first_rows": np.zeros(1, np.int64), "spans": np.zeros(0, np.int64)}
    for bounds in text.bounds() if by_shard else _joined(text.bounds()):
        for first in range(0, len(bounds) - 1, _CHUNK_DOCUMENTS):
            chunk = bounds[first : first + _CHUNK_DOCUMENTS + 1]
            is_kept = _within(chunk[:-1], ranges)
            index = fitted(chunk[:-1][is_kept], np.diff(chunk)[is_kept], length, method)
            numbers = text.within_shards(documents + chunk.searchsorted(index["spans"][:, 0], "right") - 1)
            yield {
                "spans": np.column_stack([index["spans"], numbers]).ravel(),
                "offsets": index["offsets"][1:] + pieces,
            }
            documents += len(chunk) - 1
            rows, pieces = rows + len(index["offsets"]) - 1, pieces + int(index["offsets"][-1])
        if by_shard:
            yield {"first_rows": np.array([rows])}
    if not by_shard:
        yield {"first_rows": np.array([rows])}


def _joined(shards: Iterator[np.ndarray]) -> Iterator[np.ndarray]:
    """Small shards together, so that few rows are left short."""
    waiting: list[np.ndarray] = []
    for bounds in shards:
        waiting += [bounds[1:] if waiting else bounds] * (len(bounds) > 1)
        if waiting and bounds[-1] - waiting[0][0] >= _CHUNK_TOKENS:
            yield waiting.pop() if len(waiting) == 1 else np.concatenate(waiting)
            waiting = []
    if waiting:
        yield np.concatenate(waiting)


def fitted(starts: np.ndarray, sizes: np.ndarray, length: int, method: str) -> dict[str, np.ndarray]:
    """The index of the rows that `layout.packing` makes of these documents."""
    owners, numbers = _expanded(np.zeros_like(sizes), -(-sizes // length))
    starts, sizes = starts[owners] + numbers * length, np.minimum(sizes[owners] - numbers * length, length)
    rows = np.empty_like(sizes)
    if method == "best_fit":
        order = (length - sizes).astype(np.min_scalar_type(length)).argsort(kind="stable")
        best_fit(sizes[order], length, rows, np.full((2, len(rows)), -1), np.full((2, length + 1), -1))
        by_row = rows.argsort(kind="stable")
        starts, sizes, rows = starts[order[by_row]], sizes[order[by_row]], rows[by_row]
    else:
        next_fit(sizes, length, rows)
    offsets, before = _offsets(np.bincount(rows)), _offsets(sizes)
    return {"spans": np.stack([starts, sizes, before[:-1] - before[offsets[rows]]], 1), "offsets": offsets}


def without(ranges: np.ndarray, others: np.ndarray) -> np.ndarray:
    points = np.union1d(ranges, others)
    is_kept = _within(points[:-1], ranges) & ~_within(points[:-1], others)
    return points[np.flatnonzero(np.diff(is_kept, prepend=False, append=False))].reshape(-1, 2)


def _within(points: np.ndarray, ranges: np.ndarray) -> np.ndarray:
    return ranges.ravel().searchsorted(points, "right") % 2 == 1


def _offsets(sizes: np.ndarray) -> np.ndarray:
    return np.concatenate([np.zeros(1, np.int64), sizes.cumsum()])


def _expanded(firsts: np.ndarray, ends: np.ndarray) -> tuple[Any, Any]:
    """All numbers in these ranges, each after the number of its range."""
    sizes = ends - firsts
    owners = np.arange(len(sizes)).repeat(sizes)
    return owners, np.arange(len(owners)) + (ends - sizes.cumsum())[owners]
