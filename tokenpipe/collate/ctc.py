"""Connectionist temporal classification: learn the transcript of speech, or the clean form of a noisy text."""

import math
from collections.abc import Collection, Mapping
from typing import Any, Optional

import torch
from torch import Tensor

from tokenpipe.collate.base import Collator
from tokenpipe.collate.fields import column, with_kept
from tokenpipe.collate.signals import is_signal, pad_signals, read_signals
from tokenpipe.core.checks import check_count
from tokenpipe.core.indexing import fails, first_set
from tokenpipe.core.ragged import Ragged
from tokenpipe.core.utf8 import row_of
from tokenpipe.layout.batch import assemble, padded_ids, plain_rows
from tokenpipe.layout.draws import DrawingModule, uniform_for_rank
from tokenpipe.layout.layout import Layout, need, with_overrides
from tokenpipe.layout.options import CallOptions, overrides
from tokenpipe.layout.padding import pad
from tokenpipe.tables import token_kinds
from tokenpipe.tokenizers.base import Tokenizer
from tokenpipe.tokenizers.device import deliver
from tokenpipe.tokenizers.rows import as_rows


class CTC(Collator, DrawingModule):
    """Collates (noisy, clean) pairs, (audio, transcript) pairs or transcripts alone, for `F.ctc_loss`.

    Audio is a waveform or a matrix of features, with time first, and is padded with zeros.

    `spaces` blanks go around each noisy token, so that the clean text has room to be longer: by default as many as
    the tokenizer adds, or else 2. With `{spaces: weight}` each batch draws one, and in `eval()` takes the heaviest.
    Each rank makes its own draws; `rank` replaces that of torch.distributed.

    >>> import tokenpipe as tp
    >>> batch = CTC(tp.CharTokenizer.fit(["ab"]), spaces=1)([("a", "ab")])
    >>> batch["input_ids"].tolist(), batch["targets"].tolist()
    ([[2, 6, 4, 6, 3]], [[4, 5]])
    """

    _spaces_were_given = False  # for collators that were pickled without it

    def __init__(
        self,
        tokenizer: Tokenizer,
        spaces: int | Mapping[int, float] | Collection[int] | None = None,
        *,
        rank: int | None = None,
        **options: Any,
    ) -> None:
        if options.pop("padding_side", None) not in ("right", None):
            raise ValueError("F.ctc_loss reads each row from its start, so CTC pads on the right.")
        # To cut an input but not its target would teach a model to make text up.
        if options.get("truncation") is None:
            options["truncation"] = "error"
        super().__init__(tokenizer, padding_side="right", **options)
        self.set_rank(rank)
        self._spaces_were_given = bool(spaces)
        spaces = (self._layout().options.spaces or 2) if spaces is None else spaces
        need(tokenizer.blank_id, "blank", "CTC")
        choices = spaces if isinstance(spaces, Collection) else [spaces]
        weights = choices if isinstance(choices, Mapping) else dict.fromkeys(choices, 1.0)
        if not (all(0 <= weight < math.inf for weight in weights.values()) and any(weights.values())):
            raise ValueError(f"The weights of spaces must be finite, none negative and not all zero: {spaces!r}")
        self.spaces = [check_count("spaces", choice, 0) for choice in weights]
        self.weights = list(map(float, weights.values()))

    def forward(self, rows: list[str], pairs: Optional[list[str]] = None) -> dict[str, Tensor]:
        """The batch of these rows. Audio in a field that `keep` names is padded too, and gets `NAME_lengths`."""
        device = self.tokenizer.output_device()
        if not torch.jit.is_scripting():
            rows = as_rows(rows)
            return self._with_kept(self._collate(rows, pairs, device), rows, device)
        return deliver(self._collate(rows, pairs, device), device)

    def _with_kept(self, batch: dict[str, Tensor], rows: Any, device: torch.device) -> dict[str, Tensor]:
        others = list(self.keep)
        if "input_ids" not in batch and not isinstance(rows, Ragged):
            for name in self.keep:
                if name not in batch and is_signal((values := column(rows, name, "keep"))[0]):
                    batch[name], batch[f"{name}_lengths"] = pad_signals(read_signals(values))
                    others.remove(name)
        return with_kept(deliver(batch, device), rows, others, device)

    def _collate(self, rows: list[str], pairs: Optional[list[str]], device: torch.device) -> dict[str, Tensor]:
        firsts, seconds = self._unzip(rows, pairs)
        if seconds is None:
            if len(firsts) == 0:
                return self._of_texts(firsts, firsts, device)
            if self.max_length is not None or self.pad_to_multiple_of is not None or self.padding is not None:
                raise ValueError(
                    "CTC's max_length and padding are for its inputs, and these rows are transcripts alone."
                )
            return self._of_transcripts(firsts, device)
        if not torch.jit.is_scripting():  # noqa: SIM102
            if not isinstance(firsts, Ragged) and len(firsts) > 0 and is_signal(firsts[0]):
                if len(firsts) != len(seconds):
                    raise ValueError(f"There are {len(firsts)} rows of audio, but {len(seconds)} transcripts.")
                return self._of_audio(firsts) | self._of_transcripts(seconds, device)
        return self._of_texts(firsts, seconds, device)

    def _of_transcripts(self, texts: list[str], device: torch.device) -> dict[str, Tensor]:
        if self._spaces_were_given or self.dtype is not None:
            raise TypeError(
                "Each row must be a pair of texts, as spaces= or dtype= was given. For speech, leave those out."
            )
        rows = self.tokenizer.row_encoder.read(texts, None, overrides(truncation="none"), device, True)
        targets = self._targets(rows.first, rows.layout)[0]
        # F.ctc_loss calls them targets, and transformers' models call them labels.
        return {"labels": targets.clone(), "targets": targets, "target_lengths": rows.first.lengths()}

    def _of_audio(self, rows: list[Any]) -> dict[str, Tensor]:
        """Only the collator's own options count here: the tokenizer's are in tokens."""
        signals, most = read_signals(rows), self.max_length
        for number, signal in enumerate(signals):
            if most is not None and len(signal) > most and self.truncation != "none":
                if self.truncation == "error":
                    raise ValueError(f"Row {number} has {len(signal)} samples or frames, over max_length={most}.")
                signals[number] = signal[-most:] if self.truncation == "left" else signal[:most]
        width = max(*map(len, signals), most if most and self.padding == "max_length" else 0)
        padded, lengths = pad_signals(signals, width + -width % (self.pad_to_multiple_of or 1))
        return {
            "input_values" if padded.dim() == 2 else "input_features": padded,
            "attention_mask": torch.arange(padded.size(1), device="cpu") < lengths[:, None],
            "input_lengths": lengths,
        }

    def _of_texts(self, firsts: list[str], seconds: list[str], device: torch.device) -> dict[str, Tensor]:
        encoder = self.tokenizer.row_encoder
        noisy, clean, layout, _, _ = encoder.read(firsts, seconds, self._overrides(), device, True)
        assert clean is not None
        layout = with_overrides(layout, overrides(spaces=self._draw_spaces()))
        inputs = assemble(plain_rows(noisy, None, layout))
        targets, real = self._targets(clean, layout)

        # Two equal tokens in a row need a blank between them.
        needed = clean.lengths() + ((targets[:, 1:] == targets[:, :-1]) & real[:, 1:]).sum(1)
        short = inputs.lengths().to(needed.device) < needed
        if fails(short, "A target is too long to be aligned with its input."):
            row = first_set(short)
            raise ValueError(
                f"Row {row} cannot be aligned: its target needs {int(needed[row])} positions, and its input has "
                f"{int(inputs.lengths()[row])}. Raise spaces (it was {layout.options.spaces}) or max_length, or drop "
                "the row."
            )
        batch = padded_ids(inputs, layout)
        batch.update({"targets": targets, "input_lengths": inputs.lengths(), "target_lengths": clean.lengths()})
        return batch

    def _targets(self, clean: Ragged, layout: Layout) -> tuple[Tensor, Tensor]:
        most = layout.options.max_batch_tokens
        whole = CallOptions(None, "longest", None, "right", "none", torch.int64, most)
        targets, real = pad(clean, whole, self.ignore_index, torch.int64)

        unknown = layout.special.unk
        special = self.tokenizer.row_encoder.token_kinds(clean)[0][clean.values.long()] == token_kinds.SPECIAL
        special = special & (clean.values != (-1 if unknown is None else unknown))
        if fails(special, "A clean text has a special token."):
            raise ValueError(f"Row {row_of(first_set(special), clean.offsets)} has a special token in its clean text.")
        return targets, real

    def _needs_pairs(self) -> bool:
        return True

    def _draw_spaces(self) -> int:
        if not self.training or len(self.spaces) == 1:
            return self.spaces[self.weights.index(max(self.weights))]
        # As `torch.multinomial` draws: each choice waits an exponential time at its own rate, and the first wins.
        weights = torch.tensor(self.weights, device="cpu")
        uniform = uniform_for_rank((-torch.empty_like(weights).exponential_()).exp(), self.drawing_rank())
        return self.spaces[int((weights / (-uniform.log()).clamp(min=1e-30)).argmax())]
