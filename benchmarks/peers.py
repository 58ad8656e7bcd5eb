"""The Rust libraries, each through its quickest call, made to give the same padded tensors."""

import json
import sys
import zlib
from collections.abc import Callable
from functools import cache
from importlib import import_module
from pathlib import Path
from types import ModuleType

import fastokens
import gigatoken
import numpy as np
import snaptokens
import splintr
import tiktoken
import tokenizers
import tokie
import torch

from benchmarks.corpora import scratch_folder
from benchmarks.harness import Batch, padded, padded_lists
from tokenpipe.tables.merges import token_bytes
from tokenpipe.tables.patterns import EXPRESSIONS

Run = Callable[[list[str]], Batch]


@cache
def without_template(path: str) -> str:
    """A copy of a tokenizer.json that adds no special tokens."""
    copy = Path(scratch_folder().name, f"{zlib.crc32(path.encode())}.json")
    copy.write_text(json.dumps(json.loads(Path(path).read_bytes()) | {"post_processor": None}), encoding="utf-8")
    return str(copy)


def with_tokie(path: str, pad_id: int) -> Run:
    encode = tokie.Tokenizer.from_json(path).encode_batch_flat
    return lambda rows: padded(*encode(rows), pad_id)


def with_gigatoken(path: str, pad_id: int, parallel: bool = False) -> Run:
    encode = gigatoken.Tokenizer(path).encode_batch_padded

    def run(rows: list[str]) -> Batch:
        ids, lengths = encode(rows, pad_id, parallel=parallel)
        mask = np.arange(ids.shape[1], dtype=np.int32) < lengths.astype(np.int32)[:, None]
        return {"input_ids": torch.from_numpy(ids.astype(np.int64)), "attention_mask": torch.from_numpy(mask)}

    return run


def with_fastokens(path: str, pad_id: int) -> Run:
    return _from_bytes(fastokens.Tokenizer.from_file(path).encode_batch_flat, pad_id)


def with_snaptokens(path: str, pad_id: int) -> Run:
    return _from_bytes(snaptokens.Tokenizer.from_file(path).encode_batch_flat, pad_id)


def with_splintr(path: str, pad_id: int) -> Run:
    return _from_bytes(splintr.from_json(path).encode_batch_flat, pad_id)


def _from_bytes(encode: Callable[[list[str]], tuple[bytes, bytes]], pad_id: int) -> Run:
    def run(rows: list[str]) -> Batch:
        ids, offsets = encode(rows)
        bounds = np.frombuffer(offsets, np.int64)
        return padded(np.frombuffer(ids, np.uint32), bounds[1:] - bounds[:-1], pad_id)

    return run


def with_tiktoken(path: str, pad_id: int) -> Run:
    vocab = json.loads(Path(path).read_bytes())["model"]["vocab"]
    ranks = dict(zip(token_bytes(list(vocab)), vocab.values(), strict=True))
    encoding = tiktoken.Encoding("peer", pat_str=EXPRESSIONS["gpt2"], mergeable_ranks=ranks, special_tokens={})

    def run(rows: list[str]) -> Batch:
        parts = [encoding.encode_to_numpy(row, disallowed_special=()) for row in rows]
        return padded(np.concatenate(parts), np.array(list(map(len, parts))), pad_id)

    return run


def with_tokenizers_1(path: str, pad_id: int) -> Run:
    encode = _tokenizers_1().Tokenizer.from_file(path).compile().encode_batch

    def run(rows: list[str]) -> Batch:
        parts = [np.from_dlpack(row.ids_dlpack) for row in encode(rows)]
        return padded(np.concatenate(parts), np.array(list(map(len, parts))), pad_id)

    return run


def with_tokenizers_0(path: str, pad_id: int) -> Run:
    encode = tokenizers.Tokenizer.from_file(path).encode_batch_fast
    return lambda rows: padded_lists([row.ids for row in encode(rows)], pad_id)


@cache
def _tokenizers_1() -> ModuleType:
    """Import the other version under the same name, and put the first back."""

    def take_out() -> dict[str, ModuleType]:
        return {name: sys.modules.pop(name) for name in list(sys.modules) if name.split(".")[0] == "tokenizers"}

    first = take_out()
    sys.path.insert(0, str(Path(sys.prefix, "tokenizers-1")))
    module = import_module("tokenizers")
    del sys.path[0]
    take_out()
    sys.modules.update(first)
    module.set_max_threads(1)
    return module


QUICKEST = {
    "gigatoken": with_gigatoken,
    "fastokens": with_fastokens,
    "snaptokens": with_snaptokens,
    "splintr": with_splintr,
    "tokie": with_tokie,
    "tokenizers 1.0": with_tokenizers_1,
}
