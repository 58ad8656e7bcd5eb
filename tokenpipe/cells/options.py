"""The options of `GeneTokenizer`. Those for expression can also be given to `for_genes`."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

from tokenpipe.cells.files import read_annotation_tokens, read_annotations, read_medians
from tokenpipe.cells.sampling import TRAINING_OPTIONS
from tokenpipe.core.checks import check_choice, check_count
from tokenpipe.layout.options import CallOptions
from tokenpipe.stages.decoders.steps import WordPieceDecoder
from tokenpipe.stages.models.identifiers import Identifiers
from tokenpipe.stages.models.word_level import WordLevel
from tokenpipe.stages.pipeline import Steps
from tokenpipe.stages.pre_tokenizers.classes import SplitWords
from tokenpipe.tokenizers.options import Options
from tokenpipe.tokenizers.spec import Spec
from tokenpipe.tokenizers.templates import wrapping
from tokenpipe.vocab import Vocab

_READERS = {"medians": read_medians, "annotations": read_annotations, "annotation_tokens": read_annotation_tokens}


@dataclass(frozen=True)
class GeneOptions(Options):
    same_ids = (
        *("expression", "bins", "logged", "annotations", "prepend_annotations", "unknown_annotation"),
        *TRAINING_OPTIONS,
        "needs_medians",
    )

    annotation_tokens: Sequence[str] = ()

    medians: dict | None = None
    needs_medians: bool = False  # the vocabulary is of a model that ranks by them, and none were given yet
    missing_median: str = "drop"
    logged: bool | None = None  # whether a matrix holds log1p of the counts
    expression: str | None = None
    bins: int = 51
    annotations: dict | None = None
    prepend_annotations: bool = True
    unknown_annotation: str = "error"
    # These three apply "always", which True means too, or only in "training".
    sample_genes: bool | str = False
    spread_ties: bool | str | None = None  # by default always, with draws that depend only on the cell
    include_zeros: bool | str = False

    def steps(self, spec: Spec) -> Steps:
        has_pieces = any(token.startswith("##") for token in spec.vocabulary.ordinary_ids())
        return Steps(
            Identifiers() if has_pieces else WordLevel(),
            pre_tokenizers=[SplitWords("whitespace")],
            decoders=[WordPieceDecoder(cleanup=False)],
            word_normalizers=[],
            template=wrapping(spec.optional("cls"), spec.optional("sep", "eos"), spec.optional("sep", "eos")),
        )

    def extended(self, vocab: Vocab) -> Vocab:
        if new := [token for token in [*self.specials, *self.annotation_tokens] if token not in vocab]:
            vocab = Vocab(vocab)
            for token in dict.fromkeys(new):
                vocab.append_token(token)
        return vocab

    @classmethod
    def parse(cls, given: dict[str, Any]) -> dict[str, Any]:
        return super().parse(read_files(given))

    @classmethod
    def completed(cls, options: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
        return ({"needs_medians": False} if "medians" in changes else {}) | super().completed(options, changes)

    def labels(self) -> Sequence[str]:
        return self.annotation_tokens

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("missing_median", self.missing_median, ["drop", "keep"])
        check_choice("unknown_annotation", self.unknown_annotation, ["error", "unk"])
        if self.expression is not None:
            check_choice("expression", self.expression, ["rank", "bins", "normalized"])
        if check_count("bins", self.bins, 3) > 1 << 24:
            raise ValueError(f"bins must be at most 2**24, not {self.bins}.")
        for name in TRAINING_OPTIONS:
            if isinstance(value := getattr(self, name), str):
                check_choice(name, value, ["always", "training"])
        if "" in self.annotation_tokens:
            raise ValueError("An annotation token is empty. Remove it.")


SHAPING_OPTIONS = CallOptions._fields[: CallOptions._fields.index("add_special_tokens")]
CELL_OPTIONS = {field.name for field in fields(GeneOptions)} - {field.name for field in fields(Options)}
CELL_OPTIONS = CELL_OPTIONS - {"annotation_tokens"} | {*SHAPING_OPTIONS, "add_special_tokens", "aliases"}


def read_files(options: dict[str, Any]) -> dict[str, Any]:
    """The options with the content of each file in the place of its path."""
    return options | {name: read(options[name]) for name, read in _READERS.items() if name in options}
