"""For each model in `tokenpipe.ops`, a function from the arrays of a text to those of its ids."""

from collections.abc import Callable
from functools import partial, singledispatch
from typing import Any

import numpy as np

from tokenpipe.ops.cpu.jit import Kernel
from tokenpipe.ops.cpu.memo import Memo, new_memo
from tokenpipe.ops.cpu.rows import Arrays
from tokenpipe.ops.cpu.splitter import Pieces, split
from tokenpipe.ops.cpu.words import tokenize_words
from tokenpipe.ops.words import Words

ModelKernel = Callable[[np.ndarray, np.ndarray], Arrays]


@singledispatch
def kernel_for(model: Any) -> ModelKernel:
    raise NotImplementedError(f"{type(model).__name__} has no CPU kernel.")


@kernel_for.register
def _(model: Words) -> ModelKernel:
    tables = model.lookup.lexicon, model.unknown_id
    return _by_pieces(partial(split, model.splitter.classes), tokenize_words, tables)


def _by_pieces(split: Callable[..., Pieces], tokenize: Kernel, tables: Any) -> ModelKernel:
    # A call takes a memo out and puts it back. So no two threads share one, nor does a fork catch one half written.
    idle_memos: list[Memo] = []

    def run(values: np.ndarray, offsets: np.ndarray) -> Arrays:
        pieces = split(values, offsets)
        ids = np.empty(len(pieces[0]), np.int32)
        try:
            memo = idle_memos.pop()
        except IndexError:
            memo = new_memo()
        tokenize(tables, memo, values, pieces, ids)
        idle_memos.append(memo)
        return ids, pieces[2]

    return run
