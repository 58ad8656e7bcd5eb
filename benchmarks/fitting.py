"""Learning a BPE vocabulary, against the Rust trainers; and on a genome, where nothing splits."""

from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter

import rustbpe
import tokenizers
from tokenizers import models, pre_tokenizers, trainers

import tokenpipe as tp
from benchmarks import corpora
from benchmarks.harness import ROUNDS, Table, cores, peak_megabytes
from tokenpipe.tables.merges import token_bytes

SIZE = 32_000
GPT2_PATTERN = r"""'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"""
GENOME = "import sys, tokenpipe as tp; tp.BPETokenizer.fit(tp.read_texts(sys.argv[1]), 4096, byte_level=False)"
FROM_A_FILE = f"import sys, tokenpipe as tp; tp.BPETokenizer.fit(tp.read_texts(sys.argv[1]), {SIZE})"


def with_rustbpe(texts: list[str]) -> rustbpe.Tokenizer:
    trainer = rustbpe.Tokenizer()
    trainer.train_from_iterator(iter(texts), SIZE - 1, pattern=GPT2_PATTERN)  # it has no special token
    return trainer


def with_tokenizers(texts: list[str]) -> tokenizers.Tokenizer:
    learner, alphabet = tokenizers.Tokenizer(models.BPE()), pre_tokenizers.ByteLevel.alphabet()
    learner.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    options = {"special_tokens": ["<|endoftext|>"], "initial_alphabet": alphabet, "show_progress": False}
    learner.train_from_iterator(texts, trainers.BpeTrainer(vocab_size=SIZE, **options))
    return learner


def check_first_merges(ours: tp.Tokenizer, theirs: rustbpe.Tokenizer) -> None:
    """rustbpe numbers the bytes in another order, so it breaks ties otherwise. Its first merges must be ours."""
    first = {bytes(token) for token, rank in theirs.get_mergeable_ranks() if rank < 2000}
    assert len(first - set(token_bytes(list(ours.vocab)))) < 20


def race_trainers(texts: list[str]) -> dict[str, list[float]]:
    fits = {"tokenpipe": lambda texts: tp.BPETokenizer.fit(texts, SIZE)}
    fits |= {"rustbpe": with_rustbpe, "tokenizers 0.23": with_tokenizers}
    ours, theirs, reference = (fit(texts) for fit in fits.values())
    assert ours.get_vocab() == reference.get_vocab()
    check_first_merges(ours, theirs)
    megabytes, speeds = sum(len(text.encode()) for text in texts) / 1e6, {name: [] for name in fits}
    for _ in range(ROUNDS):
        for name, fit in fits.items():
            start = perf_counter()
            fit(texts)
            speeds[name].append(megabytes / (perf_counter() - start))
    return speeds


def race_on_much_text(texts: list[str]) -> dict[str, list[float]]:
    """Once, and without `tokenizers`, which would take minutes."""
    megabytes, start = sum(len(text.encode()) for text in texts) / 1e6, perf_counter()
    ours, middle = tp.BPETokenizer.fit(texts, SIZE), perf_counter()
    theirs, end = with_rustbpe(texts), perf_counter()
    check_first_merges(ours, theirs)
    return {"tokenpipe": [megabytes / (middle - start)], "rustbpe": [megabytes / (end - middle)]}


def main() -> None:
    table = Table(f"Fitting a BPE of {SIZE:,}")
    with cores(1):
        for name, read in (corpora.KINDS | {"English": corpora.english}).items():
            texts = [text for half in read() for text in half]
            table.row(f"{name}, {sum(len(text.encode()) for text in texts) / 1e6:.1f} MB", race_trainers(texts))
        texts = corpora.installed_code(500)
        label = f"installed code, {sum(len(text.encode()) for text in texts) / 1e6:.0f} MB"
        table.row(label, race_on_much_text(texts))
        path, taken = corpora.path("dna/GCF_001457455.1_NCTC11397_genomic.fna.gz"), []
        genome = list(tp.read_texts(path))
        for _ in range(ROUNDS):
            start = perf_counter()
            tp.BPETokenizer.fit(genome, 4096, byte_level=False)
            taken.append(perf_counter() - start)
        bases, peak = sum(map(len, genome)) / 1e6, peak_megabytes(GENOME, str(path))
        print(f"\n4,096 tokens from {bases:.1f} million bases take {median(taken):.2f} s, and {peak:.0f} MB in all.")
    with TemporaryDirectory() as folder:
        for megabytes in [20, 200]:
            peak = peak_megabytes(FROM_A_FILE, str(corpora.repeated(Path(folder, "text.txt"), megabytes)))
            print(f"{megabytes} MB of repeated WikiText, streamed from a file, take {peak:.0f} MB in all.")
