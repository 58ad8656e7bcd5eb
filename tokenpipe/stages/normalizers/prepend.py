"""The normalizer that puts a text before each segment, as Llama 2's does."""

from dataclasses import dataclass

from tokenpipe.stages.affixes import Prefix
from tokenpipe.stages.stage import Stage, Step


@dataclass(frozen=True)
class Prepend(Step):
    prepend: str

    def stages(self) -> list[Stage]:
        return [Prefix(self.prepend)] if self.prepend else []
