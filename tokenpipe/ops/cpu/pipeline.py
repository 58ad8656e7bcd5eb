"""An `Encoder`'s steps, run as kernels."""

from functools import singledispatch
from typing import Any

import numpy as np
import torch

from tokenpipe.ops.cpu import cutter, layout, splitter
from tokenpipe.ops.cpu.models import kernel_for
from tokenpipe.ops.cpu.normalizer import normalize
from tokenpipe.ops.cpu.rows import ArrayRagged, Arrays, text_arrays
from tokenpipe.ops.cpu.text import pack
from tokenpipe.ops.cpu.threads import for_spans, thread_count
from tokenpipe.ops.encoder import Encoder
from tokenpipe.ops.layout import Layout, Template
from tokenpipe.ragged import Ragged

BYTES_WORTH_A_THREAD = 1 << 18


class Pipeline:
    def __init__(self, encoder: Encoder) -> None:
        self.raw_literals = encoder.raw_cutter.literals if encoder.raw_cutter else None
        self.charmap = encoder.normalizer.charmap if encoder.normalizer else None
        self.literals = encoder.cutter.literals if encoder.cutter else None
        self.model = kernel_for(encoder.model)

    def prepare(self, text: Arrays) -> tuple[Arrays, Arrays | None, Arrays | None]:
        raw_cuts = cuts = None
        if self.raw_literals:
            text, raw_cuts = cutter.cut(self.raw_literals, *text)
        if self.charmap:
            text = normalize(self.charmap, *text)
        if self.literals:
            text, cuts = cutter.cut(self.literals, *text)
        return text, cuts, raw_cuts

    def encode(self, text: Arrays) -> Arrays:
        threads = thread_count(text[1].item(-1), BYTES_WORTH_A_THREAD)
        return self._encode(text) if threads == 1 else self._encode_in_threads(*text, threads)

    def _encode(self, text: Arrays) -> Arrays:
        text, cuts, raw_cuts = self.prepare(text)
        ids = self.model(*text)
        if cuts:
            ids = cutter.splice(ids, cuts)
        return cutter.splice(ids, raw_cuts) if raw_cuts else ids

    def _encode_in_threads(self, values: np.ndarray, offsets: np.ndarray, threads: int) -> Arrays:
        def encode_rows(start: int, end: int) -> Arrays:
            return self._encode((values[offsets[start] :], offsets[start : end + 1] - offsets[start]))

        shares = np.searchsorted(offsets, np.arange(threads) * (offsets[-1] // threads))
        parts = for_spans(encode_rows, [*shares, len(offsets) - 1])
        lengths = np.concatenate([[0], *(np.diff(bounds) for _, bounds in parts)])
        return np.concatenate([ids[: bounds[-1]] for ids, bounds in parts]), lengths.cumsum()


def pipeline_of(encoder: Encoder) -> Pipeline:
    return encoder.engine_state.get("numba") or encoder.engine_state.setdefault("numba", Pipeline(encoder))


def encode(encoder: Encoder, text: Ragged) -> Ragged:
    return ArrayRagged(*pipeline_of(encoder).encode(text_arrays(text)))


def prepare(encoder: Encoder, text: Ragged) -> Ragged:
    return ArrayRagged(*pipeline_of(encoder).prepare(text_arrays(text))[0])


def split(encoder: Encoder, text: Ragged) -> splitter.Pieces:
    starts, ends, offsets = splitter.split(encoder.model.splitter.classes, *text_arrays(text))
    return starts[: offsets[-1]], ends[: offsets[-1]], offsets


@singledispatch
def load(encoder: Any) -> None:
    """Load the kernels that a batch needs, by making one."""
    ids = encode(encoder, pack([" ".join(encoder.literal_texts)]))
    rows = layout.wrap(ids, None, Template([], [], []), 1, False)
    layout.holds_negative(ids)
    layout.pad(rows, Layout(), 0, torch.int64)
