"""What is saved with a release, and the calls whose results must never change.

Run as a program in a checkout of a release, it writes that release's fixtures:

    python tests/released_calls.py tests/released/COMMIT
"""

import json
import os
import pickle
import sys
import warnings
from itertools import islice
from pathlib import Path

import torch
from torch import nn

import tokenpipe as tp

LINES = ["The cat sat on the mat.", "A dog's café, 12 345!", "the end", "ΟΔΟΣ <br /> [MASK]", "a cat", "", "on a mat"]
TEXTS = [*LINES, "The zebra sat", "ACGTTGCAAC acgtn", "TP53 MT-CO1 cells"]
PAIRS = [("the cat", "sat"), ("a dog", "the end")]
GENES = ["TP53", "MT-CO1", "ACTB", "other"]
COUNTS = [[3.0, 0, 9, 1], [0, 0, 0, 0], [2, 5, 2, 0]]
LENGTHS = [5, 2, 9, 3, 3, 7, 1, 4, 6, 2]


def tokenizers():
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *"acdt.,'", "the", "cafe", "##at", "##og", "##s"]
    wordpiece = tp.WordPieceTokenizer(pieces, lowercase=True, max_length=12)
    wordpiece.add_tokens(["zebra"], lstrip=True)
    template = ["<|endoftext|>", "$A", "<|endoftext|>", "$B"]
    genes = ["<pad>", "<unk>", "<cls>", "<sep>", "<mask>", *GENES[:3], "cell", "##s"]
    return {
        "word": tp.WordTokenizer.fit(LINES, split="basic_english", padding_side="left"),
        "caption": tp.CaptionTokenizer.fit(LINES, on_unknown="drop"),
        "char": tp.CharTokenizer.fit(LINES, lowercase=True, dtype=torch.int32),
        "dna": tp.DNATokenizer(ambiguous="N"),
        "kmer": tp.KmerTokenizer(2, stride=1),
        "wordpiece": wordpiece,
        "bpe": tp.BPETokenizer.fit(LINES, 280, pattern="cl100k", digits="runs", template=template, trim_offsets="all"),
        "gene": tp.GeneTokenizer(genes, medians={"TP53": 1, "MT-CO1": 2, "ACTB": 4}, annotation_tokens=["male"]),
    }


def modules(toks):
    """Those that are pickled whole."""
    cells = toks["gene"].for_genes(GENES, expression="bins", bins=5, max_length=4, annotations={"sex": {"m": "male"}})
    return {
        "edge_pairs": tp.EdgePairs(toks["word"], max_length=4, field="text", keep=["number"]),
        "causal_lm": tp.CausalLM(
            toks["bpe"], pack="best_fit", max_length=8, ignore_index=-1, return_attention_mask=True
        ),
        "masked_lm": tp.MaskedLM(toks["wordpiece"], 0.5, whole_words=True, pad_to_multiple_of=8).eval(),
        "masked_kmers": tp.MaskedLM(toks["kmer"], 0.3).eval(),
        "seq2seq": tp.Seq2Seq(toks["word"], toks["char"], max_target_length=5),
        "ctc": tp.CTC(toks["char"], spaces={1: 0.2, 3: 0.8}).eval(),
        "classification": tp.Classification(toks["wordpiece"], ["sat", "the end"], dtype=torch.int16),
        "cells": cells,
        "masked_cells": tp.MaskedLM(cells, 0.5, mask="expression", padding_side="left").eval(),
        "model": nn.ModuleDict({"tokenizer": toks["wordpiece"], "collator": tp.MaskedLM(toks["wordpiece"]).eval()}),
    }


def plain(batch):
    return {key: [str(value.dtype), value.tolist()] for key, value in batch.items()}


def tokenizer_results(tok):
    batch = tok(TEXTS, return_offsets=True)
    pairs = tok(PAIRS, return_token_type_ids=True, return_special_tokens_mask=True)
    return {"batch": plain(batch), "pairs": plain(pairs), "decoded": tok.decode_batch(batch["input_ids"])}


def module_results(name, module):
    if name == "model":
        return [plain(module["tokenizer"](TEXTS)), plain(module["collator"](TEXTS))]
    if name.endswith("cells"):
        return plain(module(torch.tensor(COUNTS), {"sex": ["m", "male", "m"]}))
    if name == "edge_pairs":
        return plain(module([{"text": text, "number": number} for number, text in enumerate(TEXTS)]))
    return plain(module(PAIRS if name in ["seq2seq", "ctc", "classification"] else TEXTS))


def resumable(toks):
    """Each gives an iterator that has a state."""
    packer = tp.CausalLM(toks["bpe"], pack="concat", max_length=8, return_attention_mask=True)
    return {
        "stream": tp.TextStream(LINES * 3, tp.MaskedLM(toks["wordpiece"]), 2, shuffle_buffer=4, seed=1),
        "packed_stream": tp.TextStream(LINES * 3, packer, 2, shuffle_buffer=4, seed=2, steps_per_epoch=9),
        "sampler": tp.TokenBudgetSampler(LENGTHS, 10, seed=3),
    }


def rest_of(iterator):
    return [plain(item) if isinstance(item, dict) else item for item in iterator]


def write(folder):
    folder.mkdir(parents=True)
    toks, results = tokenizers(), {}
    for name, tok in toks.items():
        tok.save_pretrained(folder / name)
        torch.save(tok.state_dict(), folder / f"{name}.state.pt")
        (folder / f"{name}.pkl").write_bytes(pickle.dumps(tok))
        results[name] = tokenizer_results(tok)
    for name, module in modules(toks).items():
        results[name] = module_results(name, module)
        torch.save(module, folder / f"{name}.pt")
        (folder / f"{name}.pkl").write_bytes(pickle.dumps(module))
    (folder / "vocab.pkl").write_bytes(pickle.dumps(toks["word"].vocab))
    (folder / "ragged.pkl").write_bytes(pickle.dumps(toks["word"].encode_batch(TEXTS)))
    (folder / "report.pkl").write_bytes(pickle.dumps(toks["gene"].for_genes(GENES).report()))

    corpus = Path("/tmp/corpus.txt")  # a manifest holds the paths of its sources
    corpus.write_text("\n".join(TEXTS), encoding="utf-8")
    for name, tok in toks.items():
        documents = tp.encode_files(tok, corpus, folder / f"{name}.tokens", shard_bytes=100)
        results[f"{name}.tokens"] = [document.tolist() for document in documents]
    os.remove(corpus)

    for name, source in resumable(toks).items():
        iterator = iter(source)
        list(islice(iterator, 2))
        results[name] = {"state": iterator.state_dict(), "rest": rest_of(iterator)}
    lines = [f"{json.dumps(name)}: {json.dumps(result, separators=(',', ':'))}" for name, result in results.items()]
    (folder / "results.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    write(Path(sys.argv[1]))
