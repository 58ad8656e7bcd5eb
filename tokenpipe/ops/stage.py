"""What the steps from bytes to ids have in common."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

UNKNOWN = -1  # the id of what has no token, until `on_unknown` has been applied


class Tokens(NamedTuple):
    """Rows of ids, and where in the text each one came from."""

    ids: Tensor
    offsets: Tensor
    firsts: Tensor  # the position of its first byte
    lasts: Tensor  # and of its last
    opens_word: Tensor


class Stage(nn.Module):
    """A step whose `forward` is its definition, and whose tables follow its input to any device.

    The tables are not buffers: DDP would broadcast them at every step, and `.half()` would round them.
    """

    def __init__(self, *tables: np.ndarray) -> None:
        super().__init__()
        self._originals = [torch.from_numpy(table) for table in tables]
        self._copies = [torch.empty(0, device="cpu")]  # a stand-in that gives TorchScript the type

    def tables_beside(self, values: Tensor) -> list[Tensor]:
        if self._originals[0].device == values.device:
            return self._originals
        copies = self._copies
        if copies[0].device != values.device or copies[0].is_floating_point():
            copies = [table.to(values.device) for table in self._originals]
            self._copies = copies
        return copies
