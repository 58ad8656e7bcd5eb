"""Connectionist temporal classification: learn the transcript of speech, or the clean form of a noisy text."""

import math
from collections.abc import Collection, Mapping
from typing import Any

import torch
from torch import Tensor

from tokenpipe.collate.audio import audio_batch
from tokenpipe.collate.collator import Collator, check_tokenizer
from tokenpipe.core.checks import check_count
from tokenpipe.core.errors import refuse_row
from tokenpipe.core.indexing import extend, fails, first_set, marks, offsets_of
from tokenpipe.core.ragged import Ragged
from tokenpipe.core.utf8 import row_of
from tokenpipe.inputs.columns import Columns
from tokenpipe.inputs.kinds import IDS, SIGNALS, TEXTS
from tokenpipe.inputs.signals import is_signal, pad_signals, read_signals
from tokenpipe.layout.batch import Rows, assemble, finished, plain_rows
from tokenpipe.layout.draws import uniform_for_rank
from tokenpipe.layout.layout import Layout, need, with_overrides
from tokenpipe.layout.options import CallOptions, Overrides, refuse_windows
from tokenpipe.tables import token_kinds
from tokenpipe.tokenizers.base import Tokenizer


class CTC(Collator):
    """Collates (noisy, clean) pairs, (audio, transcript) pairs or transcripts alone, for `F.ctc_loss`.

    Audio is a waveform or a matrix of features, with time first. It is padded with zeros, and normalized and masked as
    the tokenizer's `audio` says. Audio in a field that `keep` names is only padded, and gets `NAME_lengths`.

    `spaces` blanks go around each noisy token, so that the clean text has room to be longer: by default as many as
    the tokenizer adds, or else 2. With `{spaces: weight}` each batch draws one, and in `eval()` takes the heaviest.
    Each rank makes its own draws; `rank` replaces that of torch.distributed.

    >>> import tokenpipe as tp
    >>> batch = CTC(tp.CharTokenizer.fit(["ab"]), spaces=1)([("a", "ab")])
    >>> batch["input_ids"].tolist(), batch["targets"].tolist()
    ([[2, 6, 4, 6, 3]], [[4, 5]])
    """

    packs = makes_windows = False
    needs_pairs = True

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
        super().__init__(check_tokenizer(self, tokenizer), padding_side="right", **options)
        self.set_rank(rank)
        self._spaces_were_given = bool(spaces)
        spaces = (self.layout().options.spaces or 2) if spaces is None else spaces
        need(tokenizer.blank_id, "blank", "CTC")
        choices = spaces if isinstance(spaces, Collection) else [spaces]
        weights = choices if isinstance(choices, Mapping) else dict.fromkeys(choices, 1.0)
        if not (all(0 <= weight < math.inf for weight in weights.values()) and any(weights.values())):
            raise ValueError(f"The weights of spaces must be finite, none negative and not all zero: {spaces!r}")
        self.spaces = [check_count("spaces", choice, 0) for choice in weights]
        self.weights = list(map(float, weights.values()))

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({"_spaces_were_given": False} | state)  # which the first release lacked

    def examples(self, columns: Columns) -> dict[str, Rows]:
        firsts, seconds = columns.texts(self.text_field(columns))
        if seconds is not None and (firsts.kind, seconds.kind) == (IDS, TEXTS) and self.tokenizer.audio:
            raise TypeError("A waveform must be floats, not integers. For 16-bit audio, pass samples / 32768.")
        if seconds is None or firsts.kind != SIGNALS:
            return self.objective(self.read_field(columns, firsts, seconds))
        if len(firsts) != len(seconds):
            raise ValueError(f"There are {len(firsts)} rows of audio, but {len(seconds)} transcripts.")
        examples = self._of_transcripts(self.read(seconds, None, Overrides(truncation="none")))
        examples["targets"].per_row.update(audio_batch(self, columns, firsts.rows, self.tokenizer.audio or {}))
        return examples

    def objective(self, rows: Rows) -> dict[str, Rows]:
        noisy, clean = rows.first, rows.second
        refuse_windows(rows.layout.options)
        if clean is None:
            if len(noisy) > 0:
                if self.max_length is not None or self.pad_to_multiple_of is not None or self.padding is not None:
                    raise ValueError(
                        "CTC's max_length and padding are for its inputs, and these are transcripts alone."
                    )
                return self._of_transcripts(rows)
            clean = noisy
        layout = with_overrides(rows.layout, Overrides(spaces=self._draw_spaces()))
        ids, targets = assemble(plain_rows(noisy, None, layout)), self._targets(clean, layout)

        # Two equal tokens in a row need a blank between them.
        repeats = (clean.values == extend(clean.values, 1, 0)[:-1]) & ~marks(clean.offsets, clean.values.size(0) + 1)[
            :-1
        ]
        before = offsets_of(repeats)[clean.offsets]
        needed = clean.lengths() + before[1:] - before[:-1]
        short = ids.lengths().to(needed.device) < needed
        if fails(short, "A target is too long to be aligned with its input."):
            row = first_set(short)
            refuse_row(
                row,
                f" cannot be aligned: its target needs {int(needed[row])} positions, and its input has "
                f"{int(ids.lengths()[row])}. Raise spaces (it was {layout.options.spaces}) or max_length, "
                "or drop the row.",
            )
        targets.per_row["input_lengths"] = ids.lengths()
        return {"input_ids": plain_rows(ids, None, finished(layout)), "targets": targets}

    def _of_transcripts(self, rows: Rows) -> dict[str, Rows]:
        if self._spaces_were_given or self.dtype is not None:
            raise TypeError(
                "Each row must be a pair of texts, as spaces= or dtype= was given. For speech, leave those out."
            )
        targets = self._targets(rows.first, rows.layout)
        return {"labels": targets, "targets": targets}  # for transformers' models, and for F.ctc_loss

    def _targets(self, clean: Ragged, layout: Layout) -> Rows:
        kinds, unk = self.tokenizer.row_encoder.token_kinds(clean)[0], layout.special.unk
        special = (kinds[clean.values.long()] == token_kinds.SPECIAL) & (clean.values != (-1 if unk is None else unk))
        if fails(special, "A clean text has a special token."):
            refuse_row(row_of(first_set(special), clean.offsets), " has a special token in its clean text.")
        whole = CallOptions(None, "longest", None, "right", "none", torch.int64, layout.options.max_batch_tokens, False)
        rows = plain_rows(clean, None, Layout(whole, layout.templates, layout.special, layout.vocab_size))
        rows.per_row["target_lengths"] = clean.lengths()
        return rows

    def _kept(self, name: str, values: list[Any], batch: dict[str, Tensor]) -> dict[str, Any]:
        if "input_ids" in batch or not is_signal(values[0]):
            return super()._kept(name, values, batch)
        signals = read_signals(values, (self.tokenizer.audio or {}).get("sampling_rate"))
        return dict(zip([name, f"{name}_lengths"], pad_signals(signals), strict=True))

    def _draw_spaces(self) -> int:
        if not self.training or len(self.spaces) == 1:
            return self.spaces[self.weights.index(max(self.weights))]
        # As `torch.multinomial` draws: each choice waits an exponential time at its own rate, and the first wins.
        weights = torch.tensor(self.weights, device="cpu")
        uniform = uniform_for_rank((-torch.empty_like(weights).exponential_()).exp(), self.drawing_rank())
        return self.spaces[int((weights / (-uniform.log()).clamp(min=1e-30)).argmax())]
