"""The audio of a batch, as the tokenizer's option `audio` says that its model takes it."""

from typing import Any

import torch
from torch import Tensor

from tokenpipe.collate.collator import Collator
from tokenpipe.core.errors import row_error
from tokenpipe.inputs.columns import Columns
from tokenpipe.inputs.signals import check_rates, pad_signals, read_signals


def audio_batch(collator: Collator, columns: Columns, rows: list[Any], audio: dict[str, Any]) -> dict[str, Tensor]:
    """Only the collator's own options count here: the tokenizer's are in tokens."""
    if "sampling_rate" in columns.names:
        check_rates(columns.field("sampling_rate", "field"), audio.get("sampling_rate"))
    signals, most = read_signals(rows, audio.get("sampling_rate")), collator.max_length
    is_waveform, size = signals[0].dim() == 1, audio.get("feature_size")
    if is_waveform and size is not None and size > 1:
        raise ValueError("This model takes features, not waveforms. Pass each row through its feature extractor first.")
    if not is_waveform and size == 1:
        raise ValueError(
            f"This model takes waveforms of one channel, but row 0 has the shape {tuple(signals[0].shape)}. Take the "
            "mean of the channels."
        )
    if not is_waveform and signals[0].size(-1) != size and all(each.size(-2) == size for each in signals):
        # Whisper's features have time last, and are all as long as the model needs. Its extractor gives a batch of one.
        features = torch.cat([each.reshape(-1, *each.shape[-2:]) for each in signals])
        return {"input_features": features, "input_lengths": torch.full([len(signals)], features.size(2), device="cpu")}
    for number, signal in enumerate(signals):
        if most is not None and len(signal) > most and collator.truncation != "none":
            if collator.truncation in ("error", None):
                raise row_error(number, f" has {len(signal)} samples or frames, over max_length={most}.")
            signals[number] = signal[-most:] if collator.truncation == "left" else signal[:most]
    if is_waveform and audio.get("do_normalize"):  # before padding, so that a clip is the same in every batch
        signals = [torch.nn.functional.layer_norm(signal, signal.shape, eps=1e-7) for signal in signals]
    width = max(*map(len, signals), most if most and collator.padding == "max_length" else 0)
    padded, lengths = pad_signals(signals, width + -width % (collator.pad_to_multiple_of or 1))
    batch = {"input_values" if is_waveform else "input_features": padded}
    if audio.get("return_attention_mask", True):
        batch["attention_mask"] = torch.arange(padded.size(1), device="cpu") < lengths[:, None]
    return batch | {"input_lengths": lengths}
