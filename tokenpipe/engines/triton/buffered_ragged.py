"""Ragged rows whose size only the device knows, and the errors that have yet to be reported about them."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor

from tokenpipe.core.indexing import extend
from tokenpipe.core.ragged import Ragged
from tokenpipe.engines.triton.jit import check_device


class DeferredCheck(NamedTuple):
    wrong: Tensor  # one bool, on the device
    summary: str  # all that can be said without waiting
    explain: Callable[[], object]  # raises the definition's error


class Sizes(NamedTuple):
    total: int
    longest: int


@dataclass(eq=False)
class Shape:
    """All of some rows but their values. Rows that share it share one wait for the device."""

    offsets: Tensor
    bound: int  # no row is longer
    checks: tuple[DeferredCheck, ...] = ()
    from_host: bool = False  # then a clear error is worth a wait
    known: Sizes | None = None
    _derived: dict[Hashable, "Shape"] = field(default_factory=dict)

    @property
    def sizes(self) -> Sizes:
        self.known = self.known or self._fetch()
        return self.known

    def _fetch(self) -> Sizes:
        """The only place that waits for the device. The checks are settled on the same trip."""
        facts = [self.offsets[-1], extend(self.offsets.diff(), 0, 1).max(), *(check.wrong for check in self.checks)]
        total, longest, *verdicts = torch.stack(facts).cpu().tolist()
        for check, wrong in zip(self.checks, verdicts, strict=True):
            if wrong:
                check.explain()
        return Sizes(total, longest)

    def settle(self) -> None:
        """Have the checks end in an error: by an assertion on the device, unless the host may wait."""
        if self.from_host and self.checks:
            _ = self.sizes
        else:
            for check in self.checks:
                torch._assert_async(~check.wrong, check.summary)

    def followed_by(self, offsets: Tensor, bound: int, *checks: DeferredCheck) -> "Shape":
        """The shape after one more step."""
        return Shape(offsets, bound, self.checks + checks, self.from_host)

    def derive(self, key: Hashable, make: Callable[[], "Shape"]) -> "Shape":
        """What goes with the ids is laid out by the same steps, and so arrives at the same shape."""
        if key not in self._derived:
            self._derived[key] = make()
        return self._derived[key]


class BufferedRagged(Ragged):
    """What one kernel hands the next: values at the start of a buffer that is large enough for the worst case."""

    def __init__(self, buffer: Tensor, shape: Shape) -> None:
        self.buffer, self.shape, self.offsets = buffer, shape, shape.offsets

    @property
    def values(self) -> Tensor:  # type: ignore[override]
        return self.buffer[: self.shape.sizes.total]

    def __len__(self) -> int:
        return len(self.offsets) - 1  # without `values`, which would wait for the device

    @property
    def most(self) -> int:
        """How many values there can be, for all that the host knows."""
        return self.shape.known.total if self.shape.known else len(self.buffer)


def buffered(rows: Ragged) -> BufferedRagged:
    if isinstance(rows, BufferedRagged):
        return rows
    check_device(rows.values.device)
    return BufferedRagged(rows.values.contiguous(), Shape(rows.offsets.contiguous(), len(rows.values)))
