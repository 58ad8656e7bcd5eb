"""A mark on the ids that were cut from running text. They are plain tensors, so nothing else tells them apart."""

from torch import Tensor

_MARK = "_is_window"


def as_window(ids: Tensor) -> Tensor:
    setattr(ids, _MARK, True)
    return ids


def is_window(row: object) -> bool:
    return hasattr(row, _MARK)
