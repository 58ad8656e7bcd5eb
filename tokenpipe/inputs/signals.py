"""Waveforms and features: arrays whose first dimension is time."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from tokenpipe.core.errors import row_error


def is_signal(row: Any) -> bool:
    """Floats, or a matrix. A flat row of integers is ids."""
    if isinstance(row, Tensor):
        return row.dim() > 1 or (row.dim() == 1 and row.is_floating_point())
    if isinstance(row, np.ndarray):
        return row.ndim > 1 or (row.ndim == 1 and row.dtype.kind == "f")
    if isinstance(row, Mapping):  # a row of an audio column of `datasets`
        return "array" in row
    return isinstance(row, list) and len(row) > 0 and (isinstance(row[0], float | np.floating) or is_signal(row[0]))


def check_rates(rates: Sequence[Any], wanted: int | None) -> None:
    """`rates` has each row's, or None. Where the model's is not known, all must be the same."""
    for number, rate in enumerate(rates):
        wanted = wanted or rate
        if rate is not None and rate != wanted:
            raise row_error(
                number,
                f" has the sampling rate {rate}, and {wanted} is needed. Resample the audio, for example with "
                f'dataset.cast_column("audio", datasets.Audio(sampling_rate={wanted})).',
            )


def read_signals(rows: Sequence[Any], rate: int | None = None) -> list[Tensor]:
    check_rates([row.get("sampling_rate") if isinstance(row, Mapping) else None for row in rows], rate)
    signals = [_tensor(row, number) for number, row in enumerate(rows)]
    if all(signal.dim() == 2 and len(signal) == 1 for signal in signals):  # mono, as torchaudio loads it
        signals = [signal[0] for signal in signals]
    for number, signal in enumerate(signals):
        if signal.shape[1:] != signals[0].shape[1:]:
            raise ValueError(
                f"Row {number} has the shape {tuple(signal.shape)}, and row 0 has {tuple(signals[0].shape)}. Only the "
                "first dimension may differ: give waveforms as (samples,), and features as (frames, features)."
            )
    return signals


def pad_signals(signals: list[Tensor], width: int = 0) -> tuple[Tensor, Tensor]:
    """The signals with zeros after them, at least to `width`; and their lengths."""
    filler = signals[0].new_zeros(width, *signals[0].shape[1:])
    return pad_sequence([*signals, filler], batch_first=True)[:-1], torch.tensor(list(map(len, signals)), device="cpu")


def _tensor(row: Any, number: int) -> Tensor:
    if not is_signal(row):
        raise TypeError(f"Row {number} is not a waveform or features of floats, as row 0 is: {row!r:.60}")
    row = row["array"] if isinstance(row, Mapping) else row
    signal = row if isinstance(row, Tensor) else torch.from_numpy(np.array(row))
    return signal.float() if signal.dtype == torch.float64 else signal  # audio files are read as float64
