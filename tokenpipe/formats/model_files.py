"""What the files of the model beside a tokenizer say about the batches that it takes."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tokenpipe.core.files import read_json
from tokenpipe.formats.templates import FIRST, SECOND

Config = dict[str, Any]

MODEL_FILES = ["config.json", "generation_config.json", "preprocessor_config.json", "processor_config.json"]
LAST_LABEL = -1  # as a `decoder_start_id`: the decoder starts with the target's last token, as mBART's does
AUDIO_KEYS = {"sampling_rate": int, "feature_size": int, "do_normalize": bool, "return_attention_mask": bool}
WHISPER_START = "<|startoftranscript|>"

# Model types, and tokenizers' classes for a folder without config.json.
_COUNTS_FROM_PAD = """
    altclip bertweet bridgetower camembert clap data2vec-text esm herbert ibert layoutlmv3 layoutxlm lilt longformer
    luke markuplm mpnet roberta roberta-prelayernorm xlm-roberta xlm-roberta-xl xlmroberta xmod
""".split()  # noqa: SIM905
_ROBERTA_TEMPLATE = ["<s>", FIRST, "</s>", "</s>", SECOND, "</s>"]
_STARTS_WITH_EOS = ["bart", "led", "mvp", "nllb"]
_USUAL_LANGUAGES = {"mbart": "en_XX", "mbart50": "en_XX", "nllb": "eng_Latn"}
LANGUAGE_CLASSES = [*_USUAL_LANGUAGES, "whisper"]
_WAV2VEC2_AUDIO = {"sampling_rate": 16000, "do_normalize": True, "return_attention_mask": False}


def read_object(path: Path) -> Config:
    """Empty if there is no such file."""
    content = read_json(path) if path.is_file() else {}
    if not isinstance(content, dict):
        raise ValueError(f"{path} is damaged: it does not hold a JSON object.")
    return content


def read_model_config(folder: Path) -> Config:
    """config.json, completed from generation_config.json, and with the feature extractor's settings as "audio"."""
    model, generation, extractor, processor = (read_object(folder / name) for name in MODEL_FILES)
    audio = processor.get("feature_extractor") or extractor
    if "feat_extract_norm" in model:  # wav2vec2 and its kin. Those with a group norm were trained without a mask
        audio = _WAV2VEC2_AUDIO | (audio or {"return_attention_mask": model["feat_extract_norm"] == "layer"})
    known = generation | {key: value for key, value in model.items() if value is not None}
    return known | {"audio": {key: audio[key] for key in AUDIO_KEYS if key in audio and "sampling_rate" in audio}}


def decoder_start(model: Config) -> int | None:
    """The id that the model puts before the labels that it shifts."""
    start = LAST_LABEL if model.get("model_type") in ("mbart", "plbart") else model.get("decoder_start_token_id")
    return start if type(start) is int else None


def model_options(model: Config, class_name: str | None, tokens: Sequence[str | None], options: Config) -> Config:
    """For a tokenizer that has these tokens and options."""

    def id_of(role: str) -> int | None:
        return tokens.index(options[role]) if options.get(role) else None

    if class_name in (None, "pretrained", "tokenizersbackend") and options.get("template") == _ROBERTA_TEMPLATE:
        class_name = "roberta"
    kind, start, pad = model.get("model_type", class_name), decoder_start(model), id_of("pad_token")
    return {
        "decoder_start_id": id_of("eos_token") if start is None and kind in _STARTS_WITH_EOS else start,
        "first_position": model.get("pad_token_id", pad) + 1 if kind in _COUNTS_FROM_PAD and pad is not None else 0,
        "audio": model.get("audio") or ({} if options.get("blank_token") else None),
    }


def language_options(config: Config, class_name: str | None, tokens: Sequence[str | None], eos: str | None) -> Config:
    """These classes of transformers build their template from the config, whatever tokenizer.json says."""
    if class_name == "whisper" and WHISPER_START in tokens:
        opening = [WHISPER_START, *["<|notimestamps|>"] * (not config.get("predict_timestamps"))]
        template = [*opening, FIRST, SECOND, eos]
        return {"template": template, "template_types": []} | {key: config.get(key) for key in ["language", "task"]}
    usual = _USUAL_LANGUAGES.get(class_name or "")
    source = config.get("src_lang") or usual
    if usual is None or source not in tokens:
        return {}
    code = usual if usual in tokens else source
    is_last = class_name == "mbart" or config.get("legacy_behaviour")
    template = [FIRST, SECOND, eos, code] if is_last else [code, FIRST, SECOND, eos]
    return {"template": template, "template_types": [0] * 4, "src_lang": source, "tgt_lang": config.get("tgt_lang")}
