"""Reading UTF-8 in kernels, a lane to a byte. The text has been found valid, or has been emptied."""

import triton.language as tl

from tokenpipe.engines.triton.jit import Block, Pointer, any_lane, inline
from tokenpipe.engines.triton.spans import Spans, step


@inline
def byte_at(values: Pointer, at: Block, live: Block) -> Block:
    return tl.load(values + at, live, 0).to(tl.int32)


@inline
def continues(byte: Block) -> Block:
    return (byte & 0xC0) == 0x80


@inline
def width_of(lead: Block) -> Block:
    return 1 + (lead >= 0xC0).to(tl.int32) + (lead >= 0xE0).to(tl.int32) + (lead >= 0xF0).to(tl.int32)


@inline
def character_start(values: Pointer, at: Block, live: Block) -> Block:
    for _ in tl.static_range(3):
        live &= (tl.load(values + at, live, 0) & 0xC0) == 0x80
        at -= live.to(tl.int32)
    return at


@inline
def read_paged(table: Pointer, code: Block) -> Block:
    return tl.load(table + tl.load(table + (code >> 8)) + (code & 255))


@inline
def read_at(table: Pointer, values: Pointer, at: Block, live: Block) -> Block:
    """What a paged table holds for the character that each byte is part of."""
    code = byte_at(values, at, live)
    wide = code >= 0x80
    if any_lane(wide):
        start = character_start(values, at, wide)
        lead = byte_at(values, start, wide)
        width = width_of(lead)
        code = tl.where(wide, lead & (0x7F >> width), code)
        for index in tl.static_range(1, 4):
            more = width > index
            code = tl.where(more, (code << 6) | (tl.load(values + start + index, more, 0).to(tl.int32) & 0x3F), code)
    return read_paged(table, code)


@inline
def read_beyond(table: Pointer, text: Spans, at: Block, live: Block, skipped: int, STEP: tl.constexpr) -> Block:
    """`read_at` the nearest byte in a direction for which that is not `skipped`; -1 if the span has none."""
    found = tl.full(at.shape, -1, tl.int32)
    while any_lane(live):
        at, live = step(text, at, live, STEP)
        kind = read_at(table, text.data, at, live)
        found = tl.where(live & (kind != skipped), kind, found)
        live &= kind == skipped
    return found
