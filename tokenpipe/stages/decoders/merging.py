"""The stages of decoding that look beyond one token, or at its bytes."""

import numpy as np
import torch
from torch import Tensor

from tokenpipe.core import indexing, utf8
from tokenpipe.core.indexing import arange_like, expand, extend, marks, offsets_of, positions, row_indices, sum_into
from tokenpipe.core.ragged import Ragged
from tokenpipe.stages.affixes import spelled_at
from tokenpipe.stages.decoders.edits import gathered
from tokenpipe.stages.segments import Pieces, Segments, rewritten, split_into, text_of
from tokenpipe.stages.stage import Stage
from tokenpipe.tables.merges import byte_alphabet


def _joined(segments: Segments, opens: Tensor) -> Segments:
    """Each token that is not marked becomes a part of the one before it."""
    bounds = extend(segments.starts[positions(opens)], 0, 1, segments.values.size(0))
    return split_into(segments, Pieces(bounds[:-1], bounds[1:], offsets_of(opens)))


def _opens_row(segments: Segments) -> Tensor:
    return marks(segments.anchors, segments.starts.size(0) + 1)[:-1]


def _with_replacement_character(values: Tensor) -> Tensor:
    return torch.cat([values, torch.tensor([0xEF, 0xBF, 0xBD], dtype=torch.uint8, device=values.device)])


class FuseTokens(Stage):
    def forward(self, segments: Segments) -> Segments:
        return _joined(segments, _opens_row(segments))


class DropEmpty(Stage):
    def forward(self, segments: Segments) -> Segments:
        return _joined(segments, segments.ends > segments.starts)


class DropRepeats(Stage):
    def forward(self, segments: Segments) -> Segments:
        text, sizes = text_of(segments), segments.ends - segments.starts
        tokens = row_indices(text.offsets, text.values.size(0))
        differs = text.values != text.values[(arange_like(tokens) - sizes[tokens]).clamp(min=0)]
        differences = sum_into(differs.long(), tokens, sizes.size(0))
        kept = _opens_row(segments) | (sizes != extend(sizes, 1, 0)[:-1]) | (differences > 0)
        return _joined(gathered(segments, text.values, segments.starts[:, None], (sizes * kept)[:, None]), kept)


class JoinBytes(Stage):
    """A run of tokens such as <0x0A> becomes its text or, if that is not UTF-8, one U+FFFD for each.

    With `keeps_valid`, the characters in such a run that are well-formed stay.
    """

    def __init__(self, keeps_valid: bool = False) -> None:
        digits = np.array(["0123456789abcdef".find(chr(byte).lower()) for byte in range(256)], np.int64)
        super().__init__(digits)
        self.digits, self.keeps_valid = digits, keeps_valid

    def forward(self, segments: Segments) -> Segments:
        values, starts, sizes = segments.values, segments.starts, segments.ends - segments.starts
        digits, padded = self.tables_on_device(values)[0], extend(values, 0, 6).long()
        high, low = digits[padded[starts + 3]], digits[padded[starts + 4]]
        is_byte = (sizes == 6) & spelled_at(values, starts, [0x3C, 0x30, 0x78]) & (padded[starts + 5] == 0x3E)
        is_byte = is_byte & (high >= 0) & (low >= 0)
        data = ((high * 16 + low) * is_byte).to(torch.uint8)

        opens = _opens_row(segments) | ~is_byte | ~extend(is_byte, 1, 0)[:-1]
        runs, bounds = opens.cumsum(0) - 1, extend(positions(opens), 0, 1, opens.size(0))
        broken = utf8.invalid_bytes(data, bounds)
        if not self.keeps_valid:
            broken = sum_into(broken.long(), runs, bounds.size(0))[runs] > 0
        pool = _with_replacement_character(torch.cat([values, data]))
        starts = torch.where(broken, pool.size(0) - 3, torch.where(is_byte, arange_like(data) + values.size(0), starts))
        sizes = torch.where(broken, 3, torch.where(is_byte, 1, sizes))
        return _joined(gathered(segments, pool, starts[:, None], sizes[:, None]), opens | broken)


class BytesOfAlphabet(Stage):
    """A token that is spelled in the byte alphabet becomes those bytes."""

    def __init__(self) -> None:
        table = np.full(0x800, -1, np.int64)  # by code point, as far as two bytes go
        table[list(map(ord, byte_alphabet()))] = range(256)
        super().__init__(table)

    def forward(self, segments: Segments) -> Segments:
        text = text_of(segments)
        lead, following = text.values.long(), extend(text.values, 0, 1)[1:].long()
        codes = torch.where(lead < 0x80, lead, ((lead & 31) * 64 + (following & 63)) * (lead < 0xE0))
        data, opens = self.tables_on_device(lead)[0][codes], utf8.opens_character(text.values)
        tokens = row_indices(text.offsets, lead.size(0))
        spelled = sum_into((opens & (data < 0)).long(), tokens, len(text))[tokens] == 0
        converted = Ragged(torch.where(spelled, data, lead).to(torch.uint8), text.offsets)
        return rewritten(segments, indexing.keep(converted, opens | ~spelled), tokens)


class Repair(Stage):
    """`bytes.decode(errors="replace")`: what could have begun a character, or else one byte, becomes U+FFFD."""

    def forward(self, segments: Segments) -> Segments:
        text = text_of(segments)
        values, invalid = text.values, utf8.invalid_bytes(text.values, text.offsets)
        before = extend(values, 1, 0)[:-1]
        low = torch.where(before == 0xE0, 0xA0, torch.where(before == 0xF0, 0x90, 0x80))
        high = torch.where(before == 0xED, 0x9F, torch.where(before == 0xF4, 0x8F, 0xBF))
        continues = invalid & ~utf8.opens_character(values) & ~marks(text.offsets, values.size(0) + 1)[:-1]
        second = continues & (before >= 0xE0) & (before <= 0xF4) & (values >= low) & (values <= high)
        third = continues & extend(second & (before >= 0xF0), 1, 0)[:-1]
        sources, ranks, offsets = expand(torch.where(invalid, 3 * (~second & ~third).long(), 1))
        at = torch.where(invalid[sources], ranks + values.size(0), sources)
        return rewritten(segments, Ragged(_with_replacement_character(values)[at], offsets[text.offsets]), sources)
