"""The files beside a tokenizer's vocabulary, and what transformers' classes assume where those are silent."""

from pathlib import Path
from typing import Any

from tokenpipe.formats.chat_templates import read_chat_templates
from tokenpipe.formats.errors import refusing
from tokenpipe.formats.model_files import read_model_config, read_object
from tokenpipe.formats.roles import ROLES
from tokenpipe.vocab.tokens import by_id

Config = dict[str, Any]

ROLE_KEYS = ["pad_token", "unk_token", "bos_token", "eos_token", "cls_token", "sep_token", "mask_token"]
MODEL_KEY = "model_config"  # under which `read_config` gives that of the model
NAMED_KEY = "model_specific_special_tokens"
_LISTS_OF_SPECIALS = ["additional_special_tokens", "extra_special_tokens"]

# Each class that we know, and the other classes and the model types that tokenize as it does.
_ALIKE = {
    "albert": "",
    "bert": "convbert distilbert dpr dprcontextencoder dprquestionencoder electra ernie layoutlm lxmert megatron-bert "
    "mobilebert squeezebert",
    "camembert": "",
    "clip": "clipseg groupvit owlv2 owlvit xclip",
    "debertav2": "deberta-v2",
    "esm": "",
    "gpt2": "gpt_neo gptj",
    "gptneox": "gpt_neox",
    "llama": "",
    "openaigpt": "openai-gpt",
    "qwen2": "qwen2_moe qwen3 qwen3_moe",
    "roberta": "bart longformer",
    "t5": "mt5 switch_transformers",
    "wav2vec2": "data2vec-audio hubert sew sew-d unispeech unispeech-sat wav2vec2-bert wav2vec2-conformer wav2vec2ctc "
    "wavlm",
    "xlmroberta": "xlm-roberta xmod",
    "xlnet": "",
}
_CLASSES = {name: known for known, others in _ALIKE.items() for name in [known, *others.split()]}

_END = "<|endoftext|>"
_ROBERTA_ROLES = ["<pad>", "<unk>", "<s>", "</s>", "<s>", "</s>", "<mask>"]
_ROLES: dict[str, Any] = {  # in the order of ROLE_KEYS
    "albert": ["<pad>", "<unk>", "[CLS]", "[SEP]", "[CLS]", "[SEP]", "[MASK]"],
    "camembert": _ROBERTA_ROLES,
    "clip": [_END, _END, "<|startoftext|>", _END],
    "debertav2": ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[CLS]", "[SEP]", "[MASK]"],
    "esm": ["<pad>", "<unk>", None, "<eos>", "<cls>", None, "<mask>"],
    "gpt2": [None, _END, _END, _END, None, None, None],
    "gptneox": ["<|padding|>", _END, _END, _END],
    "openaigpt": [None, "<unk>"],
    "qwen2": [_END, _END, None, _END],
    "roberta": _ROBERTA_ROLES,
    "t5": ["<pad>", "<unk>", None, "</s>"],
    "wav2vec2": ["<pad>", "<unk>", "<s>", "</s>"],
    "xlmroberta": _ROBERTA_ROLES,
    "xlnet": ["<pad>", "<unk>", "<s>", "</s>", "<cls>", "<sep>", "<mask>"],
}


def read_config(folder: Path, with_older_files: bool = True) -> Config:
    model, config = read_model_config(folder), read_object(folder / "tokenizer_config.json")
    if templates := read_chat_templates(folder):
        config["chat_template"] = templates
    # As in transformers, the two older files count only where the config does not list the added tokens itself.
    if with_older_files and "added_tokens_decoder" not in config:
        config |= read_object(folder / "special_tokens_map.json")
        config["added_tokens"] = read_object(folder / "added_tokens.json")
    config = (
        {key: model[key] for key in ["model_type", "tokenizer_class"] if model.get(key)} | config | {MODEL_KEY: model}
    )
    with refusing(folder):
        return with_usual_roles(config)


def with_usual_roles(config: Config) -> Config:
    return dict(zip(ROLE_KEYS, _ROLES.get(class_of(config) or "", []), strict=False)) | config


def name_of(config: Config) -> str | None:
    """The tokenizer's class, short and in lower case, or else the model's type."""
    name = config.get("tokenizer_class")
    return name.removesuffix("Fast").removesuffix("Tokenizer").lower() if name else config.get("model_type")


def class_of(config: Config) -> str | None:
    """Which of the classes that we know it is, if any."""
    return _CLASSES.get(name_of(config) or "")


def content_of(token: Any) -> Any:
    return token["content"] if isinstance(token, dict) else token


def _is_token(value: Any) -> bool:
    return isinstance(value.get("content") if isinstance(value, dict) else value, str)


def named_specials(config: Config) -> dict[str, Any]:
    """Special tokens that have a name but no role, such as `image_token`."""
    named = {key: token for key, token in config.items() if key.endswith("_token") and _is_token(token)}
    for group in map(config.get, [*_LISTS_OF_SPECIALS, NAMED_KEY]):
        named |= group if isinstance(group, dict) else {}
    return {name: token for name, token in named.items() if name.removesuffix("_token") not in ROLES}


def listed_specials(config: Config) -> list[Any]:
    """All special tokens without a role."""
    lists = [group or [] for group in map(config.get, _LISTS_OF_SPECIALS) if not isinstance(group, dict)]
    return [*named_specials(config).values(), *(token for tokens in lists for token in tokens)]


def pad_token_of(options: dict[str, Any]) -> str | None:
    return options["eos_token"] if options["pad_token"] is None else options["pad_token"]


def settings_of(options: dict[str, Any]) -> Config:
    """What a config says of these options, and a user of transformers may change."""
    return {key: options[key] for key in ROLE_KEYS} | {
        "pad_token": pad_token_of(options),
        "padding_side": options["padding_side"],
        "truncation_side": "left" if options["truncation"] == "left" else "right",
        "model_max_length": options["max_length"] or options.get("model_max_length"),
        "chat_template": options.get("chat_template"),
    }


def listed_added(config: Config) -> list[dict[str, Any]]:
    """The added tokens that the configs give an id, in the order of those."""
    added = [{"id": int(key)} | entry for key, entry in config.get("added_tokens_decoder", {}).items()]
    special = {content_of(token) for token in [*map(config.get, ROLE_KEYS), *listed_specials(config)]}
    for token, token_id in config.get("added_tokens", {}).items():
        added.append(
            {"content": token, "id": token_id, "special": token in special, "normalized": token not in special}
        )
    ids = {token: token_id for token_id, token in by_id({entry["content"]: entry["id"] for entry in added}).items()}
    return sorted(added, key=lambda entry: ids[entry["content"]])
