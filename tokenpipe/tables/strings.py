"""Many strings as UTF-8, end to end. A Python object for each is most of the time to open a large vocabulary."""

from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from tokenpipe.core.forks import cached_property
from tokenpipe.tables.lexicon import Lexicon, find_one, lexicon_of

_BETWEEN, _BETWEEN_AS_TEXT = 0xFF, "\udcff"  # never in UTF-8, and what "surrogateescape" makes of it
_FINDS_PER_ENTRY = 1 / 32  # after so many, a dict pays for itself


class Strings:
    """They never change. `lexicon` and `find` need strings that are distinct and not empty."""

    def __init__(self, data: np.ndarray, offsets: np.ndarray) -> None:
        self.data, self.offsets = data[: offsets[-1]], offsets
        self._found: dict[str, int | None] = {}

    @classmethod
    def of(cls, strings: Iterable[str]) -> "Strings":
        joined = np.frombuffer(_BETWEEN_AS_TEXT.join(["", *strings, ""]).encode(errors="surrogateescape"), np.uint8)
        is_between = joined == _BETWEEN
        between = np.flatnonzero(is_between)
        return cls(joined[~is_between], between - np.arange(len(between), dtype=np.int64))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, number: int) -> str:
        return self.data[self.offsets.item(number) : self.offsets.item(number + 1)].tobytes().decode()

    def __eq__(self, other: object) -> bool:
        is_alike = isinstance(other, Strings) and np.array_equal(self.offsets, other.offsets)
        return is_alike and np.array_equal(self.data, other.data)  # type: ignore[attr-defined]

    def __add__(self, other: "Strings") -> "Strings":
        if not (len(self) and len(other)):
            return self or other
        offsets = np.concatenate([self.offsets, other.offsets[1:] + len(self.data)])
        return Strings(np.concatenate([self.data, other.data]), offsets)

    def find(self, string: str) -> int | None:
        """Its number."""
        if len(self._found) >= _FINDS_PER_ENTRY * len(self):
            return self.numbers.get(string)
        if string not in self._found:
            self._found[string] = find_one(self.lexicon, string.encode(errors="surrogatepass"))
        return self._found[string]

    @cached_property
    def sizes(self) -> np.ndarray:
        return np.diff(self.offsets)

    @cached_property
    def listed(self) -> list[str]:
        joined = np.insert(self.data, self.offsets[1:], _BETWEEN).tobytes()
        return joined.decode(errors="surrogateescape").split(_BETWEEN_AS_TEXT)[:-1]

    @cached_property
    def numbers(self) -> dict[str, int]:
        return dict(zip(self.listed, range(len(self)), strict=True))

    @cached_property
    def lexicon(self) -> Lexicon:
        return lexicon_of(self.data, self.offsets[:-1], self.sizes, np.arange(len(self), dtype=np.int32))


NO_STRINGS = Strings.of([])


class Counts(Mapping[str, int]):
    """How often each of some distinct strings occurs."""

    def __init__(self, strings: Strings, counts: np.ndarray) -> None:
        self.strings, self.counts = strings, counts

    @classmethod
    def of(cls, counts: Mapping[str, int]) -> "Counts":
        if isinstance(counts, Counts):
            return counts
        return cls(Strings.of(counts), np.fromiter(counts.values(), np.int64, len(counts)))

    def __len__(self) -> int:
        return len(self.counts)

    def __iter__(self) -> Iterator[str]:
        return iter(self.strings.listed)

    def __getitem__(self, string: str) -> int:
        return self.counts.item(self.strings.numbers[string])

    def to_dict(self) -> dict[str, int]:
        return dict(zip(self.strings.listed, self.counts.tolist(), strict=True))
