"""The kernel of `stages.normalizers.character_map`."""

import torch
import triton.language as tl

from tokenpipe.engines.triton.jit import Pointer, block_positions, for_blocks, kernel
from tokenpipe.engines.triton.segments import Segments, rewrite
from tokenpipe.engines.triton.spans import Spans, per_item
from tokenpipe.engines.triton.utf8 import byte_at, continues, read_at, read_beyond
from tokenpipe.stages.normalizers.character_map import CharacterMap
from tokenpipe.tables import charmaps


def normalize(normalizer: CharacterMap, text: Segments) -> Segments:
    table, pool, casing = normalizer.tables_on_device(text.offsets)
    entries = per_item(text.spans, torch.int32)
    for_blocks(_find_entries, len(entries), text.spans, table, casing if len(casing) else None, entries)
    return rewrite(text, entries, pool, len(entries) * normalizer.charmap.growth)


@kernel
def _find_entries(text: Spans, table: Pointer, casing: Pointer | None, entries: Pointer, BLOCK: tl.constexpr) -> None:
    at = block_positions(BLOCK)
    live = at < tl.load(text.size)
    byte, entry = byte_at(text.data, at, live), read_at(table, text.data, at, live)
    if casing is not None:
        sigma = byte_at(text.data, at + 1, byte == 0xCE) == 0xA3
        final = read_beyond(casing, text, at, sigma, charmaps.CASE_IGNORABLE, -1) == charmaps.CASED
        final &= read_beyond(casing, text, at + 1, final, charmaps.CASE_IGNORABLE, 1) != charmaps.CASED
        entry = tl.where(final, charmaps.FINAL_SIGMA, entry)
    # The first byte of a character yields all of its replacement.
    tl.store(entries + at, tl.where(continues(byte) & (entry != 0), 1 << charmaps.SIZE_BITS, entry), live)
