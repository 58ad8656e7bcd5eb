"""A step of `decode_stream` against one of tokenizers' `DecodeStream`."""

from collections.abc import Callable
from functools import partial
from time import perf_counter

from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

import tokenpipe as tp
from benchmarks import corpora
from benchmarks.harness import ROUNDS, Table, cores

ARCHIVES = {"Llama 3": "llama3", "Llama 2": "llama2"}
STEPS = 20_000
STOPS = ["\nUser:", "</answer>"]


def speed(step: Callable[[int], str | None], ids: list[int]) -> float:
    start = perf_counter()
    for token_id in ids:
        step(token_id)
    return len(ids) / (perf_counter() - start) / 1e6


def compare(path: str, text: str) -> dict[str, list[float]]:
    """Each round opens the tokenizer anew. Our streams share what earlier ones worked out, so the first is slowest."""
    theirs = Tokenizer.from_file(path)
    ids = theirs.encode(text, add_special_tokens=False).ids
    first, later = ids[:STEPS], ids[-STEPS:]
    speeds: dict[str, list[float]] = {"first stream": [], "a later one": [], "with stop": [], "tokenizers": []}
    for _ in range(ROUNDS):
        tok = tp.from_pretrained(path)
        speeds["first stream"].append(speed(tok.decode_stream().step, first))
        speeds["tokenizers"].append(speed(partial(DecodeStream().step, theirs), first))
        speeds["a later one"].append(speed(tok.decode_stream().step, later))
        speeds["with stop"].append(speed(tok.decode_stream(stop=STOPS).step, later))
    stream = tok.decode_stream()
    assert "".join(map(stream.step, first)) + stream.finish() == theirs.decode(first, False)
    return speeds


def main() -> None:
    table = Table("Streaming", "million steps a second")
    with cores(1):
        for label, name in ARCHIVES.items():
            for kind in ["WikiText", "Translations"]:
                text = "\n".join(corpora.KINDS[kind]()[1])[:400_000]
                speeds = compare(corpora.real_tokenizer_file(name), text)
                for case in list(speeds)[:-1]:
                    table.row(
                        f"{label}, {kind}, {case}", {"tokenpipe": speeds[case], "tokenizers": speeds["tokenizers"]}
                    )
