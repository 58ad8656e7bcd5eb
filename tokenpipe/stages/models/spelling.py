"""A stand-in for a model, which shows the pieces that one would get. A vocabulary is counted from those."""

import numpy as np

from tokenpipe.core.indexing import expand
from tokenpipe.core.ragged import Ragged
from tokenpipe.stages.segments import Segments
from tokenpipe.stages.stage import Stage, Tokens, only_ids

BYTE, LAST_BYTE = 1 << 29, 1 << 30  # above the ids of added tokens, which stand between the pieces


class Spelling(Stage):
    """Its "ids" are the bytes of each piece plus BYTE, or plus LAST_BYTE for the last one."""

    def forward(self, segments: Segments) -> Tokens:
        pieces, ranks, offsets = expand(segments.ends - segments.starts)
        at = segments.starts[pieces] + ranks
        return only_ids(segments.values[at] + BYTE * (1 + (at == segments.ends[pieces] - 1)), offsets)


def spelled_text(ids: Ragged) -> str:
    """All the pieces, joined."""
    return _without_added_tokens(ids).astype(np.uint8).tobytes().decode()


def spelled_pieces(ids: Ragged) -> list[bytes]:
    values = _without_added_tokens(ids)
    ended = np.insert(values.astype(np.uint8), np.flatnonzero(values >= LAST_BYTE) + 1, 0xFF)  # never in UTF-8
    return ended.tobytes().split(b"\xff")[:-1]


def _without_added_tokens(ids: Ragged) -> np.ndarray:
    values = ids.values.cpu().numpy()
    return values[values >= BYTE]
