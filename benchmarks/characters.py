"""Bases against NumPy, and characters and k-mers against Hugging Face tokenizers set up for the same ids."""

import random
from collections.abc import Callable
from statistics import median
from time import perf_counter

import numpy as np
import torch
from tokenizers import Regex, Tokenizer, models, pre_tokenizers

import tokenpipe as tp
from benchmarks import corpora
from benchmarks.harness import Batch, Maker, Table, cores, padded_lists, race

TABLE = np.full(256, 6, np.uint8)
TABLE[list(b"ACGTNacgtn")] = [7, 8, 9, 10, 11] * 2


def joined(rows: list[str]) -> Batch:
    """One lookup for all rows, with marks where their special tokens go."""
    table = TABLE.copy()
    table[:2] = 2, 1
    flat = ("\0" + "\1\0".join(rows) + "\1").encode().translate(table.tobytes())
    lengths = np.fromiter(map(len, rows), np.int32, len(rows)) + 2
    mask = np.arange(lengths.max(), dtype=np.int32) < lengths[:, None]
    ids = np.full(mask.shape, 4, np.uint8)
    ids[mask] = np.frombuffer(flat, np.uint8)
    return {"input_ids": torch.from_numpy(ids.astype(np.int64)), "attention_mask": torch.from_numpy(mask)}


def per_sequence(rows: list[str]) -> Batch:
    ids = np.full((len(rows), max(map(len, rows)) + 2), 4, np.int64)
    mask = np.zeros(ids.shape, bool)
    for number, row in enumerate(rows):
        ids[number, 1 : len(row) + 1] = TABLE[np.frombuffer(row.encode(), np.uint8)]
        ids[number, len(row) + 1] = 1
        mask[number, : len(row) + 2] = True
    ids[:, 0] = 2
    return {"input_ids": torch.from_numpy(ids), "attention_mask": torch.from_numpy(mask)}


def hugging_face(tok: tp.Tokenizer, pattern: str | None) -> Maker:
    """Without a pattern, a BPE model with no merges: the quickest way to single characters."""

    def make() -> Callable[[list[str]], Batch]:
        ids, wrapping = tok.vocab.get_stoi(), tok.encode("")
        peer = Tokenizer(models.WordLevel(ids, tok.unk_token) if pattern else models.BPE(ids, [], unk_token="[unk]"))
        if pattern:
            peer.pre_tokenizer = pre_tokenizers.Split(Regex(pattern), "isolated")
        return lambda rows: padded_lists(
            [wrapping[:1] + row.ids + wrapping[1:] for row in peer.encode_batch_fast(rows)], tok.pad_id
        )

    return make


def reads(genome: str) -> list[str]:
    draw, rows, start = random.Random(0), [], 0
    while start + 1000 < len(genome):
        rows.append(genome[start : (start := start + draw.randint(500, 1000))])
    return rows[: len(rows) // 256 * 256]


def one_long_sequence(tok: tp.Tokenizer, genome: str) -> None:
    def fill(_: object) -> object:
        return np.full(1_000_002, 4, np.int64), np.ones(1_000_002, bool)

    ratios = []
    for start in range(0, 1_000_000, 20_000):
        seconds = []
        for run in [tok, fill]:
            rows = [genome[start : start + 1_000_000]]
            before = perf_counter()
            run(rows)
            seconds.append(perf_counter() - before)
        ratios.append(seconds[0] / seconds[1])
    print(f"\nOne sequence of 1 M bases takes {median(ratios):.2f} times as long as filling its output.")


def one_hot() -> None:
    """Against `np.take` from a table of 256 x 4, for all rows at once. Plain indexing is several times slower."""
    (_, genome), *_ = tp.read_sequences(corpora.path("dna/GCF_001457455.1_NCTC11397_genomic.fna.gz"))
    dna, channels = tp.DNATokenizer(), np.zeros((256, 4), np.float32)
    channels[list(b"ACGTacgt")] = np.tile(np.eye(4), (2, 1))

    def looked_up(rows: list[str]) -> Batch:
        width = max(map(len, rows))
        letters = np.frombuffer("".join([row.ljust(width) for row in rows]).encode(), np.uint8)
        return {"bases": torch.from_numpy(channels.take(letters, 0).reshape(len(rows), width, 4))}

    makers = {"tokenpipe": lambda: lambda rows: {"bases": dna.one_hot(rows)}, "NumPy": lambda: looked_up}
    windows = [genome[start : start + 131_072] for start in range(0, 16 * 131_072, 131_072)]
    with cores(1):
        table = Table("One-hot bases, float32")
        for label, rows, size in [("reads of 500 to 1,000", reads(genome), 256), ("windows of 131,072", windows, 4)]:
            table.row(f"{label}, batch {size}", race(makers, rows[:size], rows[size:], size))


def main() -> None:
    (_, genome), *_ = tp.read_sequences(corpora.path("dna/GCF_001457455.1_NCTC11397_genomic.fna.gz"))
    warm, timed = reads(genome[: len(genome) // 2]), reads(genome[len(genome) // 2 :])
    dna, kmers = tp.DNATokenizer(), tp.KmerTokenizer(6)
    with cores(1):
        table = Table("Bases: reads of 500 to 1,000, batch 256")
        for name, peer in [("joined", joined), ("per sequence", per_sequence)]:
            table.row(name, race({"tokenpipe": lambda: dna, "NumPy": lambda peer=peer: peer}, warm, timed, 256))
        one_long_sequence(dna, genome)

        table = Table("Characters and k-mers, batch 256")
        makers = {"tokenpipe": lambda: kmers, "tokenizers 0.23": hugging_face(kmers, "[ACGT]{6}|.")}
        table.row("6-mers", race(makers, warm, timed, 256))
        for name, (warm, timed) in [("WikiText", corpora.wikitext()), ("UDHR", corpora.udhr())]:
            tok = tp.CharTokenizer.fit(warm)
            makers = {"tokenpipe": lambda tok=tok: tok, "tokenizers 0.23": hugging_face(tok, None)}
            table.row(f"characters, {name}", race(makers, warm, timed, 256))
    one_hot()
