"""Read Hugging Face's tokenizer.json into a description.

Where a part of the file is what a family's own options say, it is given in those. Any other part is passed on as plain
data, in the options `normalizer`, `pre_tokenizer` and `decoder`.
"""

from collections.abc import Callable
from typing import Any

from tokenpipe.core import notices
from tokenpipe.formats.description import Description
from tokenpipe.formats.steps import DECODER, NORMALIZER, PRE_TOKENIZER, Component, Unsupported, flattened, plain_steps
from tokenpipe.formats.templates import read_post_processor
from tokenpipe.tables.patterns import EXPRESSIONS
from tokenpipe.vocab.tokens import Tokens, by_id, checked_token

ADDED_FLAGS = ["special", "lstrip", "rstrip", "single_word", "normalized"]

Options = dict[str, Any]
Parts = dict[str, list[Component]]


def read_tokenizer_json(data: dict[str, Any]) -> Description:
    """Roles other than the model's unknown token are not in this file, and stay open."""
    model = data["model"]
    kind = model_kind(model)
    if kind not in _MODELS:
        raise Unsupported(f"the model {kind}")
    parts = {part: plain_steps(part, data.get(part)) for part in [NORMALIZER, PRE_TOKENIZER, DECODER]}
    if data.get(DECODER) and not parts[DECODER]:  # an empty Sequence puts no spaces between tokens
        parts[DECODER] = [{"type": "Fuse"}]
    family, read_model = _MODELS[kind]
    options = read_model(model, parts) | parts
    model_vocab = tokens_of_model(model)
    tokens, added = with_added_tokens(model_vocab, _numbered(data["added_tokens"], model_vocab))
    options |= read_post_processor(flattened(data.get("post_processor")), tokens)
    return Description(family, tokens, None, options | {"added_tokens": added})


def model_kind(model: dict[str, Any]) -> str:
    """Early files do not name it."""
    signs = {"merges": "BPE", "max_input_chars_per_word": "WordPiece", "unk_id": "Unigram"}
    bare = "Unigram" if isinstance(model.get("vocab"), list) else "WordLevel"
    return model.get("type") or next((kind for key, kind in signs.items() if key in model), bare)


def tokens_of_model(model: dict[str, Any]) -> Any:
    if model_kind(model) != "Unigram":
        return model["vocab"]
    ids = {token: token_id for token_id, (token, _) in enumerate(model["vocab"])}  # of equal tokens, the last counts
    return [token if ids[token] == token_id else None for token_id, (token, _) in enumerate(model["vocab"])]


def with_added_tokens(model_vocab: Any, added: list[dict[str, Any]]) -> tuple[Tokens, list[dict[str, Any]]]:
    """All tokens by id, and the added ones as an option. A token of the model keeps its id there."""
    vocab = Tokens.of(model_vocab)
    appended = by_id({entry["content"]: entry["id"] for entry in added if entry["content"] not in vocab})
    rest = vocab.rest + [None] * (max(appended, default=0) + bool(appended) - len(vocab))
    for token_id, token in appended.items():
        if token_id < len(vocab) and vocab[token_id] is not None:
            raise ValueError(f"the added token {token!r} has the id {token_id} of {vocab[token_id]!r}.")
        rest[token_id - len(vocab.packed)] = checked_token(token, token_id)
    tokens = Tokens(rest, vocab.packed)
    entries = {
        entry["content"]: {flag: entry[flag] for flag in ADDED_FLAGS if flag in entry}
        | {"content": entry["content"], "in_model": entry["content"] in vocab}
        for entry in added
    }
    return tokens, list(entries.values())


def _numbered(added: list[dict[str, Any]], model_vocab: Any) -> list[dict[str, Any]]:
    """`tokenizers` counts added tokens on from the size of the model, whatever ids the file gives them."""
    known = model_vocab if isinstance(model_vocab, dict | Tokens) else set(model_vocab)
    added = [entry for entry in added if entry["content"]]
    appended = dict.fromkeys(entry["content"] for entry in added if entry["content"] not in known)
    ids = {token: token_id for token_id, token in enumerate(appended, len(model_vocab))}
    for entry in [entry for entry in added if ids.get(entry["content"], entry["id"]) != entry["id"]][:1]:
        notices.warn(
            f"The file gives the added token {entry['content']!r} the id {entry['id']}, but `tokenizers` gives it "
            f"{ids[entry['content']]}, and so does tokenpipe."
        )
    return [entry | {"id": ids.get(entry["content"])} for entry in added]


def _kinds(steps: list[Component]) -> list[str]:
    return [step["type"] for step in steps]


def _unknown(model: dict[str, Any]) -> Options:
    """To name a token that the vocabulary lacks makes unknown text an error."""
    return {"unk_token": model["unk_token"] if model["unk_token"] in model["vocab"] else None}


# Each of these takes out of `parts` what its family's own options can say.


def _word_level(model: dict[str, Any], parts: Parts) -> Options:
    return _unknown(model)


def _wordpiece(model: dict[str, Any], parts: Parts) -> Options:
    prefix = model["continuing_subword_prefix"]
    options = _unknown(model) | {"prefix": prefix, "max_word_length": model["max_input_chars_per_word"]}
    if _kinds(parts[PRE_TOKENIZER]) == ["BertPreTokenizer"]:
        del parts[PRE_TOKENIZER]
    if _kinds(parts[NORMALIZER]) in [[], ["BertNormalizer"], ["Lowercase"]]:
        steps = parts.pop(NORMALIZER)
        bert = {"clean_text": False, "handle_chinese_chars": False, "strip_accents": False, "lowercase": bool(steps)}
        bert |= steps[0] if steps else {}
        options |= {name: bert[name] for name in ["lowercase", "strip_accents", "clean_text"]}
        options["split_cjk"] = bert["handle_chinese_chars"]
    if [(step["type"], step.get("prefix")) for step in parts[DECODER]] in [[], [("WordPiece", prefix)]]:
        steps = parts.pop(DECODER)
        options["decoding"] = "tokens" if not steps else "tidy" if steps[0]["cleanup"] else "words"
    return options


def _bpe(model: dict[str, Any], parts: Parts) -> Options:
    unknown = model.get("unk_token")
    options = {
        "merges": model["merges"],
        "ignore_merges": bool(model.get("ignore_merges")),
        "byte_fallback": bool(model.get("byte_fallback")),
        "fuse_unk": bool(model.get("fuse_unk")) and unknown is not None,
        "prefix": model.get("continuing_subword_prefix") or "",
        "suffix": model.get("end_of_word_suffix") or "",
        "dropout": model.get("dropout") or 0,
    }
    if unknown is None:
        options["on_unknown"] = "drop"
    else:
        options |= {"unk_token": unknown, "on_unknown": "unk"} if unknown in model["vocab"] else {"on_unknown": "error"}
    splitting = _byte_level_splitting(parts[PRE_TOKENIZER])
    if splitting is not None:
        del parts[PRE_TOKENIZER]
        if not parts[NORMALIZER]:
            del parts[NORMALIZER]
            parts[DECODER] = parts[DECODER] or [{"type": "ByteLevel"}]  # the text, and not the tokens' spelling
        if _kinds(parts[DECODER]) == ["ByteLevel"]:
            del parts[DECODER]
    return options | (splitting or {})


def _byte_level_splitting(steps: list[Component]) -> Options | None:
    """For digits if any, then one of the named patterns, and bytes."""
    orders = [["ByteLevel"], ["Split", "ByteLevel"]]
    if _kinds(steps) not in [*orders, *(["Digits", *order] for order in orders)]:
        return None
    by_kind = {step["type"]: step for step in steps}
    split, digits, byte_level = by_kind.get("Split"), by_kind.get("Digits"), steps[-1]
    if bool(split) == byte_level["use_regex"] or (split and byte_level["add_prefix_space"]):
        return None
    # These patterns match everything, so to keep the matches is to isolate them.
    if split and (split["behavior"], split["invert"]) not in [("Isolated", False), ("Removed", True)]:
        return None
    names = [name for name, pattern in EXPRESSIONS.items() if not split or split["pattern"] == {"Regex": pattern}]
    if not names:
        return None
    return {
        "pattern": names[0],
        "digits": digits and ("individual" if digits["individual_digits"] else "runs"),
        "add_prefix_space": byte_level["add_prefix_space"],
    }


def _unigram(model: dict[str, Any], parts: Parts) -> Options:
    unknown = model.get("unk_id")
    return {
        "scores": [_as_parsed(score) for _, score in model["vocab"]],
        "byte_fallback": bool(model.get("byte_fallback")),
        "unk_token": None if unknown is None else model["vocab"][unknown][0],
    }


def _as_parsed(score: Any) -> Any:
    """`tokenizers` rounds a number's digits before it divides them. That can move the last bit, which decides ties."""
    if type(score) is not float or len(text := repr(score)) < 17 or "e" in text:
        return score
    whole, _, fraction = text.partition(".")
    return float(whole + fraction) / 10.0 ** len(fraction)


_MODELS: dict[str, tuple[str, Callable[[dict[str, Any], Parts], Options]]] = {
    "WordLevel": ("word", _word_level),
    "WordPiece": ("wordpiece", _wordpiece),
    "BPE": ("bpe", _bpe),
    "Unigram": ("unigram", _unigram),
}
