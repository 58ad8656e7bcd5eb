"""The kernel of `stages.models.bpe` and `stages.models.merger`: a lane merges one of the pieces that are not a token.

As on the CPU, the symbols form a linked list, and each pair's key, its rank and then its position, is a leaf of a
tree in which a node holds the least of FAN. All of that lies in the piece's own part of arrays as long as the text.
"""

import torch
import triton.language as tl
from torch import Tensor

from tokenpipe.core import ids
from tokenpipe.engines.triton.jit import Block, Pointer, any_lane, for_pieces, inline, kernel
from tokenpipe.engines.triton.scan import Selection
from tokenpipe.engines.triton.spans import Spans, per_item
from tokenpipe.engines.triton.stages.lookup import lexicon_of
from tokenpipe.engines.triton.stages.models.word_level import hard_pieces, hard_spans, look_up
from tokenpipe.engines.triton.utf8 import byte_at
from tokenpipe.stages.models.bpe import BytePairs
from tokenpipe.tables import merges

FAN = tl.constexpr(16)
NO_KEY = tl.constexpr(merges.NO_MERGE << 32)


def tokenize_bpe(model: BytePairs, text: Spans) -> Tensor:
    model.__prepare_scriptable__()
    whole = look_up(lexicon_of(model.lookup, text.data), text, ids.NO_TOKEN)
    table, results, *_ = model.merger.tables_on_device(text.data)
    tables = model.tables_on_device(text.data)[0], table, model.merges.shift, results
    links = per_item(text, torch.int32), per_item(text, torch.int32)
    trees = text.data.new_empty(2 * len(text.data), dtype=torch.int64)
    for_pieces(_merge, len(text.data), *tables, text.data, *hard_pieces(whole), whole.slots, *links, trees)
    return whole.slots


@kernel
def _merge(
    byte_ids: Pointer,
    table: Pointer,
    shift: int,
    results: Pointer,
    values: Pointer,
    hard: Selection,
    bounds: Pointer,
    slots: Pointer,
    all_following: Pointer,
    all_previous: Pointer,
    trees: Pointer,
    LANES: tl.constexpr,
) -> None:
    turn = tl.program_id(0) * LANES
    while turn < tl.load(hard.total):
        start, size = hard_spans(hard, bounds, turn, LANES)
        symbols, following, previous = slots + start, all_following + start, all_previous + start
        tree = trees + 2 * start.to(tl.int64)

        count, last, done = tl.zeros_like(size), tl.full(size.shape, -1, tl.int32), 0
        while any_lane(done < size):
            symbol = tl.load(byte_ids + byte_at(values, start + done, done < size), done < size, merges.DROPPED)
            kept = symbol != merges.DROPPED
            tl.store(symbols + count, symbol, kept)
            tl.store(following + count, count + 1, kept)
            tl.store(previous + count, count - 1, kept)
            tl.store(tree + count - 1, _key(table, shift, last, symbol, count - 1), kept & (count > 0))
            count, last, done = count + kept.to(tl.int32), tl.where(kept, symbol, last), done + 1
        tl.store(tree + count - 1, NO_KEY, count > 0)

        top, top_width = _grow_tree(tree, count)
        key = _least(top, 0, top_width)
        while any_lane(key < NO_KEY):
            live, left = key < NO_KEY, key.to(tl.int32)
            merged = tl.load(results + (key >> 32), live, -1)
            right, before = tl.load(following + left, live, 0), tl.load(previous + left, live, -1)
            after = tl.load(following + right, live, 0)
            has_before, has_after = before >= 0, live & (after < count)
            before_key = _key(table, shift, tl.load(symbols + before, has_before, -1), merged, before)
            left_key = _key(table, shift, merged, tl.load(symbols + after, has_after, -1), left)

            tl.debug_barrier()
            tl.store(symbols + left, merged, live)
            tl.store(symbols + right, ids.NO_TOKEN, live)
            tl.store(following + left, after, live)
            tl.store(previous + after, left, has_after)
            _set_key(tree, count, before, before_key, has_before)
            _set_key(tree, count, left, left_key, live)
            _set_key(tree, count, right, NO_KEY, live)
            tl.debug_barrier()
            key = _least(top, 0, tl.where(live, top_width, 0))
        turn += tl.num_programs(0) * LANES


@inline
def _key(table: Pointer, shift: int, left: Block, right: Block, position: Block) -> Block:
    """At least NO_KEY if the two do not merge, or one of them is negative."""
    searching, rank = (left >= 0) & (right >= 0), tl.full(left.shape, merges.NO_MERGE, tl.int64)
    pair = (left.to(tl.int64) << merges.ID_BITS) | right
    index = ((pair * 0x2545F4914F6CDD1D) & 0x7FFFFFFFFFFFFFFF) >> shift  # `merges.first_slot`
    while any_lane(searching):
        slot = tl.load(table + index, searching, -1)
        found = searching & ((slot >> merges.ID_BITS) == pair)
        rank, searching, index = tl.where(found, slot & merges.NO_MERGE, rank), (slot >= 0) & ~found, index + 1
    return (rank << 32) | position


@inline
def _least(level: Pointer, first: Block, width: Block) -> Block:
    """Of FAN nodes from the `first` on, as far as the level's `width` has them."""
    nodes = (first + tl.zeros_like(width))[:, None] + tl.arange(0, FAN)[None, :]
    return tl.min(tl.load(level[:, None] + nodes, nodes < width[:, None], NO_KEY), 1)


@inline
def _grow_tree(level: Pointer, width: Block) -> tuple[Pointer, Block]:
    """Put levels on the leaves, each after the one below it. Returns the top one and its width."""
    tl.debug_barrier()
    while any_lane(width > FAN):
        below = tl.where(width > FAN, width, 0)
        node = 0
        while any_lane(node * FAN < below):
            tl.store(level + below + node, _least(level, node * FAN, below), node * FAN < below)
            node += 1
        level, width = level + below, tl.where(width > FAN, (width + (FAN - 1)) // FAN, width)
        tl.debug_barrier()
    return level, width


@inline
def _set_key(level: Pointer, width: Block, position: Block, key: Block, live: Block) -> None:
    tl.store(level + position, key, live)
    width = tl.where(live, width, 0)
    while any_lane(width > FAN):
        below, position = tl.where(width > FAN, width, 0), position // FAN
        tl.debug_barrier()
        tl.store(level + below + position, _least(level, position * FAN, below), below > 0)
        tl.debug_barrier()
        level, width = level + below, (below + (FAN - 1)) // FAN
