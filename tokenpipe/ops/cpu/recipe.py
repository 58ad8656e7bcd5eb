"""From strings to padded ids in one step, with all that follows from the options worked out beforehand."""

import numpy as np
import torch
from torch import Tensor

from tokenpipe.ops.cpu import layout
from tokenpipe.ops.cpu.intrinsics import copy, fill
from tokenpipe.ops.cpu.jit import kernel
from tokenpipe.ops.cpu.pipeline import pipeline_of
from tokenpipe.ops.cpu.rows import ArrayRagged
from tokenpipe.ops.cpu.text import pack_arrays
from tokenpipe.ops.encoder import Encoder
from tokenpipe.ops.layout import Layout, Template, row_limit, wrap


class Recipe:
    def __init__(self, encoder: Encoder, meets_unknown: bool, template: Template, shape: Layout, pad_id: int) -> None:
        self.encode, self.meets_unknown = pipeline_of(encoder).encode, meets_unknown
        self.template, self.shape, self.pad_id = template, shape, pad_id
        self.specials, self.opening = np.array(template.opening + template.closing, np.int64), len(template.opening)
        self.dtype = layout.NUMPY_TYPES[shape.dtype]
        pads_one_row = shape.padding != "longest" or shape.pad_to_multiple_of
        self.widest_as_it_is = -1 if pads_one_row else min(row_limit(shape), shape.max_batch_tokens)

    def run(self, texts: list[str]) -> tuple[Tensor, Tensor] | None:
        """None if a row needs more than this: an error, or another way to read it."""
        text = pack_arrays(texts)
        if text is None:
            return None
        ids, offsets = self.encode(text)
        if self.meets_unknown and layout.holds_negative(ArrayRagged(ids, offsets)):
            return None
        if len(offsets) == 2 and (width := offsets.item(1) + len(self.specials)) <= self.widest_as_it_is:
            row, mask = np.empty((1, width), self.dtype), np.empty((1, width), np.bool_)
            _one_row(ids, self.specials, self.opening, row, mask)
            return torch.from_numpy(row), torch.from_numpy(mask)
        rows = wrap(ArrayRagged(ids, offsets), None, self.template, self.shape)
        return layout.pad(rows, self.shape, self.pad_id, self.shape.dtype)


@kernel
def _one_row(ids: np.ndarray, specials: np.ndarray, opening: int, row: np.ndarray, mask: np.ndarray) -> None:
    size = row.size - len(specials)
    copy(row[0], 0, specials, 0, opening)
    copy(row[0], opening, ids, 0, size)
    copy(row[0], opening + size, specials, opening, len(specials) - opening)
    fill(mask[0], 0, row.size, True)
