"""GPT-2 against the Rust libraries, and on input that is hard for BPE."""

import base64
import random
from functools import partial
from time import perf_counter

import tokenpipe as tp
from benchmarks import corpora, peers
from benchmarks.harness import Table, cores

PAD = 50256


def hard_input(size: int) -> dict[str, str]:
    draw = random.Random(size)
    return {
        "one letter": "a" * size,
        "spaces": " " * size,
        "digits": "".join(draw.choices("0123456789", k=size)),
        "base64": base64.b64encode(draw.randbytes(size * 3 // 4)).decode(),
        "CJK without a space": "".join(map(chr, draw.choices(range(0x4E00, 0x9FA0), k=size // 3))),
    }


def report_hard_input(tok: tp.Tokenizer) -> None:
    print(
        "\n### BPE on hard input\n\n| seconds | numba, 1 MB | 10 MB | torch, 1 MB | 10 MB |\n| --- "
        + "| ---: " * 4
        + "|"
    )
    small, large = hard_input(10**6), hard_input(10**7)
    for name in small:
        cells, results = [], []
        for engine in ["numba", "torch"]:
            with tp.engine(engine):
                tok.encode("Kernels and tables are loaded first.")
                for text in [small[name], large[name]]:
                    start = perf_counter()
                    results.append(tok.encode_batch([text]).values)
                    cells.append(f"{perf_counter() - start:.2f}")
        assert all(ours.equal(definition) for ours, definition in zip(results[:2], results[2:], strict=True))
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    path = corpora.tokenizer_file(corpora.GPT2)
    makers = {
        "tokenpipe": partial(tp.from_pretrained, path),
        **{name: partial(make, path, PAD) for name, make in peers.QUICKEST.items()},
        "tiktoken": partial(peers.with_tiktoken, path, PAD),
        "tokenizers 0.23": partial(peers.with_tokenizers_0, path, PAD),
    }
    table = Table("BPE")
    with cores(1):
        for name, read in (corpora.KINDS | {"Shakespeare": corpora.shakespeare}).items():
            table.race(name, makers, read(), 256)
        table.race("WikiText, cold memo", makers, (["a"], corpora.wikitext()[1]), 256)
        report_hard_input(tp.from_pretrained(path))
