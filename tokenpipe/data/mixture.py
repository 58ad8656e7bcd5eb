"""Several sources of a stream, interleaved by weight."""

import heapq
import math
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import count
from numbers import Real
from random import Random
from typing import Any

from tokenpipe.core.checks import check_choice
from tokenpipe.data.dealing import Reader
from tokenpipe.data.documents import Pass, StreamSource, names_files, open_source
from tokenpipe.data.states import checksum
from tokenpipe.readers.fields import Field

_END = object()


class Mixture:
    """A source for `TextStream`. Each of the `sources` gives documents in proportion to its weight, from the start.

    A source that runs out starts again, and a pass ends when each has been read in full. With
    `when_exhausted="drop"`, the others go on without it, so each document comes once.

    >>> import tokenpipe as tp
    >>> list(tp.TextStream(Mixture([["a", "b", "c", "d"], ["X"]], [2, 1]), "".join, batch_size=3))
    ['aXb', 'cXd']
    """

    def __init__(
        self, sources: Iterable[Any], weights: Iterable[float] | None = None, *, when_exhausted: str = "repeat"
    ) -> None:
        if isinstance(sources, str | bytes | os.PathLike | Mapping) or not isinstance(sources, Iterable):
            raise TypeError(f"A Mixture takes a list of sources, not {sources!r:.60}.")
        self.sources = list(sources)
        if not self.sources:
            raise ValueError("A Mixture needs at least one source.")
        self.weights = _checked_weights([1] * len(self.sources) if weights is None else weights, len(self.sources))
        check_choice("when_exhausted", when_exhausted, ["repeat", "drop"])
        self.when_exhausted = when_exhausted

    def _stream_source(self, field: Field, **how: str | None) -> StreamSource:
        """For `open_source`. The options are for the sources that are paths; if there is none, they are refused."""
        has_paths = [names_files(source, how.get("format")) or isinstance(source, Mixture) for source in self.sources]
        opened = [
            open_source(source, field, **how) if has or not any(has_paths) else open_source(source)
            for source, has in zip(self.sources, has_paths, strict=True)
        ]
        return _Mixed(opened, self.weights, self.when_exhausted)


def _checked_weights(weights: Any, sources: int) -> list[float]:
    numbers = weights.tolist() if hasattr(weights, "tolist") else weights
    numbers = list(numbers) if isinstance(numbers, Iterable) and not isinstance(numbers, Mapping) else [None]
    if not all(isinstance(number, Real) for number in numbers):
        raise TypeError(f"weights must be a list of numbers, not {weights!r:.60}.")
    if len(numbers) != sources:
        raise ValueError(f"There are {sources} sources and {len(numbers)} weights. Give one weight for each.")
    if not (all(0 <= number < math.inf for number in numbers) and any(numbers)):
        raise ValueError(f"The weights must be finite, none negative and not all zero: {numbers!r:.200}")
    return list(map(float, numbers))


class _Mixed(StreamSource):
    def __init__(self, sources: Sequence[StreamSource], weights: list[float], when_exhausted: str) -> None:
        self.sources, self.weights, self.when_exhausted = sources, weights, when_exhausted
        self.parts = sum(source.parts for source in sources)

    def documents(self, one_pass: Pass) -> Iterator[Any]:
        """Nothing is drawn: a source's nth document is due at the time n / weight, and the earliest comes first."""
        rank, world_size, worker, workers = one_pass.reader
        # Readers start at different times, so that together they have the right mix in their first batches too.
        phase = (worker * world_size + rank + 0.5) / (world_size * workers)
        key = one_pass.random.getrandbits(63)
        feeds = {
            number: _Feed(source, number, one_pass, key)
            for number, source in enumerate(self.sources)
            if self.weights[number] > 0
        }
        unfinished = {number for number, feed in feeds.items() if feed.ahead is not _END}
        repeats = self.when_exhausted == "repeat"
        due = sorted((phase / self.weights[number], number, 1) for number in (feeds if repeats else unfinished))
        while unfinished:
            _, number, taken = heapq.heappop(due)
            yield feeds[number].take()
            if feeds[number].ahead is _END:
                unfinished.discard(number)
            if repeats or number in unfinished:
                heapq.heappush(due, ((taken + phase) / self.weights[number], number, taken + 1))

    def checksum(self) -> int:
        return checksum([self.weights, self.when_exhausted, [source.checksum() for source in self.sources]])

    def arguments(self) -> tuple[Any, Field]:
        sources = [source.arguments()[0] for source in self.sources]  # files come back as readers, with their fields
        return Mixture(sources, self.weights, when_exhausted=self.when_exhausted), None


class _Feed:
    """One reader's share of one source, over and over. It reads one document ahead, to know where a round ends."""

    def __init__(self, source: StreamSource, number: int, one_pass: Pass, key: int) -> None:
        self.source, self.number, self.one_pass = source, number, one_pass
        self.randoms = (Random(repr((key, number, turn))) for turn in count())
        self.ahead: Any = _END
        self._start()
        if self.ahead is _END:  # the source has too few documents for all readers. To keep its weight, repeat them all
            self.one_pass = one_pass._replace(reader=Reader(0, 1, 0, 1))

    def take(self) -> Any:
        if self.ahead is _END:
            self._start()
        if self.ahead is _END:
            raise ValueError(f"Source {self.number} of the Mixture has no documents. Leave it out.")
        document, self.ahead = self.ahead, next(self.documents, _END)
        return document

    def _start(self) -> None:
        self.documents = self.source.documents(self.one_pass._replace(random=next(self.randoms)))
        self.ahead = next(self.documents, _END)
