"""The files behind a dataset's `gene_ids`. Those are the union of the files' genes, and hide a file that fits badly.

`gene_ids` is a plain tuple, which users keep in their checkpoints. So its files are looked up by its identity.
"""

from weakref import WeakValueDictionary

import numpy as np

_by_identity: "WeakValueDictionary[int, SourceFiles]" = WeakValueDictionary()


class SourceFiles:
    """`files_of` finds this for as long as its dataset holds it."""

    def __init__(self, gene_ids: tuple[str, ...], columns: dict[str, np.ndarray | slice]) -> None:
        self.gene_ids = gene_ids
        self.columns = columns  # for each path, where its genes are among the `gene_ids`
        _by_identity[id(gene_ids)] = self


def files_of(gene_ids: object) -> SourceFiles | None:
    return _by_identity.get(id(gene_ids))
