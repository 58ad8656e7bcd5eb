"""Bytes on the device to ids on the device, beside the stock operations and a plain copy."""

from collections.abc import Callable, Iterator
from functools import partial
from statistics import median

import numpy as np
import torch

import tokenpipe as tp
from benchmarks import corpora
from benchmarks.gpu.scale import Scale, clock, filled


def families() -> Iterator[tuple[str, tp.Tokenizer, list[str], int]]:
    """Each with its text, and the GB/s that it aims for."""
    prose, bases = corpora.prose(), np.random.default_rng(0).choice(np.frombuffer(b"ACGT", np.uint8), (1000, 1000))
    yield "bases", tp.DNATokenizer(dtype=torch.int8), [read.tobytes().decode() for read in bases], 200
    yield "words", tp.WordTokenizer.fit(prose, dtype=torch.int32), prose, 30
    yield "WordPiece", tp.from_pretrained(corpora.tokenizer_file(corpora.BERT), dtype=torch.int32), prose, 10
    yield "BPE", tp.from_pretrained(corpora.tokenizer_file(corpora.GPT2), dtype=torch.int32), prose, 6


def speed(run: Callable[[], object], text: tp.Ragged, rounds: int) -> float:
    """In GB/s, with the host's part of each call."""
    seconds = []
    for _ in range(rounds):
        start = clock()
        run()
        seconds.append(clock() - start)
    return len(text.values) / 1e9 / median(seconds)


def checked_speed(tok: tp.Tokenizer, engine: str, rows: list[str], scale: Scale) -> float:
    """The call that is compared with the CPU kernels also warms the engine."""
    expected = tok.cpu().encode_batch(rows, add_special_tokens=False)
    text = tp.Ragged.from_texts(rows).to(scale.device)
    run = partial(tok.to(scale.device).encode_batch, text, add_special_tokens=False)
    with tp.engine(engine):
        ids = run().to("cpu")
        if not (ids.values.equal(expected.values) and ids.offsets.equal(expected.offsets)):
            raise AssertionError(f"The {engine} engine and the CPU kernels differ for {type(tok).__name__}")
        return speed(run, text, scale.rounds)


def report(scale: Scale) -> None:
    print(f"\n### From {scale.device_bytes / 1e6:g} MB on the device to ids there\n")
    print(f"| GB/s | triton | target | stock operations, {scale.stock_bytes / 1e6:g} MB | copy |")
    print("| --- | ---: | ---: | ---: | ---: |")
    for name, tok, rows, target in families():
        many = filled(rows, scale.device_bytes)
        ours = checked_speed(tok, "triton", many, scale)
        stock = checked_speed(tok, "torch", filled(rows, scale.stock_bytes), scale)
        text = tp.Ragged.from_texts(many).to(scale.device)
        copy = speed(text.values.clone, text, scale.rounds)
        print(f"| {name} | {ours:.1f} | {target} | {stock:.2f} | {copy:.0f} |", flush=True)
