"""What was saved with a release opens, and gives the results that it gave then."""

import io
import json
import pickle
from pathlib import Path

import pytest
import released_calls as calls
import torch
from corpus_files import write_cells

import tokenpipe as tp

FAMILIES = ["word", "caption", "char", "dna", "kmer", "wordpiece", "bpe", "gene"]
MODULES = ["edge_pairs", "causal_lm", "masked_lm", "masked_kmers", "seq2seq", "ctc", "classification"]
MODULES += ["cells", "masked_cells", "model"]

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("released/*/word.pkl"))

pytestmark = pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)


def expected(release, name):
    return json.loads((release / "results.json").read_bytes())[name]


def unpickled(path):
    return pickle.loads(path.read_bytes())


@pytest.mark.parametrize("family", FAMILIES)
def test_a_folder_a_checkpoint_and_a_pickle(release, family):
    opened = tp.from_pretrained(release / family)
    restored = type(opened)(vocab=["a", "AAAAAA"], **{"merges": []} if family == "bpe" else {})
    restored.load_state_dict(torch.load(release / f"{family}.state.pt", weights_only=True))
    standard = tp.from_pretrained(release / family / "tokenizer.json", parse_special_tokens=opened.parse_special_tokens)
    for tok in [opened, restored, unpickled(release / f"{family}.pkl")]:
        assert calls.tokenizer_results(tok) == expected(release, family)
    for text in calls.TEXTS:
        assert standard.tokenize(text) == opened.tokenize(text)


@pytest.mark.parametrize("name", MODULES)
def test_a_pickled_module(release, name):
    for module in [unpickled(release / f"{name}.pkl"), torch.load(release / f"{name}.pt", weights_only=False)]:
        assert calls.module_results(name, module) == expected(release, name)
        assert calls.module_results(name, pickle.loads(pickle.dumps(module))) == expected(release, name)


def test_a_pickled_vocab_ragged_and_report(release):
    tok = tp.from_pretrained(release / "word")
    assert unpickled(release / "vocab.pkl") == tp.Vocab.load(release / "vocab.pkl") == tok.vocab
    assert unpickled(release / "ragged.pkl").tolist() == tok.encode_batch(calls.TEXTS).tolist()
    assert unpickled(release / "report.pkl").unknown == ["other"]


@pytest.mark.parametrize("family", FAMILIES)
def test_token_files_and_their_fingerprint(release, family):
    documents = tp.TokenDataset(release / f"{family}.tokens", tokenizer=tp.from_pretrained(release / family))
    assert [document.tolist() for document in documents] == expected(release, f"{family}.tokens")


@pytest.mark.parametrize("name", ["stream", "packed_stream", "sampler"])
def test_a_state_resumes(release, name):
    iterator = iter(calls.resumable({family: tp.from_pretrained(release / family) for family in FAMILIES})[name])
    iterator.load_state_dict(expected(release, name)["state"])
    assert calls.rest_of(iterator) == expected(release, name)["rest"] != []


def classes_named(value):
    found = set()

    class Recorder(pickle.Unpickler):
        def find_class(self, module, name):
            found.add((module, name))
            return super().find_class(module, name)

    Recorder(io.BytesIO(pickle.dumps(value))).load()
    return {name.partition(".")[0] for module, name in found if module.startswith("tokenpipe")}


def test_a_new_pickle_names_only_public_classes(release, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    (tmp_path / "a.txt").write_text("a cat")
    (tmp_path / "a.fa").write_text(">a\nACGT\n")
    toks = {family: tp.from_pretrained(release / family) for family in FAMILIES}
    saved = [
        *[toks, calls.modules(toks), calls.resumable(toks), toks["word"].vocab, toks["word"].encode_batch(["a"])],
        *[tp.TextStream(tmp_path / "a.txt", toks["word"], 1), tp.TokenDataset(release / "word.tokens")],
        *[tp.read_sequences(tmp_path / "a.fa"), tp.GenomeWindows(tmp_path / "a.fa", 2)],
        tp.CellDataset(write_cells(tmp_path / "cells.h5ad")),
    ]
    assert {"MaskedLM", "GenomeWindows"} < classes_named(saved) <= {*tp.__all__, "Cells"}
