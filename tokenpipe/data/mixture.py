"""Several sources of a stream, interleaved by weight."""

import copy
import heapq
import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import count
from numbers import Integral, Real
from random import Random
from typing import Any, TypeVar

from torch import Tensor

from tokenpipe.core.checks import check_choice
from tokenpipe.data.checksums import checksum
from tokenpipe.data.sharding import Reader
from tokenpipe.data.sources import Pass, StreamSource, names_files, names_token_files, open_source
from tokenpipe.readers.fields import Field
from tokenpipe.readers.kinds import accepted_options
from tokenpipe.readers.paths import list_paths

T = TypeVar("T")
_END = object()


class Mixture:
    """Several `sources` of a `PackedDataset` or a `TextStream`, interleaved by weight from the start.

    When rows are packed, weights are shares of tokens. Otherwise, or with `by="rows"`, they are shares of the sources'
    own rows. To change them during a run, pass a dict from the packed row at which they start: `{0: ..., 9000: ...}`.
    A source that runs out starts again, and a pass ends when each has been read in full. With
    `when_exhausted="drop"`, the others go on without it, so each document comes once.

    >>> import tokenpipe as tp
    >>> list(tp.TextStream(Mixture([["a", "b", "c", "d"], ["X"]], [2, 1]), "".join, batch_size=3))
    ['aXb', 'cXd']
    """

    def __init__(
        self,
        sources: Iterable[Any],
        weights: Iterable[float] | Mapping[int, Iterable[float]] | None = None,
        *,
        by: str | None = None,
        when_exhausted: str = "repeat",
    ) -> None:
        if isinstance(sources, str | bytes | os.PathLike | Mapping) or not isinstance(sources, Iterable):
            raise TypeError(f"A Mixture takes a list of sources, not {sources!r:.60}.")
        self.sources = list(sources)
        if not self.sources:
            raise ValueError("A Mixture needs at least one source.")
        stages: Any = {0: [1] * len(self.sources) if weights is None else weights}
        if isinstance(weights, Mapping) and all(isinstance(row, Integral) for row in weights):
            stages = weights
        self.changes = {int(row): _checked_weights(stages[row], len(self.sources)) for row in sorted(stages)}
        if next(iter(self.changes), None) != 0:
            raise ValueError(
                f"The first weights must be those of row 0, as in {{0: [...], 9000: [...]}}: {weights!r:.60}"
            )
        self.weights = self.changes.pop(0)
        check_choice("by", "tokens" if by is None else by, ["tokens", "rows"])
        check_choice("when_exhausted", when_exhausted, ["repeat", "drop"])
        if self.changes and when_exhausted == "drop":
            raise ValueError('Weights that change need sources that start again. Leave out when_exhausted="drop".')
        self.by, self.when_exhausted = by, when_exhausted

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({"by": "rows", "changes": {}} | state)  # as in earlier releases

    def _flattened(self) -> "Mixture":
        """With the sources of the mixtures in it in their place, where that means the same."""
        sources, shares = [], []
        for number, source in enumerate(self.sources):
            inner = source._flattened() if isinstance(source, Mixture) else None
            kinds = {(each.by or "tokens", each.when_exhausted) for each in (self, inner or self)}
            if inner is None or inner.changes or len(kinds) > 1:
                inner = Mixture([source])
            sources += inner.sources
            shares += [(number, weight / sum(inner.weights)) for weight in inner.weights]
        stages = {0: self.weights} | self.changes
        weights = {row: [each[number] * share for number, share in shares] for row, each in stages.items()}
        return Mixture(sources, weights, by=self.by, when_exhausted=self.when_exhausted)

    def _opened(self, open_one: Callable[..., T], **given: Any) -> list[T]:
        """Each source gets those of the options for files that it has a use for."""
        options = {name: value for name, value in given.items() if value is not None}
        accepted = [_accepted(source, options) for source in self.sources]
        unused = set(options).difference(*accepted)  # these go to all sources, so that the first refuses them
        return [
            open_one(source, **{name: options[name] for name in names | unused})
            for source, names in zip(self.sources, accepted, strict=True)
        ]

    def _stream_source(self, field: Field, **how: Any) -> StreamSource:
        """For `open_source`."""
        return Mixed(self._opened(open_source, field=field, **how), self)


def _accepted(source: Any, options: dict[str, Any]) -> set[str]:
    """The options for files that mean something for this source: plain text has no `field`, say."""
    if isinstance(source, Mixture):
        return {name for inner in source.sources for name in _accepted(inner, options)}
    if names_token_files(source, **options):
        return {"storage_options"} & set(options)
    format = options.get("format")
    paths = list_paths(source, options.get("storage_options")) if names_files(source, format) else []
    return {name for path in paths for name in {"storage_options", *accepted_options(path, format)} if name in options}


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


class Mixed(StreamSource):
    """Its `documents` serve a stream that packs by="rows", and old states. Otherwise a stream mixes the `lanes`."""

    def __init__(self, sources: Sequence[StreamSource], mixture: Mixture) -> None:
        self.sources, self.mixture = sources, mixture
        self.weights, self.when_exhausted = mixture.weights, mixture.when_exhausted
        self.parts = sum(source.parts for source in sources)
        self.can_repeat = all(source.can_repeat for source in sources)

    def documents(self, one_pass: Pass) -> Iterator[Any]:
        """Nothing is drawn: a source's nth document is due at the time n / weight, and the earliest comes first."""
        if self.mixture.changes:
            raise ValueError(
                "A stream cannot change weights in an inner Mixture, under a state of an earlier release, or if it "
                'packs by="rows". Use a PackedDataset.'
            )
        phase, key = phase_of(one_pass.reader), one_pass.random.getrandbits(63)
        feeds = {
            number: _Feed(source, number, one_pass, key)
            for number, source in enumerate(self.sources)
            if self.weights[number] > 0
        }
        # Our collators take a batch of dicts or one of texts, but not both in one.
        field = one_pass.text_field if any(isinstance(feed.ahead, Mapping) for feed in feeds.values()) else None
        unfinished = {number for number, feed in feeds.items() if feed.ahead is not _END}
        repeats = self.when_exhausted == "repeat"
        due = sorted((phase / self.weights[number], number, 1) for number in (feeds if repeats else unfinished))
        while unfinished:
            _, number, taken = heapq.heappop(due)
            document = feeds[number].take()
            yield {field: document} if field and isinstance(document, str | Tensor) else document
            if feeds[number].ahead is _END:
                unfinished.discard(number)
            if repeats or number in unfinished:
                heapq.heappush(due, ((taken + phase) / self.weights[number], number, taken + 1))

    def checksum(self) -> int:
        return checksum([self.weights, self.when_exhausted, [source.checksum() for source in self.sources]])

    def head(self) -> int:
        return checksum([source.head() for source, weight in zip(self.sources, self.weights, strict=True) if weight])

    def arguments(self) -> tuple[Any, Field]:
        sources = [source.arguments()[0] for source in self.sources]  # files come back as readers, with their fields
        mixture = copy.copy(self.mixture)
        mixture.sources = sources
        return mixture, None

    def lanes(self) -> tuple[list[StreamSource], dict[int, list[float]]]:
        """The sources, with those of inner mixtures, and their weights from each row on."""
        opened = copy.copy(self.mixture)
        opened.sources = [source.arguments()[0] if isinstance(source, Mixed) else source for source in self.sources]
        flat = opened._flattened()
        sources = [source if isinstance(source, StreamSource) else open_source(source) for source in flat.sources]
        return sources, {0: flat.weights} | flat.changes


def phase_of(reader: Reader) -> float:
    """Readers start at different times, so that together they have the right mix in their first batches too."""
    return (reader.worker * reader.world_size + reader.rank + 0.5) / (reader.world_size * reader.workers)


def check_can_go_on(source: StreamSource, number: int, is_empty: bool) -> None:
    if is_empty:
        raise ValueError(f"Source {number} of the Mixture has no documents. Leave it out.")
    if not source.can_repeat:
        raise ValueError(
            f"Source {number} of the Mixture has run out, and an iterator cannot start again, so the weights "
            'would no longer hold. Give a function that makes the iterator, or pass when_exhausted="drop".'
        )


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
            check_can_go_on(self.source, self.number, False)
            self._start()
        if self.ahead is _END:
            check_can_go_on(self.source, self.number, True)
        document, self.ahead = self.ahead, next(self.documents, _END)
        return document

    def _start(self) -> None:
        self.documents = self.source.documents(self.one_pass._replace(random=next(self.randoms)))
        self.ahead = next(self.documents, _END)
