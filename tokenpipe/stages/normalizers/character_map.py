"""Normalizers that replace each character by zero or more others, from a table."""

from dataclasses import dataclass

import torch
from torch import Tensor

from tokenpipe.core import utf8
from tokenpipe.core.control_flow import unless_empty
from tokenpipe.core.indexing import arange_like, expand, extend, positions, row_indices
from tokenpipe.core.ragged import Ragged
from tokenpipe.core.scripting import not_inlined
from tokenpipe.core.tracing import is_traced
from tokenpipe.stages.segments import Segments, rewritten, text_of
from tokenpipe.stages.stage import Stage, Step
from tokenpipe.tables import charmaps


@dataclass(frozen=True)
class PythonLowercase(Step):
    """`str.lower`, which then drops the characters in `without`."""

    without: str = ""

    def stages(self) -> list[Stage]:
        return [CharacterMap(charmaps.lowercase(self.without))]


@dataclass(frozen=True)
class BertNormalizer(Step):
    clean_text: bool = True
    handle_chinese_chars: bool = True
    strip_accents: bool | None = None  # by default, as `lowercase`
    lowercase: bool = True

    def stages(self) -> list[Stage]:
        strip_accents = self.lowercase if self.strip_accents is None else self.strip_accents
        return [CharacterMap(charmaps.bert(self.clean_text, self.handle_chinese_chars, strip_accents, self.lowercase))]


class Lowercase(Step):
    """One character at a time, so with no rule for a final sigma."""

    def stages(self) -> list[Stage]:
        return BertNormalizer(clean_text=False, handle_chinese_chars=False, strip_accents=False).stages()


class StripAccents(Step):
    """Drops combining marks. It does not decompose `é`: NFD before it does."""

    def stages(self) -> list[Stage]:
        return [CharacterMap(charmaps.without_marks())]


class Nmt(Step):
    def stages(self) -> list[Stage]:
        return [CharacterMap(charmaps.nmt())]


class CharacterMap(Stage):
    def __init__(self, charmap: charmaps.CharMap) -> None:
        super().__init__(charmap.entries, charmap.pool, charmap.casing)
        self.charmap = charmap

    def forward(self, segments: Segments) -> Segments:
        text = text_of(segments)
        values = text.values
        table, pool, casing = self.tables_on_device(values)
        entries = utf8.per_byte(table, values)
        if casing.size(0) > 0:
            entries = entries.scatter(0, _final_sigmas_if_any(text, casing), charmaps.FINAL_SIGMA)

        unchanged = entries == 0
        sizes = (entries & ((1 << charmaps.SIZE_BITS) - 1)) * utf8.opens_character(values)
        starts, sizes = entries >> charmaps.SIZE_BITS, sizes + unchanged
        if not is_traced() and bool((sizes == 1).all()):  # as for most ASCII
            new_values = torch.where(unchanged, values, pool.gather(0, starts))
            return rewritten(segments, Ragged(new_values, text.offsets), arange_like(values))
        sources, ranks, offsets = expand(sizes)
        new_values = torch.where(unchanged[sources], values[sources], pool.gather(0, starts[sources] + ranks))
        return rewritten(segments, Ragged(new_values, offsets[text.offsets]), sources)


def _final_sigmas_if_any(text: Ragged, casing: Tensor) -> Tensor:
    is_greek = text.values == 0xCE
    if not torch.jit.is_scripting():  # noqa: SIM102
        if is_traced():
            return unless_empty(is_greek, _final_sigmas, text.values, text.offsets, casing)
    return _final_sigmas(text.values, text.offsets, casing) if bool(is_greek.any()) else text.offsets[:0]


@not_inlined
def _final_sigmas(values: Tensor, offsets: Tensor, casing: Tensor) -> Tensor:
    """Where capital sigmas have a cased letter before and none after, looking past case-ignorable characters."""
    kinds = utf8.per_byte(casing, values)
    seen = positions(utf8.opens_character(values) & (kinds != charmaps.CASE_IGNORABLE))
    rows = row_indices(offsets, values.size(0))[seen]
    cased_in_row = extend(torch.where(kinds[seen] == charmaps.CASED, rows, -1), 1, 1, -1)
    sigma = (values[seen] == 0xCE) & (extend(values, 0, 1)[seen + 1] == 0xA3)
    return seen[positions(sigma & (cased_in_row[:-2] == rows) & (cased_in_row[2:] != rows))]
