"""The kernel of `layout.packing`."""

import numpy as np
import torch
from torch import Tensor

from tokenpipe.core.dispatch import kernel_of
from tokenpipe.core.ragged import Ragged
from tokenpipe.engines.numba import memory
from tokenpipe.engines.numba.array_ragged import ArrayRagged
from tokenpipe.jit.compiler import kernel
from tokenpipe.jit.intrinsics import copy
from tokenpipe.layout.packing import gather_spans


@kernel_of(gather_spans, ArrayRagged)
def _gather_spans(model: Ragged, values: Tensor, starts: Tensor, sizes: Tensor) -> Tensor:
    if values.dim() != 1 or values.dtype not in (torch.int32, torch.int64):
        return gather_spans.__wrapped__(model, values, starts, sizes)  # type: ignore[attr-defined]
    source = values.contiguous().numpy()
    gathered = memory.empty(int(sizes.sum()), source.dtype)
    _copy_spans(source, starts.numpy(), sizes.numpy(), gathered)
    return torch.from_numpy(gathered)


@kernel
def _copy_spans(values: np.ndarray, starts: np.ndarray, sizes: np.ndarray, gathered: np.ndarray) -> None:
    at = 0
    for span in range(len(starts)):
        copy(gathered, at, values, starts[span], sizes[span])
        at += sizes[span]
