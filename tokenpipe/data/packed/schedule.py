"""Which source gives each row of a mixture, and which of its rows. Nothing is drawn, and nothing is kept for a row.

The sources are halved again and again. Of any first n rows, each half gets its share, rounded. So a source is never
more rows away from its share than there are halvings.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Callable
from typing import NamedTuple

_BITS = 48  # of a share


class _Halves(NamedTuple):
    share: int  # of the first half
    first: "_Halves | int"  # a source's number, once there is only one
    second: "_Halves | int"

    def in_first(self, rows: int) -> int:
        return (rows * self.share + (1 << (_BITS - 1))) >> _BITS


def _halved(weights: list[tuple[int, float]]) -> _Halves | int:
    if len(weights) == 1:
        return weights[0][0]
    first, second = weights[: len(weights) // 2], weights[len(weights) // 2 :]
    share = round(sum(dict(first).values()) / sum(dict(weights).values()) * (1 << _BITS))
    return _Halves(min(max(share, 1), (1 << _BITS) - 1), _halved(first), _halved(second))


def _count(halves: _Halves | int, rows: int, counts: list[int]) -> list[int]:
    if isinstance(halves, int):
        counts[halves] += rows
        return counts
    return _count(halves.second, rows - halves.in_first(rows), _count(halves.first, halves.in_first(rows), counts))


class Schedule:
    """`stages` map a first row to the sources' shares of rows. `sizes` are their rows in one pass."""

    def __init__(self, stages: dict[int, list[float]], sizes: list[int], drops_exhausted: bool) -> None:
        self.starts: list[int] = []
        self.stages: list[tuple[_Halves | int, list[int]]] = []  # each with the sources' rows before it
        for start, weights in stages.items():
            self._add(start, weights, self._counts(start) if start else [0] * len(sizes))
        # A source that ends with the weight 0 may never be read in full.
        self.sizes, self.repeats = [size * (weight > 0) for size, weight in zip(sizes, weights, strict=True)], False
        while drops_exhausted:
            pairs = [(number, size) for number, size in enumerate(self.sizes) if weights[number] > 0]
            end = self._first(lambda counts, pairs=pairs: any(counts[number] >= size for number, size in pairs))
            counts = self._counts(end)
            weights = [weight * (count < size) for weight, count, size in zip(weights, counts, sizes, strict=True)]
            if not any(weights):
                self.repeats = True
                break
            self._add(end, weights, counts)
        self.one_pass = self._first(lambda counts: all(map(int.__ge__, counts, self.sizes)))

    def place(self, row: int) -> tuple[int, int]:
        """The source, and how many rows it has given before this one."""
        passes, row = divmod(row, self.one_pass) if self.repeats else (0, row)
        stage = bisect_right(self.starts, row) - 1
        (halves, before), row = self.stages[stage], row - self.starts[stage]
        while not isinstance(halves, int):
            taken = halves.in_first(row)
            halves, row = (halves.first, taken) if halves.in_first(row + 1) > taken else (halves.second, row - taken)
        return halves, passes * self.sizes[halves] + before[halves] + row

    def counts(self, rows: int) -> list[int]:
        """What each source gives of the first so many rows."""
        passes, rows = divmod(rows, self.one_pass) if self.repeats else (0, rows)
        return [passes * size + count for size, count in zip(self.sizes, self._counts(rows), strict=True)]

    def _counts(self, rows: int) -> list[int]:
        stage = bisect_right(self.starts, rows) - 1
        return _count(self.stages[stage][0], rows - self.starts[stage], self.stages[stage][1].copy())

    def _add(self, start: int, weights: list[float], before: list[int]) -> None:
        self.starts.append(start)
        self.stages.append((_halved([(number, weight) for number, weight in enumerate(weights) if weight]), before))

    def _first(self, is_reached: Callable[..., bool]) -> int:
        return bisect_left(range(1 << 62), True, key=lambda rows: is_reached(self._counts(rows)))
