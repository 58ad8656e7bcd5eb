"""Labelled spans of a text, in the shapes that annotation tools write."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from tokenpipe.core.checks import check_integer

_BOUNDS = [("start_char", "end_char"), ("start_offset", "end_offset"), ("start", "end"), ("begin", "end")]
_LABELS = ["label", "labels", "entity_group", "entity", "type", "tag"]
_LISTS = ["entities", "spans", "ents"]


class LabelledSpan(NamedTuple):
    start: int
    end: int
    label: Any


def are_spans(label: Any) -> bool:
    """As opposed to a label for each word or character. An empty list is a text without spans."""
    if isinstance(label, Mapping) or len(label) == 0:
        return True
    return isinstance(label[0], list | tuple | Mapping) or hasattr(label[0], "start_char") or np.ndim(label[0]) > 0


def read_spans(given: Any, text: str) -> list[LabelledSpan]:
    """In the order of the text, each once, and without the white space at their ends."""
    if isinstance(given, Mapping):
        given = next((given[key] for key in _LISTS if key in given), given)
    if isinstance(given, Mapping):  # one span, or the columns that `datasets` makes of many
        are_columns = given and all(isinstance(column, list | np.ndarray) for column in given.values())
        columns = zip(*given.values(), strict=True)
        given = [dict(zip(given, each, strict=True)) for each in columns] if are_columns else [given]
    spans = sorted(dict.fromkeys(_span(each, text) for each in given), key=lambda span: span[:2])
    for first, second in pairwise(spans):
        if second.start < first.end:
            raise ValueError(f"its spans {tuple(first)} and {tuple(second)} overlap, but a token has one tag. Keep one")
    return spans


def _span(given: Any, text: str) -> LabelledSpan:
    start, end, label, quoted = _parts(given)
    start, end = check_integer("the start of a span", start), check_integer("the end of a span", end)
    if not 0 <= start < end <= len(text):
        raise ValueError(
            f"its span {(start, end, label)} must start before it ends, and lie within its {len(text)} characters"
        )
    found = text[start:end]
    if isinstance(quoted, str) and quoted.split() != found.split():
        raise ValueError(
            f"its span is {quoted!r:.60}, but from {start} to {end} its text has {found!r:.60}. "
            "Positions must count characters as Python does, and not bytes, words or UTF-16 units"
        )
    if not found.isspace():
        start, end = end - len(found.lstrip()), start + len(found.rstrip())
    return LabelledSpan(start, end, label.item() if isinstance(label, np.generic) else label)


def _parts(span: Any) -> tuple[Any, Any, Any, Any]:
    """The start, the end, the label, and the span's own copy of its text if it has one."""
    span = span.tolist() if isinstance(span, np.ndarray | Tensor) else span
    if hasattr(span, "start_char"):  # spaCy's, whose `start` counts words
        return span.start_char, span.end_char, span.label_, span.text
    if isinstance(span, list | tuple) and len(span) == 3 and not isinstance(span[2], list | dict):
        return span[0], span[1], span[2], None
    if isinstance(span, Mapping):
        fields = span["value"] if isinstance(span.get("value"), Mapping) else span  # as in Label Studio
        bounds = next(((fields[start], fields[end]) for start, end in _BOUNDS if {start, end} <= fields.keys()), None)
        label: Any = next((fields[key] for key in _LABELS if fields.get(key) is not None), [])
        labels = label if isinstance(label, list | np.ndarray) else [label]
        if bounds and len(labels) == 1:
            return *bounds, labels[0], fields.get("text")
    raise TypeError(f'a span is (start, end, label), or a dict with "start", "end" and one "label", not {span!r:.80}')
