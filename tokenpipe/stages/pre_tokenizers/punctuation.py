"""The pre-tokenizer that splits at each punctuation character."""

from dataclasses import dataclass

from tokenpipe.core.checks import check_choice
from tokenpipe.stages.pre_tokenizers.split import CUTS, Split
from tokenpipe.stages.stage import Stage, Step
from tokenpipe.tables import unicode


@dataclass(frozen=True)
class Punctuation(Step):
    behavior: str = "Isolated"

    def __post_init__(self) -> None:
        check_choice("behavior", self.behavior, list(CUTS))

    def stages(self) -> list[Stage]:
        # Not `\p{P}`: this set has all of ASCII's symbols too, and is of an older Unicode version.
        return Split({"Regex": unicode.one_of(unicode.members("tokenizers", "punctuation"))}, self.behavior).stages()
