"""`encode_files` from plain text: its speed against the tokenizer's own, and its peak memory."""

import copy
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import tokenpipe as tp
from benchmarks import corpora
from benchmarks.harness import ROUNDS, Table, batches, cores, peak_megabytes
from tokenpipe.formats.token_files import read_manifest

BATCH_SIZE = 256
ENCODE = "import sys, tokenpipe as tp; tp.encode_files(tp.from_pretrained(sys.argv[1]), sys.argv[2], sys.argv[3])"


def speeds(tok: tp.Tokenizer, file: Path, out: Path) -> dict[str, list[float]]:
    """From the file to token files on disk, and from strings in memory to unpadded ids."""
    megabytes, lines = file.stat().st_size / 1e6, list(tp.read_texts(file))

    def from_file(tok: tp.Tokenizer, _: list[list[str]]) -> int:
        tp.encode_files(tok, file, out)
        return int(read_manifest(out)["tokens"])

    def from_memory(tok: tp.Tokenizer, work: list[list[str]]) -> int:
        return sum(len(tok.encode_batch(batch, add_special_tokens=False).values) for batch in work)

    contestants = {"encode_files": from_file, "encode_batch": from_memory}
    results: dict[str, list[float]] = {name: [] for name in contestants}
    work = batches(lines, BATCH_SIZE)
    for _ in range(ROUNDS):
        tokens = set()
        for name, run in contestants.items():
            fresh = copy.deepcopy(tok)
            fresh.encode_batch(lines[:BATCH_SIZE])
            start = perf_counter()
            tokens.add(run(fresh, work))
            results[name].append(megabytes / (perf_counter() - start))
        shutil.rmtree(out)
        if len(tokens) > 1:
            raise AssertionError("encode_files and encode_batch differ in their number of tokens")
    return results


def main() -> None:
    words = tp.WordTokenizer.fit(corpora.wikitext()[0])
    pretrained = {"BERT": corpora.BERT, "GPT-2": corpora.GPT2}
    tokenizers = {name: tp.from_pretrained(corpora.tokenizer_file(model)) for name, model in pretrained.items()}
    with TemporaryDirectory() as temporary, cores(1):
        folder = Path(temporary)
        file, out = corpora.repeated(folder / "text.txt", 100), folder / "tokens"
        table = Table("Token files from 100 MB of WikiText")
        for name, tok in ({"Words": words} | tokenizers).items():
            table.row(name, speeds(tok, file, out))

        print("\n### Peak memory of encode_files, with GPT-2\n\n| input | MB |\n| --- | ---: |")
        tokenizers["GPT-2"].save_pretrained(folder / "tok")
        for label, megabytes in [("100 MB", 100), ("1 GB", 1000)]:
            corpora.repeated(file, megabytes)
            print(f"| {label} | {peak_megabytes(ENCODE, str(folder / 'tok'), str(file), str(out)):.0f} |", flush=True)
            shutil.rmtree(out)
