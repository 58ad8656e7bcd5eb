"""Batches of 32 x 1,024 GPT-2 tokens through a stock DataLoader, against nanoGPT's way of slicing a memory map.

Each contestant's tokens are first compared with the corpus. Then they take turns, and each round is a whole pass.
litdata joins them if it is there. To keep your PyTorch, install it with: pip install --no-deps litdata obstore tifffile
"""

import json
import os
from collections.abc import Callable, Iterable, Iterator
from importlib.util import find_spec
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import process_time
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader

import tokenpipe as tp
from benchmarks import corpora
from benchmarks.harness import ROUNDS, Batch, cores, ratio

ROWS, LENGTH = 32, 1024
COPIES = 30  # of WikiText's two parts: 16 million tokens
NANO_GPT = "nanoGPT's way"


def nano_gpt(path: Path, steps: int) -> Iterator[Batch]:
    """Its `get_batch`, made quicker: the file is mapped only once, and the starts are Python's integers."""
    data = np.memmap(path, np.uint16, "r")
    for _ in range(steps):
        starts = torch.randint(len(data) - LENGTH, [ROWS]).tolist()
        yield {
            "input_ids": torch.stack([torch.from_numpy(data[at : at + LENGTH].astype(np.int64)) for at in starts]),
            "targets": torch.stack(
                [torch.from_numpy(data[at + 1 : at + 1 + LENGTH].astype(np.int64)) for at in starts]
            ),
        }


def with_litdata(folder: Path, documents: list[np.ndarray]) -> Callable[[], Iterable[Batch]]:
    """Its loader for tokens. It gives neither positions nor labels."""
    import litdata

    cache = litdata.streaming.Cache(str(folder), chunk_size=LENGTH * 8192, item_loader=litdata.TokensLoader())
    for number, ids in enumerate(documents):
        cache[number] = ids
    cache.done()
    cache.merge()
    dataset = litdata.StreamingDataset(str(folder), item_loader=litdata.TokensLoader(LENGTH), shuffle=True)
    return lambda: ({"input_ids": ids.long()} for ids in DataLoader(dataset, ROWS))


def contestants(folder: Path) -> tuple[dict[str, Callable[[], Iterable[Batch]]], np.ndarray]:
    tok = tp.from_pretrained(corpora.tokenizer_file(corpora.GPT2))
    texts = [text for part in corpora.wikitext() for text in part]
    (folder / "texts.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in texts) * COPIES)
    files = tp.encode_files(tok, folder / "texts.jsonl", folder / "tokens", field="text")
    ids = np.concatenate([[*row, tok.eos_id] for row in tok.encode_batch(texts).tolist()]).astype(np.uint16)
    np.tile(ids, COPIES).tofile(folder / "train.bin")

    def collator(pack: str) -> tp.CausalLM:
        return tp.CausalLM(tok, pack=pack, max_length=LENGTH, return_attention_mask=True)

    def loader(dataset: Any, batch_size: int | None = None) -> Callable[[], Iterable[Batch]]:
        return lambda: DataLoader(dataset, batch_size)

    stream = {"batch_size": ROWS, "shuffle_buffer": 10_000, "seed": 0}
    makers = {
        NANO_GPT: lambda: nano_gpt(folder / "train.bin", len(ids) * COPIES // (ROWS * LENGTH)),
        "PackedDataset, concat": loader(tp.PackedDataset(files, collator("concat")), ROWS),
        "PackedDataset, best fit": loader(tp.PackedDataset(files, collator("best_fit")), ROWS),
        "ContiguousBatches": loader(tp.ContiguousBatches(files, ROWS, LENGTH, shuffle=True)),
        "TextStream, token files": loader(tp.TextStream(files, collator("concat"), **stream)),
        "TextStream, JSON Lines": loader(
            tp.TextStream(folder / "texts.jsonl", collator("concat"), field="text", **stream)
        ),
    }
    if find_spec("litdata"):
        makers["litdata"] = with_litdata(folder / "litdata", [ids] * COPIES)
    return makers, np.bincount(ids, minlength=tok.vocab_size) * COPIES


def check(name: str, batches: Iterable[Batch], expected: np.ndarray) -> int:
    """The number of tokens in a pass. Only a loader without a mask may leave out a few at the end."""
    counts, has_mask = np.zeros_like(expected), False
    for batch in batches:
        ids = (
            batch["input_ids"][batch["attention_mask"]]
            if (has_mask := "attention_mask" in batch)
            else batch["input_ids"]
        )
        counts += np.bincount(ids.flatten().numpy(), minlength=len(counts))
    missing = expected - counts
    if name != NANO_GPT and (missing.min() < 0 or missing.sum() > (0 if has_mask else expected.sum() // 100)):
        raise AssertionError(f"{name} does not give the tokens of the corpus")
    return int(counts.sum())


def main() -> None:
    with TemporaryDirectory() as folder, cores(1):
        os.environ["XDG_CACHE_HOME"] = folder
        makers, expected = contestants(Path(folder))
        tokens = {name: check(name, make(), expected) for name, make in makers.items()}
        speeds: dict[str, list[float]] = {name: [] for name in makers}
        for _ in range(ROUNDS):
            for name, make in makers.items():
                start = process_time()
                for _batch in make():
                    pass
                speeds[name].append(tokens[name] / (process_time() - start) / 1e6)
    print("\n### Feeding\n\n| | million tokens a second | ratio to nanoGPT's way |\n| --- | ---: | ---: |")
    for name, taken in speeds.items():
        print(f"| {name} | {median(taken):.0f} | {ratio(taken, speeds[NANO_GPT]):.2f} |")
