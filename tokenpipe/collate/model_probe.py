"""Find the cheapest form of a packed batch that is right for a transformers model, by trying each form.

No list of architectures could stay true, so we build a tiny model of the same class and config with random weights.
A form is right if that model gives each packed document the outputs that it gives the document alone.
"""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn

from tokenpipe.collate.attention import Attention, with_attention
from tokenpipe.collate.tiny_model import FIRST_WORD, WORDS, tiny_model
from tokenpipe.core.extras import require

_SIZES = [[13, 2, 9], [5, 11]]  # of the documents in each row. They are longer than a tiny model's windows
_FLASH = "tokenpipe_lengths"  # the name of our stand-in for FlashAttention, which does not run on a CPU
_BY_HAND = (
    'Or choose the mask yourself: return_attention_mask="additive" for a square mask that keeps the documents apart, '
    "True for a padding mask to give to tp.masks, or False for none."
)


def attention_for(model: Any, form: bool | str | None, dtype: Any, length: int | None, causal: bool) -> Attention:
    """From a collator's `model`, `return_attention_mask` and `mask_dtype`. `length` is that of a packed row."""
    if form not in (None, True, False, "additive"):
        raise ValueError(f'return_attention_mask must be True, False or "additive", not {form!r:.60}.')
    if length is None and form not in (None, True):
        raise ValueError(f"return_attention_mask={form!r} needs pack=. A padded batch always has the usual mask.")
    if dtype not in (None, torch.float32, torch.bfloat16, torch.float16, torch.float64):
        raise TypeError(f"mask_dtype must be the model's floating type, such as torch.bfloat16, not {dtype!r:.60}.")
    if length is not None and model is None and form is None:
        raise ValueError(
            "The documents in a packed row must not attend to each other, and models differ in how they are told. "
            f"For a transformers model, pass model=model, or its config. {_BY_HAND}"
        )
    if dtype is not None and form != "additive" and model is None:
        raise ValueError('mask_dtype= needs return_attention_mask="additive", or pack= and model=.')
    if model is None:
        mask = form if isinstance(form, str) else "padding" if form in (None, True) else "none"
        return Attention(mask, dtype or torch.float32)
    if length is None:
        raise ValueError("model= chooses the form of a packed batch, so it needs pack=. For padded rows, leave it out.")
    config, model_class = _config_and_class(model, causal)
    if form is not None:
        raise ValueError("model= chooses the mask of a packed batch. Pass either it or return_attention_mask=.")
    own_dtype = getattr(model, "dtype", None) or getattr(config, "dtype", None)
    dtype = dtype or (own_dtype if isinstance(own_dtype, torch.dtype) else torch.float32)
    return _probe(config, model_class, length, causal)._replace(dtype=dtype)


def _config_and_class(model: Any, causal: bool) -> tuple[Any, Any]:
    transformers = require("transformers", "hf")
    if isinstance(model, transformers.PreTrainedConfig):
        kinds = [transformers.MODEL_FOR_MASKED_LM_MAPPING] * (not causal) + [transformers.MODEL_FOR_CAUSAL_LM_MAPPING]
        found = next((kind[type(model)] for kind in kinds if type(model) in kind), None)
        is_for_text = found is not None and found.config_class is not type(model)  # of a model that also sees images
        return model.get_text_config() if is_for_text else model, found
    for part in model.modules() if isinstance(model, nn.Module) else []:  # it may be wrapped, as by PEFT or DDP
        if isinstance(part, transformers.PreTrainedModel):
            return part.config, next(kind for kind in type(part).__mro__ if not kind.__module__.startswith("torch."))
    raise TypeError(
        f"model= takes a model of transformers or its config, not {type(model).__name__}. For another model, leave it "
        f"out. {_BY_HAND}"
    )


def _probe(config: Any, model_class: Any, length: int, causal: bool) -> Attention:
    name = getattr(model_class, "__name__", type(config).__name__)
    if model_class is None:
        raise ValueError(f"transformers has no language model for a {name}. Pass the model itself. {_BY_HAND}")
    asked = config._attn_implementation  # which has no public name. None if no model has been made of the config
    with _quietly():
        try:
            model = tiny_model(config, model_class, length)
        except Exception as error:  # a model's own code can raise anything
            raise ValueError(
                f"A tiny {name} did not run ({error!r:.200}), so we cannot tell which packed batch is right for it. "
                f"Leave out pack=. {_BY_HAND}"
            ) from error
        for tiny_form, form in _forms(model.config.get_text_config(), config.get_text_config(), asked, causal):
            kinds = [asked] if asked in ("eager", "sdpa") else ["eager", "sdpa"] * ("flash" not in (asked or ""))
            if all(_is_right(model, kind, tiny_form, causal) for kind in kinds + [_FLASH] * form.with_lengths):
                return form
    raise ValueError(
        f"No form of a packed batch is right for {name}{f' with {asked} attention' if asked else ''}: its documents "
        "would see each other, as they do through recurrent layers, or get other positions. Leave out pack=, and "
        "use a tp.TokenBudgetSampler to save padding."
    )


def _forms(tiny: Any, real: Any, asked: str | None, causal: bool) -> Iterator[tuple[Attention, Attention]]:
    """From the cheapest on, each for the tiny model and for the real one."""
    forms = [Attention("none", without_cache=causal, with_lengths=True)] * (asked is None or "flash" in asked)
    if "flash" not in (asked or ""):
        forms += [Attention("none", without_cache=True)]
    if asked in (None, "eager", "sdpa"):
        forms += [Attention("additive")] + [Attention("additive", window=1)] * (not causal)

    def fitted(form: Attention, config: Any, after_pad: bool) -> Attention:
        first = (getattr(config, "pad_token_id", None) or 0) + 1 if after_pad else 0
        return form._replace(first_position=first, window=form.window and (getattr(config, "sliding_window", 0) or 0))

    for form in forms:
        for after_pad in [False, True]:
            yield fitted(form, tiny, after_pad), fitted(form, real, after_pad)


def _is_right(model: Any, kind: str, form: Attention, causal: bool) -> bool:
    with suppress(ValueError):  # the model has no SDPA, so it stays eager
        model.set_attn_implementation(kind)
    rows, width = _documents(model), max(map(sum, _SIZES))

    def padded(rows: list[list[Tensor]], value: int) -> Tensor:
        return torch.stack([nn.functional.pad(row, [0, width - len(row)], value=value) for row in map(torch.cat, rows)])

    batch = {
        "input_ids": padded(rows, getattr(model.config.get_text_config(), "pad_token_id", None) or 0),
        "attention_mask": padded([[torch.ones_like(ids) for ids in row] for row in rows], 0).bool(),
        "position_ids": padded([[torch.arange(len(ids)) for ids in row] for row in rows], 0),
    }
    real = batch["attention_mask"]
    try:
        together = _outputs(model, with_attention(batch, form, causal))[real].split([*chain(*_SIZES)])
        for ids, packed in reversed([*zip(chain(*rows), together, strict=True)]):
            alone = _outputs(model, {"input_ids": ids[None]})[0]
            if not (packed - alone).abs().max() < 2e-4 * alone.std():
                return False
    except Exception:  # the model does not take this form
        return False
    return kind != _FLASH or _uses_stand_in(model)


def _documents(model: Any) -> list[list[Tensor]]:
    """The first has the mask token, since ESM scales a row by how many of those it holds."""
    random, mask_id = torch.Generator().manual_seed(0), getattr(model.config, "mask_token_id", None)
    rows = [[torch.randint(FIRST_WORD, WORDS, [size], generator=random) for size in sizes] for sizes in _SIZES]
    rows[0][0][3] = mask_id or FIRST_WORD
    return rows


def _outputs(model: Any, batch: dict[str, Any]) -> Tensor:
    return model(**batch, return_dict=True)[0]


def _attend_within_lengths(module: Any, query: Tensor, key: Tensor, value: Tensor, mask: Any, **options: Any) -> Any:
    """What FlashAttention computes for a batch of several rows. It learns of documents only from their lengths."""
    module.used_stand_in = True
    rows, _, width, _ = query.shape
    bounds = options.get("cu_seq_lens_q")
    places = torch.arange(rows * width).view(rows, 1, width)
    documents = places // width if bounds is None else torch.searchsorted(bounds.long(), places, right=True)
    allowed = documents[..., :, None] == documents[..., None, :]
    allowed = allowed.tril() if getattr(module, "is_causal", True) else allowed
    output = nn.functional.scaled_dot_product_attention(query, key, value, allowed, enable_gqa=True)
    return output.transpose(1, 2).contiguous(), None


def _uses_stand_in(model: nn.Module) -> bool:
    """An older model has FlashAttention code of its own, which takes no lengths."""
    return any(hasattr(part, "used_stand_in") for part in model.modules())


@contextmanager
def _quietly() -> Iterator[None]:
    """On the CPU, and with no trace in the logs or in torch's random numbers."""
    transformers = require("transformers", "hf")
    transformers.AttentionInterface.register(_FLASH, _attend_within_lengths)
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    try:
        with torch.random.fork_rng(devices=[]), torch.no_grad(), torch.device("cpu"), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            torch.default_generator.manual_seed(0)
            with torch.autocast("cpu", enabled=False):
                yield
    finally:
        transformers.logging.set_verbosity(verbosity)
