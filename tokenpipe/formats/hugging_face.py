"""Read a tokenizer that transformers saved: tokenizer.json or the older files, with the configs beside them."""

import json
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tokenpipe.formats.configs import (
    MODEL_KEY,
    ROLE_KEYS,
    class_of,
    content_of,
    listed_added,
    listed_specials,
    name_of,
    named_specials,
    read_config,
    settings_of,
)
from tokenpipe.formats.description import Description, from_plain
from tokenpipe.formats.errors import refusing
from tokenpipe.formats.large_json import read_tokenizer_file
from tokenpipe.formats.model_files import language_options, model_options
from tokenpipe.formats.older_files import PLAIN_CLASSES, read_older_files
from tokenpipe.formats.roles import ROLES, usual_token
from tokenpipe.formats.steps import DECODER, NORMALIZER, PRE_TOKENIZER, Component, flattened
from tokenpipe.formats.templates import FIRST, SECOND, read_post_processor
from tokenpipe.formats.tokenizer_json import read_tokenizer_json, tokens_of_model, with_added_tokens
from tokenpipe.vocab import Vocab
from tokenpipe.vocab.tokens import Tokens

Writer = Callable[[Description], dict[str, Any]]  # gives its tokenizer.json

_RENAMED = {"padding_side": "padding_side", "truncation_side": "truncation"}
_PAD_LEFT = ["llama", "codellama", "gemma"]
OWN_KEY = "tokenpipe"  # in the config of a family that tokenizer.json alone does not identify
_BERT_SETTINGS = {"do_lower_case": "lowercase", "strip_accents": "strip_accents", "tokenize_chinese_chars": "split_cjk"}


def read_hugging_face(folder: Path, tokenizer_json: Path | None) -> Description:
    config = read_config(folder)
    if tokenizer_json:
        description = from_hugging_face(read_tokenizer_file(tokenizer_json), config, tokenizer_json)
    else:
        with refusing(folder):
            description, guessed = read_older_files(folder, config)
            description = with_config(_with_missing_specials(description, guessed), guessed, only_added=False)
            description = _with_ordinary_delimiter(description)
    return description


def check_needs_no_code(config: dict[str, Any], tokenizer_json: Path) -> None:
    code = config.get("auto_map")
    has_code = isinstance(code, list) or (isinstance(code, dict) and "AutoTokenizer" in code)
    if has_code and class_of(config) is None and name_of(config) not in PLAIN_CLASSES:
        raise ValueError(
            "its config names a tokenizer class in the folder's own code, which is never run here, and may have "
            f"rules of its own. If tokenizer.json has them all, call tp.from_pretrained({str(tokenizer_json)!r})."
        )


def _with_ordinary_delimiter(description: Description) -> Description:
    """transformers lists a speech model's word delimiter as a special token, but treats it as a space."""
    options = description.options
    if (delimiter := options.get("word_delimiter")) is None:
        return description
    named = {name: token for name, token in (options["named_specials"] or {}).items() if token != delimiter}
    changes = {
        "named_specials": named or None,
        "specials": [token for token in options["specials"] if token != delimiter],
        "added_tokens": [entry for entry in options["added_tokens"] if entry["content"] != delimiter],
    }
    return description._replace(options=options | changes)


def from_hugging_face(data: Any, config: dict[str, Any], source: object) -> Description:
    """From the parsed tokenizer.json and tokenizer_config.json."""
    with refusing(source):
        if not isinstance(data, dict) or not isinstance(data.get("model"), dict):
            if "word_index" in str(data):
                raise ValueError(
                    "it is a Keras tokenizer, which filters and lower-cases by rules of its own. For its vocabulary, "
                    'pass json.loads(data["config"]["word_index"]) to tp.WordTokenizer, where data is the parsed JSON.'
                )
            raise ValueError("it is not a tokenizer.json. If it is another of a tokenizer's files, pass their folder.")
        if OWN_KEY in config and fingerprint(data) == config[OWN_KEY]["components"]:  # else its steps were changed
            description, found = _own_family(data, config[OWN_KEY], source), data["post_processor"]
            written = config[OWN_KEY].get("post_processor", found)  # earlier releases did not keep it
            return _with_changes(_with_changed_template(description, written, found), config)
        description = read_tokenizer_json(data | {"added_tokens": _added_tokens(data, config)})
        config = _file_settings(data, description) | config
        return with_config(_with_missing_specials(description, config), config, only_added=True)


def with_later_changes(
    description: Description, folder: Path, tokenizer_json: Path | None, write: Writer | None
) -> Description:
    """Our own file's description, with what another library has changed and saved in its folder since."""
    saved = description
    if tokenizer_json:
        data = read_tokenizer_file(tokenizer_json)
        tokens, added = with_added_tokens(tokens_of_model(data["model"]), data["added_tokens"])
        if description.tokens != tokens:
            if not Vocab(description.tokens).get_stoi().items() <= Vocab(tokens).get_stoi().items():
                raise ValueError(
                    f"its tokenizer.json has another vocabulary. To open that, pass {str(tokenizer_json)!r}."
                )
            description = description._replace(tokens=[*description.tokens, *tokens[len(description.tokens) :]])
        description = _with_new_tokens(description, added)
    config = read_config(folder, with_older_files=False)
    if "backend" not in config:  # transformers writes this key, and we do not
        return description
    if tokenizer_json and write:
        written = write(saved)
        for part in [NORMALIZER, PRE_TOKENIZER, DECODER]:
            if not _holds(data[part], written[part]):
                raise ValueError(f"its {part} was changed. To open it with that change, pass {str(tokenizer_json)!r}.")
        description = _with_changed_template(description, written["post_processor"], data["post_processor"])
    return _with_changes(description, config)


def _with_changed_template(description: Description, written: Component, found: Component | None) -> Description:
    """`written` is the post-processor of this description, and `found` is what another library has made of it."""
    before, now = (read_post_processor(flattened(each), description.tokens) for each in [written, found])
    if before == now:
        return description
    replaced = dict.fromkeys(["add_bos", "add_eos", "src_lang", "language", "task"])
    replaced |= {"single_template": [], "single_template_types": [], "add_special_tokens": True}
    return description._replace(options=description.options | replaced | now)


def _holds(theirs: Any, ours: Any) -> bool:
    """Equal, but for the defaults that `tokenizers` fills in."""
    if isinstance(ours, dict) and isinstance(theirs, dict):
        return all(_holds(theirs[key], ours[key]) for key in ours.keys() & theirs.keys()) and bool(ours.keys() & theirs)
    if isinstance(ours, list) and isinstance(theirs, list):
        return len(ours) == len(theirs) and all(map(_holds, theirs, ours))
    return theirs == ours


def _with_changes(description: Description, config: dict[str, Any]) -> Description:
    """`config` was written from this description, and may have been changed."""
    options, known = description.options, {*description.tokens, None}
    now = {key: content_of(config[key]) for key in ROLE_KEYS if key in config and content_of(config[key]) in known}
    now |= _settings(config)
    before = {_RENAMED.get(key, key): value for key, value in settings_of(options).items()}
    changes = {name: value for name, value in now.items() if value != before[name]}
    displaced = [options[key] for key in ROLE_KEYS if key in changes and options[key] is not None]
    return description._replace(options=options | changes | {"specials": [*options["specials"], *displaced]})


def _settings(config: dict[str, Any]) -> dict[str, Any]:
    """The options that a config states, besides its tokens."""
    options = {name: config[key] for key, name in _RENAMED.items() if key in config}
    if isinstance(length := config.get("model_max_length"), int) and length < 1 << 62:  # "none" is written as 1e30
        options["model_max_length"] = length
    if isinstance(templates := config.get("chat_template"), str | dict):
        options["chat_template"] = templates
    elif isinstance(templates, list):
        options["chat_template"] = {entry["name"]: entry["template"] for entry in templates}
    return options


def _added_tokens(data: dict[str, Any], config: dict[str, Any]) -> list[dict[str, Any]]:
    """Those of the file and of the configs. The flags in `added_tokens_decoder` override the file's."""
    added = {entry["content"]: entry for entry in data.get("added_tokens") or []}
    for entry in listed_added(config):
        if (own := added.setdefault(entry["content"], entry)) is not entry and "added_tokens_decoder" in config:
            added[entry["content"]] = (
                own | entry | {"id": own["id"], "special": own.get("special") or entry.get("special", False)}
            )
    return list(added.values())


def _file_settings(data: dict[str, Any], description: Description) -> dict[str, Any]:
    """What transformers takes from a tokenizer.json's padding and truncation, where the config is silent."""
    config = {
        f"{part}_side": data[part].get("direction", "Right").lower()
        for part in ["padding", "truncation"]
        if data.get(part)
    }
    token = (data.get("padding") or {}).get("pad_token")
    return config | {"pad_token": token} if token is not None and token in description.tokens else config


def _with_missing_specials(description: Description, config: dict[str, Any]) -> Description:
    """transformers appends a special token that the vocabulary lacks, and before it those with a role."""
    tokens = Tokens.of(description.tokens)
    missing = [token for token in map(content_of, listed_specials(config)) if token and token not in tokens]
    if not missing:
        return description
    roles = [content_of(config.get(f"{role}_token")) for role in ["bos", "eos", "unk", "sep", "pad", "cls", "mask"]]
    new = [token for token in dict.fromkeys([*roles, *missing]) if token and token not in tokens]
    entries = [{"content": token, "special": True, "normalized": False, "in_model": False} for token in new]
    options = description.options | {"added_tokens": [*description.options["added_tokens"], *entries]}
    return description._replace(tokens=[*description.tokens, *new], options=options)


def _class_settings(description: Description, config: dict[str, Any]) -> dict[str, Any]:
    """The settings that transformers' classes take from the config, even against a tokenizer.json."""
    (family, _, _, options), known = description, class_of(config)
    if known == "bert" and family == "wordpiece" and "normalizer" not in options:
        return {option: config[key] for key, option in _BERT_SETTINGS.items() if key in config}
    is_gpt2 = family == "bpe" and "pre_tokenizer" not in options and options.get("pattern", "gpt2") == "gpt2"
    if known in ("gpt2", "gptneox", "roberta") and is_gpt2:
        return prefix_space_changes(options, config.get("add_prefix_space"))
    if known in ("albert", "camembert", "llama", "xlmroberta") and config.get("add_prefix_space") is False:
        return {
            part: _without_prefix(options[part]) for part in [NORMALIZER, PRE_TOKENIZER, DECODER] if part in options
        }
    return {}


def _without_prefix(steps: list[Component]) -> list[Component]:
    """Without what puts a space before a text, or takes it off again."""
    kept = [step for step in steps if step["type"] != "Prepend" and not (step["type"] == "Strip" and "start" in step)]
    return [step | {"prepend_scheme": "never"} if step["type"] == "Metaspace" else step for step in kept]


def prefix_space_changes(options: dict[str, Any], prefix_space: bool | None) -> dict[str, Any]:
    """Trimming follows it, or a space that was only added would cost a row's first span a character."""
    if prefix_space in (None, options.get("add_prefix_space", False)):
        return {}
    trim = options.get("trim_offsets") and ("keep_prefix" if prefix_space else "all")
    return {"add_prefix_space": prefix_space, "trim_offsets": trim}


def with_config(description: Description, config: dict[str, Any], only_added: bool) -> Description:
    """`only_added`: a role that the config leaves open goes only to a token that is listed as special."""
    family, tokens, _, options = description
    options = options | _class_settings(description, config)
    known = tokens = Tokens.of(tokens)
    roles = {role: content_of(config[role]) for role in ROLE_KEYS if role in config}
    roles = {role: token if token in known else None for role, token in roles.items()}
    if only_added:
        special = [entry["content"] for entry in options["added_tokens"] if entry.get("special")]
        special += [token for token in options["template"] if token not in (FIRST, SECOND)]
        roles = (
            {role: usual_token(role.removesuffix("_token"), special) for role in ROLE_KEYS}
            | _template_roles(options["template"])
            | roles
        )

    more: dict[str, Any] = {"specials": [token for token in map(content_of, listed_specials(config)) if token in known]}
    # Llama's class is also named beside byte-level files, for which transformers does not use it.
    if name_of(config) == "xlnet" or (name_of(config) in _PAD_LEFT and options.get("byte_fallback")):
        more["padding_side"] = "left"
    more |= _settings(config)
    named = {name: content_of(token) for name, token in named_specials(config).items() if content_of(token) in known}
    more["named_specials"] = named or None
    if "token_type_ids" not in config.get("model_input_names", ["token_type_ids"]) or name_of(config) == "distilbert":
        more["return_token_type_ids"] = False
    specials = {"specials": list(dict.fromkeys([*options.get("specials", ()), *more["specials"]]))}
    options = roles | {"edge_token": None} | more | options | specials
    if languages := language_options(config, name_of(config), tokens, options.get("eos_token")):
        options |= languages | {"single_template": [], "single_template_types": []}
    options |= model_options(config.get(MODEL_KEY, {}), name_of(config), tokens, options)
    return Description(family, tokens, None, options)


def _template_roles(template: list[str]) -> dict[str, str]:
    """BERT and RoBERTa open with cls and close with sep, whatever those are called."""
    wrapped = not {template[0], template[-1]} & {FIRST, SECOND}
    return {"cls_token": template[0], "sep_token": template[-1]} if wrapped else {}


def _own_family(data: dict[str, Any], own: Any, source: object) -> Description:
    """One of our families that went through transformers, where tokens may have been added."""
    tokens, added = with_added_tokens(data["model"]["vocab"], data["added_tokens"])
    return _with_new_tokens(from_plain(own | {"tokens": list(tokens)}, source), added)


def _with_new_tokens(description: Description, added: list[dict[str, Any]]) -> Description:
    """With those of a tokenizer.json's added tokens that its options do not yet name."""
    options = description.options
    own, specials = options.get("added_tokens", []), options.get("specials", [])
    named = {*(options.get(f"{role}_token") for role in ROLES), *(options.get("named_specials") or {}).values()}
    named |= {*specials, *(entry["content"] for entry in own)}
    new = [entry for entry in added if entry["content"] not in named]
    specials = [*specials, *(entry["content"] for entry in new if entry["special"])]
    return description._replace(options=options | {"specials": specials, "added_tokens": [*own, *new]})


def fingerprint(data: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps([data["normalizer"], data["pre_tokenizer"]], sort_keys=True).encode())
