"""Several texts of a row, kept apart: a query, its positive and its negatives, for an embedding model."""

from collections.abc import Mapping, Sequence
from typing import Any

from tokenpipe.collate.collator import Collator, check_tokenizer, refuse_ignore_index
from tokenpipe.core.checks import check_count, check_names, check_text
from tokenpipe.inputs.columns import Columns
from tokenpipe.inputs.groups import flattened
from tokenpipe.layout.batch import Rows
from tokenpipe.tokenizers.base import Tokenizer


class Contrastive(Collator):
    """Each of `fields` gives `NAME_input_ids` and `NAME_attention_mask`. A tuple has the fields in their order.

    A field may hold a list of n texts, and then gives n rows for each row, side by side. `prefixes` and `max_lengths`
    map a field to the string that goes before its texts, and to its own `max_length`.

    >>> import tokenpipe as tp
    >>> collator = Contrastive(tp.WordTokenizer.fit(["a b c"]), ["query", "negatives"], prefixes={"query": "a "})
    >>> batch = collator([{"query": "b", "negatives": ["c", "b c"]}])
    >>> batch["query_input_ids"].tolist(), batch["negatives_input_ids"].tolist()
    ([[3, 4]], [[5, 0], [4, 5]])
    """

    packs = makes_windows = False
    takes_ngrams = True

    def __init__(
        self,
        tokenizer: Tokenizer,
        fields: Sequence[str] = ("query", "positive"),
        *,
        prefixes: Mapping[str, str] | None = None,
        max_lengths: Mapping[str, int] | None = None,
        **options: Any,
    ) -> None:
        refuse_ignore_index("Contrastive", options)
        if isinstance(fields, str) or "field" in options:
            raise TypeError('Contrastive takes a list of fields, such as fields=["query", "positive"].')
        if max_lengths and set(fields) <= set(max_lengths):
            options.setdefault("max_length", max(max_lengths.values()))  # which padding="max_length" asks for
        super().__init__(check_tokenizer(self, tokenizer), **options)
        self.fields, self.prefixes = list(fields), dict(prefixes or {})
        self.max_lengths = {name: check_count("max_lengths", most, 1) for name, most in (max_lengths or {}).items()}
        check_names([*self.prefixes, *self.max_lengths], self.fields)

    def examples(self, columns: Columns) -> dict[str, Rows]:
        examples = {}
        for name, texts in zip(self.fields, columns.side_by_side(self.fields), strict=True):
            texts = texts if not texts or isinstance(texts[0], str) else flattened(texts, name)[0]
            for number, text in enumerate(texts):
                check_text(text, number)
            given = self.overrides()._replace(max_length=self.max_lengths.get(name, self.max_length))
            examples[f"{name}_input_ids"] = self.read(
                [self.prefixes.get(name, "") + text for text in texts], None, given
            )
        return examples
