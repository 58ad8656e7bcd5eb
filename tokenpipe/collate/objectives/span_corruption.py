"""T5's objective: hide spans of a text behind sentinels, and learn to write them out."""

import math
from collections.abc import Iterable
from itertools import count, takewhile
from numbers import Real
from typing import Any

import torch
from torch import Tensor

from tokenpipe.collate.collator import Collator
from tokenpipe.core.errors import refuse_row
from tokenpipe.core.indexing import fails, first_set, marks
from tokenpipe.core.ragged import Ragged
from tokenpipe.core.utf8 import row_of
from tokenpipe.layout.batch import Rows, finished, plain_rows
from tokenpipe.layout.layout import closing_id, template_of, with_overrides
from tokenpipe.layout.options import Overrides
from tokenpipe.layout.ragged_ops import copied, drop_negative
from tokenpipe.layout.spans import corrupt
from tokenpipe.layout.template import adding, around, wrap
from tokenpipe.tokenizers.base import Tokenizer


class SpanCorruption(Collator):
    """Hides `noise_density` of each row's tokens, in spans of `mean_span` tokens on average, each behind a sentinel.

    `labels` hold each sentinel followed by its span, and then the closing token. The `sentinels` are `<extra_id_0>`
    and on, unless given. `max_length` cuts a text before its spans are chosen. In `eval()`, a row's spans are fixed.
    In training each rank draws its own; `rank` replaces that of torch.distributed.

    >>> import tokenpipe as tp
    >>> tok = tp.WordTokenizer(["<pad>", "</s>", "<extra_id_0>", "a"])
    >>> tok.decode(SpanCorruption(tok, noise_density=0.5)(["a a a a"])["labels"][0])
    '<extra_id_0> a a </s>'
    """

    packs = makes_windows = False

    def __init__(
        self,
        tokenizer: Tokenizer,
        noise_density: float = 0.15,
        mean_span: float = 3,
        *,
        sentinels: Iterable[str] | None = None,
        rank: int | None = None,
        **options: Any,
    ) -> None:
        super().__init__(tokenizer, **options)
        self.set_rank(rank)
        if not isinstance(noise_density, float | Real) or not 0 < noise_density < 1:
            raise ValueError(f"noise_density must be a number between 0 and 1, not {noise_density!r}.")
        if not isinstance(mean_span, float | Real) or not 1 <= mean_span < math.inf:
            raise ValueError(f"mean_span must be a number of tokens, at least 1, not {mean_span!r}.")
        self.noise_density: float = float(noise_density)
        self.mean_span: float = float(mean_span)
        self.sentinel_ids = _sentinel_ids(self.tokenizer, sentinels)
        closing_id(self.layout().special)

    def objective(self, rows: Rows) -> dict[str, Rows]:
        if rows.second is not None:
            raise TypeError("SpanCorruption takes single texts. For pairs of a source and a target, use Seq2Seq.")
        layout = rows.layout
        # Truncate as if the special tokens were there.
        cut = wrap(rows.first, None, adding(template_of(layout, False), -1), layout.options)
        ids = copied(drop_negative(cut), torch.int64)
        sentinels = torch.tensor(self.sentinel_ids, device=ids.values.device)
        _refuse_sentinels(ids, sentinels, layout.vocab_size)
        inputs, spans = corrupt(ids, self.random_keys(ids), sentinels, self.noise_density, self.mean_span)
        whole = with_overrides(finished(layout), Overrides(padding_side="right", truncation="none"))
        labels = wrap(
            spans, None, around(self.sentinel_ids[:0], [closing_id(layout.special)], False, True), whole.options
        )
        return {"input_ids": plain_rows(inputs, None, layout), "labels": plain_rows(labels, None, whole)}


def _refuse_sentinels(ids: Ragged, sentinels: Tensor, vocab_size: int) -> None:
    found = marks(sentinels, vocab_size)[ids.values]
    if fails(found, "A row already holds a sentinel."):
        refuse_row(
            row_of(first_set(found), ids.offsets),
            " already holds a sentinel, so its labels would be ambiguous. "
            "Take it out. In a text, a special token stays text under parse_special_tokens=False.",
        )


def _sentinel_ids(tokenizer: Tokenizer, sentinels: Iterable[str] | None) -> list[int]:
    if isinstance(sentinels, str):
        raise TypeError(f"sentinels must be a list of tokens, not one string: {sentinels!r:.60}")
    if sentinels is None:
        sentinels = takewhile(tokenizer.vocab.__contains__, map("<extra_id_{}>".format, count()))
    ids = [tokenizer.row_encoder.spec.id_of(token, "The sentinel") for token in sentinels]
    if not ids:
        raise ValueError(
            "SpanCorruption needs sentinels, and this tokenizer has no <extra_id_0>. Name others with sentinels=[...], "
            'or fit it with specials=[..., *(f"<extra_id_{n}>" for n in range(100))].'
        )
    if len(set(ids)) < len(ids):
        raise ValueError("Each of the sentinels must be another token.")
    return ids
