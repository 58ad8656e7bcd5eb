"""Whether the start of a text can be tokenized without its rest.

That holds up to a space between two letters, if no stage looks far ahead and no token crosses such a space.
"""

import re

import torch

from tokenpipe.core.ragged import Ragged
from tokenpipe.stages.added_tokens import AddedTokenMatcher
from tokenpipe.stages.affixes import ByteReplace, Prefix
from tokenpipe.stages.finders import RegexFinder, StringFinder
from tokenpipe.stages.models.bpe import BPE
from tokenpipe.stages.models.characters import Characters
from tokenpipe.stages.normalizers.character_map import CharacterMap
from tokenpipe.stages.normalizers.forms import FormNormalizer
from tokenpipe.stages.normalizers.precompiled import ClusterRewriter, LongestRewriter
from tokenpipe.stages.normalizers.replace import MatchReplacer
from tokenpipe.stages.normalizers.strip import Stripper
from tokenpipe.stages.pipeline import Pipeline
from tokenpipe.stages.pre_tokenizers.byte_level import PrefixSpace
from tokenpipe.stages.pre_tokenizers.classes import ClassSplitter
from tokenpipe.stages.pre_tokenizers.metaspace import CharacterSplitter
from tokenpipe.stages.pre_tokenizers.split import Pattern
from tokenpipe.stages.segments import CloseGaps, segments_of
from tokenpipe.stages.stage import Model
from tokenpipe.stages.vocabulary import Vocabulary

_LETTER = r"[^\W\d_]"
WORD_END = re.compile(f"{_LETTER}(?= {_LETTER})")

_REWRITERS = CharacterMap, FormNormalizer, ClusterRewriter, LongestRewriter, Stripper, Prefix, PrefixSpace
_LOCAL = {*_REWRITERS, AddedTokenMatcher, CloseGaps, ClassSplitter, CharacterSplitter, Pattern}


def stops_at_word_ends(pipeline: Pipeline, model: Model, vocabulary: Vocabulary) -> bool:
    """Whether a text up to the end of a `WORD_END` has the first tokens of the whole text."""
    matched = "\n".join(token.content for token in vocabulary.matched_tokens)
    if not all(map(_is_local, pipeline.stages)) or re.search(rf"{_LETTER}[\s▁]", matched):
        return False
    if isinstance(model, Characters):
        return True
    if all(any(piece.endswith(word) for piece in _pieces(pipeline, f"{word} xy")) for word in ["q", "z"]):
        return True
    # Then the model gets whole rows, with "▁" for a space.
    if not isinstance(model, BPE) or model.reads_bytes or model.ignore_merges or model.end_of_word_suffix:
        return False
    crossing = re.search(f"{_LETTER}▁", "\n".join(vocabulary.model_ids))
    return not crossing and model.byte_fallback and any("q▁xy" in piece for piece in _pieces(pipeline, "q xy"))


def _is_local(stage: torch.nn.Module) -> bool:
    if type(stage) is ByteReplace:
        return stage.old == ord(" ")
    if type(stage) is MatchReplacer and isinstance(stage.finder, StringFinder):
        return not re.search(r"[\w\s]", bytes(stage.finder.string).decode())
    if type(stage) is MatchReplacer and isinstance(stage.finder, RegexFinder):
        return stage.finder.expression in [" {2,}", r"\s+"]
    return type(stage) in _LOCAL


def _pieces(pipeline: Pipeline, text: str) -> list[str]:
    with torch.device("cpu"):
        segments = segments_of(Ragged.from_texts([text]), pipeline.needs_origins)
        for stage in pipeline.stages:
            segments = stage(segments)
    data, spans = bytes(segments.values.tolist()), zip(segments.starts.tolist(), segments.ends.tolist(), strict=True)
    return [data[start:end].decode().lower() for start, end in spans]
