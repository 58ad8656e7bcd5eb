"""Rows of unequal length, laid end to end."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from tokenpipe.core.checks import check_text


class Ragged:
    """Rows laid end to end: row `i` is `values[offsets[i]:offsets[i + 1]]`.

    Text is a `Ragged` of UTF-8 bytes, and its tokens are a `Ragged` of ids.

    >>> rows = Ragged.from_texts(["hi", "", "é"])
    >>> rows.offsets.tolist(), rows.tolist()
    ([0, 2, 2, 4], [[104, 105], [], [195, 169]])
    """

    def __init__(self, values: Tensor, offsets: Tensor) -> None:
        if not torch.jit.is_scripting():  # noqa: SIM102
            if not (isinstance(values, Tensor) and isinstance(offsets, Tensor)):
                raise TypeError("A Ragged is two tensors. From strings, use Ragged.from_texts(texts).")
        self.values = values
        self.offsets = offsets

    @staticmethod
    def from_texts(texts: list[str]) -> "Ragged":
        """The UTF-8 bytes of each string, as uint8 values with int64 offsets."""
        if not torch.jit.is_scripting():
            values, offsets = join_bytes(_utf8_rows([texts] if isinstance(texts, str) else texts))
            return Ragged(torch.from_numpy(values), torch.from_numpy(offsets))
        # TorchScript's strings are bytes already, and `list` is its one linear way through them.
        flat: list[int] = []
        ends = [0]
        for text in texts:
            for byte in list(text):
                flat.append(ord(byte))
            ends.append(len(flat))
        return Ragged(torch.tensor(flat, dtype=torch.uint8), torch.tensor(ends))

    def __len__(self) -> int:
        self.check_form()
        return self.offsets.size(0) - 1

    def check_form(self) -> None:
        """Refuse what is wrong with the two tensors, as far as that can be told without reading them."""
        if self.offsets.dtype != torch.int64 and self.offsets.dtype != torch.int32:
            raise TypeError("The offsets of a Ragged must be int64 or int32.")
        if self.values.dim() != 1 or self.offsets.dim() != 1 or self.offsets.size(0) == 0:
            raise ValueError("A Ragged is one flat tensor of values, and one of offsets with rows + 1 entries.")

    def lengths(self) -> Tensor:
        """The number of values in each row."""
        return self.offsets[1:] - self.offsets[:-1]

    def to(self, device: torch.device, non_blocking: bool = False) -> "Ragged":
        """The same rows on `device`."""
        return Ragged(
            self.values.to(device, non_blocking=non_blocking),
            self.offsets.to(device, non_blocking=non_blocking),
        )

    @torch.jit.unused
    def pin_memory(self) -> "Ragged":
        """The same rows in pinned memory. `DataLoader(pin_memory=True)` calls this."""
        return Ragged(self.values.pin_memory(), self.offsets.pin_memory())

    @torch.jit.unused
    def tolist(self) -> list[list[int]]:
        """Each row as a list."""
        values = self.values.tolist()
        return [values[start:end] for start, end in pairwise(self.offsets.tolist())]

    @torch.jit.unused
    def __repr__(self) -> str:
        return f"Ragged(values={self.values!r}, offsets={self.offsets!r})"


def join_bytes(rows: Sequence[bytes]) -> tuple[np.ndarray, np.ndarray]:
    """The values and offsets of byte strings, as arrays."""
    offsets = np.zeros(len(rows) + 1, np.int64)
    np.cumsum(np.fromiter(map(len, rows), np.int64, len(rows)), out=offsets[1:])
    return np.frombuffer(bytearray().join(rows), np.uint8), offsets


def _utf8_rows(texts: Sequence[str]) -> list[bytes]:
    try:
        return list(map(str.encode, texts))
    except (TypeError, UnicodeEncodeError):
        for row, text in enumerate(texts):
            check_text(text, row)
        raise
