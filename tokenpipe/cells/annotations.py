"""From the metadata of cells to annotation tokens."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from tokenpipe.cells.files import is_missing
from tokenpipe.core.ids import UNKNOWN
from tokenpipe.tokenizers.spec import Spec

_ADVICE = "Map it to one in annotations=, or add it to the tokenizer's annotation_tokens=."


class Annotator:
    """A label stands for the token that its mapping gives, or else for itself."""

    def __init__(self, mappings: dict[str, dict[str, str]], spec: Spec, allows_unknown: bool) -> None:
        tokens = spec.vocabulary.special_ids
        for name, mapping in mappings.items():
            for label, token in mapping.items():
                if token not in tokens:
                    raise ValueError(f"The {name} {label!r} maps to {token!r}, which is no annotation token. {_ADVICE}")
        own = {token: tokens[token] for token in spec.options.annotation_tokens}
        self._ids = {
            name: own | {label: tokens[token] for label, token in mapping.items()} for name, mapping in mappings.items()
        }
        self._unknown_id, self._allows_unknown = spec.vocabulary.unknown_id, allows_unknown

    def __call__(self, obs: Any, count: int) -> Tensor:
        """The ids of `count` cells x annotations, from a table that has a column for each."""
        ids = np.empty((count, len(self._ids)), np.int64)
        for place, (name, known) in enumerate(self._ids.items() if count else ()):
            if not hasattr(obs, "keys") or name not in obs:
                raise ValueError(
                    f"The cells come without their {name!r}. Read it with CellDataset(..., obs={list(self._ids)}), "
                    "or pass a table beside the matrix, as in cells(adata.X, adata.obs)."
                )
            if isinstance(obs[name], str) or len(obs[name]) != count:
                raise ValueError(f"The {name!r} must be a list of labels, one for each of the {count} cells.")
            labels = obs[name].tolist() if hasattr(obs[name], "tolist") else obs[name]
            texts = ("None" if is_missing(label) else str(label) for label in labels)
            ids[:, place] = [self._id(known, name, text, row) for row, text in enumerate(texts)]
        return torch.from_numpy(ids)

    def _id(self, known: dict[str, int], name: str, label: str, row: int) -> int:
        if label in known:
            return known[label]
        has_unknown = self._unknown_id != UNKNOWN
        if has_unknown and self._allows_unknown:
            return self._unknown_id
        other_way = ' To give it the unknown token, pass unknown_annotation="unk".' * has_unknown
        raise ValueError(f"Row {row} has the {name} {label!r}, which is no annotation token. {_ADVICE}{other_way}")
