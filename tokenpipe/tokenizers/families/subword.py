"""What the pretrained families share: added tokens, a template, trimmed offsets, and training by `tokenizers`."""

import json
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from tokenpipe.core import ids
from tokenpipe.core.checks import check_choice, check_count, check_text
from tokenpipe.core.extras import require
from tokenpipe.formats.standard_files import tokenizer_json
from tokenpipe.formats.tokenizer_json import FIRST, SECOND
from tokenpipe.stages.pipeline import TemplateProcessing
from tokenpipe.stages.vocabulary import AddedToken
from tokenpipe.tokenizers import fitting
from tokenpipe.tokenizers.base import Tokenizer
from tokenpipe.tokenizers.options import Options
from tokenpipe.tokenizers.spec import Spec
from tokenpipe.vocab import Vocab


@dataclass(frozen=True)
class SubwordOptions(Options):
    same_ids = ("template", "template_types", "trim_offsets", "model_max_length", "chat_template", "decoding")

    added_tokens: Sequence[AddedToken] = ()
    template: Sequence[str] = ()  # of a pair, such as ["[CLS]", "$A", "[SEP]", "$B", "[SEP]"]
    template_types: Sequence[int] = ()  # by default 1 from "$B" on
    trim_offsets: str | None = None
    # Not used here, but kept for whoever opens the saved folder with transformers.
    model_max_length: int | None = None
    chat_template: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.trim_offsets is not None:
            check_choice("trim_offsets", self.trim_offsets, ["all", "keep_prefix"])
        template, types = self.template, self.template_types
        if template and [item for item in template if item in (FIRST, SECOND)] != [FIRST, SECOND]:
            raise ValueError(f'A template holds "$A" and then "$B", once each, unlike {template}.')
        if types and (
            len(types) != len(template)
            or any(types[: template.index(FIRST) + 1])
            or len(set(types[template.index(SECOND) :])) > 1
            or not all(0 <= type_id < 128 for type_id in types)
        ):
            raise ValueError(f'template_types {types} must be 0 up to "$A" and all alike from "$B" on, in {template}.')

    def added(self) -> Sequence[AddedToken]:
        return self.added_tokens

    def given_template(self, spec: Spec) -> TemplateProcessing:
        names = self.template or [FIRST, SECOND]
        first, second = names.index(FIRST), names.index(SECOND)
        texts = {FIRST: ids.FIRST, SECOND: ids.SECOND}
        items = [texts.get(name) or spec.id_of(name, "The template's token") for name in names]
        types = self.template_types or [int(place >= second) for place in range(len(names))]
        single = [(item, 0) for item in [*items[: first + 1], *items[second + 1 :]]]
        return TemplateProcessing(single, list(zip(items, types, strict=True)))


class SubwordTokenizer(Tokenizer):
    def add_tokens(
        self,
        tokens: str | Iterable[str],
        special: bool = False,
        *,
        lstrip: bool = False,
        rstrip: bool = False,
        single_word: bool = False,
    ) -> int:
        """Make these strings one token wherever they stand. No id moves. Returns how many ids are new.

        `lstrip` and `rstrip` let a token take the whitespace beside it, and `single_word` keeps it out of words.
        """
        spec = self.row_encoder.spec
        vocab, added = Vocab(spec.vocab), {token.content: token for token in spec.options.added_tokens}
        for number, token in enumerate([tokens] if isinstance(tokens, str) else tokens):
            check_text(token, f"Token {number}")
            if not token:
                raise ValueError(f"Token {number} is empty.")
            in_model = added[token].in_model if token in added else token in vocab
            is_special = special or token in spec.vocabulary.special_ids
            added[token] = AddedToken(token, is_special, lstrip, rstrip, single_word, not is_special, in_model)
            if token not in vocab:
                vocab.append_token(token)
        self._configure(vocab, spec.options.updated({"added_tokens": list(added.values())}))
        return len(vocab) - len(spec.vocab)

    def _train(self, texts: Iterable[str], trainer: str, vocab_size: int, min_freq: int, **settings: Any) -> Any:
        """The "model" of the tokenizer.json that `tokenizers` learns, starting from this one's special tokens."""
        tokenizers = require("tokenizers", "hf")
        check_count("vocab_size", vocab_size, 1)
        check_count("min_freq", min_freq, 0)
        data, _ = tokenizer_json(self._contents())
        learner = tokenizers.Tokenizer.from_str(json.dumps(data))
        settings |= {"vocab_size": vocab_size, "min_frequency": min_freq, "show_progress": False}
        settings.setdefault("special_tokens", list(self.vocab))
        learner.train_from_iterator(_checked_chunks(texts), getattr(tokenizers.trainers, trainer)(**settings))
        if (size := learner.get_vocab_size()) > vocab_size:
            message = f"The special tokens and the alphabet alone are {size:,} tokens, over vocab_size={vocab_size}."
            warnings.warn(f"{message} They are all kept, and nothing longer is learnt.", stacklevel=3)
        return json.loads(learner.to_str())["model"]


def _checked_chunks(texts: Iterable[str]) -> Iterator[list[str]]:
    rows_read = 0
    for chunk in fitting.chunks(texts):
        for number, text in enumerate(chunk, rows_read):
            check_text(text, f"Row {number}")
        rows_read += len(chunk)
        yield chunk
