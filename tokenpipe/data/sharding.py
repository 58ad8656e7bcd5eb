"""Which documents each reader of a stream gets. Each computes its own share, and together they get all, once."""

import heapq
from collections.abc import Callable, Iterator
from functools import partial
from itertools import compress, cycle, islice
from typing import Any, NamedTuple

SMALL_CORPUS_BYTES = 64_000_000  # below this, it costs little that every reader reads every file
_TOLERANCE = 0.1  # shares count as equal if they differ by no more than this part of one


class Reader(NamedTuple):
    """One worker of one rank."""

    rank: int
    world_size: int
    worker: int
    workers: int

    def batches_among(self, steps: int) -> int:
        """How many of its rank's `steps` batches this worker makes."""
        return len(range(self.worker, steps, self.workers))


class Part(NamedTuple):
    """Some documents that can be read on their own, such as a file."""

    read: Callable[[], Iterator[Any]]
    size: float = 0  # in bytes; 0 if it is not known
    parse: Callable[[Iterator[Any]], Iterator[Any]] = iter  # of the items that `read` gives, once they are shared out
    fetch_ahead: Callable[[], None] | None = None
    first_turn: int = 0  # set by `shard`


def shard(parts: list[Part], reader: Reader, steps: int | None, small_bytes: int = SMALL_CORPUS_BYTES) -> list[Part]:
    """The reader's share of the parts.

    With `steps`, each reader starts its share again when it ends, so a share that is too small would come too often.
    Shares are then in proportion to the batches that the readers make. Without `steps`, sizes do not matter.
    With `steps`, a corpus under `small_bytes` is shared out by documents, which is the most even.
    """
    if steps is None:
        return _round_robin(_round_robin(parts, reader.rank, reader.world_size), reader.worker, reader.workers)
    is_large = sum(part.size for part in parts) >= small_bytes
    # Each part starts with another reader. Otherwise the first would get all files that have only one document.
    parts = [part._replace(first_turn=number) for number, part in enumerate(parts)]
    parts = _share(parts, _Turns(reader.rank, reader.world_size, reader.world_size), is_large)
    period = min(steps, 1000 * reader.workers)  # beyond that, one batch more or less does not matter
    return _share(parts, _Turns(reader.worker, reader.workers, period), is_large)


def _round_robin(parts: list[Part], reader: int, readers: int) -> list[Part]:
    """All readers get the same number of whole parts. Of the parts left over, they take the documents in turn."""
    whole = len(parts) - len(parts) % readers
    turns = _Turns(reader, readers, readers)
    return parts[reader:whole:readers] + list(map(turns.share_of, parts[whole:]))


class _Turns(NamedTuple):
    """`readers` take documents in turn, and start again with the first reader after `period` turns."""

    reader: int
    readers: int
    period: int

    def are_equal(self) -> bool:
        fewest, rest = divmod(self.period, self.readers)
        return rest == 0 or 1 / (fewest + 1) <= _TOLERANCE

    def share_of(self, part: Part) -> Part:
        turns_before = len(range(self.reader, part.first_turn, self.readers))
        return part._replace(read=partial(self._read, part), size=part.size / self.readers, first_turn=turns_before)

    def _read(self, part: Part) -> Iterator[Any]:
        own_turns = cycle(turn % self.readers == self.reader for turn in range(self.period))
        return compress(part.read(), islice(own_turns, part.first_turn, None))


def _share(parts: list[Part], turns: _Turns, may_assign_whole: bool) -> list[Part]:
    if turns.readers == 1:
        return parts
    whole = (
        _assign_whole([part.size for part in parts], turns.readers) if may_assign_whole and turns.are_equal() else {}
    )
    return [
        part if number in whole else turns.share_of(part)
        for number, part in enumerate(parts)
        if whole.get(number, turns.reader) == turns.reader
    ]


def _assign_whole(sizes: list[float], readers: int) -> dict[int, int]:
    """Map the numbers of parts to readers. Those that would make the shares unequal are left out.

    The largest part that is left goes to the reader that has least.
    """
    total = sum(sizes)
    allowed = _TOLERANCE * total / readers
    numbers = sorted(range(len(sizes)), key=sizes.__getitem__)
    while numbers and sizes[numbers[-1]] > total / readers + allowed:
        total -= sizes[numbers.pop()]
    loads, most = [(0.0, reader) for reader in range(readers)], 0.0
    assigned, balanced = [], 0
    for number in reversed(numbers):
        load, reader = loads[0]
        heapq.heapreplace(loads, (load + sizes[number], reader))
        assigned.append((number, reader))
        most = max(most, load + sizes[number])
        if most - loads[0][0] <= allowed:
            balanced = len(assigned)
    return dict(assigned[:balanced])
