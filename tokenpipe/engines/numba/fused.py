"""From strings to padded tensors with all that follows from the options worked out beforehand.

For short texts, Python's overhead exceeds the kernels' time. So this calls the usual kernels directly, on buffers
that a workspace keeps. Whatever needs more than that, such as an error, is left to the steps one by one.
"""

from typing import Any

import numpy as np
import torch

from tokenpipe.engines.numba.layout.rows import any_negative
from tokenpipe.engines.numba.layout.template import NUMPY_TYPES, frame_of, longest_row, write_matrix
from tokenpipe.engines.numba.pipeline import BUFFER_BYTES, BUFFER_ROWS, CompiledPipeline, run_program
from tokenpipe.engines.numba.scratch import OutOfScratch
from tokenpipe.engines.numba.strings import STR, most_bytes, write_utf8
from tokenpipe.layout.batch import Matrices
from tokenpipe.layout.options import row_limit
from tokenpipe.layout.padding import padded_width
from tokenpipe.layout.template import added_count


def fuse(encode: Any, matrices: Matrices, meets_unknown: bool) -> "FusedPlan | None":
    limit = row_limit(matrices.options)
    has_room = all(added_count(matrix.template) <= limit for matrix in matrices.each)
    return FusedPlan(encode, matrices, meets_unknown) if isinstance(encode, CompiledPipeline) and has_room else None


class FusedPlan:
    def __init__(self, pipeline: CompiledPipeline, matrices: Matrices, meets_unknown: bool) -> None:
        options = self.options = matrices.options
        self.pipeline, self.meets_unknown = pipeline, meets_unknown
        limit, refuses = row_limit(options), options.truncation == "error"
        self.most = limit if refuses else 1 << 62
        self.outputs = [
            (
                key,
                frame_of(template, 1 << 62 if refuses else limit, options.truncation == "left"),
                fill,
                NUMPY_TYPES[dtype],
            )
            for key, template, fill, dtype in matrices.each
        ]
        self.frame, self.left = self.outputs[0][1], options.padding_side == "left"
        self.widens = options.padding != "longest" or options.pad_to_multiple_of is not None

    def __call__(self, texts: list[str], convert: Any = torch.from_numpy) -> dict[str, Any] | None:
        rows = tuple(texts)  # which no other thread can change
        count = len(rows)
        if count > BUFFER_ROWS or not 0 <= most_bytes(id(rows), count, STR) <= BUFFER_BYTES:
            return None
        idle = self.pipeline.idle
        workspace = self.pipeline.take_workspace()
        try:
            values, offsets, ids, bounds = workspace.buffers.get(count) or workspace.buffers_for(count)
            if not write_utf8(id(rows), STR, values, offsets):
                return None
            if run_program(workspace.program, values, offsets, 0, workspace.scratch, ids, bounds) < count:
                return None
            longest = longest_row(bounds, bounds, self.frame)[0]
            width = padded_width(longest, self.options) if self.widens else longest
            if longest > self.most or (count or 1) * width > self.options.max_batch_tokens:
                return None
            if self.meets_unknown and any_negative(ids, bounds):
                return None

            batch, mask = {}, np.empty((count, width), np.bool_)
            for key, frame, fill, dtype in self.outputs:
                matrix = np.empty((count, width), dtype)
                write_matrix(ids, bounds, ids, bounds, frame, fill, self.left, matrix, mask)
                batch[key] = convert(matrix)
                if len(batch) == 1:
                    batch["attention_mask"] = convert(mask)
            return batch
        except OutOfScratch:
            return None
        finally:
            idle.append(workspace)
