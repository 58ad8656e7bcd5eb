"""On a real Ray cluster, which stays on 127.0.0.1."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import object_store
import pytest
from corpus_files import TEXTS, contents, documents, whole_ids, write_cells, write_texts

import tokenpipe as tp

pytestmark = pytest.mark.full

ray = pytest.importorskip("ray", reason="needs the extra `ray`")
WORDS = tp.WordTokenizer.fit(TEXTS[:50])


@pytest.fixture(scope="module")
def address():
    # Not pytest's folder, whose path is too long for Ray's sockets.
    with TemporaryDirectory() as home, pytest.MonkeyPatch.context() as patch:
        # Even with usage statistics off, Ray asks the clouds' metadata services where it is, unless it finds this file.
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        patch.setenv("HOME", home)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")  # for the workers that talk to our own S3
        settings = {"num_cpus": 2, "num_gpus": 0, "object_store_memory": 200 << 20, "include_dashboard": False}
        context = ray.init("local", _node_ip_address="127.0.0.1", _temp_dir=home, **settings)
        try:
            assert [node["NodeManagerAddress"] for node in ray.nodes()] == ["127.0.0.1"]
            yield context.address_info["gcs_address"]
        finally:
            ray.shutdown()


@pytest.fixture
def files(tmp_path):
    paths = [tmp_path / name for name in ["a.jsonl", "b.parquet", "c.csv"]]
    for path in paths:
        write_texts(path)
    return paths


def test_the_cluster_writes_the_files_of_a_local_run(address, files, tmp_path):
    options = {"field": "text", "shard_bytes": 4000}
    tp.encode_files(WORDS, files, tmp_path / "here", **options)
    dataset = tp.encode_files(WORDS, files, tmp_path / "there", ray=address, **options)
    assert documents(dataset) == whole_ids(WORDS) * 3
    assert contents(tmp_path / "there") == contents(tmp_path / "here")
    assert ray.is_initialized()


@pytest.mark.parametrize("family", [tp.WordTokenizer, tp.CaptionTokenizer, tp.CharTokenizer, tp.BPETokenizer])
def test_the_cluster_counts_the_same_vocabulary(address, files, family):
    fitted = tp.fit_files(family, files, field="text", min_freq=16, ray=address)
    assert list(fitted.vocab) == list(family.fit(TEXTS * 3, min_freq=16).vocab)


def test_cells(address, tmp_path):
    path = write_cells(tmp_path / "cells.h5ad")
    tok = tp.fit_files(tp.GeneTokenizer, path, min_freq=150, ray=address)
    assert list(tok.vocab) == list(tp.fit_files(tp.GeneTokenizer, path, min_freq=150).vocab)
    for name, where in [("here", None), ("there", address)]:
        tp.encode_files(tok, path, tmp_path / name, shard_bytes=40_000, ray=where)
    assert contents(tmp_path / "there") == contents(tmp_path / "here")


def test_a_worker_that_dies_in_the_middle_of_a_shard(address, files, tmp_path):
    grave = tmp_path / "died"

    class Mortal(tp.WordTokenizer):
        def __setstate__(self, state):
            super().__setstate__(state)
            ids = self.row_encoder.ids

            def ids_or_death(text):
                if not grave.exists():
                    grave.touch()
                    os.kill(os.getpid(), signal.SIGKILL)
                return ids(text)

            self.row_encoder.ids = ids_or_death

    options = {"field": "text", "shard_bytes": 8000}
    tp.encode_files(WORDS, files, tmp_path / "here", **options)
    tp.encode_files(Mortal(WORDS.vocab), files, tmp_path / "there", ray=address, **options)
    assert grave.exists()
    assert contents(tmp_path / "there") == contents(tmp_path / "here")


def test_a_document_that_kills_every_worker_ends_the_job(address, tmp_path):
    deaths = tmp_path / "deaths"

    class Allergic(tp.WordTokenizer):
        def __setstate__(self, state):
            super().__setstate__(state)
            ids = self.row_encoder.ids

            def ids_or_death(text):
                if b"poison" in text.rows.values.numpy().tobytes():
                    with deaths.open("a") as file:
                        file.write("x")
                    os.kill(os.getpid(), signal.SIGKILL)
                return ids(text)

            self.row_encoder.ids = ids_or_death

    files = [tmp_path / "a.txt.gz", tmp_path / "b.txt.gz"]
    write_texts(files[0])
    write_texts(files[1], ["poison"])
    with pytest.raises(OSError, match=r"died 4 times on \S+b\.txt\.gz\. A document"):
        tp.encode_files(Allergic(WORDS.vocab), files, tmp_path / "out", shard_bytes=100, ray=address)
    assert deaths.read_text() == "xxxx"
    assert len(tp.encode_files(WORDS, files, tmp_path / "out", shard_bytes=100)) == len(TEXTS) + 1


def test_workers_get_the_tokenizer_on_the_cpu(address, files, tmp_path):
    class CpuOnly(tp.WordTokenizer):
        def __setstate__(self, state):
            super().__setstate__(state)
            assert self.output_device().type == "cpu"

    tok = CpuOnly(WORDS.vocab).to("meta")
    assert documents(tp.encode_files(tok, files[0], tmp_path / "out", field="text", ray=address)) == whole_ids(WORDS)
    assert tok.output_device().type == "meta"


def test_bad_input_gives_the_error_of_a_local_run(address, tmp_path):
    write_texts(tmp_path / "a.jsonl", [*TEXTS, None])
    with pytest.raises(ValueError, match=r"^\S+a.jsonl, line 401: the text must be a string, not null[^\n]*$"):
        tp.encode_files(WORDS, tmp_path / "a.jsonl", tmp_path / "out", field="text", shard_bytes=8000, ray=address)
    with pytest.raises(ValueError, match="unfinished"):
        tp.TokenDataset(tmp_path / "out")


@pytest.mark.parametrize("batch_format", ["numpy", "pyarrow", "pandas"])
def test_a_tokenizer_in_map_batches(address, batch_format):
    dataset = ray.data.from_items([{"text": text, "id": 0} for text in TEXTS[:40]], override_num_blocks=2)
    dataset.context.execution_options.preserve_order = True
    rows = dataset.map_batches(WORDS, batch_size=4, batch_format=batch_format).take_all()
    assert [row["input_ids"][row["attention_mask"]].tolist() for row in rows] == whole_ids(WORDS, TEXTS[:40])


def test_map_batches_can_keep_a_label(address):
    dataset = ray.data.from_items([{"text": text, "id": at} for at, text in enumerate(TEXTS[:8])])

    rows = dataset.map_batches(lambda batch: {**batch, **WORDS(batch)}, batch_size=4).take_all()
    ids = {row["id"]: row["input_ids"][row["attention_mask"]].tolist() for row in rows}
    assert ids == dict(enumerate(whole_ids(WORDS, TEXTS[:8])))


def test_the_command_connects_by_address_and_prints_only_its_result(address, files, tmp_path):
    WORDS.save_pretrained(tmp_path / "tok")
    command = ["encode", "tok", files[0].name, "--field", "text", "--out", "out", "--ray", address, "--json"]
    done = subprocess.run([sys.executable, "-m", "tokenpipe", *command], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["documents"] == len(TEXTS)
    assert documents(tp.TokenDataset(tmp_path / "out", tokenizer=WORDS)) == whole_ids(WORDS)


def test_from_an_object_store_to_an_object_store(address, files, tmp_path, cache):
    with object_store.served() as store:
        store.files.put(str(files[0]), "bucket/a.jsonl")
        options = {"field": "text", "shard_bytes": 2000, "storage_options": store.options}
        there = tp.encode_files(WORDS, "s3://bucket/*.jsonl", "s3://bucket/tokens", ray=address, **options)
        assert documents(there) == documents(tp.encode_files(WORDS, files[0], tmp_path / "here", field="text"))
