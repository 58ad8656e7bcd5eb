"""Every other kind of call, each against the best peer for it, on each kind of text."""

import copy
import os
import pickle
import shutil
from collections import Counter
from collections.abc import Callable
from functools import partial
from itertools import chain
from statistics import median
from tempfile import TemporaryDirectory
from timeit import timeit
from typing import Any
from unittest.mock import patch

import gigatoken
import numpy as np
import tokenizers
import torch

import tokenpipe as tp
from benchmarks import corpora, peers
from benchmarks.bpe import PAD
from benchmarks.corpora import Corpus
from benchmarks.harness import ROUNDS, Batch, Maker, cores, padded, padded_lists, race, ratio

NO_CUT = 1 << 20  # a `max_length` that no row reaches, so that the peers need not truncate
Speeds = dict[str, list[float]]


def gpt2() -> str:
    return corpora.tokenizer_file(corpora.GPT2)


def with_an_option(size: int, corpus: Corpus) -> Speeds:
    def ours() -> peers.Run:
        tok = tp.from_pretrained(gpt2())
        return lambda rows: tok(rows, max_length=NO_CUT)

    makers = {"tokenpipe": ours} | {name: partial(make, gpt2(), PAD) for name, make in peers.QUICKEST.items()}
    return race(makers, *corpus, size, drops_peers=True)


def edge_pairs(corpus: Corpus) -> Speeds:
    tok = tp.WordTokenizer.fit(corpus[0])

    def by_hand() -> peers.Run:
        get, edge, unknown = tok.vocab.get_stoi().get, tok.edge_id, tok.unk_id

        def run(rows: list[str]) -> Batch:
            lists = [[edge] + [get(word, unknown) for word in row.split()] for row in rows]
            batch = padded_lists(lists, 0)
            ids, mask = batch["input_ids"].numpy(), batch["attention_mask"].numpy()
            targets = np.full(ids.shape, -100)
            targets[mask] = np.roll(ids[mask], -1)
            return batch | {"targets": torch.from_numpy(targets)}

        return run

    return race({"tokenpipe": lambda: tp.EdgePairs(copy.deepcopy(tok)), "dict + NumPy": by_hand}, *corpus, 8)


def decoding(corpus: Corpus) -> Speeds:
    def theirs() -> Callable[[list[list[int]]], list[str]]:
        decode = gigatoken.Tokenizer(gpt2()).backend.decode
        return lambda rows: [decode(row).decode(errors="replace") for row in rows]

    def as_bytes(texts: list[str]) -> Batch:
        return vars(tp.Ragged.from_texts(texts))

    encode = tp.from_pretrained(gpt2()).encode_batch
    makers: dict[str, Any] = {"tokenpipe": lambda: tp.from_pretrained(gpt2()).decode_batch, "gigatoken": theirs}
    return race(makers, *corpus, 256, dict.fromkeys(makers, lambda rows: encode(rows).tolist()), compared=as_bytes)


def offsets(corpus: Corpus) -> Speeds:
    path = corpora.tokenizer_file(corpora.BERT)

    def theirs() -> peers.Run:
        encode = tokenizers.Tokenizer.from_file(path).encode_batch

        def run(rows: list[str]) -> Batch:
            found = encode(rows)
            batch = padded_lists([row.ids for row in found], 0)
            mask = batch["attention_mask"].numpy()
            spans, flat = np.zeros((*mask.shape, 2), np.int64), chain.from_iterable(row.offsets for row in found)
            spans[mask] = np.fromiter(chain.from_iterable(flat), np.int64).reshape(-1, 2)
            return batch | {"offset_mapping": torch.from_numpy(spans)}

        return run

    ours = partial(tp.from_pretrained, path, return_offsets=True)
    return race({"tokenpipe": ours, "tokenizers 0.23": theirs}, *corpus, 256, rounds=min(ROUNDS, 3))


def short_texts(corpus: Corpus) -> Speeds:
    def as_batch(ids: Any) -> Batch:
        return padded(np.array(ids, np.int64), np.array([len(ids)]), 0)

    makers: dict[str, Maker] = {
        "tokenpipe": lambda: tp.from_pretrained(gpt2()).encode,
        "gigatoken": lambda: gigatoken.Tokenizer(gpt2()).backend.encode,
    }
    warm, timed = ([row[:32] for row in rows] for rows in corpus)
    return race(makers, warm, timed, 1, dict.fromkeys(makers, lambda rows: rows[0]), compared=as_batch)


def fitting(repeats: int, corpus: Corpus) -> Speeds:
    """Both end with a list of the words by their counts."""

    def theirs(rows: list[str]) -> list[str]:
        return [word for word, _ in Counter(chain.from_iterable(map(str.split, rows))).most_common()]

    def as_set(fitted: Any) -> Batch:
        words = fitted if isinstance(fitted, list) else fitted.vocab.get_itos()[3:]
        return vars(tp.Ragged.from_texts(sorted(words)))

    makers: dict[str, Any] = {"tokenpipe": lambda: tp.WordTokenizer.fit, "Counter": lambda: theirs}
    rows = [*corpus[0], *corpus[1]] * repeats
    return race(makers, rows[:100], rows, len(rows), rounds=min(ROUNDS, 3), compared=as_set)


RACES: dict[str, Callable[[Corpus], Speeds]] = {
    "one row a call, with `max_length=`": partial(with_an_option, 1),
    "batches of 8, likewise": partial(with_an_option, 8),
    "`EdgePairs` on words, batches of 8": edge_pairs,
    "`decode_batch` from 256 lists": decoding,
    "BERT with `return_offsets`, batches of 256": offsets,
    "`encode` of 32 characters": short_texts,
    "`WordTokenizer.fit` on 2 to 4 MB": partial(fitting, 1),
    "likewise, on that text 20 times over": partial(fitting, 20),
}


def report_races() -> None:
    print(f"\n### Other calls\n\n| ratio to the best | {' | '.join(corpora.KINDS)} | peers |")
    print("| --- " + "| ---: " * len(corpora.KINDS) + "| --- |")
    for label, run in RACES.items():
        results = [run(read()) for read in corpora.KINDS.values()]
        leads = [min(ratio(ours, theirs) for theirs in others) for ours, *others in map(dict.values, results)]
        names = ", ".join(list(results[0])[1:])
        print(f"| {label} | {' | '.join(f'{lead:.2f}' for lead in leads)} | {names} |", flush=True)


class TwoTensors(torch.nn.Module):
    def forward(self, _: list[str]) -> Batch:
        ids, mask = np.empty((1, 8), np.int64), np.empty((1, 8), np.bool_)
        return {"input_ids": torch.from_numpy(ids), "attention_mask": torch.from_numpy(mask)}


def report_one_sentence() -> None:
    tok, rows = tp.from_pretrained(gpt2()), ["The quick brown fox jumps over it."]
    calls = {
        "a module that returns two new tensors": partial(TwoTensors(), rows),
        "a plain call": partial(tok, rows),
        "with `max_length=`": partial(tok, rows, max_length=64),
        "with `return_offsets=`": partial(tok, rows, return_offsets=True),
        "through `CausalLM`": partial(tp.CausalLM(tok), rows),
        "`encode`": partial(tok.encode, rows[0]),
        "`decode`": partial(tok.decode, tok.encode(rows[0])),
    }
    rounds = [[timeit(call, number=2000) / 2000 for call in calls.values()] for _ in range(ROUNDS + 1)][1:]
    print("\n### One short sentence\n\n| call | µs |\n| --- | ---: |")
    for label, seconds in zip(calls, zip(*rounds, strict=True), strict=True):
        print(f"| {label} | {median(seconds) * 1e6:.1f} |")


def report_opening() -> None:
    def opened(open_file: Callable[[Any], Any], source: Any) -> float:
        return 1 / timeit(lambda: open_file(source).encode("a"), "gc.enable()", number=1)

    path, theirs = corpora.real_tokenizer_file("llama3"), []
    with TemporaryDirectory() as folder, patch.dict(os.environ, XDG_CACHE_HOME=f"{folder}/cache"):
        (tok := tp.from_pretrained(path)).save_pretrained(saved := f"{folder}/saved")
        ways = {
            "tokenizer.json, first time": (tp.from_pretrained, path),
            "tokenizer.json, second time": (tp.from_pretrained, path),
            "the folder of `save_pretrained`, first time": (tp.from_pretrained, saved),
            "a pickle, as in a spawned worker": (pickle.loads, pickle.dumps(tok)),
        }
        speeds: Speeds = {label: [] for label in ways}
        for _ in range(ROUNDS):
            shutil.rmtree(f"{folder}/cache")
            theirs.append(opened(tokenizers.Tokenizer.from_file, path))
            for label, way in ways.items():
                speeds[label].append(opened(*way))
    print("\n### Opening Llama 3\n\n| opened from | seconds | ratio to tokenizers 0.23 |\n| --- | ---: | ---: |")
    for label, ours in speeds.items():
        print(f"| {label} | {1 / median(ours):.2f} | {ratio(ours, theirs):.2f} |")


def main() -> None:
    with cores(1):
        report_races()
        print(f"\n`WordTokenizer.fit` on English: {ratio(*fitting(1, corpora.english()).values()):.2f} times Counter.")
        report_opening()
        report_one_sentence()
