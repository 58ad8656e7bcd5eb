"""The Unigram model: T5, XLM-R, ALBERT and most others that were made with SentencePiece."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from tokenpipe.stages.decoders.steps import ByteFallback, Decoder, MetaspaceDecoder
from tokenpipe.stages.models.unigram import Unigram
from tokenpipe.stages.pipeline import Steps
from tokenpipe.stages.pre_tokenizers.metaspace import Metaspace
from tokenpipe.tokenizers.families.extensible import ExtensibleTokenizer
from tokenpipe.tokenizers.families.subword import count_words, first_tokens
from tokenpipe.tokenizers.options import Options
from tokenpipe.tokenizers.spec import Spec
from tokenpipe.tokenizers.trainers import fitting
from tokenpipe.vocab import VocabLike

LARGEST_SCORE = 1e30  # so that no sum overflows, which would leave a piece without a best path


@dataclass(frozen=True)
class UnigramOptions(Options):
    same_ids = sampling_options = ("alpha",)

    scores: Sequence[float | None] = ()  # by id; None for a token that is never found in a text
    byte_fallback: bool = False
    sentencepiece: bool = False  # add the scores in float32, as that library does
    alpha: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.alpha is not None and not 0 <= self.alpha <= LARGEST_SCORE:
            raise ValueError(f"alpha is a number from 0 up, such as 0.1, or None for no sampling, not {self.alpha}.")

    def steps(self, spec: Spec) -> Steps:
        size = len(spec.vocab) - sum(not token.in_model for token in self.added_tokens)
        if not size <= len(self.scores) <= len(spec.vocab):
            raise ValueError(f"There are {size:,} tokens but {len(self.scores):,} scores. Give one for each token.")
        for token_id, score in enumerate(self.scores):
            if score is not None and LARGEST_SCORE < abs(score) < math.inf:
                raise ValueError(f"Token {token_id} has the score {score}. Keep scores within ±{LARGEST_SCORE}.")
        decoders: list[Decoder] = [MetaspaceDecoder(), *[ByteFallback()] * self.byte_fallback]
        model = Unigram(self.scores, self.byte_fallback, self.sentencepiece, self.alpha)
        return Steps(model, [], [Metaspace()], decoders)


class UnigramTokenizer(ExtensibleTokenizer):
    """Splits before spaces, and takes the tokens whose scores have the highest sum.

    `vocab` may also be a list of (token, score), as in a tokenizer.json.
    In `train()`, `alpha` draws the tokens as SentencePiece does. The smaller it is, the more they vary.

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

    @classmethod
    def fit(
        cls,
        texts: Iterable[str],
        vocab_size: int = 30000,
        min_freq: int = 1,
        specials: Sequence[str] = (),
        **options: Any,
    ) -> "UnigramTokenizer":
        """`<pad> <unk> <s> </s>`, the `specials`, then by falling score the characters and the most useful strings."""
        from tokenpipe.tokenizers.trainers.unigram import learn_scores  # Numba is slow to import

        roles = {"pad": "<pad>", "unk": "<unk>", "bos": "<s>", "eos": "</s>"}
        named, options = fitting.special_tokens(roles, specials, options)
        untrained = cls(named, [0.0] * len(named), **options)
        words = count_words(untrained, texts, vocab_size, min_freq)
        letters = sorted(set("".join(words)))
        first = first_tokens(untrained, letters, vocab_size)
        learnt = learn_scores(words, vocab_size - len(first), min_freq, first)
        # A text that spells a byte's token, such as <0x0A>, has to come out as its six characters.
        of_bytes = 7 * min(learnt.values(), default=-1.0)
        scores = dict.fromkeys(named, 0.0) | {token: of_bytes for token in first[len(named) :] if token not in learnt}
        scores |= {token: score for token, score in learnt.items() if token not in scores}
        # `tokenizers` reads longer numbers inexactly.
        return fitting.trained(untrained, scores, scores=[round(score, 6) for score in scores.values()])
