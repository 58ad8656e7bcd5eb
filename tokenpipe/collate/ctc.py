"""Connectionist temporal classification: learn to turn a noisy text into its clean form."""

import math
from collections.abc import Collection, Mapping
from typing import Any, Optional

import torch
from torch import Tensor

from tokenpipe.collate.base import Collator
from tokenpipe.core.checks import check_count
from tokenpipe.core.indexing import fails, first_set
from tokenpipe.core.utf8 import row_of
from tokenpipe.layout.batch import assemble, padded_ids, plain_rows
from tokenpipe.layout.draws import DrawingModule, uniform_for_rank
from tokenpipe.layout.layout import need, with_overrides
from tokenpipe.layout.options import CallOptions, overrides
from tokenpipe.layout.padding import pad
from tokenpipe.tables import token_kinds
from tokenpipe.tokenizers.base import Tokenizer


class CTC(Collator, DrawingModule):
    """Collates (noisy, clean) pairs for `F.ctc_loss(blank=tokenizer.blank_id)`.

    `spaces` blanks go around each noisy token, so that the clean text has room to be longer: by default as many as
    the tokenizer adds, or else 2. With `{spaces: weight}` each batch draws one, and in `eval()` takes the heaviest.
    Each rank makes its own draws; `rank` replaces that of torch.distributed.

    >>> import tokenpipe as tp
    >>> batch = CTC(tp.CharTokenizer.fit(["ab"]), spaces=1)([("a", "ab")])
    >>> batch["input_ids"].tolist(), batch["targets"].tolist()
    ([[2, 6, 4, 6, 3]], [[4, 5]])
    """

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
        spaces = (self._layout().options.spaces or 2) if spaces is None else spaces
        need(tokenizer.blank_id, "blank", "CTC")
        choices = spaces if isinstance(spaces, Collection) else [spaces]
        weights = choices if isinstance(choices, Mapping) else dict.fromkeys(choices, 1.0)
        if not (all(0 <= weight < math.inf for weight in weights.values()) and any(weights.values())):
            raise ValueError(f"The weights of spaces must be finite, none negative and not all zero: {spaces!r}")
        self.spaces = [check_count("spaces", choice, 0) for choice in weights]
        self.weights = list(map(float, weights.values()))

    def _collate(self, rows: list[str], pairs: Optional[list[str]], device: torch.device) -> dict[str, Tensor]:
        firsts, seconds = self._both(rows, pairs)
        encoder = self.tokenizer.row_encoder
        noisy, clean, layout, _, _ = encoder.read(firsts, seconds, self._overrides(), device, True)
        assert clean is not None
        layout = with_overrides(layout, overrides(spaces=self._draw_spaces()))
        inputs = assemble(plain_rows(noisy, None, layout))
        most = layout.options.max_batch_tokens
        whole = CallOptions(None, "longest", None, "right", "none", torch.int64, most)
        targets, real = pad(clean, whole, self.ignore_index, torch.int64)

        unknown = layout.special.unk
        special = encoder.token_kinds(clean)[0][clean.values.long()] == token_kinds.SPECIAL
        special = special & (clean.values != (-1 if unknown is None else unknown))
        if fails(special, "A clean text has a special token."):
            raise ValueError(f"Row {row_of(first_set(special), clean.offsets)} has a special token in its clean text.")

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

    def _needs_pairs(self) -> bool:
        return True

    def _draw_spaces(self) -> int:
        if not self.training or len(self.spaces) == 1:
            return self.spaces[self.weights.index(max(self.weights))]
        # As `torch.multinomial` draws: each choice waits an exponential time at its own rate, and the first wins.
        weights = torch.tensor(self.weights, device="cpu")
        uniform = uniform_for_rank((-torch.empty_like(weights).exponential_()).exp(), self.drawing_rank())
        return self.spaces[int((weights / (-uniform.log()).clamp(min=1e-30)).argmax())]
