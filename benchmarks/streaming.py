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


def compare(path: str, text: str) -> dict[str, dict[str, list[float]]]:
    """Each round opens the tokenizer anew, since our streams share what earlier ones have worked out."""
    theirs = Tokenizer.from_file(path)
    ids = theirs.encode(text, add_special_tokens=False).ids
    cases = {
        "first stream": (ids[:STEPS], []),
        "second": (ids[STEPS : 2 * STEPS], []),
        "third, with stop": (ids[2 * STEPS : 3 * STEPS], STOPS),
    }
    speeds: dict[str, dict[str, list[float]]] = {case: {"tokenpipe": [], "tokenizers": []} for case in cases}
    for _ in range(ROUNDS):
        tok = tp.from_pretrained(path)
        for case, (row, stop) in cases.items():
            speeds[case]["tokenpipe"].append(speed(tok.decode_stream(stop=stop).step, row))
            speeds[case]["tokenizers"].append(speed(partial(DecodeStream().step, theirs), row))
    stream = tok.decode_stream()
    assert "".join(map(stream.step, ids)) + stream.finish() == theirs.decode(ids, False)
    return speeds


def main() -> None:
    table = Table("Streaming", "million steps a second")
    with cores(1):
        for label, name in ARCHIVES.items():
            for kind in ["WikiText", "Translations"]:
                text = "\n".join(corpora.KINDS[kind]()[1])[:400_000]
                for case, speeds in compare(corpora.real_tokenizer_file(name), text).items():
                    table.row(f"{label}, {kind}, {case}", speeds)
