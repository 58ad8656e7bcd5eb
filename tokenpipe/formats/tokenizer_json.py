"""Read Hugging Face's tokenizer.json into a description. What we cannot do exactly is refused by name."""

from typing import Any

from tokenpipe.formats.description import Description
from tokenpipe.formats.steps import Unsupported, flattened
from tokenpipe.tables.patterns import EXPRESSIONS
from tokenpipe.vocab import Vocab

ADDED_FLAGS = ["special", "lstrip", "rstrip", "single_word", "normalized"]
FIRST, SECOND = "$A", "$B"


def read_tokenizer_json(data: dict[str, Any]) -> Description:
    """Roles other than the model's unknown token are not in this file, and stay open."""
    model = data["model"]
    kind = model_kind(model)
    if kind not in ("WordPiece", "BPE"):
        raise Unsupported(f"the model {kind}")
    options = (_wordpiece if kind == "WordPiece" else _bpe)(data) | _post_processing(data.get("post_processor"))
    tokens, added = with_added_tokens(model["vocab"], data["added_tokens"])
    _check_ids(data, tokens, added)
    return Description(kind.lower(), tokens, None, options | {"added_tokens": added})


def model_kind(model: dict[str, Any]) -> str:
    """Early files do not name it."""
    signs = {"merges": "BPE", "max_input_chars_per_word": "WordPiece", "unk_id": "Unigram", "vocab": "WordLevel"}
    return model.get("type") or next(kind for key, kind in signs.items() if key in model)


def with_added_tokens(model_vocab: Any, added: list[dict[str, Any]]) -> tuple[list[str | None], list[dict[str, Any]]]:
    """All tokens by id, and the added ones as an option. A token of the model keeps its id there."""
    vocab = Vocab(model_vocab)
    tokens = vocab.get_itos()
    appended = {entry["content"]: entry["id"] for entry in added if entry["content"] not in vocab}
    for token_id, token in enumerate(Vocab(appended).get_itos()):
        if token_id == len(tokens):
            tokens.append(token)
        elif token is not None:
            if tokens[token_id] is not None:
                raise ValueError(f"the added token {token!r} has the id {token_id} of {tokens[token_id]!r}.")
            tokens[token_id] = token
    entries = {
        entry["content"]: {flag: entry[flag] for flag in ADDED_FLAGS if flag in entry}
        | {"content": entry["content"], "in_model": entry["content"] in vocab}
        for entry in added
    }
    return tokens, list(entries.values())


def _check_ids(data: dict[str, Any], tokens: list[str | None], added: list[dict[str, Any]]) -> None:
    """Refuse a file whose tokens would get other ids from `tokenizers` than its vocabulary says."""
    size = len(data["model"]["vocab"])
    appended = [entry["content"] for entry in added if not entry["in_model"]]
    # It counts added tokens on from the size of the model, and takes a post-processor's ids as they are.
    uses: list[tuple[Any, ...]] = [("added_tokens", token, token_id) for token_id, token in enumerate(appended, size)]
    for step in flattened(data.get("post_processor")):
        pairs = [step[role] for role in ["cls", "sep"] if role in step]
        for entry in step.get("special_tokens", {}).values():
            pairs += zip(entry["tokens"], entry["ids"], strict=True)
        uses += [("post_processor", *pair) for pair in pairs]
    for part, token, token_id in uses:
        if tokens[token_id : token_id + 1] != [token]:
            stated = f"the id {tokens.index(token)}" if token in tokens else "no id"
            raise ValueError(
                f"{token!r} has {stated}, but by the {part} `tokenizers` would give it {token_id}. Make the two agree."
            )


def _only(data: dict[str, Any], part: str, *allowed: list[str]) -> list[dict[str, Any]]:
    """The steps of a part, whose types must be one of the allowed lists."""
    steps = flattened(data.get(part))
    kinds = [step["type"] for step in steps]
    if kinds not in allowed:
        raise Unsupported(f"the {part} {' + '.join(kinds) or 'null'} with a {model_kind(data['model'])} model")
    return steps


def _wordpiece(data: dict[str, Any]) -> dict[str, Any]:
    model = data["model"]
    _only(data, "pre_tokenizer", ["BertPreTokenizer"])
    steps = _only(data, "normalizer", [], ["BertNormalizer"], ["Lowercase"])
    bert = {"clean_text": False, "handle_chinese_chars": False, "strip_accents": False, "lowercase": bool(steps)}
    bert |= steps[0] if steps else {}
    decoders = _only(data, "decoder", [], ["WordPiece"])
    if decoders and decoders[0]["prefix"] != model["continuing_subword_prefix"]:
        raise Unsupported("a WordPiece decoder with another prefix than the model's")
    return {
        "lowercase": bert["lowercase"],
        "strip_accents": bert["strip_accents"],
        "clean_text": bert["clean_text"],
        "split_cjk": bert["handle_chinese_chars"],
        "prefix": model["continuing_subword_prefix"],
        "max_word_length": model["max_input_chars_per_word"],
        "decoding": "tokens" if not decoders else "tidy" if decoders[0]["cleanup"] else "words",
        "unk_token": model["unk_token"] if model["unk_token"] in model["vocab"] else None,
    }


def _bpe(data: dict[str, Any]) -> dict[str, Any]:
    model = data["model"]
    for setting in ["byte_fallback", "dropout", "continuing_subword_prefix", "end_of_word_suffix"]:
        if model.get(setting):
            raise Unsupported(f"BPE with {setting}")
    unknown = model.get("unk_token")
    if unknown is not None and model.get("fuse_unk"):
        raise Unsupported("BPE with fuse_unk")
    _only(data, "normalizer", [])
    orders = [["ByteLevel"], ["Split", "ByteLevel"]]
    *others, byte_level = _only(data, "pre_tokenizer", *orders, *(["Digits", *order] for order in orders))
    _only(data, "decoder", ["ByteLevel"], [])
    steps = {step["type"]: step for step in others}
    if ("Split" in steps) == byte_level.get("use_regex", True):
        raise Unsupported("ByteLevel without exactly one pattern (use_regex, or a Split before it)")
    if "Split" in steps and byte_level["add_prefix_space"]:
        raise Unsupported("add_prefix_space after a Split")
    return {
        "merges": [merge if isinstance(merge, str) else " ".join(merge) for merge in model["merges"]],
        "pattern": _pattern_name(steps["Split"]) if "Split" in steps else "gpt2",
        "digits": None if "Digits" not in steps else "individual" if steps["Digits"]["individual_digits"] else "runs",
        "add_prefix_space": byte_level["add_prefix_space"],
        "ignore_merges": bool(model.get("ignore_merges")),
    } | (
        {"on_unknown": "drop"}
        if unknown is None
        else {"unk_token": unknown, "on_unknown": "unk"}
        if unknown in model["vocab"]
        else {"on_unknown": "error"}
    )


def _pattern_name(split: dict[str, Any]) -> str:
    # These patterns match everything, so to keep the matches is to isolate them.
    if (split["behavior"], split["invert"]) in [("Isolated", False), ("Removed", True)]:
        for name, expression in EXPRESSIONS.items():
            if split["pattern"] == {"Regex": expression}:
                return name
    raise Unsupported(f"a Split ({split['behavior']}) by the pattern {split['pattern']}")


def _post_processing(processor: dict[str, Any] | None) -> dict[str, Any]:
    steps = flattened(processor)
    templates = [_template(step) for step in steps if step["type"] != "ByteLevel"]
    trimming = [step for step in steps if step.get("trim_offsets")]
    if len(templates) > 1 or len(trimming) > 1:
        raise Unsupported(f"the post_processor {' + '.join(step['type'] for step in steps)}")
    template, types = templates[0] if templates else ([FIRST, SECOND], [0, 1])
    trim = None if not trimming else "keep_prefix" if trimming[0]["add_prefix_space"] else "all"
    return {"template": template, "template_types": types, "trim_offsets": trim}


def _template(step: dict[str, Any]) -> tuple[list[str], list[int]]:
    """The items of a pair, and their type ids."""
    if step["type"] == "BertProcessing":
        return [step["cls"][0], FIRST, step["sep"][0], SECOND, step["sep"][0]], [0, 0, 0, 1, 1]
    if step["type"] == "RobertaProcessing":
        return [step["cls"][0], FIRST, step["sep"][0], step["sep"][0], SECOND, step["sep"][0]], [0] * 6
    if step["type"] != "TemplateProcessing":
        raise Unsupported(f"the post_processor {step['type']}")

    def items(pieces: list[dict[str, Any]]) -> list[tuple[str, int]]:
        return [
            (token, piece["type_id"])
            for ((kind, piece),) in map(dict.items, pieces)
            for token in ([f"${piece['id']}"] if kind == "Sequence" else step["special_tokens"][piece["id"]]["tokens"])
        ]

    pair = items(step["pair"])
    tokens = [token for token, _ in pair]
    if FIRST not in tokens or SECOND not in tokens:
        raise Unsupported("a TemplateProcessing whose pair lacks a text")
    single = [*tokens[: tokens.index(FIRST) + 1], *tokens[tokens.index(SECOND) + 1 :]]
    if items(step["single"]) != [(token, 0) for token in single]:
        raise Unsupported("a TemplateProcessing that opens or closes a pair otherwise than a single text")
    return tokens, [type_id for _, type_id in pair]
