"""From a tagger's predictions for a batch back to labelled spans of its rows."""

import re
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tokenpipe.collate.characters import read_whole, without_spaces
from tokenpipe.collate.collator import Collator, samples_subwords
from tokenpipe.collate.tags import TagScheme
from tokenpipe.layout.batch import PerToken, Rows

# Of the scripts that put spaces between words, with their combining marks.
_LETTERS = re.compile(r"(?:[^\W_\u0e00-\u1dff\u2e80-\U0010ffff]|[\u0300-\u036f\u0900-\u0963\u0966-\u0dff]){2}")


def predicted_spans(
    collator: Collator, scheme: TagScheme, texts: list[Any], predictions: Any, whole_words: bool
) -> list[list[dict[str, Any]]]:
    if samples_subwords(collator):
        raise ValueError("This collator samples its subwords, so its tokens cannot be found again. Call eval() first.")
    rows, spans, words = read_whole(collator, texts)
    tags, scores = _for_each_token(collator, rows, torch.as_tensor(predictions).detach().cpu(), len(scheme.tags))
    found, is_tagged = [], (tags >= 0) & (tags != scheme.outside)
    for text, (first, stop) in zip(texts, pairwise(rows.first.offsets.tolist()), strict=True):
        units = _units(text, spans[first:stop], words[first:stop].tolist(), is_tagged[first:stop], whole_words)
        tokens = [first + token for token, _, _ in units]
        row = []
        for opening, closing, label in scheme.runs(tags[tokens].tolist()):
            start, end = units[opening][1], units[closing - 1][2]
            piece = text[start:end] if isinstance(text, str) else " ".join(text[start:end])
            score = {} if scores is None else {"score": float(scores[tokens[opening:closing]].mean())}
            if not whole_words or piece.strip():
                row.append({"start": start, "end": end, "label": label, "text": piece, **score})
        found.append(row)
    return found


def _for_each_token(collator: Collator, rows: Rows, predictions: Tensor, classes: int) -> tuple[Any, Any]:
    """The class of each token, or -1 if it was cut off; and its probability, if the predictions are logits."""
    count = len(rows.first.values)
    numbered = rows._replace(per_token=[PerToken("number", torch.arange(count, device=rows.first.values.device), -1)])
    numbers = collator.laid_out({"input_ids": numbered})["number"].cpu()
    are_logits = predictions.is_floating_point()
    if predictions.shape != (wanted := (*numbers.shape, *[classes] * are_logits)):
        raise ValueError(
            f"The {'logits' if are_logits else 'classes'} for these rows have the shape {wanted}, and not "
            f"{tuple(predictions.shape)}. Pass the model's output for the batch that this collator makes of the rows."
        )
    scores, tags = predictions.float().softmax(-1).max(-1) if are_logits else (None, predictions)
    # A token that is in several windows takes its class from the one where it is farthest from an end.
    is_token = numbers >= 0
    before = is_token.cumsum(-1)
    context = torch.minimum(before - 1, is_token.sum(-1, keepdim=True) - before)[is_token].numpy()
    order = np.argsort(-context, kind="stable")
    tokens, best = np.unique(numbers[is_token].numpy()[order], return_index=True)

    def spread(values: Tensor, dtype: type) -> np.ndarray:
        result: np.ndarray = np.full(count, -1, dtype)
        result[tokens] = values[is_token].numpy()[order[best]]
        return result

    if (chosen := spread(tags, np.int64)).max(initial=0) >= classes:
        raise ValueError(f"The predictions hold the class {chosen.max()}, but there are only {classes} classes.")
    return chosen, None if scores is None else spread(scores, np.float32)


def _units(text: Any, spans: np.ndarray, words: list[int], is_tagged: np.ndarray, whole_words: bool) -> list[list[int]]:
    """The first token, the start and the end of each part that gets one tag. In a list, those count words."""
    if not isinstance(text, str):
        return [[token, word, word + 1] for token, word in enumerate(words) if token == 0 or word != words[token - 1]]
    units: list[list[int]] = []
    for token, (start, end) in enumerate(without_spaces(spans, text).tolist()):
        # To some tokenizers "Paris," is one word, and so is a whole sentence in Chinese.
        is_same_word = whole_words and token > 0 and words[token] == words[token - 1]
        is_same_start = bool(units) and start == units[-1][1]  # as for the bytes of one character
        if is_same_start or (is_same_word and start > 0 and _LETTERS.match(text, start - 1)):
            units[-1][2] = max(units[-1][2], end)
        elif not (is_same_word and text[units[-1][1] : units[-1][2]].strip() == ""):
            units.append([token, start, end])
        else:  # the word's first token is only a space, which gets the word's label, but is outside its span
            units[-1] = [units[-1][0] if is_tagged[units[-1][0]] else token, start, end]
    return units
