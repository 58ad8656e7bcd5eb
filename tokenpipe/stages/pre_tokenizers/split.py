"""Split by a pattern."""

from dataclasses import dataclass

from tokenpipe.core.ids import NO_TOKEN
from tokenpipe.stages.added_tokens import AddedTokenMatcher
from tokenpipe.stages.pre_tokenizers.pattern import Pattern
from tokenpipe.stages.stage import Stage, Step
from tokenpipe.tables.literals import Literal
from tokenpipe.tables.patterns import EXPRESSIONS


@dataclass(frozen=True)
class Split(Step):
    """`pattern` is {"Regex": one of the known expressions}, or {"String": a separator} that is removed."""

    pattern: dict[str, str]
    behavior: str = "Isolated"
    invert: bool = False

    def stages(self) -> list[Stage]:
        if "String" in self.pattern:
            return [AddedTokenMatcher([Literal(self.pattern["String"], NO_TOKEN)])]
        return [Pattern(name) for name, expression in EXPRESSIONS.items() if expression == self.pattern["Regex"]]
