"""What is served: the definitions in TorchScript and in onnxruntime, against tokenizers 0.23."""

from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import onnxruntime
import torch

import tokenpipe as tp
from benchmarks import corpora, peers
from benchmarks.harness import ROUNDS, Batch, Table, cores, peak_megabytes, race, ratio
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


def race_pretrained() -> None:
    """On a part of WikiText, since the peer takes a second for each megabyte."""
    warm, timed = (rows[:1024] for rows in corpora.wikitext())
    print("\n### Exported, times as fast as tokenizers 0.23\n")
    print("| | scripted, from bytes | onnxruntime | tokenizers 0.23, MB/s |\n| --- | ---: | ---: | ---: |")
    with cores(1), TemporaryDirectory() as folder:
        for label, path in tokenizer_files().items():
            tok = tp.from_pretrained(path)
            tp.export.torchscript(tok, scripted := Path(folder, "tok.pt"))
            tp.export.onnx(tok, graph := Path(folder, "tok.onnx"))
            makers = {"scripted": partial(scripted_from_bytes, scripted), "onnx": partial(in_onnxruntime, graph)}
            inputs = dict.fromkeys(makers, tp.Ragged.from_texts)
            makers["peer"] = partial(peers.with_tokenizers_0, path, tok.pad_id)
            *ours, peer = race(makers, warm, timed, 256, inputs, min(ROUNDS, 3)).values()
            print(
                f"| {label} | {' | '.join(f'{ratio(each, peer):.2f}' for each in ours)} | {median(peer):.1f} |",
                flush=True,
            )


def main() -> None:
    race_pretrained()
    corpus = corpora.wikitext()
    families = {"words": (tp.WordTokenizer.fit(corpus[0]), contestants(corpus[0])["WordLevel"])}
    for label, name in [("WordPiece", corpora.BERT), ("BPE", corpora.GPT2)]:
        tok = tp.from_pretrained(path := corpora.tokenizer_file(name))
        families[label] = tok, partial(peers.with_tokenizers_0, path, tok.pad_id)

    table, notes = Table("Exported"), []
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
            sizes = [f"{suffix} {path.stat().st_size / 1e6:.1f}" for suffix, path in paths.items()]
            peaks = [f"{peak_megabytes(LONG_WORD, str(paths['.pt']), str(rows)):.0f}" for rows in [1, 10_000]]
            notes.append(
                f"- {label}, files in MB: {', '.join(sizes)}. "
                f"A 1 MB word beside 1 and 10,000 short rows peaks at {' and '.join(peaks)} MB."
            )
    print("", *notes, sep="\n")
