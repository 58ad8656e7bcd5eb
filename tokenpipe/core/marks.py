"""Where a row of ids came from. The rows of a `TokenDataset` are plain tensors, so each carries a mark that says so.

A collator asks once for a whole batch, which costs one attribute look-up a row:

    for origin in origins_of(rows):
        if origin.fingerprint != fingerprint(tokenizer): ...  # another tokenizer wrote these ids

The mark stays on a row in a `TextStream`, a `Mixture`, a `Subset`, a loader's worker, a pickle and a deep copy.
A tensor that is computed from the row, such as a slice, has none; nor has a row that a worker sends back uncollated.
"""

from collections.abc import Iterable
from typing import NamedTuple

from torch import Tensor

_MARK = "_tokenpipe_origin"


class Origin(NamedTuple):
    fingerprint: str  # of the tokenizer that wrote the ids: see tokenizers/fingerprint.py
    is_window: bool = False  # cut from running text, so its ends are not those of a document


def marked(ids: Tensor, origin: Origin) -> Tensor:
    setattr(ids, _MARK, tuple(origin))  # a plain tuple, so that `torch.load` accepts a saved row
    return ids


def origin_of(row: object) -> Origin | None:
    mark = getattr(row, _MARK, None)
    return None if mark is None else Origin(*mark)


def origins_of(rows: Iterable[object]) -> list[Origin]:
    """The different origins among a batch's rows: usually one, or none if no row comes from token files."""
    return [Origin(*mark) for mark in {getattr(row, _MARK, None) for row in rows} if mark is not None]
