"""`encode_files` from plain text and JSON Lines: its speed against gigatoken's, and its peak memory."""

import json
import shutil
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import gigatoken

import tokenpipe as tp
from benchmarks import corpora
from benchmarks.harness import ROUNDS, Table, cores, peak_megabytes
from tokenpipe.formats.token_files import read_manifest

ENCODE = "import sys, tokenpipe as tp; tp.encode_files(tp.from_pretrained(sys.argv[1]), sys.argv[2], sys.argv[3])"


def as_json_lines(kind: corpora.Corpus) -> corpora.Corpus:
    rows = enumerate(row for part in kind for row in part)
    return [json.dumps({"id": number, "text": row, "meta": {"source": "benchmark"}}) for number, row in rows], []


def speeds(path: str, kind: corpora.Corpus, folder: Path, is_json: bool) -> dict[str, list[float]]:
    """Ours go to files on disk, and the peer's stay in memory."""
    file = folder / ("text.jsonl" if is_json else "text.txt")
    corpora.repeated(file, 100, as_json_lines(kind) if is_json else kind)
    out, field = folder / "tokens", "text" if is_json else None

    def ours() -> Callable[[], int]:
        tok = tp.from_pretrained(path)
        tok.encode("Kernels are loaded first.")
        return lambda: tp.encode_files(tok, file, out, field=field) and int(read_manifest(out)["tokens"])

    def theirs() -> Callable[[], int]:
        encode, source = gigatoken.Tokenizer(path).encode_files, gigatoken.TextFileSource([str(file)], separator="\n")
        source = gigatoken.JsonlFileSource([str(file)], field="text") if is_json else source
        return lambda: len(encode(source, parallel=False).layout.content)

    contestants = {"encode_files": ours, "gigatoken": theirs}
    results: dict[str, list[float]] = {name: [] for name in contestants}
    for _ in range(ROUNDS):
        tokens = set()
        for name, make in contestants.items():
            run, start = make(), perf_counter()
            tokens.add(run())
            results[name].append(file.stat().st_size / 1e6 / (perf_counter() - start))
        shutil.rmtree(out)
        if len(tokens) > 1:
            raise AssertionError("encode_files and gigatoken differ in their number of tokens")
    return results


def main() -> None:
    path = corpora.tokenizer_file(corpora.GPT2)
    with TemporaryDirectory() as temporary, cores(1):
        folder = Path(temporary)
        file, out = folder / "text.txt", folder / "tokens"
        table = Table("Token files from 100 MB of text")
        for name, read in corpora.KINDS.items():
            table.row(name, speeds(path, read(), folder, False))
            table.row(f"{name}, JSON Lines", speeds(path, read(), folder, True))

        print("\n### Peak memory of encode_files, with GPT-2\n\n| input | MB |\n| --- | ---: |")
        for label, megabytes in [("100 MB", 100), ("1 GB", 1000)]:
            corpora.repeated(file, megabytes)
            print(f"| {label} | {peak_megabytes(ENCODE, path, str(file), str(out)):.0f} |", flush=True)
            shutil.rmtree(out)
