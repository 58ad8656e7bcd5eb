"""`layout.masking` without a wait for the device.

No size in its definition depends on a value, so it serves as it is.
"""

import torch
from torch import Tensor

from tokenpipe.core.dispatch import kernel_of
from tokenpipe.core.indexing import arange_like, extend
from tokenpipe.core.ragged import Ragged
from tokenpipe.engines.triton.buffered_ragged import BufferedRagged, buffered
from tokenpipe.layout import masking


@kernel_of(masking.hide, BufferedRagged)
def hide(
    rows: Ragged, keys: Tensor | None, kinds: Tensor, ordinary: Tensor, how: masking.Masking
) -> tuple[Ragged, Ragged]:
    """The unused end of the buffer goes along as one more row, of zeros."""
    rows = buffered(rows)
    ids = torch.where(arange_like(rows.buffer) < rows.offsets[-1], rows.buffer, 0)
    whole = Ragged(ids, extend(rows.offsets, 0, 1, len(ids)))
    inputs, labels = masking.hide(whole, None if keys is None else extend(keys, 0, 1), kinds, ordinary, how)
    return BufferedRagged(inputs.values, rows.shape), BufferedRagged(labels.values, rows.shape)
