"""Decoding as `sentencepiece` does it."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from tokenpipe.core.checks import check_choice
from tokenpipe.core.indexing import extend, offsets_of, row_indices
from tokenpipe.stages.decoders.edits import Edit, gathered
from tokenpipe.stages.decoders.merging import FuseTokens, JoinBytes
from tokenpipe.stages.decoders.steps import Decoder, Operations
from tokenpipe.stages.normalizers.precompiled import SentencePieceCharsmap
from tokenpipe.stages.segments import Segments
from tokenpipe.stages.stage import Stage


@dataclass(frozen=True)
class SentencePieceDecoder(Decoder):
    control_symbols: Sequence[str] = ()  # these give no text
    unk_piece: str = "<unk>"
    unk_surface: str = " ⁇ "
    byte_fallback: bool = False
    strip: str = "first"  # of the spaces that open a row; or "all", or "none"
    denormalizer: str = ""  # a precompiled charsmap

    def __post_init__(self) -> None:
        check_choice("strip", self.strip, ["first", "all", "none"])

    def operations(self) -> Operations:
        operations: Operations = [Edit(symbol, "", at="whole") for symbol in self.control_symbols]
        spaces, unknown = Edit("▁", " "), Edit(self.unk_piece.replace("▁", " "), self.unk_surface, at="whole")
        stripping = [] if self.strip == "none" else [StripOpening(self.strip == "all")]
        # The unknown piece keeps its spaces even at the start. But if it gives no text, the next piece is the first.
        operations += [spaces, *stripping, unknown] if self.unk_surface else [spaces, unknown, *stripping]
        if self.byte_fallback:
            operations.append(JoinBytes(keeps_valid=True))
        return [*operations, FuseTokens(), *SentencePieceCharsmap(self.denormalizer).stages()]


class StripOpening(Stage):
    """Take a space off the first token that is not empty. With `repeats`, go on while that leaves nothing."""

    def __init__(self, repeats: bool) -> None:
        super().__init__()
        self.repeats = repeats

    def forward(self, segments: Segments) -> Segments:
        values, starts, sizes = segments.values, segments.starts, segments.ends - segments.starts
        spaces = ((extend(values, 0, 1)[starts] == 0x20) & (sizes > 0)).long()
        before = offsets_of(sizes - spaces if self.repeats else sizes)
        opening = before[:-1] == before[segments.anchors][row_indices(segments.anchors, sizes.size(0))]
        cut = torch.where(opening, spaces, 0)
        return gathered(segments, values, (starts + cut)[:, None], (sizes - cut)[:, None])
