"""Which documents each reader of a stream gets. Each computes its own share, and together they get all, once."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

from tokenpipe.readers.source import Span
from tokenpipe.readers.splitting import split_round_robin

SMALL_CORPUS_BYTES = 64_000_000  # below this, it costs little that every reader reads every file
_SIMILAR = 0.9  # the smallest ratio between two shares that counts as equal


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
    first_turn: int = 0


def deal(parts: list[Part], reader: Reader, steps: int | None) -> list[Part]:
    """The reader's share of the parts.

    With `steps`, each reader starts its share again when it ends, so a share that is too small would come too often.
    Shares are then in proportion to the batches that the readers make. Without `steps`, sizes do not matter.
    """
    if steps is None:
        spans = split_round_robin([Span(part) for part in parts], reader.rank, reader.world_size)
        return [Part(partial(_read_span, span)) for span in split_round_robin(spans, reader.worker, reader.workers)]
    is_large = sum(part.size for part in parts) >= SMALL_CORPUS_BYTES
    # Each part starts with another reader. Otherwise the first would get all files that have only one document.
    parts = [part._replace(first_turn=number) for number, part in enumerate(parts)]
    parts = _share(parts, _Turns(reader.rank, reader.world_size, reader.world_size), is_large)
    return _share(parts, _Turns(reader.worker, reader.workers, steps), is_large)


def _read_span(span: Span) -> Iterator[Any]:
    return islice(span.source.read(), span.start, None, span.step)


class _Turns(NamedTuple):
    """`readers` take documents in turn, and start again with the first reader after `period` turns."""

    reader: int
    readers: int
    period: int

    def are_equal(self) -> bool:
        fewest, rest = divmod(self.period, self.readers)
        return rest == 0 or fewest / (fewest + 1) >= _SIMILAR

    def read(self, part: Part) -> Iterator[Any]:
        reader, readers, period = self
        return (row for turn, row in enumerate(part.read(), part.first_turn) if turn % period % readers == reader)

    def share_of(self, part: Part) -> Part:
        turns_before = len(range(self.reader, part.first_turn, self.readers))
        return Part(partial(self.read, part), part.size / self.readers, turns_before)


def _share(parts: list[Part], turns: _Turns, may_deal_whole: bool) -> list[Part]:
    if turns.readers == 1:
        return parts
    whole = _readers_of_similar_parts(parts, turns.readers) if may_deal_whole and turns.are_equal() else {}
    return [
        part if number in whole else turns.share_of(part)
        for number, part in enumerate(parts)
        if whole.get(number, turns.reader) == turns.reader
    ]


def _readers_of_similar_parts(parts: list[Part], readers: int) -> dict[int, int]:
    """Find groups of parts of similar size, with one part for each reader. Map each one's number to its reader."""
    found: dict[int, int] = {}
    group: list[int] = []
    for number in sorted(range(len(parts)), key=lambda number: -parts[number].size):
        group = [*(other for other in group if parts[number].size >= _SIMILAR * parts[other].size), number]
        if len(group) == readers:
            found |= {member: reader for reader, member in enumerate(group)}
            group = []
    return found
