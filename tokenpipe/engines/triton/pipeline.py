"""Run a pipeline's stages as kernels."""

from collections.abc import Callable, Sequence

import torch

from tokenpipe.core.ragged import Ragged
from tokenpipe.core.transfer import upload
from tokenpipe.engines import definitions
from tokenpipe.engines.numba.text import pack as pack_on_host
from tokenpipe.engines.triton.buffered_ragged import BufferedRagged, Shape, buffered
from tokenpipe.engines.triton.jit import check_device
from tokenpipe.engines.triton.scan import compact, is_token
from tokenpipe.engines.triton.segments import UNSETTLED, Segments
from tokenpipe.engines.triton.spans import spans_of
from tokenpipe.engines.triton.stages.kernels import MODELS, STAGES
from tokenpipe.stages.pipeline import Pipeline


def pack(texts: Sequence[str], device: torch.device) -> Ragged:
    check_device(device)
    text = upload(pack_on_host(texts), device)
    return BufferedRagged(text.values, Shape(text.offsets, len(text.values), from_host=True))


def compile_pipeline(pipeline: Pipeline) -> Callable[[Ragged], Ragged]:
    if type(pipeline.model) not in MODELS or any(type(stage) not in STAGES for stage in pipeline.stages):
        definition = definitions.compile_pipeline(pipeline)
        return lambda text: buffered(definition(text))
    stages, model = list(pipeline.stages), pipeline.model

    def encode(text: Ragged) -> Ragged:
        rows = buffered(text)
        segments = Segments(spans_of(rows.buffer, rows.offsets), rows.offsets)
        for stage in stages:
            segments = STAGES[type(stage)](stage, segments)
        spans, offsets, settled = segments
        slots = MODELS[type(model)](model, spans)
        if settled is not None:
            slots = torch.where(settled == UNSETTLED.value, slots, settled)
        ids, offsets = compact(spans._replace(data=slots), offsets, is_token)
        return BufferedRagged(ids, rows.shape.followed_by(offsets, len(ids)))

    return encode
