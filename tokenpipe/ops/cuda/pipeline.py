"""An `Encoder`'s steps, run as kernels."""

import torch

from tokenpipe.ops import cpu
from tokenpipe.ops.cuda.cutter import cut
from tokenpipe.ops.cuda.jit import check_device
from tokenpipe.ops.cuda.models import KERNELS
from tokenpipe.ops.cuda.normalizer import normalize
from tokenpipe.ops.cuda.rows import BufferedRagged, Shape, buffered
from tokenpipe.ops.cuda.scan import compact, is_token
from tokenpipe.ops.cuda.spans import spans_of
from tokenpipe.ops.cuda.text import UNCUT, Text
from tokenpipe.ops.encoder import Encoder
from tokenpipe.ops.transfer import upload
from tokenpipe.ragged import Ragged


def pack(texts: list[str], device: torch.device) -> Ragged:
    check_device(device)
    text = upload(cpu.pack(texts), device)
    return BufferedRagged(text.values, Shape(text.offsets, len(text.values), from_host=True))


def encode(encoder: Encoder, rows: Ragged) -> Ragged:
    model = KERNELS.get(type(encoder.model))
    if model is None:
        return Ragged(*encoder(rows)[:2])
    rows = buffered(rows)
    text = Text(spans_of(rows.buffer, rows.offsets), rows.offsets)
    if encoder.raw_cutter:
        text = cut(encoder.raw_cutter, text)
    if encoder.normalizer:
        text = normalize(encoder.normalizer, text)
    if encoder.cutter:
        text = cut(encoder.cutter, text)
    (spans, offsets, cuts), slots = model(encoder.model, text)
    if cuts is not None:
        slots = torch.where(cuts == UNCUT.value, slots, cuts)
    ids, offsets = compact(spans._replace(data=slots), offsets, is_token)
    return BufferedRagged(ids, rows.shape.followed_by(offsets, len(ids)))
