"""Unicode's normal forms: decompose, put the combining marks in order, and for NFC and NFKC compose again.

Only the characters that may change or move take part, each with the one before it.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from tokenpipe.core import utf8
from tokenpipe.core.indexing import arange_like, expand, extend, marks, offsets_of, positions, sum_into
from tokenpipe.core.tracing import surely_none
from tokenpipe.stages.normalizers.edits import Edits, edited, sources_by_weight, weights_after
from tokenpipe.stages.segments import Segments, rewritten, text_of
from tokenpipe.stages.stage import Stage, Step
from tokenpipe.tables import forms


class NFC(Step):
    def stages(self) -> list[Stage]:
        return [FormNormalizer(forms.build_form(compatible=False, composes=True))]


class NFD(Step):
    def stages(self) -> list[Stage]:
        return [FormNormalizer(forms.build_form(compatible=False, composes=False))]


class NFKC(Step):
    def stages(self) -> list[Stage]:
        return [FormNormalizer(forms.build_form(compatible=True, composes=True))]


class NFKD(Step):
    def stages(self) -> list[Stage]:
        return [FormNormalizer(forms.build_form(compatible=True, composes=False))]


class Parts(NamedTuple):
    """The characters that are being normalized."""

    codes: Tensor
    ranks: Tensor
    weights: Tensor  # see `edits`
    homes: Tensor  # the old character in whose place it will stand
    apart: Tensor  # whether it has nothing to do with the part before


class FormNormalizer(Stage):
    def __init__(self, form: forms.Form) -> None:
        super().__init__(form.classes.of_code, form.decompositions, form.parts, form.pairs, form.composites)
        self.form = form
        self.rounds = forms.MOST_COMPOSED - 1 if len(form.composites) else 0

    def forward(self, segments: Segments) -> Segments:
        text, values = text_of(segments), segments.values
        classes = self.tables_on_device(values)[0]
        starts, codes, sizes = utf8.wide_characters(values)
        starts = starts[positions(utf8.read_paged(classes, codes) != 0)]
        if surely_none(starts):
            return segments

        starts = positions(marks(torch.cat([starts, utf8.previous_characters(values, starts)]), values.size(0)))
        codes, sizes = utf8.characters_at(values, starts)
        apart = (utf8.read_paged(classes, codes) == 0) | marks(text.offsets, values.size(0) + 1)[starts]
        parts = _in_order(self._decomposed(codes, apart))
        for _ in range(self.rounds):
            parts = self._composed_once(parts)

        encoded = utf8.encode(parts.codes)
        offsets = offsets_of(sum_into(encoded.offsets[1:] - encoded.offsets[:-1], parts.homes, starts.size(0)))
        new_text, sources = edited(text, Edits(starts, starts + sizes, encoded.values, offsets))
        if segments.origins is not None:
            weights = sum_into(parts.weights, encoded.offsets[:-1], encoded.values.size(0))
            sources = sources_by_weight(text, new_text, weights_after(text, sources, weights))
        return rewritten(segments, new_text, sources)

    def _decomposed(self, codes: Tensor, apart: Tensor) -> Parts:
        classes, decompositions, parts, _, _ = self.tables_on_device(codes)
        entries = utf8.read_paged(decompositions, codes)
        homes, indices, _ = expand((entries & ((1 << forms.COUNT_BITS) - 1)).clamp(min=1))
        entries, is_first = entries[homes], indices == 0
        codes = torch.where(entries == 0, codes[homes], parts[(entries >> forms.COUNT_BITS) + indices].long())
        ranks = utf8.read_paged(classes, codes) & forms.RANK
        return Parts(codes, ranks, is_first.long(), homes, apart[homes] & is_first)

    def _composed_once(self, parts: Parts) -> Parts:
        """Each starter takes in the first character that composes with it, and that no other blocks."""
        _, _, _, pairs, composites = self.tables_on_device(parts.codes)
        codes, ranks, weights, homes, apart = parts
        is_starter, rank_before = (ranks == 0) | apart, extend(ranks, 1, 0)[:-1]
        starters = extend(positions(is_starter), 1, 0)[offsets_of(is_starter)[:-1]]
        entries = utf8.read_paged(pairs, codes)
        columns = entries & ((1 << forms.COLUMN_BITS) - 1)
        results = composites[(entries - columns)[starters] + columns].long()
        able = positions((results != 0) & ~apart & ((rank_before == 0) | (rank_before < ranks)))
        taken = able[positions(starters[able] != extend(starters[able], 1, 0, -1)[:-1])]

        codes = codes.scatter(0, starters[taken], results[taken])
        weights = weights.scatter_add(0, starters[taken], weights[taken])
        left = positions(~marks(taken, codes.size(0)))
        return Parts(codes[left], ranks[left], weights[left], homes[left], apart[left])


def _in_order(parts: Parts) -> Parts:
    """Sort each run of marks by rank. The keys all differ, since ONNX has no stable sort."""
    runs = ((parts.ranks == 0) | parts.apart).cumsum(0)
    order = ((runs * (forms.RANK + 1) + parts.ranks) * runs.size(0) + arange_like(runs)).sort()[1]
    return Parts(parts.codes[order], parts.ranks[order], parts.weights[order], parts.homes, parts.apart)
