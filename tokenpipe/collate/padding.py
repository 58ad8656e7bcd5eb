"""From an objective's rows to the keys of a batch."""

import torch
from torch import Tensor

from tokenpipe.core.indexing import expand, extend
from tokenpipe.layout.batch import PerToken, Rows, assembled, in_windows, position_ids, to_batch
from tokenpipe.layout.layout import template_of
from tokenpipe.layout.padding import wrap_and_pad


def padded(key: str, rows: Rows, ignore_index: int, causal: bool) -> dict[str, Tensor]:
    """The key "query_input_ids" gives a "query_attention_mask" too. A key of another form is a target."""
    options = rows.layout.options
    if not key.endswith("input_ids"):
        template = template_of(rows.layout, rows.second is not None)
        batch = {key: wrap_and_pad(rows.first, rows.second, template, options, ignore_index, torch.int64)[0]}
        batch.update(rows.per_row)
        return batch
    batch = to_batch(rows)
    if causal and "labels" in batch:
        # A first token would be predicted from padding, or from another document.
        if options.padding_side == "left" or options.return_position_ids:
            batch["position_ids"] = position_ids(batch["attention_mask"], rows.layout.first_position)
            batch["labels"].masked_fill_(position_ids(batch["attention_mask"]) == 0, ignore_index)
        elif "position_ids" in batch:  # it is packed
            batch["labels"].masked_fill_(batch["position_ids"] == 0, ignore_index)
    if key == "input_ids":
        return batch
    prefix = key[: -len("input_ids")]
    return {(name if name == "labels" else prefix + name): value for name, value in batch.items()}


def bags(rows: Rows) -> dict[str, Tensor]:
    """The rows end to end, and where each begins, as `nn.EmbeddingBag` takes them."""
    rows = assembled(rows)
    ids = rows.first
    batch = {"input_ids": ids.values.to(rows.layout.options.dtype, copy=True)}
    batch["offsets"] = ids.offsets[:-1].to(torch.int32 if batch["input_ids"].dtype == torch.int32 else torch.int64)
    for each in rows.per_token:
        batch[each.key] = each.values
    if rows.layout.options.return_position_ids:
        batch["position_ids"] = expand(ids.lengths())[1] + rows.layout.first_position
    batch.update(rows.per_row)
    return batch


def scored_once(rows: Rows, ignore_index: int) -> Rows:
    """Finished rows in windows, if the options ask for those. What a window repeats of the last is only context."""
    overlap = rows.layout.options.overlap
    if overlap is None:
        return rows
    windows = in_windows(rows)
    sources, (numbers, ranks, _) = windows.per_row["row_index"], expand(windows.first.lengths())
    repeats = (sources == extend(sources, 1, 0, -1)[:-1])[numbers] & (ranks < overlap)
    per_token: list[PerToken] = []
    for each in windows.per_token:
        if each.key == "labels" and overlap == 0:
            raise ValueError("The first token of a window is never predicted, so overlap must be at least 1.")
        is_scored = each.key in ["labels", "targets"]
        values = each.values.masked_fill(repeats, ignore_index) if is_scored else each.values
        per_token.append(PerToken(each.key, values, each.fill))
    return Rows(windows.first, None, windows.layout, per_token, windows.per_row, None)
