"""From the template options, or from a family's ids, to the items of a row."""

from collections.abc import Callable, Sequence
from typing import Any

from tokenpipe.core import ids
from tokenpipe.formats.templates import FIRST, SECOND, single_of
from tokenpipe.stages.pipeline import TemplateProcessing

TEMPLATE_OPTIONS = ("template", "template_types", "single_template", "single_template_types")


def wrapping(opening: list[int], middle: list[int], closing: list[int]) -> TemplateProcessing:
    """The usual template. Only a pair has the middle, and its type id is 1 from the second text on."""
    single = [(item, 0) for item in [*opening, ids.FIRST, *closing]]
    pair = [(item, 0) for item in [*opening, ids.FIRST, *middle]] + [(item, 1) for item in [ids.SECOND, *closing]]
    return TemplateProcessing(single, pair)


def check_templates(options: Any) -> None:
    for name in ["template", "single_template"]:
        names, types = getattr(options, name), getattr(options, f"{name}_types")
        if names and (FIRST not in names or (name != "template" and SECOND in names)):
            raise ValueError(f'A template holds "$A", and that of a pair "$B" too, unlike {name}={list(names)}.')
        if types and (len(types) != len(names) or not all(0 <= type_id < 1 << 31 for type_id in types)):
            raise ValueError(f"{name}_types {types} must be one type id from 0 up for each item of {list(names)}.")


def given_template(options: Any, own: TemplateProcessing, id_of: Callable[[str], int]) -> TemplateProcessing:
    """The family's `own`, as far as the options give no other."""

    def items(names: Sequence[str], types: Sequence[int]) -> list[tuple[int, int]]:
        second = names.index(SECOND) if SECOND in names else len(names)
        types = types or [int(place >= second) for place in range(len(names))]
        texts = {FIRST: ids.FIRST, SECOND: ids.SECOND}
        return [(texts.get(name) or id_of(name), type_id) for name, type_id in zip(names, types, strict=True)]

    single, pair, names = own.single, own.pair, options.template
    if SECOND in names:
        pair = items(names, options.template_types)
        single = [(item, 0) for item, _ in single_of(pair, names)]
    elif names:  # then a second text follows, and is closed as the first is
        single = items(names, options.template_types)
        pair = [
            *single,
            *((item, 1) for item, _ in [(ids.SECOND, 1), *single[len(names) - names[::-1].index(FIRST) :]]),
        ]
    if options.single_template:
        single = items(options.single_template, options.single_template_types)
    return TemplateProcessing(single, pair, own.types_pairs and any(type_id for _, type_id in pair))
