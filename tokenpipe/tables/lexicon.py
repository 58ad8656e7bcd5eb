"""A hash table from byte strings to ids that tensor operations and kernels can both read.

A string is taken as 8-byte chunks, the last filled up with zeros. Its hash is its size plus the sum
of its mixed chunks. Entries are sorted by bucket, and no two share a hash: so a search compares a
few hashes, and then proves its one candidate by the chunks.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
from torch import Tensor

from tokenpipe.core.ragged import join_bytes

BUCKET_SHIFT = 38
DEEPEST_BUCKET = 16
SEEDS = 64  # far more than distinct strings need
_LAST_CHUNK = np.array([-1, *((1 << 8 * size) - 1 for size in range(1, 8))], np.int64)  # by a string's size % 8
_EACH_BYTE = 0x0101010101010101


class Lexicon(NamedTuple):
    buckets: np.ndarray  # each bucket's first entry; a power of two of them, and the end
    hashes: np.ndarray  # per entry. These four end with `depth` entries that match nothing
    ids: np.ndarray
    sizes: np.ndarray
    starts: np.ndarray  # of an entry's chunks
    chunks: np.ndarray
    seed: int
    depth: int  # entries in the fullest bucket
    longest: int  # bytes in the longest string


def mix(chunk: Tensor, index: Tensor, seed: int) -> Tensor:
    """Scramble a string's `index`-th chunk. Serves int64 tensors, arrays and scalars alike.

    It must never change: the ids of hashed n-grams follow from it.
    """
    mixed = (chunk ^ (index * 0x3C6EF35F + seed)) * 0x2545F4914F6CDD1D
    return (mixed ^ (mixed >> 29)) * 0x5851F42D4C957F2D


def build_lexicon(ids: Mapping[bytes, int]) -> Lexicon:
    strings = {string: ids[string] for string in ids if string} if b"" in ids else ids
    data, offsets = join_bytes(list(strings))
    return lexicon_of(data, offsets[:-1], np.diff(offsets), np.fromiter(strings.values(), np.int64, len(strings)))


def lexicon_of(data: np.ndarray, firsts: np.ndarray, sizes: np.ndarray, ids: np.ndarray) -> Lexicon:
    """Of spans of the data, none of them empty. It raises a ValueError if two are equal."""
    chunks, starts, indices = _chunks_of(data, firsts, sizes)
    chunks, ends = np.pad(chunks, (0, 1)), starts + ((sizes + 7) >> 3)
    chunks[ends - 1] &= _LAST_CHUNK[sizes & 7]
    bucket_count = 2 << len(sizes).bit_length()
    mix_arrays: Callable[..., np.ndarray] = mix  # type: ignore[assignment]

    for seed in range(1, SEEDS * 0x9E3779B1, 0x9E3779B1):
        sums = np.pad(mix_arrays(chunks[:-1], indices, seed).cumsum(), (1, 0))
        hashes = sizes + sums[ends] - sums[starts]
        buckets = (hashes >> BUCKET_SHIFT) & (bucket_count - 1)
        depths = np.bincount(buckets, minlength=bucket_count)
        depth = max(1, int(depths.max()))
        order = np.sort(buckets << 32 | np.arange(len(sizes), dtype=np.int64)) & 0xFFFFFFFF  # sooner than argsort
        listed = hashes[order]
        if depth <= DEEPEST_BUCKET and all((listed[gap:] != listed[:-gap]).all() for gap in range(1, depth)):
            break
        joined, spans = data.tobytes(), zip(firsts.tolist(), sizes.tolist(), strict=True)
        if len({joined[first : first + size] for first, size in spans}) < len(sizes):  # then no seed would do
            raise ValueError("A token is listed twice.")
    else:
        raise ValueError("No hash tells these tokens apart.")

    def by_bucket(values: np.ndarray, dtype: type) -> np.ndarray:
        return np.pad(values.astype(dtype, copy=False)[order], (0, depth), constant_values=-1)

    return Lexicon(
        buckets=np.pad(depths.cumsum(dtype=np.int32), (1, 0)),
        hashes=by_bucket(hashes, np.int64),
        ids=by_bucket(ids, np.int32),
        sizes=by_bucket(sizes, np.int32),
        starts=by_bucket(starts, np.int32),
        chunks=chunks,
        seed=seed,
        depth=depth,
        longest=int(sizes.max(initial=0)),
    )


def _chunks_of(data: np.ndarray, firsts: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Those of each span, of which the last reads beyond it; where each span's begin; and each one's index there."""
    counts = (sizes + 7) >> 3
    starts = counts.cumsum(dtype=np.int64) - counts
    indices = np.arange(counts.sum(), dtype=np.int64) - starts.repeat(counts)
    at_each_byte = np.ndarray(len(data) + 1, "<i8", np.pad(data, (0, 8)), strides=(1,))
    return at_each_byte[firsts.repeat(counts) + 8 * indices], starts, indices


def find_one(lexicon: Lexicon, string: bytes) -> int | None:
    """The id of a string that is not empty."""
    mix_scalars: Callable[..., np.int64] = mix  # type: ignore[assignment]
    chunks = np.frombuffer(string + bytes(-len(string) % 8), "<i8")
    with np.errstate(over="ignore"):
        hashed = len(string) + sum(int(mix_scalars(chunk, index, lexicon.seed)) for index, chunk in enumerate(chunks))
    bucket = (hashed >> BUCKET_SHIFT) & (len(lexicon.buckets) - 2)
    for entry in range(lexicon.buckets.item(bucket), lexicon.buckets.item(bucket + 1)):
        start = lexicon.starts.item(entry)
        if lexicon.sizes.item(entry) == len(string) and lexicon.chunks[start:].data[: len(chunks)] == chunks.data:
            return lexicon.ids.item(entry)
    return None


def strings_of(lexicon: Lexicon, entries: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """The bytes and offsets of these entries, or of all."""
    chosen = slice(-lexicon.depth) if entries is None else entries
    return gathered(lexicon.chunks.view(np.uint8), lexicon.starts[chosen] * np.int64(8), lexicon.sizes[chosen])


def gathered(data: np.ndarray, starts: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Spans of the bytes end to end, and their offsets. By chunks, which is quicker than by bytes."""
    chunks, firsts, _ = _chunks_of(data, starts, sizes)
    kept, partial = np.full(len(chunks), _EACH_BYTE, np.int64), np.flatnonzero(sizes & 7)
    kept[firsts[partial] + (sizes[partial] >> 3)] &= _LAST_CHUNK[sizes[partial] & 7]
    return chunks.view(np.uint8)[kept.view(np.bool_)], np.pad(sizes.cumsum(dtype=np.int64), (1, 0))
