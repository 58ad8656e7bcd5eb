"""The pre-tokenizer that cuts a text where its script changes."""

import torch

from tokenpipe.core import utf8
from tokenpipe.core.indexing import extend, offsets_of, positions, row_indices, sum_into
from tokenpipe.stages.segments import Pieces, Segments, split_into, text_of
from tokenpipe.stages.stage import Stage, Step
from tokenpipe.tables import classes


class UnicodeScripts(Step):
    def stages(self) -> list[Stage]:
        return [ScriptSplitter()]


class ScriptSplitter(Stage):
    """A character of no script stays with what comes before it. At the start of a segment it is dropped."""

    leaves_gaps = True

    def __init__(self) -> None:
        self.scripts = classes.scripts()
        super().__init__(self.scripts)

    def forward(self, segments: Segments) -> Segments:
        values = segments.values
        scripts = utf8.per_byte(self.tables_on_device(values)[0], values)
        seen = positions(scripts != 0)
        homes = row_indices(text_of(segments).offsets, values.size(0))[seen]
        kinds = homes * 256 + scripts[seen]
        firsts = positions(kinds != extend(kinds, 1, 0)[:-1])
        starts, homes = seen[firsts], homes[firsts]
        ends = torch.minimum(extend(starts, 0, 1, values.size(0))[1:], segments.ends[homes])
        counts = sum_into(torch.ones_like(homes), homes, segments.starts.size(0))
        return split_into(segments, Pieces(starts, ends, offsets_of(counts)))
