"""The kernels of `stages.lookup`: a lane searches for one string, and proves what it finds by the bytes."""

from typing import NamedTuple

import triton.language as tl
from torch import Tensor

from tokenpipe.core import ids
from tokenpipe.engines.triton.jit import Block, Pointer, any_lane, inline
from tokenpipe.engines.triton.utf8 import byte_at, read_paged
from tokenpipe.stages.lookup import LongestMatch, Lookup
from tokenpipe.tables import lexicon


class Lexicon(NamedTuple):
    """As in `tables.lexicon`, on the device."""

    buckets: Tensor
    hashes: Tensor
    ids: Tensor
    sizes: Tensor
    starts: Tensor
    chunks: Tensor
    seed: int
    last_bucket: int
    longest: int


def lexicon_of(lookup: Lookup, beside: Tensor) -> Lexicon:
    buckets, hashes, ids, sizes, starts, chunks = lookup.tables_on_device(beside)
    return Lexicon(buckets, hashes, ids, sizes, starts, chunks, lookup.seed, len(buckets) - 2, lookup.longest)


def prefixes_of(match: LongestMatch, beside: Tensor) -> tuple[Lexicon, Tensor]:
    """The two tables that `find_longest` takes."""
    return lexicon_of(match.lookup, beside), match.tables_on_device(beside)[0]


@inline
def find(table: Lexicon, values: Pointer, start: Block, size: Block, live: Block) -> Block:
    """The id of each span, or UNKNOWN."""
    live &= size <= table.longest
    size = tl.where(live, size, 0)
    wanted, done, longest = size.to(tl.int64), 0, tl.max(size, 0)
    while done < longest:
        mixed = _mix(_chunk(values, start + done, size - done), done // 8, table.seed)
        wanted += tl.where(done < size, mixed, 0)
        done += 8

    bucket = table.buckets + ((wanted >> lexicon.BUCKET_SHIFT) & table.last_bucket)
    entry, end = tl.load(bucket, live, 0), tl.load(bucket + 1, live, 0)
    searching = entry < end
    while any_lane(searching):
        searching &= tl.load(table.hashes + entry, searching, 0) != wanted
        entry += searching.to(tl.int32)
        searching &= entry < end

    live &= entry < end
    live &= tl.load(table.sizes + entry, live, 0) == size
    known, size = table.chunks + tl.load(table.starts + entry, live, 0), tl.where(live, size, 0)
    done, longest = 0, tl.max(size, 0)
    while done < longest:
        live &= tl.load(known + done // 8, done < size, 0) == _chunk(values, start + done, size - done)
        done += 8
    return tl.load(table.ids + entry, live, ids.UNKNOWN)


@inline
def find_longest(
    table: Lexicon, longest: Pointer, values: Pointer, start: Block, room: Block, live: Block
) -> tuple[Block, Block]:
    """The id and size of the longest string at each start that fits its room; or UNKNOWN and 0."""
    opening = byte_at(values, start, live) * 256 + byte_at(values, start + 1, live & (room > 1))
    size = tl.where(live, tl.minimum(read_paged(longest, opening), room), 0)
    found, searching = tl.full(size.shape, ids.UNKNOWN, tl.int32), size > 0
    while any_lane(searching):
        found = tl.where(searching, find(table, values, start, size, searching), found)
        searching &= found == ids.UNKNOWN
        size -= searching.to(tl.int32)
        searching &= size > 0
    return found, size


@inline
def _chunk(values: Pointer, start: Block, size: Block) -> Block:
    """Up to 8 bytes as a little-endian int64. They are loaded singly, since they lie at any address."""
    chunk, first = tl.full(size.shape, 0, tl.int64), values + start
    for index in tl.static_range(8):
        chunk |= tl.load(first + index, size > index, 0).to(tl.int64) << (8 * index)
    return chunk


@inline
def _mix(chunk: Block, index: Block, seed: int) -> Block:
    """`lexicon.mix`, which Triton cannot call."""
    mixed = (chunk ^ (tl.cast(index, tl.int64) * 0x3C6EF35F + seed)) * 0x2545F4914F6CDD1D
    return (mixed ^ (mixed >> 29)) * 0x5851F42D4C957F2D
