"""Read a tokenizer that transformers saved: tokenizer.json or the older files, with the configs beside them."""

import errno
import json
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tokenpipe.core.files import StrPath, read_json, read_lines
from tokenpipe.formats.description import Description, from_plain
from tokenpipe.formats.roles import usual_token
from tokenpipe.formats.steps import Unsupported
from tokenpipe.formats.templates import FIRST, SECOND
from tokenpipe.formats.tokenizer_json import read_tokenizer_json, with_added_tokens
from tokenpipe.tables.merges import byte_alphabet
from tokenpipe.vocab import Vocab

ROLE_KEYS = ["pad_token", "unk_token", "bos_token", "eos_token", "cls_token", "sep_token", "mask_token"]
_RENAMED = {"padding_side": "padding_side", "truncation": "truncation_side"}
OWN_KEY = "tokenpipe"  # in the config of a family that tokenizer.json alone does not identify

# Without a tokenizer.json, only the name of the class or of the model tells how the vocabulary is used.
_BERT_LIKE = [
    "bert",
    "convbert",
    "distilbert",
    "dpr",
    "dprcontextencoder",
    "dprquestionencoder",
    "electra",
    "ernie",
    "layoutlm",
    "lxmert",
    "megatron-bert",
    "mobilebert",
    "squeezebert",
]
_ROBERTA_LIKE = ["roberta", "bart", "longformer"]
_GPT2_LIKE = ["gpt2", "gpt_neo", "gptj"]

# What those classes assume where the config is silent.
_GPT2_ROLES = dict.fromkeys(ROLE_KEYS) | dict.fromkeys(["unk_token", "bos_token", "eos_token"], "<|endoftext|>")
_ROBERTA_ROLES = dict(zip(ROLE_KEYS, ["<pad>", "<unk>", "<s>", "</s>", "<s>", "</s>", "<mask>"], strict=True))
_BERT_SETTINGS = {"do_lower_case": "lowercase", "strip_accents": "strip_accents", "tokenize_chinese_chars": "split_cjk"}


def read_hugging_face(folder: Path, tokenizer_json: Path | None) -> Description:
    config = read_config(folder)
    if tokenizer_json:
        return from_hugging_face(read_json(tokenizer_json), config, tokenizer_json)
    with refusing(folder):
        return with_config(_read_older_files(folder, config), config, only_added=False)


def from_hugging_face(data: Any, config: dict[str, Any], source: object) -> Description:
    """From the parsed tokenizer.json and tokenizer_config.json."""
    with refusing(source):
        if not isinstance(data, dict) or not isinstance(data.get("model"), dict):
            if "word_index" in str(data):
                raise ValueError("it is a Keras tokenizer. Pass the word_index in its config to tp.WordTokenizer.")
            raise ValueError("it is not a tokenizer.json. If it is another of a tokenizer's files, pass their folder.")
        if OWN_KEY in config and fingerprint(data) == config[OWN_KEY]["components"]:  # else its steps were changed
            return _own_family(data, config[OWN_KEY], source)
        added = data.get("added_tokens") or []
        known = {entry["content"] for entry in added}
        added = [*added, *(entry for entry in listed_added(config) if entry["content"] not in known)]
        return with_config(read_tokenizer_json(data | {"added_tokens": added}), config, only_added=True)


@contextmanager
def refusing(source: object) -> Iterator[None]:
    """Name the source in an error about its content."""
    try:
        yield
    except (TypeError, ValueError) as error:
        raise ValueError(f"Cannot open {source}: {error}") from None
    except (AttributeError, LookupError, RecursionError, StopIteration) as error:
        raise ValueError(f"Cannot open {source}: it is damaged, or not a tokenizer ({error!r:.200}).") from None


def read_merges(path: StrPath) -> list[str]:
    lines = [line.strip() for line in read_lines(path, unpack=False)]
    if not lines:
        raise ValueError(f"{path} is empty. Fetch or write it again.")
    return [line for line in lines if line and not line.startswith("#version")]


def read_config(folder: Path) -> dict[str, Any]:
    def read(name: str) -> dict[str, Any]:
        content = read_json(folder / name) if (folder / name).is_file() else {}
        if not isinstance(content, dict):
            raise ValueError(f"{folder / name} is damaged: it does not hold a JSON object.")
        return content

    model, config = read("config.json"), read("tokenizer_config.json")
    if (folder / "chat_template.jinja").is_file():
        config["chat_template"] = "".join(read_lines(folder / "chat_template.jinja", unpack=False))
    # As in transformers, the two older files count only where the config does not list the added tokens itself.
    if "added_tokens_decoder" not in config:
        config |= read("special_tokens_map.json") | {"added_tokens": read("added_tokens.json")}
    config = {key: model[key] for key in ["model_type", "tokenizer_class"] if model.get(key)} | config
    with refusing(folder):
        kind = _kind(config)
    return (_GPT2_ROLES if kind in _GPT2_LIKE else _ROBERTA_ROLES if kind in _ROBERTA_LIKE else {}) | config


def _kind(config: dict[str, Any]) -> str | None:
    name = config.get("tokenizer_class")
    return name.removesuffix("Fast").removesuffix("Tokenizer").lower() if name else config.get("model_type")


def _content(token: Any) -> Any:
    return token["content"] if isinstance(token, dict) else token


def _listed_specials(config: dict[str, Any]) -> list[Any]:
    groups = [config.get(key) or [] for key in ["additional_special_tokens", "extra_special_tokens"]]
    return [token for group in groups for token in (group.values() if isinstance(group, dict) else group)]


def listed_added(config: dict[str, Any]) -> list[dict[str, Any]]:
    """The added tokens that the configs give an id, in the order of those."""
    added = [{"id": int(key)} | entry for key, entry in config.get("added_tokens_decoder", {}).items()]
    special = {_content(token) for token in [*map(config.get, ROLE_KEYS), *_listed_specials(config)]}
    for token, token_id in config.get("added_tokens", {}).items():
        added.append(
            {"content": token, "id": token_id, "special": token in special, "normalized": token not in special}
        )
    ids = Vocab({entry["content"]: entry["id"] for entry in added})
    return sorted(added, key=lambda entry: ids[entry["content"]])


def vocabulary_file(folder: Path, names: list[str]) -> Path:
    path = next((folder / name for name in names if (folder / name).is_file()), None)
    if path is None:
        message = f"No saved tokenizer (nor tokenizer.json, nor {' or '.join(names)})"
        raise FileNotFoundError(errno.ENOENT, message, str(folder))
    return path


def _read_older_files(folder: Path, config: dict[str, Any]) -> Description:
    kind = _kind(config)
    byte_level = kind in _GPT2_LIKE + _ROBERTA_LIKE or (kind is None and (folder / "merges.txt").is_file())
    path = vocabulary_file(folder, ["vocab.json"] if byte_level else ["vocab.txt", "vocab.json"])
    if not (byte_level or kind in [None, *_BERT_LIKE]):
        raise Unsupported(f"the class or model {config.get('tokenizer_class') or kind}, without a tokenizer.json")

    vocab, added = Vocab.load(path), listed_added(config)
    if byte_level or (kind is None and all(char in vocab for char in byte_alphabet())):
        family, options = "bpe", _older_bpe_options(config) | {"merges": read_merges(folder / "merges.txt")}
    else:
        family, options = "wordpiece", _older_wordpiece_options(config)

    listed = {entry["content"]: entry for entry in added}
    if kind in _ROBERTA_LIKE and isinstance(mask := config["mask_token"], str) and mask in vocab:
        listed.setdefault(mask, {"content": mask, "special": True, "lstrip": True, "normalized": False})
    if "added_tokens_decoder" not in config:  # then a special token's flags stand where it is named
        for token in [*map(config.get, ROLE_KEYS), *_listed_specials(config)]:
            if isinstance(token, dict) and (token["content"] in vocab or token["content"] in listed):
                listed[token["content"]] = listed.get(token["content"], {}) | token | {"special": True}
    tokens, entries = with_added_tokens(vocab, list(listed.values()))
    return Description(family, tokens, None, options | {"added_tokens": entries})


def _older_bpe_options(config: dict[str, Any]) -> dict[str, Any]:
    if _kind(config) in _ROBERTA_LIKE:
        opening, closing = _content(config["cls_token"]), _content(config["sep_token"])
        template = [opening, FIRST, closing, closing, SECOND, closing]
        return {"on_unknown": "drop", "template": template, "template_types": [0] * 6, "trim_offsets": "all"}
    if config.get("add_bos_token") or config.get("add_eos_token"):
        raise Unsupported("add_bos_token or add_eos_token, without a tokenizer.json")
    return {"on_unknown": "drop"}


def _older_wordpiece_options(config: dict[str, Any]) -> dict[str, Any]:
    if config.get("never_split") or not config.get("do_basic_tokenize", True):
        raise Unsupported("never_split or do_basic_tokenize=false")
    return {"lowercase": True}


def _class_settings(description: Description, config: dict[str, Any]) -> dict[str, Any]:
    """The settings that transformers' BERT and GPT-2 classes take from the config, even against a tokenizer.json."""
    family, _, _, options = description
    if family == "wordpiece" and "normalizer" not in options:
        return {option: config[key] for key, option in _BERT_SETTINGS.items() if key in config}
    is_gpt2 = family == "bpe" and "pre_tokenizer" not in options and options.get("pattern", "gpt2") == "gpt2"
    return prefix_space_changes(options, config.get("add_prefix_space")) if is_gpt2 else {}


def prefix_space_changes(options: dict[str, Any], prefix_space: bool | None) -> dict[str, Any]:
    """Trimming follows it, or a space that was only added would cost a row's first span a character."""
    if prefix_space in (None, options.get("add_prefix_space", False)):
        return {}
    trim = options.get("trim_offsets") and ("keep_prefix" if prefix_space else "all")
    return {"add_prefix_space": prefix_space, "trim_offsets": trim}


def with_config(description: Description, config: dict[str, Any], only_added: bool) -> Description:
    """`only_added`: a role that the config leaves open goes only to a token that is listed as special."""
    family, tokens, _, options = description
    if not only_added or _kind(config) in _BERT_LIKE + _ROBERTA_LIKE + _GPT2_LIKE:
        options = options | _class_settings(description, config)
    known = set(tokens)
    roles = {role: _content(config[role]) for role in ROLE_KEYS if role in config}
    roles = {role: token if token in known else None for role, token in roles.items()}
    if only_added:
        special = [entry["content"] for entry in options["added_tokens"] if entry.get("special")]
        special += [token for token in options["template"] if token not in (FIRST, SECOND)]
        roles = (
            {role: usual_token(role.removesuffix("_token"), special) for role in ROLE_KEYS}
            | _template_roles(options["template"])
            | roles
        )

    more: dict[str, Any] = {"specials": [token for token in map(_content, _listed_specials(config)) if token in known]}
    more |= {name: config[key] for name, key in _RENAMED.items() if key in config}
    if isinstance(length := config.get("model_max_length"), int) and length < 1 << 62:  # "none" is written as 1e30
        more["model_max_length"] = length
    if isinstance(config.get("chat_template"), str):
        more["chat_template"] = config["chat_template"]
    if "token_type_ids" not in config.get("model_input_names", ["token_type_ids"]) or _kind(config) == "distilbert":
        more["return_token_type_ids"] = False
    return Description(family, tokens, None, roles | {"edge_token": None} | more | options)


def _template_roles(template: list[str]) -> dict[str, str]:
    """BERT and RoBERTa open with cls and close with sep, whatever those are called."""
    wrapped = not {template[0], template[-1]} & {FIRST, SECOND}
    return {"cls_token": template[0], "sep_token": template[-1]} if wrapped else {}


def _own_family(data: dict[str, Any], own: Any, source: object) -> Description:
    """One of our families that went through transformers, where special tokens may have been added."""
    tokens, added = with_added_tokens(data["model"]["vocab"], data["added_tokens"])
    description = from_plain(own | {"tokens": tokens}, source)
    options = description.options
    listed = {entry["content"] for entry in options.get("added_tokens", [])}
    new = [entry for entry in added if not entry["in_model"] and entry["content"] not in listed]
    specials = [*options["specials"], *(entry["content"] for entry in new if entry["special"])]
    others = [*options.get("added_tokens", []), *(entry for entry in new if not entry["special"])]
    return description._replace(options=options | {"specials": specials, "added_tokens": others})


def fingerprint(data: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps([data["normalizer"], data["pre_tokenizer"]], sort_keys=True).encode())
