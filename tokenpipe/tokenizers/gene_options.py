"""The options of `GeneTokenizer`. Those for expression can also be given to `for_genes`."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

from tokenpipe.formats.genes import read_annotation_tokens, read_annotations, read_medians
from tokenpipe.ops.layout import Layout, check_choice, check_count
from tokenpipe.tokenizers.options import Options

_READERS = {"medians": read_medians, "annotations": read_annotations, "annotation_tokens": read_annotation_tokens}


@dataclass(frozen=True)
class GeneOptions(Options):
    annotation_tokens: Sequence[str] = ()

    medians: dict | None = None
    missing_median: str = "drop"
    expression: str | None = None
    bins: int = 51
    annotations: dict | None = None
    prepend_annotations: bool = True
    # These three apply only in training mode.
    sample_genes: bool = False
    spread_ties: bool = False
    include_zeros: bool = False

    @classmethod
    def of(cls, given: dict[str, Any]) -> "GeneOptions":
        return super().of(read_files(given))

    def labels(self) -> Sequence[str]:
        return self.annotation_tokens

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("missing_median", self.missing_median, ["drop", "keep"])
        if self.expression is not None:
            check_choice("expression", self.expression, ["rank", "bins", "normalized"])
        if check_count("bins", self.bins, 3) > 1 << 24:
            raise ValueError(f"bins must be at most 2**24, not {self.bins}.")
        if "" in self.annotation_tokens:
            raise ValueError("An annotation token is empty. Remove it.")


CELL_OPTIONS = {field.name for field in fields(GeneOptions)} - {field.name for field in fields(Options)}
CELL_OPTIONS = CELL_OPTIONS - {"annotation_tokens"} | {*Layout._fields, "add_special_tokens"}


def read_files(options: dict[str, Any]) -> dict[str, Any]:
    """The options with the content of each file in the place of its path."""
    return options | {name: read(options[name]) for name, read in _READERS.items() if name in options}
