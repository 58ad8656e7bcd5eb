"""From bytes to ids: cut out literals, normalise, cut again, and let a model tokenize what is left."""

from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from torch import nn

from tokenpipe.ops import engine
from tokenpipe.ops.cutter import Cutter, splice
from tokenpipe.ops.normalizer import Normalizer
from tokenpipe.ops.stage import Tokens
from tokenpipe.ragged import Ragged
from tokenpipe.tables.charmaps import CharMap
from tokenpipe.tables.literals import Literal, build_literals


class Encoder(nn.Module):
    """`raw` literals are found in the text as it is given, `normalized` ones after `charmap`."""

    __jit_ignored_attributes__: ClassVar[list[str]] = ["engine_state", "literal_texts"]

    def __init__(
        self,
        model: nn.Module,
        charmap: CharMap | None = None,
        raw: Sequence[Literal] = (),
        normalized: Sequence[Literal] = (),
    ) -> None:
        super().__init__()
        self.literal_texts = [literal.text for literal in [*raw, *normalized]]
        self.normalizer = Normalizer(charmap) if charmap else None
        normalized = [literal._replace(text=self.normalize(literal.text)) for literal in normalized]
        self.raw_cutter = Cutter(build_literals(raw)) if raw else None
        self.cutter = Cutter(build_literals(normalized)) if normalized else None
        self.model: Any = model
        self.engine_state: dict[str, Any] = {}  # what each engine has made of the tables
        engine.load_before_fork(self)

    def encode(self, text: Ragged) -> Ragged:
        if not torch.jit.is_scripting():
            kernels = engine.kernels(text)
            if kernels:
                return kernels.encode(self, text)
        tokens = self.forward(text)
        return Ragged(tokens.ids, tokens.offsets)

    def forward(self, text: Ragged) -> Tokens:
        """The definition, which also tells where in the text each token came from."""
        if self.raw_cutter is None:
            return self._normalized_tokens(text)
        else:
            rest, cuts = self.raw_cutter(text)
            return splice(self._normalized_tokens(rest), cuts)

    def _normalized_tokens(self, text: Ragged) -> Tokens:
        if self.normalizer is None:
            return self._model_tokens(text)
        else:
            normalized, sources = self.normalizer(text)
            ids, offsets, firsts, lasts, opens_word = self._model_tokens(normalized)
            return Tokens(ids, offsets, sources[firsts], sources[lasts], opens_word)

    def _model_tokens(self, text: Ragged) -> Tokens:
        if self.cutter is None:
            return self.model(text)
        else:
            rest, cuts = self.cutter(text)
            return splice(self.model(rest), cuts)

    def normalize(self, text: str) -> str:
        if self.normalizer is None:
            return text
        with torch.device("cpu"):
            return self.normalizer(Ragged.from_texts([text]))[0].values.numpy().tobytes().decode()

    def prepare(self, text: Ragged) -> Ragged:
        """The text as the model gets it."""
        if hasattr(kernels := engine.kernels(text), "prepare"):
            return kernels.prepare(self, text)
        for step in [self.raw_cutter, self.normalizer, self.cutter]:
            text = step(text)[0] if step else text
        return text

    def pieces(self, text: Ragged) -> list[bytes]:
        """What the model would look up: the things to count for a vocabulary."""
        text = self.prepare(text)
        kernels = engine.kernels(text)
        starts, ends, _ = kernels.split(self, text) if hasattr(kernels, "split") else self.model.splitter(text)
        data = text.values.cpu().numpy().tobytes()
        return [data[start:end] for start, end in zip(starts.tolist(), ends.tolist(), strict=True)]
