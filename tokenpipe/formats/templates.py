"""The post-processor of a tokenizer.json: the templates, and the trimming of offsets."""

from collections.abc import Sequence
from typing import Any

from tokenpipe.core import ids, notices
from tokenpipe.formats.steps import BYTE_LEVEL, Component, Unsupported
from tokenpipe.stages.pipeline import Item, TemplateProcessing
from tokenpipe.stages.vocabulary import Vocabulary

FIRST, SECOND = "$A", "$B"  # in the option `template`

Named = list[tuple[str, int]]  # tokens, FIRST and SECOND, each with its type id


def single_of(pair: Sequence[Any], names: Sequence[str]) -> list[Any]:
    """What one text keeps of a pair's template: all but what comes after the first text, up to the last."""
    texts = [place for place, name in enumerate(names) if name in (FIRST, SECOND)]
    return [*pair[: texts[0]], pair[names.index(FIRST)], *pair[texts[-1] + 1 :]]


def read_post_processor(steps: list[Component], tokens: Sequence[str | None]) -> dict[str, Any]:
    templates = [_templates(step, tokens) for step in steps if step["type"] != "ByteLevel"]
    trimming = [step for step in steps if step.get("trim_offsets")]
    if len(templates) > 1 or len(trimming) > 1:
        raise Unsupported(f"the post_processor {' + '.join(step['type'] for step in steps)}")
    single, pair = templates[0] if templates else ([(FIRST, 0)], [(FIRST, 0), (SECOND, 1)])
    trim = None if not trimming else "keep_prefix" if trimming[0]["add_prefix_space"] else "all"
    names = [name for name, _ in pair]
    if FIRST not in names or SECOND not in names:  # the reference would lose a text of each pair
        return _as_options("template", single) | {"trim_offsets": trim}
    options = _as_options("template", pair) | {"trim_offsets": trim}
    is_implied = single == [(name, 0) for name in single_of(names, names)]
    return options if is_implied else options | _as_options("single_template", single)


def _as_options(name: str, items: Named) -> dict[str, Any]:
    return {name: [token for token, _ in items], f"{name}_types": [type_id for _, type_id in items]}


def _templates(step: Component, tokens: Sequence[str | None]) -> tuple[Named, Named]:
    """For one text, and for a pair."""
    if step["type"] in ("BertProcessing", "RobertaProcessing"):
        cls, sep = (_token_of(token, token_id, tokens) for token, token_id in [step["cls"], step["sep"]])
        single = [(cls, 0), (FIRST, 0), (sep, 0)]
        is_bert = step["type"] == "BertProcessing"
        return single, single + ([(SECOND, 1), (sep, 1)] if is_bert else [(sep, 0), (SECOND, 0), (sep, 0)])
    if step["type"] != "TemplateProcessing":
        raise Unsupported(f"the post_processor {step['type']}")

    def names(kind: str, name: str) -> list[str]:
        if kind == "Sequence":
            return [{"A": FIRST, "B": SECOND}[name]]
        entry = step["special_tokens"][name]
        return [_token_of(*each, tokens) for each in zip(entry["tokens"], entry["ids"], strict=True)]

    single, pair = (
        [(name, piece["type_id"]) for ((kind, piece),) in map(dict.items, pieces) for name in names(kind, piece["id"])]
        for pieces in [step["single"], step["pair"]]
    )
    return single, pair


def _token_of(name: str, token_id: int, tokens: Sequence[str | None]) -> str:
    """`tokenizers` takes a post-processor's ids as they are."""
    token = tokens[token_id] if 0 <= token_id < len(tokens) else None
    if token is None:
        raise ValueError(f"its post_processor gives {name!r} the id {token_id}, which no token has. Correct that.")
    if token != name:
        message = f"The file's post_processor gives {name!r} the id {token_id}, which is that of {token!r}."
        notices.warn(f"{message} As in `tokenizers`, that id is used.")
    return token


def write_post_processor(
    template: TemplateProcessing, trim_offsets: str | None, vocabulary: Vocabulary, adds: bool
) -> list[Component]:
    tokens = {item: vocabulary.tokens[item] for item, _ in [*template.single, *template.pair] if item >= 0 and adds}
    pieces = {item: ("SpecialToken", token) for item, token in tokens.items()}
    pieces |= {ids.FIRST: ("Sequence", "A"), ids.SECOND: ("Sequence", "B")}

    def written(items: Sequence[Item]) -> list[Component]:
        return [{pieces[item][0]: {"id": pieces[item][1], "type_id": kind}} for item, kind in items if item in pieces]

    trimming = BYTE_LEVEL | {"add_prefix_space": trim_offsets == "keep_prefix", "trim_offsets": True}
    processing = {
        "type": "TemplateProcessing",
        "single": written(template.single),
        "pair": written(template.pair),
        "special_tokens": {token: {"id": token, "ids": [item], "tokens": [token]} for item, token in tokens.items()},
    }
    return [trimming, processing] if trim_offsets else [processing]
