"""The normalizer that replaces a string or the matches of a regular expression."""

from dataclasses import dataclass

from tokenpipe.stages.affixes import ByteReplace
from tokenpipe.stages.stage import Stage, Step


@dataclass(frozen=True)
class Replace(Step):
    pattern: dict[str, str]
    content: str

    def stages(self) -> list[Stage]:
        if ByteReplace.takes(self.pattern.get("String", ""), self.content):
            return [ByteReplace(self.pattern["String"], self.content)]
        raise ValueError(f"Replace cannot take the pattern {self.pattern}.")
