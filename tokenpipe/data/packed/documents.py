"""Documents as a collator finishes them, and batches that are copied out of those."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tokenpipe.collate import CausalLM, Collator, EdgePairs, MaskedLM
from tokenpipe.collate.stored_ids import check_origins
from tokenpipe.core.marks import Origin, marked
from tokenpipe.core.ragged import Ragged
from tokenpipe.data.running_text import NOTHING, RunningText, Stored
from tokenpipe.data.tokens import TokenDataset
from tokenpipe.engines.choice import choose_engine
from tokenpipe.engines.numba import memory
from tokenpipe.engines.numba.running_text import count_from_separators, finish_rows
from tokenpipe.inputs.columns import Columns
from tokenpipe.inputs.kinds import Column
from tokenpipe.layout.batch import PerToken, Rows, finished
from tokenpipe.layout.layout import need
from tokenpipe.layout.packing import packed_length
from tokenpipe.layout.padding import padded_width
from tokenpipe.tables.lexicon import mix

Arrays = dict[str, np.ndarray]
Kinds = dict[str, tuple[str, int]]  # for each key with a value for each token: its type, and what pads it


@dataclass
class Documents:
    """A causal collator's integer "labels" are kept as their differences from the ids, so most need no text."""

    ids: RunningText
    kinds: Kinds
    values: dict[str, RunningText] = field(default_factory=dict)
    are_whole: bool = False  # whether packing splits only those that are longer than a row
    separators: tuple[int, int] | None = None  # the id that opens or ends a document, if nothing else tells


def stored_documents(arrays: Mapping[str, np.ndarray], kinds: Kinds, are_whole: bool) -> Documents:
    values = {key: RunningText(Stored(arrays, key)) for key in kinds if key in arrays}
    return Documents(RunningText(Stored(arrays, "input_ids")), kinds, values, are_whole)


def check_same_kinds(first: Kinds | None, later: Kinds) -> None:
    if first not in (None, later):
        raise ValueError("These rows do not all have the same fields for their tokens. Give all rows one form.")


def only_adds_ends(collator: Collator) -> bool:
    """Whether a document is its ids between the collator's `ends`, and all of it is learnt."""
    layout = collator.layout()
    options = layout.options
    wants_more = options.return_token_type_ids or options.return_special_tokens_mask or options.return_sequence_ids
    if type(collator) not in (CausalLM, EdgePairs) or wants_more or collator.keep or options.spaces:
        return False
    return options.truncation == "none" and not collator.tokenizer.row_encoder.parses_special


def with_ends(collator: Collator, documents: TokenDataset | Stored) -> Documents | None:
    """For a collator that `only_adds_ends`: the documents as they lie, with no copy. None if that cannot be."""
    (opening, closing), kind = collator.ends(collator.layout()), ("int64", collator.ignore_index)
    is_others = isinstance(documents, TokenDataset) and not documents._is_ours()
    if isinstance(collator, EdgePairs):
        values = {"targets": RunningText(documents, (), closing)}
        return None if is_others else Documents(RunningText(documents, opening), {"targets": kind}, values)
    separators = None
    if isinstance(documents, TokenDataset) and is_others:
        opens, ends = (documents._manifest[name] for name in ["opens_with", "ends_with"])
        if documents._is_bare():
            opening, closing, separators = [], [], (-1 if opens is None else opens, -1 if ends is None else ends)
        opening, closing = opening if opens is None else [], closing if ends is None else []
    return Documents(RunningText(documents, opening, closing), {"labels": kind}, separators=separators)


def check_writer(dataset: TokenDataset, collator: Collator) -> None:
    origin = Origin(dataset._manifest["fingerprint"], dataset._length is not None)
    check_origins(Column([marked(torch.zeros(1, dtype=torch.int64, device="cpu"), origin)]), collator)


def without_masking(collator: Collator) -> Collator:
    """Masks differ from pass to pass, so `masked` draws them, and not whoever stores the documents."""
    if isinstance(collator, MaskedLM):
        collator = copy.copy(collator)
        collator.objective = lambda rows: {"input_ids": rows}  # type: ignore[method-assign]
    return collator


def finish_block(collator: Collator, block: Any) -> tuple[Rows, Arrays, Kinds]:
    """The documents of these rows, and those as arrays. "row_offsets" tell the rows apart, as one may make several."""
    rows = collator.documents(_examples(collator, block))
    ids, offsets = rows.first.values.cpu().numpy(), rows.first.offsets.cpu().numpy().astype(np.int64, copy=False)
    arrays, kinds = {"input_ids": ids, "offsets": offsets, "row_offsets": offsets}, {}
    if "row_index" in rows.per_row:
        arrays["row_offsets"] = offsets[rows.per_row["row_index"].cpu().numpy().searchsorted(np.arange(len(block) + 1))]
    elif len(offsets) - 1 != len(block):
        raise ValueError("Only an objective that makes one document of each row can be packed across batches.")
    for key, tensor, fill in rows.per_token:
        values = tensor.cpu().numpy()
        if values.ndim != 1:
            raise ValueError(f"Only one number for each token can be packed across batches, and {key} has several.")
        arrays[key] = values - ids if _is_difference(collator, key, values.dtype.name) else values
        kinds[key] = values.dtype.name, fill
    return rows, arrays, kinds


def _examples(collator: Any, block: Any) -> dict[str, Rows]:
    if collator.input_kind == "cells":
        return collator.objective(collator.cells.current_encoder().read(block, None, collator.training, 0))
    columns = Columns(block)
    if hasattr(collator, "label_names"):
        columns.take_labels()
    for key in collator.per_row(columns):
        raise ValueError(f"A packed row holds many documents, so it has no one value for {key}.")
    return collator.examples(columns)


def _is_difference(collator: Collator, key: str, dtype: str) -> bool:
    return collator.causal and (key, dtype) == ("labels", "int64")


class Filler:
    """Makes a collator's packed batches, up to its `finish`."""

    def __init__(self, collator: Collator) -> None:
        layout = collator.layout()
        self.collator, self.length = collator, packed_length(layout)
        self.pad_id, self.dtype = need(layout.special.pad, "pad", "A batch"), layout.options.dtype
        self.width = padded_width(self.length, layout.options)

    def __call__(self, parts: Sequence[tuple[Documents, np.ndarray]], count: int) -> dict[str, Tensor]:
        """From the spans of `count` rows, in each of some documents."""
        size, kinds, collator = count * self.width, parts[0][0].kinds, self.collator
        for documents, _ in parts[1:]:
            check_same_kinds(kinds, documents.kinds)
        is_difference = _is_difference(collator, "labels", kinds.get("labels", ("", 0))[0])
        (ids, positions, labels), mask = memory.matrix((3, size), np.int64), np.empty(size, bool)
        values = {
            key: labels if is_difference and key == "labels" else np.full(size, fill, dtype)
            for key, (dtype, fill) in kinds.items()
        }
        positions.fill(-1)
        if differ := any("labels" in documents.values for documents, _ in parts):
            labels.fill(0)
        for documents, spans in parts:
            documents.ids.copy(spans, ids, positions)
            if documents.separators is not None:
                count_from_separators(ids, *documents.separators, spans, positions)
            for key, text in documents.values.items():
                text.copy(spans, values[key])
        finish_rows(
            ids, positions, mask, labels if is_difference else NOTHING, differ, self.pad_id, collator.ignore_index
        )
        if collator.causal and "labels" in values and not is_difference:
            values["labels"][positions == 0] = collator.ignore_index
        arrays = {"input_ids": ids, "attention_mask": mask, **values, "position_ids": positions}
        batch = {key: torch.from_numpy(array.reshape(count, -1)) for key, array in arrays.items()}
        return batch if self.dtype is torch.int64 else batch | {"input_ids": batch["input_ids"].to(self.dtype)}

    def masked(self, batch: dict[str, Tensor], seed: int, numbers: list[int]) -> dict[str, Tensor]:
        """After the objective of a `MaskedLM`. A mask follows from the seed, the row's number and the place in it."""
        collator, result, is_real = copy.copy(self.collator), dict(batch), batch["attention_mask"]
        is_first = is_real & (batch["position_ids"] == 0)
        row, column = is_first.nonzero(as_tuple=True)
        keys = mix(torch.full_like(row, seed), row.new_tensor(numbers)[row] * self.width + column, 0)
        collator.drawn_keys = lambda rows: keys if collator.training else None  # type: ignore[method-assign]
        offsets = torch.cat([is_first[is_real], is_real.new_ones(1)]).nonzero()[:, 0]
        ids = choose_engine().adopt(Ragged(batch["input_ids"][is_real].long(), offsets))
        others = [key for key in batch if key not in ("input_ids", "attention_mask", "position_ids")]
        per_token = [PerToken(key, batch[key][is_real], 0) for key in others]
        rows = collator.objective(Rows(ids, None, finished(collator.layout()), per_token, {}))["input_ids"]
        for key, values, fill in [("input_ids", rows.first.values, 0), *rows.per_token]:
            if key not in result:
                result[key] = values.new_full(is_real.shape, fill)
            result[key][is_real] = values.to(result[key].dtype)
        return result
