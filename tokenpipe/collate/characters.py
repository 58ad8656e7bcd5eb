"""From a value for each character of a text, such as each base, to one for each token."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tokenpipe.collate.collator import Collator, refuse_ngrams
from tokenpipe.collate.kept import with_kept_tokens
from tokenpipe.core.errors import for_each_row, row_error
from tokenpipe.inputs.columns import Columns
from tokenpipe.layout.batch import PerToken, Rows

MIXED_RULES = ["error", "first", "middle", "ignore"]


def read_whole(collator: Collator, texts: list[Any]) -> tuple[Rows, np.ndarray, np.ndarray]:
    """The rows, which are cut only when they are laid out; and the characters and the word of each token."""
    refuse_ngrams(collator.tokenizer, "Tagging")
    rows = collator.read(texts, None, collator.own_overrides(True)._replace(truncation="none", overlap=None))
    spans, words = (each.values.cpu().numpy() for each in rows.per_token[:2])
    return rows._replace(layout=collator.layout(), per_token=[]), spans, words


def label_tokens(
    collator: Collator, columns: Columns, texts: list[str], labels: list[Any], convert: Callable[..., np.ndarray]
) -> Rows:
    """`convert(label, text, spans)` gives the values of one row's tokens.

    No float can stand for a missing label, since NaN would reach the loss. So floats come with a `label_mask`.
    """
    rows, spans, _ = read_whole(collator, texts)
    spans_of_rows = map(without_spaces, np.split(spans, rows.first.offsets[1:-1].tolist()), texts)
    arrays = for_each_row(convert, labels, texts, spans_of_rows)
    for row, array in enumerate(arrays):
        if array.shape[1:] != arrays[0].shape[1:]:
            raise row_error(row, f" has labels of the shape {array.shape}, but row 0 has {arrays[0].shape}.")
    values = torch.from_numpy(np.concatenate(arrays)).to(rows.first.offsets.device)
    own = [PerToken("labels", values, collator.ignore_index)]
    if values.is_floating_point():
        own = [PerToken("labels", values.nan_to_num(0), 0), PerToken("label_mask", ~values.isnan(), 0)]
    rows = with_kept_tokens(rows, columns, collator.keep)
    return rows._replace(per_token=[*rows.per_token, *own])


def without_spaces(spans: np.ndarray, text: str) -> np.ndarray:
    """A subword's span may include the space before it. A token that is only spaces keeps them."""
    if len(text.split(maxsplit=1)) < 2 and text == text.strip():
        return spans
    filled = np.flatnonzero(~np.char.isspace(np.array(list(text))))
    firsts, stops = np.searchsorted(filled, spans).T
    spans, has_text = spans.copy(), firsts < stops
    spans[has_text] = np.stack([filled[firsts[has_text]], filled[stops[has_text] - 1] + 1], 1)
    return spans


def as_array(label: Any, dtype: Any = None) -> np.ndarray:
    if isinstance(label, Tensor):
        label = (label.float() if label.is_floating_point() else label).numpy(force=True)
    with np.errstate(over="ignore"):  # the caller refuses infinity
        return np.asarray(label.tolist() if getattr(label, "dtype", None) == np.dtype(object) else label, dtype)


def check_length(label: Any, text: str) -> None:
    if len(label) != len(text):
        raise ValueError(
            f"it has {len(text)} characters but {len(label)} labels. With a text, a list holds a label for each "
            "character. For a label for each word, pass a list of words. For several classes of one text, pass "
            "multi_label=True to Classification"
        )


def token_means(label: Any, text: str, spans: np.ndarray) -> np.ndarray:
    """The mean over the characters of each token, without those that are NaN."""
    values = as_array(label, np.float32)
    if values.ndim not in (1, 2) or np.isinf(values).any():
        raise ValueError(f"each character needs a finite number or a vector of them, unlike in {label!r:.60}")
    check_length(values, text)
    if (spans[:, 1] - spans[:, 0] == 1).all():
        return values[spans[:, 0]]
    with np.errstate(invalid="ignore"):
        return (_sums(np.nan_to_num(values), spans) / _sums(~np.isnan(values), spans)).astype(np.float32)


def token_classes(classes: np.ndarray, spans: np.ndarray, on_mixed: str, ignore_index: int) -> np.ndarray:
    """The class that the characters of each token share. Those with `ignore_index` do not count."""
    known = np.flatnonzero(classes != ignore_index)
    firsts, stops = np.searchsorted(known, spans).T
    classes = np.append(classes[known], ignore_index)
    chosen = np.where(firsts < stops, classes[(firsts + stops) // 2 if on_mixed == "middle" else firsts], ignore_index)
    runs = np.append(0, np.cumsum(classes[1:] != classes[:-1]))
    is_mixed = runs[firsts] != runs[np.maximum(stops - 1, firsts)]
    if on_mixed == "error" and is_mixed.any():
        start, end = spans[is_mixed.argmax()]
        raise ValueError(
            f"its characters {start} to {end - 1} are one token, but have different labels. To give such a token the "
            'label of one character, pass on_mixed="first" or "middle". To leave it out of the loss, pass '
            'on_mixed="ignore"'
        )
    return np.where(is_mixed, ignore_index, chosen) if on_mixed == "ignore" else chosen


def _sums(values: np.ndarray, spans: np.ndarray) -> np.ndarray:
    """Each span is summed on its own: a difference of running sums would lose small values after a large one."""
    padded = np.concatenate([values, np.zeros((1, *values.shape[1:]), values.dtype)])
    sums = np.add.reduceat(padded, spans.ravel(), dtype=np.float64)[::2]
    sums[spans[:, 0] >= spans[:, 1]] = 0
    return sums
