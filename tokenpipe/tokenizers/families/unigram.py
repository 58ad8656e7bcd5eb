"""The Unigram model: T5, XLM-R, ALBERT and most others that were made with SentencePiece."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from tokenpipe.stages.decoders.steps import ByteFallback, Decoder, MetaspaceDecoder
from tokenpipe.stages.models.unigram import Unigram
from tokenpipe.stages.pipeline import Steps
from tokenpipe.stages.pre_tokenizers.metaspace import Metaspace
from tokenpipe.tokenizers.families.subword import SubwordTokenizer
from tokenpipe.tokenizers.options import Options
from tokenpipe.tokenizers.spec import Spec
from tokenpipe.vocab import VocabLike


@dataclass(frozen=True)
class UnigramOptions(Options):
    scores: Sequence[float | None] = ()  # by id; None for a token that is never found in a text
    byte_fallback: bool = False
    sentencepiece: bool = False  # add the scores in float32, as that library does

    def steps(self, spec: Spec) -> Steps:
        size = len(spec.vocab) - sum(not token.in_model for token in self.added_tokens)
        if not size <= len(self.scores) <= len(spec.vocab):
            raise ValueError(f"There are {size:,} tokens but {len(self.scores):,} scores. Give one for each token.")
        decoders: list[Decoder] = [MetaspaceDecoder(), *[ByteFallback()] * self.byte_fallback]
        return Steps(Unigram(self.scores, self.byte_fallback, self.sentencepiece), [], [Metaspace()], decoders)


class UnigramTokenizer(SubwordTokenizer):
    """Splits before spaces, and takes the tokens whose scores have the highest sum.

    `vocab` may also be a list of (token, score), as in a tokenizer.json.

    >>> UnigramTokenizer([("<unk>", 0), ("▁", -2), ("a", -3), ("b", -3), ("▁a", -4), ("ab", -1)]).tokenize("a ab")
    ['▁a', '▁', 'ab']
    """

    family = "unigram"
    options_class = UnigramOptions

    def __init__(
        self, vocab: VocabLike | Sequence[tuple[str, float]], scores: Iterable[float] | None = None, **options: Any
    ) -> None:
        tokens: Any = vocab
        if scores is None:
            if not (isinstance(vocab, list | tuple) and all(isinstance(entry, list | tuple) for entry in vocab)):
                raise TypeError("A Unigram vocabulary needs scores: pass scores=, or a list of (token, score).")
            tokens, scores = [token for token, _ in tokens], [score for _, score in tokens]
        super().__init__(tokens, scores=list(scores), **options)
