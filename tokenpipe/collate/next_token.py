"""What the objectives that predict the next token share: padding or packing their documents."""

import warnings
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tokenpipe.collate.base import Collator
from tokenpipe.collate.repeats import has_repeats, without_repeats
from tokenpipe.core.checks import check_choice
from tokenpipe.core.marks import is_window
from tokenpipe.core.ragged import Ragged
from tokenpipe.layout import packing
from tokenpipe.layout.batch import Matrices, Matrix, Rows, input_ids, padded_ids
from tokenpipe.layout.layout import Layout, with_overrides
from tokenpipe.layout.options import overrides
from tokenpipe.layout.padding import pad
from tokenpipe.layout.rows import rows_like
from tokenpipe.layout.template import Template, around, closing_of
from tokenpipe.tokenizers.base import Tokenizer
from tokenpipe.tokenizers.device import CPU


class Documents(NamedTuple):
    inputs: Ragged
    answers: Ragged  # what goes under the collator's `key`
    layout: Layout


class NextToken(Collator):
    """With `pack`, a long document is split and not cut, unless the collator itself is given a `truncation`."""

    _warned_of_windows = False

    def __init__(self, tokenizer: Tokenizer, key: str, pack: str | None, **options: Any) -> None:
        self.key, self.pack = key, pack
        super().__init__(tokenizer, **options)
        if pack is not None:
            check_choice("pack", pack, ["concat", "best_fit"])
            packed_length(self._layout())
            if self.keep:
                raise ValueError("A packed row holds many documents, so keep= has no one row to take a field from.")

    def _documents(self, rows: list[str], pairs: list[str] | None, device: torch.device) -> Documents:
        raise NotImplementedError

    @staticmethod
    def _templates(layout: Layout) -> tuple[Template, Template] | None:
        """Those of a single text's inputs and answers, if a padded batch is nothing but these."""
        raise NotImplementedError

    def _template(self, layout: Layout, paired: bool) -> Template:
        """The special tokens that this objective puts around a document."""
        raise NotImplementedError

    def _read_bare(self, rows: list[str], pairs: list[str] | None, device: torch.device) -> Rows:
        """The rows without the tokens that `_template` is going to add."""
        firsts, seconds = self._unzip(rows, pairs)
        encoder = self.tokenizer.row_encoder
        encoded = encoder.read(firsts, seconds, self._overrides(), device, True)
        if not torch.jit.is_scripting():
            encoder.misreadings.check_ends(firsts if seconds is None else seconds)
        if encoder.may_hold_special(firsts, seconds):
            template = self._template(encoded.layout, seconds is not None)
            if not torch.jit.is_scripting():  # noqa: SIM102
                if seconds is None and closing_of(template):
                    self._warn_of_windows(firsts)
            return without_repeats(encoded, template)
        return encoded

    def _warn_of_windows(self, rows: Any) -> None:
        if not (self._warned_of_windows or isinstance(rows, Ragged)) and any(map(is_window, rows)):
            warnings.warn(
                f"{type(self).__name__} takes each window of a TokenDataset(length=) for a whole document. So a model "
                "learns a false end of text after each window, and none where a document really ends. Use "
                "tp.ContiguousBatches(tp.TokenDataset(folder), batch_size, length, separator=tok.eos_id) instead.",
                stacklevel=2,
            )
            self._warned_of_windows = True

    def _truncation(self) -> str | None:
        return self.truncation if self.pack is None or self.truncation is not None else "none"

    def _padded(self, documents: Documents) -> dict[str, Tensor]:
        inputs, answers, layout = documents
        batch = padded_ids(inputs, layout)
        batch[self.key] = pad(answers, layout.options, self.ignore_index, torch.int64)[0]
        return batch

    def _packed(self, documents: Documents) -> dict[str, Tensor]:
        inputs, answers, layout = documents
        length = packed_length(layout)
        sources, ranks, offsets = (
            packing.concatenate(inputs, length) if self.pack == "concat" else packing.best_fit(inputs, length)
        )
        layout = with_overrides(layout, overrides(padding="max_length", padding_side="right", truncation="right"))
        packed_inputs = rows_like(inputs, inputs.values[sources], offsets)
        batch = self._padded(Documents(packed_inputs, rows_like(inputs, answers.values[sources], offsets), layout))
        batch["position_ids"] = pad(rows_like(inputs, ranks, offsets), layout.options, 0, torch.int64)[0]
        return batch

    def _finished(self, batch: dict[str, Tensor], layout: Layout) -> dict[str, Tensor]:
        """The last change to padded or packed rows."""
        return batch

    def _with_mask(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        """The batch with its mask in the form that was asked for. That can be large, so a stream asks for it last."""
        return batch

    def _batch(self, documents: Documents) -> dict[str, Tensor]:
        batch = self._padded(documents) if self.pack is None else self._packed(documents)
        return self._finished(batch, documents.layout)

    def _collate(self, rows: list[str], pairs: list[str] | None, device: torch.device) -> dict[str, Tensor]:
        if not torch.jit.is_scripting():  # noqa: SIM102
            if self.pack is None and pairs is None and type(rows) is list and device is CPU:
                encoder = self.tokenizer.row_encoder
                settings = self._templates, self.key, self.ignore_index
                batch = encoder.fused(self._overrides(), _matrices, *settings)(rows)
                if batch is not None and not (encoder.parses_special and has_repeats(batch, encoder.layout.special)):
                    encoder.misreadings.check_ends(rows)
                    return batch
        return self._with_mask(self._batch(self._documents(rows, pairs, device)))


def _matrices(layout: Layout, templates_of: Any, key: str, ignore_index: int) -> Matrices | None:
    templates = templates_of(layout)
    if templates is None:
        return None
    return Matrices(
        layout.options, [input_ids(layout, templates[0]), Matrix(key, templates[1], ignore_index, torch.int64)]
    )


def packed_length(layout: Layout) -> int:
    length = layout.options.max_length
    if length is None:
        raise ValueError("pack= needs a max_length: the length of the rows to fill.")
    return length


def shifted(opening: list[int], closing: int) -> tuple[Template, Template]:
    """For inputs, and for the token that follows each. A row that is cut ends with its true next token."""
    return around(opening, opening[:0], False, False), around(opening[1:], [closing], False, False)
