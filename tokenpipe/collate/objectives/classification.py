"""A class for each row, word, character or span, or any number of classes for each row."""

import operator
import re
import unicodedata
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence, Set
from contextlib import suppress
from functools import partial
from itertools import islice
from numbers import Integral
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from tokenpipe.collate.characters import (
    MIXED_RULES,
    as_array,
    check_length,
    label_tokens,
    read_whole,
    token_classes,
    token_means,
)
from tokenpipe.collate.collator import refuse_ignore_index
from tokenpipe.collate.kept import with_kept_tokens
from tokenpipe.collate.predicted_spans import predicted_spans
from tokenpipe.collate.row_labels import LabelField, Supervised, as_value, is_list, plain, split_cell, split_numbers
from tokenpipe.collate.tags import TagScheme
from tokenpipe.core.checks import check_choice, check_count, check_flag
from tokenpipe.core.errors import for_each_row, refuse_row, row_error
from tokenpipe.core.ragged import Ragged
from tokenpipe.inputs.columns import Columns
from tokenpipe.inputs.kinds import TEXTS, Column
from tokenpipe.inputs.spans import are_spans, read_spans
from tokenpipe.inputs.words import Words
from tokenpipe.layout.batch import Rows
from tokenpipe.tokenizers.base import Tokenizer

# 0 and 1, also as the text of a table.
_BITS: dict[Hashable, int] = {
    form: bit
    for bit in (0, 1)
    for form in (bit, str(bit), f"{bit}.", f"{bit}.0", str(bool(bit)), str(bool(bit)).lower())
}
_WHOLE_NUMBER = re.compile(r"\s*([+-]?\d{1,18})(\.0*)?\s*")


class Classification(Supervised):
    """Collates (text, label), (first, second, label), (words, labels), (text, spans) or cells.

    `classes` are the names in order, their number, or a model's `label2id` or `id2label`.
    A word's label goes to its first token. In dict rows, `label_field` names the label.
    Spans are (start, end, label) in characters. They become the tags that the classes name, such as "B-PER" and "O".
    A text may also have a label for each character. If those of one token differ, `on_mixed` is "error", or takes the
    "first" or the "middle" one, or says to "ignore" the token.
    With `multi_label`, a label is a list of names or a vector of 0 and 1, and `labels` are float32, rows x classes.

    >>> import tokenpipe as tp
    >>> collator = Classification(tp.WordTokenizer.fit(["a b"]), ["no", "yes"])
    >>> collator([("a b", "yes"), ("b", 0)])["labels"].tolist()
    [1, 0]
    >>> collator([(["a", "b"], ["no", "yes"]), (["b"], ["yes"])])["labels"].tolist()
    [[0, 1], [1, -100]]
    """

    __jit_ignored_attributes__: ClassVar[list[str]] = [
        *Supervised.__jit_ignored_attributes__,
        "classes",
        "_indices",
        "_by_value",
        "_by_tidy_name",
    ]

    def __init__(
        self,
        tokenizer: Tokenizer,
        classes: int | Sequence[Hashable] | Mapping[Any, Any],
        *,
        label_field: LabelField = "label",
        multi_label: bool = False,
        on_mixed: str = "error",
        **options: Any,
    ) -> None:
        super().__init__(tokenizer, label_field, **options)
        self.multi_label = check_flag("multi_label", multi_label)
        check_choice("on_mixed", on_mixed, MIXED_RULES)
        self.on_mixed = on_mixed
        if multi_label and on_mixed != "error":
            raise ValueError("With multi_label=True, a token gets the mean of its characters. Leave on_mixed out.")
        if multi_label:
            refuse_ignore_index("With multi_label=True, Classification", options)
        elif not isinstance(label_field, str):
            raise ValueError("Several names in label_field need multi_label=True.")
        if isinstance(classes, str | Set):
            raise TypeError("classes is a list of names, in the order of the model's outputs, or their number.")
        classes = _in_order(classes) if isinstance(classes, Mapping) else classes
        self.classes = list(classes if hasattr(classes, "__len__") else range(check_count("classes", classes, 1)))  # type: ignore[arg-type]
        self._indices = {name: index for index, name in enumerate(self.classes)}
        if not 0 < len(self._indices) == len(self.classes):
            raise ValueError(f"classes must list each class once, unlike {self.classes!r:.200}.")
        self._by_name = {str(name): index for name, index in self._indices.items()}
        if len(self._by_name) < len(self.classes):
            raise ValueError(
                f'classes must not hold both a number and its string, as 3 and "3": {self.classes!r:.200}.'
            )
        self._by_value, self._by_tidy_name = _by_value(self.classes), _by_tidy_name(self.classes)
        self._is_tagger = TagScheme(self.classes).has_places()
        if not isinstance(label_field, str) and len(label_field) != len(self.classes):
            raise ValueError(f"label_field names {len(label_field)} fields, but there are {len(self.classes)} classes.")

    def __setstate__(self, state: dict[str, Any]) -> None:
        tables = {"_by_value": _by_value(state["classes"]), "_by_tidy_name": _by_tidy_name(state["classes"])}
        lacked = {"multi_label": False, "on_mixed": "error", "_is_tagger": False}  # by earlier releases
        super().__setstate__(lacked | state | tables)

    def forward(
        self, rows: list[str], pairs: list[str] | None = None, labels: list[str] | None = None
    ) -> dict[str, Tensor]:
        """The labels may also come as a list of their own. Rows without any give a batch without."""
        if not torch.jit.is_scripting():
            return self._collate_rows(rows, pairs, labels)
        if labels is None:
            return self._scripted(rows, pairs, None)
        if self.multi_label:
            raise ValueError("Scripted, a collator with multi_label=True takes no labels. Use the eager one.")
        indices = [self._index(label, row) for row, label in enumerate(labels)]
        return self._scripted(rows, pairs, torch.tensor(indices, dtype=torch.int64, device="cpu"))

    def spans(self, rows: Any, predictions: Any, *, whole_words: bool = True) -> list[list[dict[str, Any]]]:
        """The labelled spans of each row, from the logits or the classes that a model gives for the batch of `rows`.

        A span has "start", "end", "label", "text" and, from logits, a "score". In a list of words it counts words.
        Windows are joined. A word has the tag of its first token, unless `whole_words` is False.

        >>> import tokenpipe as tp
        >>> tagger = Classification(tp.WordTokenizer.fit(["in New York"]), ["O", "B-LOC", "I-LOC"])
        >>> tagger.spans(["in New York"], [[0, 1, 2]])
        [[{'start': 3, 'end': 11, 'label': 'LOC', 'text': 'New York'}]]
        """
        if self.multi_label or self.input_kind != "text":
            raise TypeError("Spans need one class for each token of a text, so neither multi_label=True nor cells.")
        columns = Columns(rows)
        columns.take_labels()
        texts = self._single_texts(columns)
        is_labelled = columns.labels is not None or all(name in columns for name in self.label_names)
        labels = self._token_labels(columns) if is_labelled else None
        texts = _listed_words(texts) if self._is_tagger and not is_labelled else texts
        texts = _as_words(texts, None if labels is None else for_each_row(as_value, labels))
        predictions = predictions["logits"] if isinstance(predictions, Mapping) else predictions
        return predicted_spans(
            self, TagScheme(self.classes), texts, predictions, check_flag("whole_words", whole_words)
        )

    def read_field(self, columns: Columns, texts: Any, pairs: Any = None) -> Rows:
        if pairs is None and self._is_tagger and self._labels_of(columns) is None and texts.kind == TEXTS:
            texts = Column(_listed_words(texts.tolist()))
        return super().read_field(columns, texts, pairs)

    def _in_one_step(self, columns: Columns) -> dict[str, Tensor] | None:
        return None if self._is_tagger else super()._in_one_step(columns)

    def _are_for_tokens(self, labels: list[Any], columns: Columns) -> bool:
        if not labels or type(label := labels[0]) is int or (type(label) is str and label in self._by_name):
            return False
        if self.input_kind != "text" or not isinstance(self.label_field, str):
            return False
        if isinstance(label, str) and self._name_of(label) not in self._by_name:
            (label,) = for_each_row(as_value, [label])
        if self.multi_label:
            return is_list(label) and len(label) > 0 and is_list(label[0])
        return is_list(label) or isinstance(label, Mapping)

    def _with_token_labels(self, columns: Columns, texts: list[Any], labels: list[Any]) -> Rows:
        texts = _as_words(texts, labels)
        if isinstance(texts[0], list) and not self.multi_label:
            return self._with_word_labels(columns, texts, labels)
        if isinstance(texts[0], list):
            raise TypeError("With multi_label=True, labels are for a row or for each character, not for each word.")
        return label_tokens(self, columns, texts, labels, partial(self._of_tokens, TagScheme(self.classes)))

    def _of_tokens(self, scheme: TagScheme, label: Any, text: str, tokens: np.ndarray) -> np.ndarray:
        """From the spans of one text, or from the labels of its characters."""
        if self.multi_label:
            bits = as_array(label, np.float32)
            if bits.shape[1:] != (len(self.classes),) or not np.isin(bits[~np.isnan(bits)], [0, 1]).all():
                raise ValueError(f"each of its characters needs a vector of {len(self.classes)} zeros and ones")
            return token_means(bits, text, tokens)
        if not (is_list(label) or isinstance(label, Mapping)):
            raise TypeError(f"it needs spans or a label for each character, as row 0 has, not {label!r:.60}")
        if getattr(label, "ndim", 1) == 2 and len(label) == len(text) > 0:  # tracks, and not spans
            if label.shape[1] > 1:
                raise ValueError(f"it has {label.shape[1]} labels for each character. Pass multi_label=True")
            label = label[:, 0]
        if are_spans(label):
            return scheme.tags_of(read_spans(label, text), tokens)
        check_length(label, text)
        if isinstance(label, list | tuple) or (label := as_array(label)).dtype.kind not in "biuf":
            numbers: dict[Any, int] = {}
            places = np.array([numbers.setdefault(plain(each), len(numbers)) for each in label])
            values = list(numbers)
        else:
            values, places = np.unique(label, return_inverse=True)  # type: ignore[assignment]
        # A track of a genome holds whole numbers as floats.
        names = [int(each) if isinstance(each, float) and each.is_integer() else each for each in plain(values)]
        try:
            indices = np.array(self._indices_for(names, 0), np.int64)
        except ValueError as error:
            raise ValueError(f"it{vars(error)['problem']}") from None
        return token_classes(indices[places], tokens, self.on_mixed, self.ignore_index)

    def _index(self, label: str, row: int) -> int:
        if not torch.jit.is_scripting():  # noqa: SIM102
            if not isinstance(label, str) or label not in self._by_name:
                return self._index_of_value(label, row)
        if label not in self._by_name:
            names = ", ".join(list(self._by_name.keys())[:20])
            refuse_row(row, f" has the label '{label}', which is not one of the classes: {names}.")
        return self._by_name[label]

    def _index_of_value(self, label: Any, row: int) -> int:
        """A number is a class's name where the names are numbers, and else its index."""
        label = label.item() if isinstance(label, Tensor | np.generic) and label.ndim == 0 else label
        if isinstance(label, str) and (name := self._name_of(label)) in self._by_name:
            return self._by_name[name]
        # A table gives numbers as text. But where the names spell numbers, such a text is a wrong name.
        if isinstance(label, str) and not self._by_value and (number := _WHOLE_NUMBER.fullmatch(label)):
            label = int(number[1])
        if isinstance(label, Hashable) and label in self._indices:
            return self._indices[label]
        is_index = isinstance(label, int) and isinstance(self.classes[0], str) and 0 <= label < len(self.classes)
        if is_index or (isinstance(label, int) and label == self.ignore_index):
            self._check_is_no_name(label, row)
            return operator.index(label)
        advice = " Indices count from 0." if isinstance(label, int) and label == len(self.classes) else ""
        names = ", ".join(islice(self._by_name, 20)) if isinstance(label, str) else f"{self.classes!r:.200}"
        raise row_error(row, f" has the label {label!r:.60}, which is not one of the classes: {names}.{advice}")

    def _is_label(self, text: str) -> bool:
        parts = split_cell(text) if self.multi_label else [text]
        number = _WHOLE_NUMBER.fullmatch(text)
        return bool(number and int(number[1]) < len(self.classes)) or any(
            self._name_of(each) in self._by_name for each in parts
        )

    def _check_is_no_name(self, index: int, row: int) -> None:
        """With the classes "1" to "4", the label 3 may be the name "3" or the index of "4"."""
        named = self._by_value.get(str(index) if isinstance(index, bool) else index, index)
        if named != index:
            raise row_error(
                row,
                f" has the label {index!r}, which may be an index or the class {self.classes[named]!r}. "
                "For names, give labels and classes the same type: both strings, or both numbers. "
                f"For indices, pass classes={len(self.classes)}.",
            )

    def _targets(self, labels: Sequence[Any]) -> Tensor:
        if not self.multi_label:
            return torch.from_numpy(np.array(self._indices_for(labels), np.int64))
        targets = np.zeros((len(labels), len(self.classes)), np.float32)
        for row, label in enumerate(labels):
            targets[row, self._indices_of(plain(label), row)] = 1
        return torch.from_numpy(targets)

    def _indices_of(self, label: Any, row: int) -> list[int]:
        """The classes of a row that may have several."""
        parts = [self._name_of(part) for part in self._parts(label)]
        bits = [_BITS.get(part) if isinstance(part, Hashable) else None for part in parts]
        if len(parts) == len(self.classes) and None not in bits:
            return [index for index, bit in enumerate(bits) if bit]
        # A vector of the wrong length must not pass for names. If the names are 0 and 1, both look the same.
        may_be_vector = parts and None not in bits and (len(set(bits)) < len(bits) or set(self._by_name) <= {"0", "1"})
        indices = [
            self._indices.get(part, self._by_name.get(str(part))) if isinstance(part, Hashable) else None
            for part in parts
        ]
        if may_be_vector or None in indices or not isinstance(self.label_field, str):
            raise row_error(
                row,
                f" has the label {label!r:.60}, which is neither a vector of {len(self.classes)} zeros and "
                f"ones, nor a list of names among {self.classes!r:.200}.",
            )
        return [index for index in indices if index is not None]

    def _name_of(self, label: Any) -> Any:
        """A label may differ from its class's name in the spaces around it, and in its Unicode form."""
        is_other = isinstance(label, str) and label not in self._by_name
        return self._by_tidy_name.get(_tidy(label), label) if is_other else label

    def _parts(self, label: Any) -> list[Any]:
        if not isinstance(label, str):
            return list(map(plain, label)) if isinstance(label, list | tuple | Set) else [label]
        if self._name_of(label) in self._by_name:  # a name may hold a comma
            return [label]
        parts = split_cell(label)
        return parts if all(self._name_of(part) in self._by_name for part in parts) else split_numbers(label)

    def _indices_for(self, labels: Sequence[Any], row: int | None = None) -> list[int]:
        """`row` has all the labels. By default each is in a row of its own."""
        kinds = {*map(type, labels)}
        if kinds == {str} and None not in (indices := list(map(self._by_name.get, labels))):
            return indices  # type: ignore[return-value]
        if kinds == {int}:  # each is looked at once
            with suppress(ValueError):
                return list(map({label: self._index(label, 0) for label in set(labels)}.__getitem__, labels))
        return [self._index(label, number if row is None else row) for number, label in enumerate(labels)]

    def _with_word_labels(self, columns: Columns, texts: list[Any], labels: list[Any]) -> Rows:
        for row, (words, names) in enumerate(zip(texts, labels, strict=True)):
            is_words = isinstance(words, list) and all(isinstance(word, str) for word in words)
            if not (is_words and is_list(names)) or (len(names) > 0 and are_spans(names)):
                problem = " must be a list of words with a list of labels, one for each word. Spans go with a string."
                raise row_error(row, f"{problem} For several labels of one text, pass multi_label=True.", TypeError)
            if len(words) != len(names):
                raise row_error(row, f" has {len(words)} words but {len(names)} labels.")
        indices = [index for row, names in enumerate(labels) for index in self._indices_for(names, row)]
        rows, _, word_ids = read_whole(self, texts)
        offsets, starts = rows.first.offsets, np.cumsum([0, *map(len, texts)])
        words = word_ids + np.repeat(starts[:-1], offsets.diff().cpu().numpy())
        for word in np.flatnonzero(np.bincount(words, minlength=len(indices)) == 0).tolist():
            row = int(starts.searchsorted(word, "right")) - 1
            self._check_dropped(texts[row], indices[starts[row] : word + 1], row)
        first_only = np.where(np.diff(words, prepend=-1), np.array(indices, np.int64)[words], self.ignore_index)
        rows = with_kept_tokens(rows, columns, self.keep)
        return self.labelled(rows, {"labels": Ragged(torch.from_numpy(first_only).to(offsets.device), offsets)})

    def _check_dropped(self, words: list[str], tags: list[int], row: int) -> None:
        """`tags` end with that of a word without a token. That is no loss outside a span, or in its middle."""
        scheme, at = TagScheme(self.classes), len(tags) - 1
        if tags[at] in (self.ignore_index, scheme.outside):
            return
        firsts = [first for first, _, _ in scheme.runs([-1 if tag == self.ignore_index else tag for tag in tags])]
        if at in firsts or scheme.tags[tags[at]][0] != "I" or not scheme.has_places():
            raise row_error(
                row,
                f" has the label {self.classes[tags[at]]!r} for word {at}, {words[at]!a:.40}, but the tokenizer drops "
                "all characters of that word. Replace or remove the word, or give it the label "
                f"{self.ignore_index} to leave it out of the loss.",
            )


def _as_words(texts: list[Any], labels: list[Any] | None) -> list[Any]:
    """A table holds a list of words as text. It is such a list only if the labels are those of words."""

    def read(text: Any, label: Any) -> Any:
        if isinstance(text, str) and is_list(label) and len(label) != len(text):
            words = as_value(text)
            if isinstance(words, list) and (not are_spans(label) or len(words) == len(label) == 0):
                text = words
        return Words(plain(text)) if isinstance(text, list | np.ndarray) else text

    return for_each_row(read, texts, labels or [None] * len(texts))


def _listed_words(texts: list[Any]) -> list[Any]:
    """For a tagger's rows without labels: they are lists of words if every text spells one."""
    rows = for_each_row(as_value, texts)
    are_words = all(isinstance(row, list) and all(isinstance(word, str) for word in row) for row in rows)
    return list(map(Words, rows)) if are_words else texts


def _in_order(classes: Mapping[Any, Any]) -> list[Any]:
    """The names, from a dict of name -> index or of index -> name. JSON spells the second kind's keys as strings."""
    found = []
    for pairs in [classes.items(), zip(classes.values(), classes, strict=True)]:
        names = {int(at): name for name, at in pairs if isinstance(at, Integral) or str(at).isdecimal()}
        if sorted(names) == list(range(len(classes))):
            found.append([names[index] for index in sorted(names)])
    if len(found) == 2 and {*map(type, classes)} != {*map(type, classes.values())}:  # the strings are the names
        found = [next((names for names in found if isinstance(names[0], str)), found[0])]
    if not found or any(list(map(str, names)) != list(map(str, found[0])) for names in found):
        raise ValueError(
            "A dict of classes must give each name one of the indices from 0 up, and show which side has the names, "
            f"unlike {classes!r:.200}. Pass the names as a list, in the order of the model's outputs."
        )
    return found[0]


def _tidy(name: str) -> str:
    return unicodedata.normalize("NFC", name.strip())


def _by_tidy_name(classes: list[Any]) -> dict[str, str]:
    """Without the names that are alike once they are tidy."""
    counts = Counter(_tidy(str(name)) for name in classes)
    return {_tidy(name): name for name in map(str, classes) if counts[_tidy(name)] == 1}


def _by_value(classes: list[Any]) -> dict[Any, int]:
    """The index of each name that spells a whole number, under that number; and of "True" and "False"."""
    values: dict[Any, int] = {}
    for index, name in enumerate(classes):
        if isinstance(name, str) and (number := _WHOLE_NUMBER.fullmatch(name)):
            values[int(number[1])] = index
        elif isinstance(name, str) and name.title() in ("True", "False"):
            values[name.title()] = index
    return values
