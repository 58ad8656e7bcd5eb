"""What is served: the definitions in TorchScript and in onnxruntime, against tokenizers 0.23."""

from functools import partial
from pathlib import Path
from statistics import mean, median
from tempfile import TemporaryDirectory
from time import perf_counter

import onnxruntime
import torch

import tokenpipe as tp
from benchmarks import corpora, peers
from benchmarks.harness import ROUNDS, Batch, Maker, Table, cores, peak_megabytes, race
from benchmarks.pretrained import tokenizer_files
from benchmarks.words import contestants

LONG_WORD = """
import sys, torch
torch.jit.load(sys.argv[1])(["a few words"] * int(sys.argv[2]) + ["xq" * 500_000], max_length=64)
"""
ROUTES = {".pt": tp.export.torchscript, ".pt2": tp.export.program, ".onnx": tp.export.onnx}


def in_onnxruntime(path: Path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)

    def run(text: tp.Ragged) -> Batch:
        ids, mask = session.run(None, {"values": text.values.numpy(), "offsets": text.offsets.numpy()})
        return {"input_ids": torch.from_numpy(ids), "attention_mask": torch.from_numpy(mask)}

    return run


def scripted_from_bytes(path: Path):
    scripted = torch.jit.load(path)
    return lambda text: scripted.forward_bytes(text.values, text.offsets)


def in_pytorch(path: Path):
    program = torch.export.load(path).module()
    return lambda text: program(text.values, text.offsets)


def compiled_ahead(path: Path) -> Maker:
    package = torch._inductor.aoti_compile_and_package(torch.export.load(path), package_path=f"{path}.compiled.pt2")
    compiled = torch._inductor.aoti_load_package(package)
    return lambda: lambda text: compiled(text.values, text.offsets)


def one_query(label: str, paths: dict[str, Path], peer: Maker, corpus: corpora.Corpus) -> str:
    """A row of milliseconds, for eight words a call."""
    warm, timed = ([" ".join(row.split()[:8]) for row in rows if len(row) > 200][:200] for rows in corpus)
    from_bytes = {
        ".onnx": partial(in_onnxruntime, paths[".onnx"]),
        ".pt2": partial(in_pytorch, paths[".pt2"]),
        "AOTInductor": compiled_ahead(paths[".pt2"]),
    }
    makers = {".pt": partial(torch.jit.load, paths[".pt"])} | from_bytes | {"tokenizers 0.23": peer}
    speeds = race(makers, warm[:20], timed, 1, dict.fromkeys(from_bytes, tp.Ragged.from_texts), min(ROUNDS, 3))
    kilobytes = mean(len(row.encode()) for row in timed) / 1e3
    times = [kilobytes / median(each) for each in speeds.values()]
    for optimizes in [True, False]:
        scripted, start = torch.jit.load(paths[".pt"]), perf_counter()
        with torch.jit.optimized_execution(optimizes):
            scripted(timed[:1]), scripted(timed[1:2])
        times.append((perf_counter() - start) * 1e3)
    return f"| {label} | {' | '.join(f'{time:.2f}' if time < 10 else f'{time:.0f}' for time in times)} |"


def race_pretrained() -> None:
    """On a part of each text, since the peer takes a second for each megabyte."""
    table = Table("Exported pretrained tokenizers")
    with cores(1), TemporaryDirectory() as folder:
        for label, path in tokenizer_files().items():
            tok = tp.from_pretrained(path, padding_side="right", model_max_length=None)
            torch.jit.script(tok).save(scripted := Path(folder, "tok.pt"))
            files = {"scripted": partial(scripted_from_bytes, scripted)}
            if label in ["Qwen 3", "Llama 2", "XLM-R"]:  # one of each model, since an export takes a minute or two
                tp.export.onnx(tok, graph := Path(folder, "tok.onnx"))
                files["onnxruntime"] = partial(in_onnxruntime, graph)
            makers = files | {"tokenizers 0.23": partial(peers.with_tokenizers_0, path, tok.pad_id)}
            corpus = (rows[:2048] for rows in corpora.python_library())
            speeds = race(makers, *corpus, 256, dict.fromkeys(files, tp.Ragged.from_texts), min(ROUNDS, 3))
            for route in files:
                table.row(
                    f"{label}, {route}", {"the file": speeds[route], "tokenizers 0.23": speeds["tokenizers 0.23"]}
                )


def main() -> None:
    race_pretrained()
    corpus = corpora.wikitext()
    families = {"words": (tp.WordTokenizer.fit(corpus[0]), contestants(corpus[0])["WordLevel"])}
    for label, name in [("WordPiece", corpora.BERT), ("BPE", corpora.GPT2)]:
        tok = tp.from_pretrained(path := corpora.tokenizer_file(name), model_max_length=None)
        families[label] = tok, partial(peers.with_tokenizers_0, path, tok.pad_id)

    table, notes = Table("Exported"), []
    columns = "ms | .pt | .onnx | .pt2 | AOTInductor | tokenizers 0.23 | first two calls of the .pt | unoptimized"
    queries = [f"| {columns} |", f"| --- {'| ---: ' * 7}|"]
    with cores(1), TemporaryDirectory() as folder:
        for label, (tok, peer) in families.items():
            paths = {suffix: Path(folder, label + suffix) for suffix in ROUTES}
            for suffix, export in ROUTES.items():
                export(tok, paths[suffix])
            makers = {
                "scripted, from bytes": partial(scripted_from_bytes, paths[".pt"]),
                "onnxruntime": partial(in_onnxruntime, paths[".onnx"]),
                "scripted, from strings": partial(torch.jit.load, paths[".pt"]),
                "tokenizers 0.23": peer,
            }
            speeds = race(makers, *corpus, 256, inputs=dict.fromkeys(list(makers)[:2], tp.Ragged.from_texts))
            for route in list(makers)[:3]:
                table.row(
                    f"{label}, {route}", {"the file": speeds[route], "tokenizers 0.23": speeds["tokenizers 0.23"]}
                )
            queries.append(one_query(label, paths, peer, corpus))
            sizes = [f"{suffix} {path.stat().st_size / 1e6:.1f}" for suffix, path in paths.items()]
            peaks = [f"{peak_megabytes(LONG_WORD, str(paths['.pt']), str(rows)):.0f}" for rows in [1, 10_000]]
            notes.append(
                f"- {label}, files in MB: {', '.join(sizes)}. "
                f"A 1 MB word beside 1 and 10,000 short rows peaks at {' and '.join(peaks)} MB."
            )
    print("", *notes, "", *queries, sep="\n")
