"""The model that takes the tokens whose scores have the highest sum."""

from collections.abc import Sequence
from dataclasses import dataclass

from tokenpipe.stages.stage import Model


@dataclass(frozen=True)
class Unigram(Model):
    scores: Sequence[float]
    byte_fallback: bool = False
    sentencepiece: bool = False
