"""A tokenizer as the Hugging Face ecosystem expects it: tokenizer.json, its config, and the vocabulary files."""

import json
import warnings
from contextlib import suppress
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

from tokenpipe.extras import require
from tokenpipe.formats import components
from tokenpipe.formats.components import Components
from tokenpipe.formats.description import FORMAT, VERSION
from tokenpipe.formats.hugging_face import OWN_KEY, ROLE_KEYS, fingerprint
from tokenpipe.formats.tokenizer_json import ADDED_FLAGS, FIRST, SECOND
from tokenpipe.vocab.storage import as_txt

if TYPE_CHECKING:
    from tokenpipe.tokenizers.base import Tokenizer


def standard_files(tok: "Tokenizer") -> dict[str, bytes]:
    data, config = _standard_form(tok)
    roles = {key: config[key] for key in [*ROLE_KEYS, "additional_special_tokens"] if config.get(key)}
    plain = {"tokenizer.json": data, "tokenizer_config.json": config, "special_tokens_map.json": roles}
    plain["vocab.json"] = tok.vocab.get_stoi()
    texts = {name: json.dumps(content, ensure_ascii=False, indent=2) + "\n" for name, content in plain.items()}
    with suppress(ValueError):  # it cannot hold every vocabulary
        texts["vocab.txt"] = as_txt(tok._spec.tokens, "vocab.txt")
    if "merges" in data["model"]:
        texts["merges.txt"] = "".join(f"{line}\n" for line in ["#version: 0.2", *data["model"]["merges"]])
    if "chat_template" in config:  # an older one in this file would win over the config's
        texts["chat_template.jinja"] = config["chat_template"]
    return {name: text.encode() for name, text in texts.items()}


def as_transformers(tok: "Tokenizer") -> Any:
    transformers, tokenizers = require("transformers", "hf"), require("tokenizers", "hf")
    data, config = _standard_form(tok)
    del config["tokenizer_class"], config["added_tokens_decoder"]
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizers.Tokenizer.from_str(json.dumps(data)), **config
    )


def _standard_form(tok: "Tokenizer") -> tuple[dict[str, Any], dict[str, Any]]:
    """The contents of tokenizer.json and tokenizer_config.json. Warns of what they cannot express."""
    parts = tok._components(tok._spec)
    if losses := [*parts.losses, *_losses(tok, parts)]:
        warnings.warn(
            f"tokenizer.json cannot express {', or '.join(losses)}. Hugging Face's libraries will differ there; "
            "tokenpipe keeps it.",
            stacklevel=4,
        )
    data = tokenizer_json(tok, parts)
    return data, _config(tok, data)


def _losses(tok: "Tokenizer", parts: Components) -> list[str]:
    options = tok._spec.options
    lost = {
        f"spaces={options.spaces}": options.spaces > 0,
        'on_unknown="drop"': tok._spec.on_unknown == "drop" and parts.model["type"] != "BPE",
        'truncation="error"': options.truncation == "error" and options.max_length is not None,
    }
    return [name for name, applies in lost.items() if applies]


def tokenizer_json(tok: "Tokenizer", parts: Components) -> dict[str, Any]:
    spec, vocab = tok._spec, tok.vocab.get_stoi()
    added = sorted(spec.added_tokens, key=lambda token: vocab[token.content])
    if parts.model["type"] == "WordLevel":  # they would be decoded in their normalised spelling
        added = [replace(token, normalized=False) for token in added]
    appended = [token.content for token in added if not token.in_model]
    # Its readers count added tokens on from the size of the model's vocabulary, whatever id the file gives.
    if [vocab[token] for token in appended] == list(range(len(vocab) - len(appended), len(vocab))):
        for token in appended:
            del vocab[token]
    return {
        "version": "1.0",
        "truncation": _truncation(spec.options),
        "padding": _padding(tok),
        "added_tokens": [
            {"id": tok.vocab[token.content]} | {key: asdict(token)[key] for key in ["content", *ADDED_FLAGS]}
            for token in added
        ],
        "normalizer": components.sequence(parts.normalizers, "normalizers"),
        "pre_tokenizer": components.sequence(parts.pre_tokenizers, "pretokenizers"),
        "post_processor": components.sequence([*parts.post_processors, _template(tok)], "processors"),
        "decoder": parts.decoder,
        "model": parts.model | {"vocab": vocab},
    }


def _template(tok: "Tokenizer") -> dict[str, Any]:
    adds = tok._spec.options.add_special_tokens
    opening, middle, closing = (tok.vocab.lookup_tokens(i for i in ids if i >= 0 and adds) for ids in tok._template[:3])
    *middle_types, second_type = tok._pair_types
    single = [(token, 0) for token in [*opening, FIRST, *closing]]
    pair = [
        *single[: len(opening) + 1],
        *zip(middle, middle_types, strict=False),
        *((token, second_type) for token in [SECOND, *closing]),
    ]
    return components.template(single, pair, {token: tok.vocab[token] for token in [*opening, *middle, *closing]})


def _truncation(options: Any) -> dict[str, Any] | None:
    if options.max_length is None or options.truncation not in ("left", "right"):
        return None
    side = options.truncation.title()
    return {"direction": side, "max_length": options.max_length, "strategy": "LongestFirst", "stride": 0}


def _padding(tok: "Tokenizer") -> dict[str, Any] | None:
    options = tok._spec.options
    if tok.pad_id is None or (options.padding == "longest" and options.pad_to_multiple_of is None):
        return None
    return {
        "strategy": "BatchLongest" if options.padding == "longest" else {"Fixed": options.max_length},
        "direction": options.padding_side.title(),
        "pad_to_multiple_of": options.pad_to_multiple_of,
        "pad_id": tok.pad_id,
        "pad_type_id": 0,
        "pad_token": tok.vocab.lookup_token(tok.pad_id),
    }


def _config(tok: "Tokenizer", data: dict[str, Any]) -> dict[str, Any]:
    options, plain = tok._spec.options, tok._spec.options.to_plain()
    roles = {key: plain[key] for key in ROLE_KEYS} | {"pad_token": options.pad_token or options.eos_token}
    typed = tok._types_pairs if options.return_token_type_ids is None else options.return_token_type_ids
    special = [token.content for token in tok._spec.added_tokens if token.special]
    config = {
        "tokenizer_class": "PreTrainedTokenizerFast",  # or a config.json beside it would choose another
        **roles,
        "additional_special_tokens": [token for token in special if token not in roles.values()],
        "added_tokens_decoder": {
            str(token["id"]): {key: token[key] for key in ["content", *ADDED_FLAGS]} for token in data["added_tokens"]
        },
        "model_input_names": ["input_ids", *["token_type_ids"] * typed, "attention_mask"],
        "padding_side": options.padding_side,
        "truncation_side": "left" if options.truncation == "left" else "right",
        "clean_up_tokenization_spaces": False,
    }
    carried = {
        "model_max_length": options.max_length or plain.get("model_max_length"),
        "chat_template": plain.get("chat_template"),
    }
    config |= {key: value for key, value in carried.items() if value is not None}
    if data["model"]["type"].lower() != tok.family:
        config[OWN_KEY] = {
            **{"format": FORMAT, "version": VERSION, "family": tok.family, "options": plain},
            **{"default_index": tok.vocab.get_default_index(), "components": fingerprint(data)},
        }
    return config
