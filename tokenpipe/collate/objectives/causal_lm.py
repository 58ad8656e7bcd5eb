"""Next-token prediction for transformers' models, which shift the labels themselves."""

from functools import partial
from itertools import chain
from typing import Any, Optional

import torch

from tokenpipe.chat.shapes import refuse_steering, refuse_template_parts
from tokenpipe.collate.collator import Collator
from tokenpipe.collate.kept import with_kept_tokens
from tokenpipe.collate.next_token import check_learnt, in_template
from tokenpipe.collate.stored_ids import bring_labels, check_origins, stored_labels, stored_mask
from tokenpipe.core.errors import for_each_row
from tokenpipe.core.indexing import offsets_of
from tokenpipe.core.ragged import Ragged
from tokenpipe.inputs.columns import Columns, Field, matching_names
from tokenpipe.inputs.kinds import WORDS
from tokenpipe.inputs.words import refuse_prompts_as_words
from tokenpipe.layout.batch import Matrices, Matrix, Rows, finished, input_ids
from tokenpipe.layout.layout import Layout, closing_id, own_opening
from tokenpipe.layout.options import Overrides
from tokenpipe.layout.ragged_ops import rows_like
from tokenpipe.layout.repeats import kept_tokens
from tokenpipe.layout.template import around
from tokenpipe.tokenizers.base import Tokenizer

_PAIR = "prompt", "completion"


class CausalLM(Collator):
    """`labels` are the `input_ids`, unshifted. A document ends with eos, unless it was cut.

    A (prompt, completion) pair has the ids of its joined text, and only the completion is learnt. Rows with their own
    `input_ids` and `labels`, `completion_mask` or `assistant_masks` get no more tokens. With `pack`, pass `model`.
    With `overlap`, a long row becomes several windows, and each token has a label in only one of them.

    >>> import tokenpipe as tp
    >>> batch = CausalLM(tp.WordTokenizer.fit(["a b c"]))([("a b", "c"), ("a", "b")])
    >>> batch["input_ids"].tolist(), batch["labels"].tolist()
    ([[3, 4, 5, 1], [3, 4, 1, 0]], [[-100, -100, 5, 1], [-100, 4, 1, -100]])
    """

    causal = True

    def __init__(self, tokenizer: Tokenizer, *, pack: str | None = None, model: Any = None, **options: Any) -> None:
        super().__init__(tokenizer, pack=pack, model=model, **options)
        self.ends(self.layout())

    def ends(self, layout: Layout) -> tuple[list[int], list[int]]:
        return _ends(layout)

    def encode(self, texts: list[str], pairs: Optional[list[str]], given: Overrides) -> Rows:
        encoder = self.tokenizer.row_encoder
        device = self.tokenizer.output_device()
        if pairs is None:
            return encoder.read(texts, None, given, device, True, self.samples())
        return encoder.read_joined(texts, pairs, given, device, self.samples())

    def objective(self, rows: Rows) -> dict[str, Rows]:
        prompts, completions, options = rows.first, rows.second, rows.layout.options
        opening, closing = _ends(rows.layout)
        documents = in_template(rows, around(opening, closing, completions is not None, False))
        if completions is None:
            max_length = options.max_length
            if max_length is not None and max_length == 1 and options.truncation != "none":
                raise ValueError("max_length=1 leaves nothing to learn: a row's first token is never predicted.")
            return {"input_ids": self.labelled(documents, {"labels": documents.first})}
        ignored = rows_like(
            prompts, torch.full_like(prompts.values, self.ignore_index, dtype=torch.int64), prompts.offsets
        )
        unlearnt = around([self.ignore_index] * len(opening), closing, True, False)
        labels = in_template(Rows(ignored, completions, rows.layout, rows.per_token[:0], rows.per_row, None), unlearnt)
        check_learnt(labels.first, options, self.ignore_index, True)
        return {"input_ids": self.labelled(documents, {"labels": labels.first}, None, True)}

    def text_field(self, columns: Columns) -> Field:
        if self.field is None and columns.names:
            if bring_labels(columns):
                return "input_ids"
            if "text" not in columns.names and all(matching_names(columns.names, name) for name in _PAIR):
                # A later row may have fields that the first lacks.
                for name in dict.fromkeys(
                    chain(columns.names, *(row for row in columns.rows if isinstance(row, dict)))
                ):
                    if name not in (*_PAIR, *self.keep):
                        for_each_row(partial(refuse_steering, name), columns.optional(name))
                        for_each_row(partial(refuse_template_parts, name), columns.optional(name))
                return _PAIR
        return super().text_field(columns)

    def read_field(self, columns: Columns, texts: Any, pairs: Any = None) -> Rows:
        if pairs is None and texts.kind == WORDS:
            refuse_prompts_as_words(texts.rows)
        return super().read_field(columns, texts, pairs)

    def examples(self, columns: Columns) -> dict[str, Rows]:
        if self.field not in (None, "input_ids") or not bring_labels(columns):
            return super().examples(columns)
        ids, pairs = columns.texts("input_ids")
        check_origins(ids, self, closes=False)
        rows = with_kept_tokens(self.encode(ids, pairs, self.overrides()), columns, self.keep)
        labels = stored_labels(rows, columns, self.ignore_index, self.tokenizer.row_encoder.decoder)
        rows = self.labelled(rows._replace(layout=finished(rows.layout)), {"labels": labels})
        if "attention_mask" in columns:
            rows = kept_tokens(rows, stored_mask(rows, columns, "attention_mask"))
        labels = Ragged(rows.per_token[-1].values, rows.first.offsets)
        check_learnt(labels, rows.layout.options, self.ignore_index, False)
        has_prompt = offsets_of(labels.values == self.ignore_index)[labels.offsets].diff() > 0
        return {"input_ids": rows._replace(whole=has_prompt if has_prompt.any() else None)}

    @staticmethod
    def matrices(layout: Layout, ignore_index: int) -> Matrices | None:
        options, template = layout.options, around(*_ends(layout), False, False)
        if options.padding_side == "left" or options.return_position_ids or options.max_length == 1:
            return None
        return Matrices(options, [input_ids(layout, template), Matrix("labels", template, ignore_index, torch.int64)])


def _ends(layout: Layout) -> tuple[list[int], list[int]]:
    opening = own_opening(layout)
    return opening, [closing_id(layout.special)] if layout.templates.add_eos else opening[:0]
