"""From spans to a tag for each token, and back. The names of the classes say which scheme they follow."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tokenpipe.inputs.spans import LabelledSpan

OUTSIDE = "O"
_SPELLINGS = [
    re.compile(r"(?P<place>[BIESLUM])[-_](?P<label>.+)"),  # the usual one
    re.compile(r"(?P<place>[BIESLUM])[-_.:](?P<label>.+)", re.IGNORECASE),
    re.compile(r"(?P<label>.+)[-_.:](?P<place>[BIESLUM])", re.IGNORECASE),
]
_SAME_PLACE = {"L": "E", "U": "S", "M": "I"}  # BILOU and BMES are BIOES in other letters


class TagScheme:
    """Each class is a place in a span (B, I, E or S) and that span's label. A plain name is for every place."""

    def __init__(self, classes: Sequence[Any]) -> None:
        names = list(map(str, classes))
        spelling = max(_SPELLINGS, key=lambda each: _count_labels(each, names))
        outside = [OUTSIDE, "o", "-"] if _count_labels(spelling, names) else [OUTSIDE]
        self.outside = next((names.index(name) for name in outside if name in names), None)
        self.has_one_label = {*"BIO"} <= {*names} <= {*"BIOESLU"}
        self.tags: list[tuple[str, Any]] = []
        self.places: dict[str, dict[str, int]] = {}
        for index, name in enumerate(names):
            place, label = _parts(spelling, name) or ((name, "") if self.has_one_label else ("I", classes[index]))
            self.tags.append((_SAME_PLACE.get(place, place), label))
            if index != self.outside:
                self.places.setdefault(str(label), {})[self.tags[-1][0]] = index

    def has_places(self) -> bool:
        return self.outside is not None and any("B" in places for places in self.places.values())

    def tags_of(self, spans: list[LabelledSpan], tokens: np.ndarray) -> np.ndarray:
        """`tokens` has the start and the end of each. A token that a span covers in part belongs to it."""
        tags = np.full(len(tokens), -1, np.int64)
        starts, ends = tokens[:, 0].copy(), np.maximum.accumulate(tokens[:, 1])
        for span in spans:
            first, stop = np.searchsorted(ends, span.start, "right"), np.searchsorted(starts, span.end)
            if first >= stop:
                raise ValueError(f"the tokenizer drops all characters of its span {tuple(span)}")
            if tags[first] >= 0:
                raise ValueError(
                    f"its span {tuple(span)} shares a token with the span before it, but a token has one tag. "
                    "Join the two spans, or use a tokenizer with smaller tokens"
                )
            if stop - first == 1:
                tags[first] = self._index(span, "SBEI")
                continue
            tags[first], tags[stop - 1] = self._index(span, "BI"), self._index(span, "EI")
            if stop - first > 2:
                tags[first + 1 : stop - 1] = self._index(span, "I")
        if (tags < 0).any():
            if self.outside is None:
                raise ValueError(f'some of its tokens are in no span, so the classes need one named "{OUTSIDE}"')
            tags[tags < 0] = self.outside
        return tags

    def runs(self, tags: list[int]) -> Iterator[tuple[int, int, Any]]:
        """Where each span starts and stops among the tags, and its label. A negative tag is outside.

        As in the CoNLL evaluation, an I that follows no B opens a span too.
        """
        first, label, is_closed = None, None, False
        for at, tag in enumerate([*tags, -1]):
            place, own = (OUTSIDE, None) if tag < 0 or tag == self.outside else self.tags[tag]
            if first is not None and (is_closed or place not in "IE" or own != label):
                yield first, at, label
                first = None
            if first is None and place != OUTSIDE:
                first, label = at, own
            is_closed = place in "ES"

    def _index(self, span: LabelledSpan, wanted: str) -> int:
        """The first of the `wanted` places that there is a class for."""
        places = self.places.get("" if self.has_one_label else str(span.label).strip())
        if places is None:
            raise ValueError(
                f"its span {tuple(span)} has a label that no class has. The classes have {[*self.places]!r:.200}"
            )
        if (place := next(filter(places.__contains__, wanted), None)) is None:
            raise ValueError(f"its span {tuple(span)} has several tokens, so it needs the class 'I-{span.label}'")
        return places[place]


def _parts(spelling: re.Pattern[str], name: str) -> tuple[str, str] | None:
    match = spelling.fullmatch(name)
    return (match["place"].upper(), match["label"]) if match else None


def _count_labels(spelling: re.Pattern[str], names: list[str]) -> int:
    """Those with a tag for an end of a span and one for its inside. So a plain name such as "HEPATITIS-B" is none."""
    tags = [tag for name in names if (tag := _parts(spelling, name))]
    return len({label for place, label in tags if place in "BE"} & {label for place, label in tags if place in "IM"})
