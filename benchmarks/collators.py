"""Finished training batches against transformers' collators; how packing scales; a stream's memory."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any

import numpy as np
import torch
import transformers

import tokenpipe as tp
from benchmarks import corpora
from benchmarks.corpora import BERT, GPT2
from benchmarks.harness import ROUNDS, Batch, Table, cores, peak_megabytes, race, ratio

STREAM = """
import sys, tokenpipe as tp
collator = tp.CausalLM(tp.from_pretrained(sys.argv[1]), pack="best_fit", max_length=2048, return_attention_mask=True)
for batch in tp.TextStream(sys.argv[2], collator, 8, shuffle_buffer=10_000):
    pass
"""


def with_transformers(name: str, masked: bool) -> Callable[[list[str]], Any]:
    """At its quickest: the tokenizer pads, and of the collator only the step that makes labels runs."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, model_max_length=10**6)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    collator = transformers.DataCollatorForLanguageModeling(tokenizer) if masked else None
    options = {"padding": True, "return_tensors": "np", "return_token_type_ids": False}

    def run(texts: list[str]) -> Any:
        if not masked:
            texts = [text + tokenizer.eos_token for text in texts]
        rows = tokenizer(texts, return_special_tokens_mask=masked, **options)
        batch = {key: torch.from_numpy(array) for key, array in rows.items()}
        if masked:
            special = batch.pop("special_tokens_mask")
            batch["input_ids"], batch["labels"] = collator.torch_mask_tokens(batch["input_ids"], special)
        else:
            batch["labels"] = batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100)
        return batch

    return run


def unmasked(batch: Any) -> Batch:
    ids = torch.where(batch["labels"] == -100, batch["input_ids"], batch["labels"])
    return {"input_ids": ids, "attention_mask": batch["attention_mask"].bool()}


def race_collators() -> None:
    table, corpus = Table("Collators"), corpora.wikitext()
    for collator, name in [(tp.MaskedLM, BERT), (tp.CausalLM, GPT2)]:
        makers = {
            "tokenpipe": lambda collator=collator, name=name: collator(tp.from_pretrained(name)),
            "transformers": partial(with_transformers, name, collator is tp.MaskedLM),
        }
        table.row(f"{collator.__name__}, {name}, batch 256", race(makers, *corpus, 256, compared=unmasked))


def race_overheads() -> None:
    """Small batches, where the Python around the kernels counts most."""
    corpus, plain = corpora.wikitext(), partial(tp.from_pretrained, BERT)

    def records(texts: list[str]) -> list[dict[str, str]]:
        return [{"text": text, "label": "ab"[len(text) % 2]} for text in texts]

    makers = {
        "the tokenizer on strings": plain,
        "Collate on dicts": lambda: tp.Collate(plain()),
        "Classification on dicts": lambda: tp.Classification(plain(), ["a", "b"]),
        "MaskedLM on strings": lambda: tp.MaskedLM(plain()),
        "CausalLM on strings": lambda: tp.CausalLM(plain()),
        "CausalLM on dicts": lambda: tp.CausalLM(plain()),
    }
    inputs = {name: records for name in makers if name.endswith("dicts")}
    speeds = race(makers, *corpus, 32, inputs, compared=lambda batch: {"lengths": batch["attention_mask"].sum(1)})
    print("\n| batch 32 | share of the tokenizer's speed |\n| --- | ---: |")
    for name, own in list(speeds.items())[1:]:
        print(f"| {name} | {ratio(own, speeds['the tokenizer on strings']):.2f} |")


def report_packing() -> None:
    collator = tp.CausalLM(tp.from_pretrained(GPT2), pack="best_fit", max_length=2048, return_attention_mask=True)
    paragraphs = corpora.wikitext()[1]
    print(f"\nBest fit fills {collator(paragraphs)['attention_mask'][:-1].double().mean():.2%} of its slots.")
    lengths, costs = collator.tokenizer.encode_batch(paragraphs).lengths().numpy(), {3_000: [], 300_000: []}
    for seed in range(ROUNDS):
        for count, taken in costs.items():
            offsets = torch.from_numpy(np.r_[0, np.random.default_rng(seed).choice(lengths, count).cumsum()])
            rows = tp.Ragged(torch.ones(int(offsets[-1]), dtype=torch.int64), offsets)
            start = perf_counter()
            collator(rows)
            taken.append((perf_counter() - start) / count * 1e6)
    print(*(f"It takes {median(taken):.1f} µs a document for {count:,}." for count, taken in costs.items()))


def report_stream() -> None:
    with TemporaryDirectory() as folder:
        for megabytes in [20, 200]:
            path = corpora.repeated(Path(folder, "corpus.txt"), megabytes)
            print(f"A packed stream over {megabytes} MB peaks at {peak_megabytes(STREAM, GPT2, str(path)):.0f} MB.")


def main() -> None:
    with cores(1):
        race_collators()
        race_overheads()
        report_packing()
        report_stream()
