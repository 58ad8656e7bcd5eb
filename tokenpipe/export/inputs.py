"""What an exported module takes: its eager arguments as named tensors, and awkward samples of them."""

import inspect
from typing import Any

import torch
from torch import Tensor, nn

from tokenpipe.collate import CTC, Classification, Seq2Seq
from tokenpipe.collate.base import Collator
from tokenpipe.collate.fields import pick_field
from tokenpipe.ops.indexing import owners
from tokenpipe.ops.ranking import from_dense
from tokenpipe.ragged import Ragged
from tokenpipe.tokenizers import Tokenizer, matrices
from tokenpipe.tokenizers.cells import Cells
from tokenpipe.tokenizers.rows import as_rows, unzip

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
                self.examples = tuple(list(texts) for texts in unzip(examples, None) if texts is not None)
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
    ids = list(tokenizer._spec.ordinary_ids().values())
    spread = ids[:: len(ids) // 12 + 1]
    known = [tokenizer.decode(row) for row in [spread[::2], spread[-1:], spread[1::3]]]
    return [known, known[1:2] * 2, known[1:2], [*known, *AWKWARD], *([text] for text in AWKWARD), []]


class Counts(Inputs):
    """The arguments are a dense matrix, and the ids of its annotations if the module has any."""

    def __init__(self, cells: Cells, examples: Any) -> None:
        cells._bind()
        self.width, self.annotations, self.examples = cells._width, cells._annotation_count, None
        if examples is not None:
            if matrices.holds_dataset_rows(examples):
                columns, counts, _ = matrices.read_dataset_rows(examples, cells.gene_ids)
            else:
                columns, counts = matrices.read_matrix(examples, self.width)
            places = (owners(columns.offsets.long(), len(counts)), columns.values.long())
            matrix = torch.zeros(len(columns), self.width).index_put(places, counts.float(), accumulate=True)
            self.examples = self._annotated(matrix)
        self.dense = isinstance(examples, Tensor) and examples.layout == torch.strided
        self.dimensions = (
            {"counts": "cells"} if self.dense else {"indptr": "bounds", "indices": "entries", "data": "entries"}
        ) | ({"annotations": "cells"} if self.annotations else {})

    def samples(self) -> list[Arguments]:
        random = torch.Generator().manual_seed(0)
        counts = torch.randint(4, [4, self.width], generator=random) * torch.tensor([[1.0], [0], [1], [1000]])
        return [self._annotated(matrix) for matrix in [counts, counts[:1], counts[1:2], -counts, counts[:0]]]

    def tensors(self, *arguments: Any) -> tuple[Tensor, ...]:
        if self.dense:
            return arguments
        columns, counts = from_dense(arguments[0])
        return columns.offsets, columns.values, counts, *arguments[1:]

    def arguments(self, *tensors: Tensor) -> Arguments:
        return tensors if self.dense else (matrices.CSR(*tensors[:3]), *tensors[3:])

    def _annotated(self, matrix: Tensor) -> Arguments:
        ids = torch.arange(len(matrix) * self.annotations).view(len(matrix), self.annotations) % 2
        return (matrix, ids) if self.annotations else (matrix,)


def inputs_of(module: nn.Module, examples: Any) -> Inputs:
    if not isinstance(module, nn.Module) or isinstance(module, torch.jit.ScriptModule):
        raise TypeError(
            f"Export a tokenizer, a collator or a model, as it is in Python: not a {type(module).__name__}."
        )
    for part in module.modules():
        if isinstance(part, Cells):
            return Counts(part, examples)
    tokenizers = [part for part in module.modules() if isinstance(part, Tokenizer)]
    if not tokenizers:
        raise TypeError(f"This {type(module).__name__} holds no tokenpipe tokenizer. Make one its attribute.")
    if isinstance(module, Collator):
        return _rows_of(module, tokenizers, examples)
    parameters = inspect.signature(module.forward).parameters.values()
    required = [each for each in parameters if each.default is each.empty and each.kind <= each.POSITIONAL_OR_KEYWORD]
    for number, each in enumerate(required[1:], 1):
        if number > 1 or not (each.annotation is each.empty or "str" in str(each.annotation)):
            raise TypeError(f"A file takes one list of texts, or two. Give forward's {each.name!r} a default.")
    return Texts(tokenizers, examples, len(required) == 2)


def _rows_of(collator: Collator, tokenizers: list[Tokenizer], examples: Any) -> Texts:
    """A collator's examples are rows as it takes them, of which the file takes the texts."""
    if collator.keep:
        raise ValueError(f"A file takes only texts, so it has no fields for keep={collator.keep}. Leave that out.")
    if examples is not None:
        rows = as_rows(examples)
        if isinstance(collator, Classification):
            collator(rows)  # refuses the second text of a pair in the place of a label
            examples, _ = collator._split(rows, None)
        else:
            examples = pick_field(rows, collator.field)
    return Texts(tokenizers, examples, isinstance(collator, CTC | Seq2Seq) or isinstance(collator.field, tuple | list))
