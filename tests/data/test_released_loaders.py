"""The loaders, datasets, readers and states that a release saved give the batches that they gave then."""

import gzip
import json
import pickle
from pathlib import Path

import pytest
import released_loaders as saved
import torch
from locations import TESTS

FOLDER = TESTS / "released" / "a9b3428-data"
LOADERS = ["stream", "stream_of_steps", "packed_stream", "mixed_stream", "stream_of_tokens"]
LOADERS += ["sampler", "ordered_sampler", "contiguous", "contiguous_rows"]
DATASETS = ["texts", "paragraphs", "rows", "sequences", "documents", "token_windows", "genome", "sites", "cells"]
RESULTS = json.loads((FOLDER / "results.json").read_bytes())


@pytest.fixture(autouse=True)
def _in_the_folder(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.chdir(FOLDER)


@pytest.mark.parametrize("name", [*LOADERS, *DATASETS, "unseparated"])
def test_a_pickle_opens_and_can_be_pickled_again(name):
    source = pickle.loads(pickle.loads(gzip.decompress(Path("pickles.pkl.gz").read_bytes()))[name])
    again = pickle.loads(pickle.dumps(source))
    assert saved.epochs_of(source) == saved.epochs_of(again) == RESULTS[name]


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("name", LOADERS)
def test_a_state_resumes(name, workers):
    loader = saved.stateful(saved.loaders()[name], workers)
    loader.load_state_dict(torch.load("states.pt", weights_only=True)[f"{name} {workers}"])
    assert saved.epochs_of(loader) == RESULTS[f"{name} {workers}"]


@pytest.mark.parametrize("name", ["texts", "sequences", "genome", "stream", "stream_of_steps", "sampler"])
def test_a_pickle_of_the_first_release_opens(name):
    folder = FOLDER.with_name("7765a67-data")  # its pickles read the same files
    source = pickle.loads(pickle.loads(gzip.decompress((folder / "pickles.pkl.gz").read_bytes()))[name])
    assert saved.epochs_of(source) == json.loads((folder / "results.json").read_bytes())[name]
