"""`ops.masking` without a wait for the device. No size in its definition depends on a value, so it serves as it is."""

import torch
from torch import Tensor

from tokenpipe.ops import masking
from tokenpipe.ops.cuda.rows import BufferedRagged, buffered
from tokenpipe.ops.engine import engine
from tokenpipe.ops.indexing import arange_like, extend
from tokenpipe.ragged import Ragged


def hide(
    rows: Ragged, keys: Tensor | None, kinds: Tensor, ordinary: Tensor, how: masking.Masking
) -> tuple[Ragged, Ragged]:
    """The unused end of the buffer goes along as one more row, of zeros."""
    rows = buffered(rows)
    ids = torch.where(arange_like(rows.buffer) < rows.offsets[-1], rows.buffer, 0)
    whole = Ragged(ids, extend(rows.offsets, 0, 1, len(ids)))
    with engine("torch"):
        inputs, labels = masking.hide(whole, None if keys is None else extend(keys, 0, 1), kinds, ordinary, how)
    return BufferedRagged(inputs.values, rows.shape), BufferedRagged(labels.values, rows.shape)
