"""A tokenizer as the Hugging Face ecosystem expects it: tokenizer.json, its config, and the vocabulary files."""

import json
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from tokenpipe.core import notices
from tokenpipe.core.extras import require
from tokenpipe.formats import steps as written
from tokenpipe.formats.chat_templates import chat_template_files
from tokenpipe.formats.configs import NAMED_KEY, ROLE_KEYS, pad_token_of, settings_of
from tokenpipe.formats.description import FORMAT, VERSION, Description
from tokenpipe.formats.hugging_face import OWN_KEY, fingerprint
from tokenpipe.formats.templates import write_post_processor
from tokenpipe.formats.tokenizer_json import ADDED_FLAGS
from tokenpipe.stages.pipeline import Steps
from tokenpipe.stages.vocabulary import Vocabulary
from tokenpipe.vocab.storage import as_txt


class Contents(NamedTuple):
    """All of a tokenizer that these files are written from."""

    description: Description
    steps: Steps
    vocabulary: Vocabulary


def standard_files(contents: Contents) -> dict[str, bytes]:
    data, config, losses = _standard_form(contents)
    if losses:  # `tokenizers` shows a version that it does not know in its error
        data["version"] = f"{losses} Open this folder with tokenpipe.from_pretrained."
    vocab, saved = contents.vocabulary.vocab.get_stoi(), dict(config)
    if isinstance(config.get("chat_template"), dict):
        saved["chat_template"] = [{"name": name, "template": text} for name, text in config["chat_template"].items()]
    plain = {"tokenizer.json": data, "tokenizer_config.json": saved, "vocab.json": vocab}
    texts = {name: json.dumps(content, ensure_ascii=False, indent=2) + "\n" for name, content in plain.items()}
    texts |= plain_text_files(contents.vocabulary.tokens, data["model"].get("merges"))
    texts |= chat_template_files(config.get("chat_template"))  # older ones in these files would win over the config's
    return {name: text.encode() for name, text in texts.items()}


def plain_text_files(tokens: list[str | None], merges: Any) -> dict[str, str]:
    """vocab.txt and merges.txt, which cannot hold every tokenizer's."""
    texts = {}
    with suppress(ValueError):
        texts["vocab.txt"] = as_txt(tokens, "vocab.txt")
    if merges is not None and all(isinstance(merge, str) and merge.isprintable() for merge in merges):
        texts["merges.txt"] = "".join(f"{line}\n" for line in ["#version: 0.2", *merges])
    return texts


def as_transformers(contents: Contents) -> Any:
    transformers, tokenizers = require("transformers", "hf"), require("tokenizers", "hf")
    data, config, losses = _standard_form(contents)
    if losses:
        raise ValueError(f"{losses} A tokenizer of transformers would give other ids.")
    del config["tokenizer_class"], config["added_tokens_decoder"]
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizers.Tokenizer.from_str(json.dumps(data)), **config
    )


def _standard_form(contents: Contents) -> tuple[dict[str, Any], dict[str, Any], str]:
    """The contents of tokenizer.json and tokenizer_config.json, and a sentence if they would give other ids."""
    (data, losses, approximations), spaces = tokenizer_json(contents), contents.description.options["spaces"]
    if approximations:
        notices.warn(f"tokenizer.json only approximates {' and '.join(approximations)}. tokenpipe keeps it exactly.", 4)
    losses += [f"spaces={spaces}"] * (spaces > 0)
    return data, _config(contents, data), f"tokenizer.json cannot express {' or '.join(losses)}." * bool(losses)


def tokenizer_json(contents: Contents) -> tuple[dict[str, Any], list[str], list[str]]:
    """Also returns what it cannot express, and what only approximately."""
    (*_, options), steps, vocabulary = contents
    parts = defaultdict(list)
    for step in [*steps.normalizers, *steps.pre_tokenizers, steps.model, *steps.decoders]:
        for part, component in written.write_step(step, vocabulary):
            parts[part].append(component)
    (model,), vocab = parts[written.MODEL], vocabulary.vocab.get_stoi()
    if steps.symbols:  # each becomes a piece, which is then taken whole
        parts[written.PRE_TOKENIZER].insert(0, written.isolating(steps.symbols))
        model["ignore_merges"] = True

    added = sorted(vocabulary.added_tokens, key=lambda token: vocab[token.content])
    listed = {token["content"] for token in options["added_tokens"]}
    # The others would be decoded in their normalized spelling.
    added = [token if token.content in listed else replace(token, normalized=False) for token in added]
    entries = [
        {"id": vocab[token.content]} | {key: getattr(token, key) for key in ["content", *ADDED_FLAGS]}
        for token in added
    ]
    appended = [token.content for token in added if not token.in_model]
    # Its readers count added tokens on from the size of the model's vocabulary, whatever id the file gives.
    if [vocab[token] for token in appended] == list(range(len(vocab) - len(appended), len(vocab))):
        for token in appended:
            del vocab[token]
    processors = write_post_processor(steps.template, steps.trim_offsets, vocabulary, options["add_special_tokens"])
    data = {
        "version": "1.0",
        "truncation": _truncation(options),
        "padding": _padding(options, vocabulary),
        "added_tokens": entries,
        "normalizer": written.sequence(parts[written.NORMALIZER], "normalizers"),
        "pre_tokenizer": written.sequence(parts[written.PRE_TOKENIZER], "pretokenizers"),
        "post_processor": written.sequence(processors, "processors"),
        "decoder": written.sequence(parts[written.DECODER], "decoders"),
        "model": {**model, "vocab": model.get("vocab", vocab)},
    }
    return data, parts[written.LOSS], parts[written.APPROXIMATION]


def _truncation(options: dict[str, Any]) -> dict[str, Any] | None:
    if options["max_length"] is None or options["truncation"] in ("none", "error"):
        return None
    return {
        "direction": "Left" if options["truncation"] == "left" else "Right",
        "max_length": options["max_length"],
        "strategy": {"only_first": "OnlyFirst", "only_second": "OnlySecond"}.get(options["truncation"], "LongestFirst"),
        "stride": options["overlap"] or 0,
    }


def _padding(options: dict[str, Any], vocabulary: Vocabulary) -> dict[str, Any] | None:
    token, to_longest = pad_token_of(options), options["padding"] != "max_length"
    if token is None or (to_longest and options["pad_to_multiple_of"] is None):
        return None
    return {
        "strategy": "BatchLongest" if to_longest else {"Fixed": options["max_length"]},
        "direction": options["padding_side"].title(),
        "pad_to_multiple_of": options["pad_to_multiple_of"],
        "pad_id": vocabulary.vocab[token],
        "pad_type_id": 0,
        "pad_token": token,
    }


def _config(contents: Contents, data: dict[str, Any]) -> dict[str, Any]:
    (family, _, default_index, options), steps, vocabulary = contents
    settings = settings_of(options) | {NAMED_KEY: options["named_specials"]}
    named = [*map(settings.get, ROLE_KEYS), *(options["named_specials"] or {}).values()]
    asked = options["return_token_type_ids"]
    typed = steps.template.types_pairs if asked is None else asked
    special = [token.content for token in vocabulary.added_tokens if token.special]
    config = {
        "tokenizer_class": "PreTrainedTokenizerFast",  # or a config.json beside it would choose another
        **{key: value for key, value in settings.items() if value is not None or key in ROLE_KEYS},
        "additional_special_tokens": [token for token in special if token not in named],
        "added_tokens_decoder": {
            str(token["id"]): {key: token[key] for key in ["content", *ADDED_FLAGS]} for token in data["added_tokens"]
        },
        "model_input_names": ["input_ids", *["token_type_ids"] * typed, "attention_mask"],
        "clean_up_tokenization_spaces": False,
    }
    # A file that was read describes itself. One of our own families is more than the steps that stand in for it.
    if data["model"]["type"].lower() != family and not (family == "word" and options["pre_tokenizer"] is not None):
        config[OWN_KEY] = {
            **{"format": FORMAT, "version": VERSION, "family": family, "options": options},
            **{
                "default_index": default_index,
                "components": fingerprint(data),
                "post_processor": data["post_processor"],
            },
        }
    return config
