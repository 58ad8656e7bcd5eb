"""Split at a string, or at the matches of a regular expression."""

from dataclasses import dataclass

import numpy as np

from tokenpipe.core.checks import check_choice
from tokenpipe.core.ids import NO_TOKEN
from tokenpipe.core.indexing import extend, marks, offsets_of, positions
from tokenpipe.stages.added_tokens import AddedTokenMatcher
from tokenpipe.stages.finders import RegexFinder, check_pattern, finder_of
from tokenpipe.stages.pre_tokenizers.metaspace import CharacterSplitter
from tokenpipe.stages.segments import Pieces, Segments, split_into, text_of
from tokenpipe.stages.stage import Stage, Step
from tokenpipe.tables import patterns
from tokenpipe.tables.literals import Literal
from tokenpipe.tables.regex import flags

# Whether each behaviour cuts before a delimiter, after one, and between two.
CUTS = {
    "Removed": (True, True, True),
    "Isolated": (True, True, True),
    "MergedWithPrevious": (False, True, True),
    "MergedWithNext": (True, False, True),
    "Contiguous": (True, True, False),
}


@dataclass(frozen=True)
class Split(Step):
    """The delimiters are the matches of `pattern`, or with `invert` the text between them."""

    pattern: dict[str, str]
    behavior: str = "Isolated"
    invert: bool = False

    def __post_init__(self) -> None:
        check_pattern(self.pattern)
        check_choice("behavior", self.behavior, list(CUTS))

    def stages(self) -> list[Stage]:
        return [self._fast_path() or MatchSplitter(finder_of(self.pattern), self.behavior, self.invert)]

    def _fast_path(self) -> Stage | None:
        string, expression = self.pattern.get("String"), self.pattern.get("Regex")
        if string and not self.invert:
            if self.behavior == "Removed":
                return AddedTokenMatcher([Literal(string, NO_TOKEN)])
            if len(string) == 1 and self.behavior != "Contiguous":
                return CharacterSplitter(string, *CUTS[self.behavior][:2])
        # These patterns match everything, so to keep the matches is to isolate them.
        if self.behavior == "Isolated" or (self.behavior == "Removed" and self.invert):
            return next((Pattern(name) for name, known in patterns.EXPRESSIONS.items() if known == expression), None)
        return None


class MatchSplitter(Stage):
    """Its rules speak of matches, whichever the delimiters are. An empty match always cuts."""

    def __init__(self, finder: Stage, behavior: str, invert: bool, *tables: np.ndarray) -> None:
        super().__init__(*tables)
        before, after, self.cuts_between = CUTS[behavior]
        self.cuts_before, self.cuts_after = (after, before) if invert else (before, after)
        self.finder, self.leaves_gaps = finder, behavior == "Removed"
        self.keeps_matches, self.keeps_rest = invert or not self.leaves_gaps, not (invert and self.leaves_gaps)
        self.isolated = finder.expression if isinstance(finder, RegexFinder) and behavior == "Isolated" else ""

    def forward(self, segments: Segments) -> Segments:
        text = text_of(segments)
        found = extend(self.finder(text), 1, 1)
        opens, is_inside = (found[1:] & flags.OPENS) != 0, (found & flags.INSIDE) != 0
        inside, after_inside = is_inside[1:], is_inside[:-1]
        cuts = marks(text.offsets, opens.size(0)) | (opens & ~inside)
        if self.cuts_before:
            cuts = cuts | (opens & ~after_inside)
        if self.cuts_after:
            cuts = cuts | (after_inside & ~inside)
        if self.cuts_between:
            cuts = cuts | (opens & after_inside)

        bounds, offsets = positions(cuts), offsets_of(cuts)[text.offsets]
        starts, ends = bounds[:-1], bounds[1:]
        if self.leaves_gaps:
            is_kept = inside[starts] if self.keeps_matches else ~inside[starts]
            kept = positions(is_kept)
            starts, ends, offsets = starts[kept], ends[kept], offsets_of(is_kept)[offsets]
        return split_into(segments, Pieces(starts, ends, offsets))


class Pattern(MatchSplitter):
    """One of the named expressions, for which engines have kernels of their own."""

    def __init__(self, name: str) -> None:
        finder = RegexFinder(patterns.EXPRESSIONS[name])
        super().__init__(finder, "Isolated", False, patterns.pattern_classes().of_code)
        self.most_digits = patterns.DIGITS[name]
