"""What an exported module takes: its eager arguments as named tensors, and awkward samples of them."""

from typing import Any

from torch import Tensor

from tokenpipe.core.ragged import Ragged
from tokenpipe.inputs.columns import Columns
from tokenpipe.tokenizers.base import Tokenizer

Arguments = tuple[Any, ...]

AWKWARD = [
    "It's 3.5 o'clock, isn't it?  They'LL  say \"yes\"...",
    "",
    " \t\r\n\xa0",
    "naïve ΟΔΟΣ İstanbul 日本語 хорошо 😀 e\u0301 \0",
    "[SEP] <pad> <|endoftext|> [MASK]",
    "ACGTNacgt" * 9,
    "a" * 120 + " 1234567",
]


class Inputs:
    """`examples` are the user's arguments, if any. `dimensions` names the first one of each input tensor."""

    examples: Arguments | None
    dimensions: dict[str, str]

    def samples(self) -> list[Arguments]:
        """Batches that the module may or may not accept."""
        raise NotImplementedError

    def tensors(self, *arguments: Any) -> tuple[Tensor, ...]:
        raise NotImplementedError

    def arguments(self, *tensors: Tensor) -> Arguments:
        """What the module is called with while it is traced."""
        raise NotImplementedError


class Texts(Inputs):
    def __init__(self, tokenizers: list[Tokenizer], examples: Any, needs_pairs: bool) -> None:
        self.tokenizers, self.examples = tokenizers, None
        if examples is not None:
            try:
                self.examples = tuple(list(side.rows) for side in Columns(examples).texts() if side is not None)
                self.tensors(*self.examples)  # refuses what is not strings
            except TypeError as error:
                raise TypeError(f"examples= is one batch: a list of strings, or of tuples of two. {error}") from None
        self.dimensions = {"values": "bytes", "offsets": "bounds"}
        if needs_pairs or len(self.examples or ()) == 2:
            self.dimensions |= {"pair_values": "pair_bytes", "pair_offsets": "bounds"}

    def samples(self) -> list[Arguments]:
        sides = [self.tokenizers[0], self.tokenizers[-1]][: len(self.dimensions) // 2]
        return [tuple(batches) for batches in zip(*map(_batches_for, sides), strict=True)]

    def tensors(self, *arguments: Any) -> tuple[Tensor, ...]:
        return tuple(part for text in map(Ragged.from_texts, arguments) for part in (text.values, text.offsets))

    def arguments(self, *tensors: Tensor) -> Arguments:
        return tuple(map(_TracedTexts, tensors[::2], tensors[1::2]))


class _TracedTexts(Ragged):
    def __len__(self) -> int:
        raise TypeError("A model can only hand its texts to a tokenizer: in the file, they are bytes in a tensor.")

    def __getitem__(self, row: int) -> int:
        return len(self)


def _batches_for(tokenizer: Tokenizer) -> list[list[str]]:
    """First some text of its own tokens, since it may refuse any other."""
    ids = list(tokenizer.row_encoder.spec.vocabulary.ordinary_ids().values())
    spread = ids[:: len(ids) // 12 + 1]
    known = [tokenizer.decode(row) for row in [spread[::2], spread[-1:], spread[1::3]]]
    return [known, known[1:2] * 2, known[1:2], [*known, *AWKWARD], *([text] for text in AWKWARD), []]
