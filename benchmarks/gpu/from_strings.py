"""Python strings to a padded batch on the device, at each size: where the kernels overtake the CPU and one copy."""

from collections.abc import Callable
from functools import partial

import tokenizers

import tokenpipe as tp
from benchmarks import corpora
from benchmarks.gpu.scale import Scale, clock, filled
from benchmarks.harness import Batch, Maker, Table, padded_lists, race, ratio

Run = Callable[[list[str]], Batch]


def finished(run: Run, rows: list[str]) -> Batch:
    batch = run(rows)
    clock()
    return batch


def contestants(path: str, device: str) -> dict[str, Maker]:
    tok, peer = tp.from_pretrained(path, parse_special_tokens=True).to(device), tokenizers.Tokenizer.from_file(path)

    def by_peer(rows: list[str]) -> Batch:
        batch = padded_lists([row.ids for row in peer.encode_batch_fast(rows)], tok.pad_id)
        return {name: tensor.to(device) for name, tensor in batch.items()}

    def by_triton(rows: list[str]) -> Batch:
        with tp.engine("triton"):
            return tok(rows)

    runs = {"triton": by_triton, "CPU and a copy": tok, "tokenizers": by_peer}
    return {name: lambda run=run: partial(finished, run) for name, run in runs.items()}


def report(scale: Scale) -> None:
    table, prose, verdicts = Table("From strings to a padded batch on the device"), corpora.prose(), []
    for family, name in [("WordPiece", corpora.BERT), ("BPE", corpora.GPT2)]:
        makers, crossover = contestants(corpora.tokenizer_file(name), scale.device), None
        for size in scale.batch_bytes:
            rows, label = filled(prose, size), f"{size / 1000:,g} kB"
            repeats = min(20, scale.batch_bytes[-1] // size)
            speeds = race(makers, [], rows * repeats, len(rows), rounds=scale.rounds)
            table.row(f"{family}, {label}", speeds)
            crossover = (crossover or label) if ratio(speeds["triton"], speeds["CPU and a copy"]) > 1 else None
        lead = ratio(speeds["triton"], speeds["tokenizers"])
        verdicts.append(
            f"{family}: triton overtakes the CPU at {crossover or 'none of these sizes'}. "
            f"At {label} it is {lead:.1f} times as fast as tokenizers {tokenizers.__version__} (target: 10)."
        )
    print("", *verdicts, sep="\n", flush=True)
