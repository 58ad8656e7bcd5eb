"""A model of transformers with the architecture of a real one, but small enough to build in a moment."""

import re
from contextlib import suppress
from typing import Any

import torch

WORDS, FIRST_WORD = 64, 40  # the ids below the first word may be special
WINDOW, LAYERS, MOST_PARAMETERS = 4, 6, 1 << 27
_WIDTH = re.compile(
    r"(intermediate_size(_mlp)?|ffn_dim|ffn_hidden_size|n_inner|d_ff|hidden_dim|lora_rank|per_layer_input"
    r"|d_state|state_size|mamba_chunk_size)$(?<!vocab_size_per_layer_input)"
)
_WINDOWS = ["sliding_window", "window_size", "attention_chunk_size", "attention_window_size", "sliding_window_size"]


def tiny_model(config: Any, model_class: Any, length: int) -> Any:
    """In `eval()`, with weights large enough for any leak to show. `length` is that of the real model's rows."""
    with suppress(Exception):  # a config may count its layers in ways that we do not know
        return _built(model_class, _shrunk(config, length, LAYERS))
    return _built(model_class, _shrunk(config, length, None))


def _built(model_class: Any, config: Any) -> Any:
    with torch.device("meta"):
        if sum(weights.numel() for weights in model_class(config).parameters()) > MOST_PARAMETERS:
            raise ValueError("its config has sizes that we do not know")
    model = model_class(config).float().eval()
    for weights in model.parameters():
        weights.add_(torch.randn_like(weights) * (0.1 if weights.dim() < 2 else 0.3 / min(weights.shape[-2:]) ** 0.5))
    model(input_ids=torch.arange(FIRST_WORD, WORDS)[None])  # raises if the sizes do not fit together
    return model


def _shrunk(config: Any, length: int, layers: int | None) -> Any:
    tiny = type(config).from_dict(config.to_dict(), attn_implementation="eager")
    _shrink(tiny, length, layers)
    return tiny


def _shrink(config: Any, length: int, layers: int | None) -> None:
    def size(name: str) -> int:
        value = vars(config).get(config.attribute_map.get(name, name))
        return value if type(value) is int else 0

    for name in config.sub_configs:
        if getattr(config, name, None) is not None:
            _shrink(getattr(config, name), length, layers)
    heads, key_heads, width = size("num_attention_heads"), size("num_key_value_heads"), size("hidden_size")
    if heads > 2:  # each head keeps its size, which other settings depend on
        config.num_attention_heads, config.hidden_size = 2, width // heads * 2 if width % (4 * heads) == 0 else 64
        for name in filter(size, ["num_key_value_heads", "num_global_key_value_heads"]):
            setattr(config, name, 2 if key_heads == heads else 1)
        for name in ["embedding_size", "word_embed_proj_dim"]:
            if size(name) == width:
                setattr(config, name, config.hidden_size)
    for name, value in list(vars(config).items()):
        if _WIDTH.search(name) and (size(name) or isinstance(value, list)):
            setattr(config, name, min(value, 16) if size(name) else [16] * len(value))
        elif size(name) and "vocab_size" in name:
            setattr(config, name, WORDS)
        elif size(name) >= FIRST_WORD and name.endswith(("_token_id", "_token_index", "_idx")):
            setattr(config, name, 3)
    for name in _WINDOWS:  # a window that is longer than a row has no effect, and must have none here
        if type(window := getattr(config, name, None)) is int and window > 0:
            setattr(config, name, WINDOW if window < length else max(window, WORDS))
    if 0 < size("max_position_embeddings") < WORDS:
        config.max_position_embeddings = WORDS
    if layers is not None and size("num_hidden_layers") > layers:
        _keep_first_layers(config, layers)


def _keep_first_layers(config: Any, least: int) -> None:
    """So many that one of each kind stays."""
    count = config.num_hidden_layers
    lists = {name: value for name, value in vars(config).items() if isinstance(value, list) and len(value) == count}
    kept = max([least, *(value.index(kind) + 1 for value in lists.values() for kind in value)])
    config.num_hidden_layers = kept
    for name, value in lists.items():
        setattr(config, name, value[:kept])
