"""A hash table from byte strings to ids that tensor operations and kernels can both read.

A string is taken as 8-byte chunks, the last filled up with zeros. Its hash is its size plus the sum
of its mixed chunks. Entries are sorted by bucket, and no two share a hash: so a search compares a
few hashes, and then proves its one candidate by the chunks.
"""

from collections.abc import Callable, Mapping
from itertools import count
from typing import NamedTuple

import numpy as np
from torch import Tensor

from tokenpipe.core.ragged import join_bytes

BUCKET_SHIFT = 38
DEEPEST_BUCKET = 16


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
    """Scramble a string's `index`-th chunk. Serves int64 tensors, arrays and scalars alike."""
    mixed = (chunk ^ (index * 0x3C6EF35F + seed)) * 0x2545F4914F6CDD1D
    return (mixed ^ (mixed >> 29)) * 0x5851F42D4C957F2D


def build_lexicon(ids: Mapping[bytes, int]) -> Lexicon:
    strings = {string: ids[string] for string in ids if string} if b"" in ids else ids
    data, offsets = join_bytes(list(strings))
    sizes = np.diff(offsets)
    counts = (sizes + 7) // 8
    starts, chunks = counts.cumsum() - counts, np.zeros(counts.sum(), "<i8")
    chunks.view(np.uint8)[np.arange(len(data), dtype=np.int64) + np.repeat(8 * starts - offsets[:-1], sizes)] = data
    indices = np.arange(len(chunks), dtype=np.int64) - np.repeat(starts, counts)
    bucket_count = 2 << len(strings).bit_length()
    mix_arrays: Callable[..., np.ndarray] = mix  # type: ignore[assignment]

    for seed in count(1, 0x9E3779B1):
        hashes = sizes + np.add.reduceat(mix_arrays(chunks, indices, seed), starts)
        buckets = (hashes >> BUCKET_SHIFT) & (bucket_count - 1)
        depths = np.bincount(buckets, minlength=bucket_count)
        if depths.max() <= DEEPEST_BUCKET and np.diff(np.sort(hashes)).all():
            break

    depth = max(1, int(depths.max()))
    places = np.arange(len(buckets), dtype=np.int64)
    order = np.argsort(buckets * len(buckets) + places)  # as a stable sort would, but sooner

    def by_bucket(values: np.ndarray, dtype: type) -> np.ndarray:
        return np.pad(values[order].astype(dtype), (0, depth), constant_values=-1)

    return Lexicon(
        buckets=np.pad(depths.cumsum(), (1, 0)).astype(np.int32),
        hashes=by_bucket(hashes, np.int64),
        ids=by_bucket(np.fromiter(strings.values(), np.int64, len(strings)), np.int32),
        sizes=by_bucket(sizes, np.int32),
        starts=by_bucket(starts, np.int32),
        chunks=np.pad(chunks, (0, 1)),
        seed=seed,
        depth=depth,
        longest=int(sizes.max(initial=0)),
    )
