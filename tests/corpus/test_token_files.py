"""encode_files, fit_files and TokenDataset."""

import base64
import errno
import gzip
import json
import os
import pickle
import re
import resource
import signal
import subprocess
import sys
import threading
import zlib
from random import Random
from unittest.mock import Mock

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from corpus_files import COUNTS, ENDINGS, GENES, TEXTS, contents, documents, whole_ids, write_cells, write_texts
from families import CASES
from hypothesis import given
from hypothesis import strategies as st
from limits import limited
from locations import TESTS
from tiers import full_except
from torch.utils.data import DataLoader

import tokenpipe as tp
from tokenpipe.readers import lines
from tokenpipe.tokenizers.fingerprint import fingerprint

WORDS = tp.WordTokenizer.fit(TEXTS[:200])


@pytest.fixture
def text_file(tmp_path):
    write_texts(tmp_path / "a.txt")
    return tmp_path / "a.txt"


@pytest.fixture
def folder(text_file, tmp_path):
    tp.encode_files(WORDS, text_file, tmp_path / "out", shard_bytes=2000)
    return tmp_path / "out"


@pytest.mark.parametrize("ending", ENDINGS)
def test_each_kind_of_text_file(ending, tmp_path):
    path = tmp_path / f"a{ending}"
    field = write_texts(path)
    assert list(tp.read_texts(path, field)) == TEXTS
    dataset = tp.encode_files(WORDS, [path, path], tmp_path / "out", field=field, shard_bytes=1500)
    assert documents(dataset) == whole_ids(WORDS) * 2
    shards = len(list((tmp_path / "out").glob("*.ids.npy")))
    assert shards > 6 if ending in (".txt", ".jsonl", ".parquet") else shards == 2
    for family in [tp.WordTokenizer, tp.CharTokenizer]:
        assert list(tp.fit_files(family, path, field=field, min_freq=4).vocab) == list(family.fit(TEXTS, 4).vocab)


def test_fitting_subwords_reads_the_same_texts(text_file):
    assert list(tp.fit_files(tp.BPETokenizer, text_file, vocab_size=300).vocab) == list(
        tp.BPETokenizer.fit(TEXTS, vocab_size=300).vocab
    )


@given(st.lists(st.sampled_from(["a", "é", "\n", "\r", "\r\n", "\ufeff", "\x85", "bcdef"])), st.integers(1, 12))
def test_blocks_and_spans_give_the_lines_of_read_texts(tmp_path_factory, parts, size):
    path = tmp_path_factory.mktemp("lines") / "a.txt"
    path.write_bytes("".join(parts).encode())
    tok = tp.CharTokenizer.fit(["abcdefé\ufeff\x85\r\n"])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lines, "BLOCK_SIZE", 3 + size // 2)
        dataset = tp.encode_files(tok, path, path.parent / "out", shard_bytes=size)
    assert documents(dataset) == whole_ids(tok, list(tp.read_texts(path)))


@pytest.mark.parametrize("ending", [".txt", ".jsonl", ".txt.gz"])
def test_threads_that_work_ahead_change_no_result_and_no_error(ending, tmp_path, monkeypatch, three_threads):
    monkeypatch.setattr("tokenpipe.engines.numba.threads.FILE_BYTES_WORTH_A_THREAD", 1)
    monkeypatch.setattr(lines, "BLOCK_SIZE", 64)
    field, before = write_texts(path := tmp_path / f"a{ending}"), threading.active_count()
    assert documents(tp.encode_files(WORDS, path, tmp_path / "out", field=field)) == whole_ids(WORDS)
    assert list(tp.fit_files(tp.WordTokenizer, path, field=field).vocab) == list(tp.WordTokenizer.fit(TEXTS).vocab)
    with (gzip.open if ending.endswith(".gz") else open)(path, "ab") as file:
        file.write(b"\n\xff\n")
    line = len((gzip.decompress if ending.endswith(".gz") else bytes)(path.read_bytes()).splitlines())
    with pytest.raises(ValueError, match=f"line {line}\\b"):
        tp.encode_files(WORDS, path, tmp_path / "other", field=field)
    assert threading.active_count() == before


def test_a_compressed_file_with_a_plain_name_is_not_cut(tmp_path):
    (tmp_path / "a.txt").write_bytes(gzip.compress("\n".join(TEXTS).encode()))
    assert documents(tp.encode_files(WORDS, tmp_path / "a.txt", tmp_path / "out", shard_bytes=100)) == whole_ids(WORDS)


@pytest.mark.parametrize("kind", [pa.string_view(), pa.dictionary(pa.int32(), pa.string_view())], ids=str)
def test_parquet_columns_of_string_views(kind, tmp_path):
    """pyarrow cannot write a dictionary of views. Other writers store plain strings, and name the type beside them."""
    path, table = tmp_path / "a.parquet", pa.table({"text": TEXTS})
    with pq.ParquetWriter(path, table.schema, store_schema=False) as writer:
        writer.write_table(table)
        writer.add_key_value_metadata({"ARROW:schema": base64.b64encode(pa.schema({"text": kind}).serialize())})
    assert pq.read_schema(path).types != [pa.string()]
    assert list(tp.read_texts(path)) == TEXTS
    assert documents(tp.encode_files(WORDS, path, tmp_path / "out")) == whole_ids(WORDS)


def test_sequences(tmp_path):
    (tmp_path / "a.fa").write_text(">one\nACGT\nAC\n>empty\n>two\nNNA\n")
    (tmp_path / "b.fastq").write_text("@read\nGGT\n+\nIII\n")
    tok = tp.DNATokenizer(max_length=4)
    dataset = tp.encode_files(tok, [tmp_path / "a.fa", tmp_path / "b.fastq"], tmp_path / "out")
    assert documents(dataset) == whole_ids(tok, ["ACGTAC", "", "NNA", "GGT"])


def test_cells_are_ranked_whole(tmp_path):
    path = write_cells(tmp_path / "cells.h5ad")
    frequent = [gene for gene, cells in zip(GENES, (COUNTS > 0).sum(0), strict=True) if cells >= 150]
    tok = tp.fit_files(tp.GeneTokenizer, path, min_freq=150, max_length=4, sample_genes=True, expression="bins")
    assert list(tok.vocab)[5:] == sorted(frequent)
    assert 0 < len(frequent) < len(GENES)

    plain = tp.GeneTokenizer(tok.vocab, add_special_tokens=False).for_genes(GENES)(COUNTS)
    expected = [ids[mask].tolist() for ids, mask in zip(plain["input_ids"], plain["attention_mask"], strict=True)]
    assert documents(tp.encode_files(tok, path, tmp_path / "x", shard_bytes=20_000)) == expected
    assert documents(tp.encode_files(tok, path, tmp_path / "layer", layer="flipped")) == expected[::-1]
    assert documents(tp.encode_files(tok.to("meta"), path, tmp_path / "from a device")) == expected
    assert "g7" in tp.fit_files(tp.GeneTokenizer, path, genes="symbol").vocab
    with pytest.raises(ValueError, match="take a gene tokenizer"):
        tp.encode_files(WORDS, path, tmp_path / "words")


@pytest.mark.parametrize(("size", "dtype"), [(256, "uint8"), (257, "uint16"), (65536, "uint16"), (65537, "uint32")])
def test_numpy_alone_opens_the_files_in_the_smallest_type(size, dtype, tmp_path):
    (tmp_path / "a.txt").write_text(f"{size - 1} 0\n\n1\n")
    tp.encode_files(tp.WordTokenizer(list(map(str, range(size)))), tmp_path / "a.txt", tmp_path / "out")
    manifest = json.loads((tmp_path / "out/manifest.json").read_text())
    (shard,) = manifest["shards"]
    ids, offsets = (np.load(tmp_path / "out" / shard[name], mmap_mode="r") for name in ["ids", "offsets"])
    assert (ids.dtype.name, ids.tolist(), offsets.tolist()) == (dtype, [size - 1, 0, 1], [0, 2, 2, 3])
    assert [manifest[name] for name in ["version", "dtype", "documents", "tokens"]] == [1, dtype, 3, 3]
    for name in ["ids", "offsets"]:
        assert zlib.crc32((tmp_path / "out" / shard[name]).read_bytes()) == shard[f"{name}_crc32"]


def test_an_empty_file(tmp_path):
    (tmp_path / "a.txt").touch()
    dataset = tp.encode_files(WORDS, tmp_path / "a.txt", tmp_path / "out")
    assert (len(dataset), dataset.lengths().tolist(), len(tp.TokenDataset(tmp_path / "out", length=2))) == (0, [], 0)


@pytest.mark.parametrize("length", [1, 7, 1000])
def test_windows_run_across_documents_and_shards(folder, length):
    flat = [token for row in whole_ids(WORDS) for token in row]
    dataset = tp.TokenDataset(folder, length=length)
    assert documents(dataset) == [flat[at : at + length] for at in range(0, len(flat) - length + 1, length)]
    assert dataset.lengths().tolist() == [length] * len(dataset)


def test_collators_make_the_batches_of_the_texts(folder, monkeypatch):
    monkeypatch.setattr("tokenpipe.data.tokens.MOST_OPEN_SHARDS", 2)
    dataset = pickle.loads(pickle.dumps(tp.TokenDataset(folder, tokenizer=WORDS)))
    for collator, workers in [
        (tp.EdgePairs(WORDS), 1),
        (tp.CausalLM(WORDS, pack="concat", max_length=16, return_attention_mask=True), 0),
    ]:
        ours = list(DataLoader(dataset, 64, collate_fn=collator, num_workers=workers))
        torch.testing.assert_close(ours, list(DataLoader(TEXTS, 64, collate_fn=collator)))
    assert dataset.lengths().tolist() == list(map(len, whole_ids(WORDS)))
    assert dataset[-1].tolist() == whole_ids(WORDS)[-1]
    with pytest.raises(IndexError):
        dataset[len(TEXTS)]


def test_many_shards_and_many_datasets_under_a_low_limit_on_open_files(text_file, tmp_path):
    with limited(resource.RLIMIT_NOFILE, max(256, 2 * len(os.listdir("/dev/fd")))):
        tp.encode_files(WORDS, text_file, tmp_path / "out", shard_bytes=30)
        assert len(list(tmp_path.glob("out/*.ids.npy"))) > 140
        datasets = [tp.TokenDataset(tmp_path / "out") for _ in range(5)]
        assert list(map(documents, datasets)) == [whole_ids(WORDS)] * 5


def test_only_what_changes_ids_makes_another_tokenizer(folder):
    assert len(tp.TokenDataset(folder, tokenizer=tp.WordTokenizer.fit(TEXTS[:200], max_length=3, add_eos=False))) == 400
    for other in [{"lowercase": True}, {"on_unknown": "drop"}, {"parse_special_tokens": True}, {"min_freq": 2}]:
        with pytest.raises(ValueError, match="another tokenizer"):
            tp.TokenDataset(folder, tokenizer=tp.WordTokenizer.fit(TEXTS[:200], **other))


@pytest.mark.filterwarnings("ignore:tokenizer.json cannot express")
def test_fingerprints_survive_saving_and_releases(tmp_path):
    for number, case in enumerate(CASES):
        case.tok.save_pretrained(tmp_path / str(number))
        assert fingerprint(tp.from_pretrained(tmp_path / str(number))) == fingerprint(case.tok)
    assert fingerprint(tp.WordTokenizer.fit(["a b"], lowercase=True)).startswith("sha256:0029ead8c2dfccd4")


INTERRUPTED = """
import os, resource, signal, sys, tokenpipe as tp
tok = tp.from_pretrained("tok")
ids, batches = tok.row_encoder.ids, []
def ids_or_death(text):
    batches.append(text)
    if len(batches) == 3:
        os.kill(os.getpid(), signal.SIGKILL)
    return ids(text)
if sys.argv[1] == "kill":
    tok.row_encoder.ids = ids_or_death
else:  # the system refuses to write past this size, as on a full disk
    tok("load the kernels")
    resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))
tp.encode_files(tok, ["a.txt", "b.txt.gz"], "out", shard_bytes=2000)
"""


@pytest.mark.parametrize("how", full_except(["kill", "full"], "kill"))
def test_the_same_call_finishes_an_interrupted_job(how, text_file, tmp_path):
    files, out = [text_file, tmp_path / "b.txt.gz"], tmp_path / "out"
    write_texts(files[1], TEXTS * 10)
    WORDS.save_pretrained(tmp_path / "tok")
    done = subprocess.run([sys.executable, "-c", INTERRUPTED, how], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == -signal.SIGKILL if how == "kill" else "Make room and run the same again" in done.stderr
    with pytest.raises(ValueError, match="unfinished"):
        tp.TokenDataset(out)
    with pytest.raises(ValueError, match="other options"):
        tp.encode_files(WORDS, files, out)

    first = (out / "00000.ids.npy").stat()
    for target in [out, out, tmp_path / "in one go"]:
        tp.encode_files(WORDS, files, target, shard_bytes=2000)
    assert contents(out) == contents(tmp_path / "in one go")
    assert (out / "00000.ids.npy").stat().st_mtime_ns == first.st_mtime_ns


def test_a_second_job_is_refused_while_the_first_runs(text_file, tmp_path, monkeypatch):
    first, out = tp.WordTokenizer(WORDS.vocab), tmp_path / "out"
    ids, refused = first.row_encoder.ids, []

    def ids_after_a_second_job(text):
        for second in [WORDS, tp.CharTokenizer.fit(TEXTS)]:
            with pytest.raises(OSError, match="Another job is writing token files"):
                tp.encode_files(second, text_file, out)
            refused.append(second)
        return ids(text)

    monkeypatch.setattr(first.row_encoder, "ids", ids_after_a_second_job)
    assert documents(tp.encode_files(first, text_file, out)) == whole_ids(WORDS)
    assert len(refused) == 2
    assert sorted(contents(out)) == ["00000.ids.npy", "00000.offsets.npy", "manifest.json"]


@pytest.mark.parametrize("code", [errno.ENOLCK, errno.EAGAIN])  # filelock 3.18 reads every error as the second
def test_a_file_system_without_locks_serves_with_a_warning(text_file, tmp_path, monkeypatch, code):
    monkeypatch.setattr("fcntl.flock", Mock(side_effect=OSError(code, "No locks available")))
    with pytest.warns(tp.TokenpipeWarning, match="has no locks"):
        assert documents(tp.encode_files(WORDS, text_file, tmp_path / "out")) == whole_ids(WORDS)


def test_only_the_shards_of_a_repaired_file_are_written_again(text_file, tmp_path):
    files, out = [text_file, tmp_path / "b.txt"], tmp_path / "out"
    files[1].write_bytes(text_file.read_bytes() + b"\xff\n")
    with pytest.raises(ValueError, match=r"b\.txt, line 401: this is not UTF-8"):
        tp.encode_files(WORDS, files, out, shard_bytes=2000)
    first = (out / "00000.ids.npy").stat()
    write_texts(files[1], TEXTS[:-100:-1])
    assert documents(tp.encode_files(WORDS, files, out, shard_bytes=2000)) == whole_ids(WORDS, TEXTS + TEXTS[:-100:-1])
    assert (out / "00000.ids.npy").stat().st_mtime_ns == first.st_mtime_ns
    assert len(contents(out)) == 1 + 2 * len(json.loads((out / "manifest.json").read_text())["shards"])


def test_finished_files_are_never_overwritten(folder, text_file):
    before = contents(folder)
    with pytest.raises(ValueError, match="another tokenizer"):
        tp.encode_files(tp.CharTokenizer.fit(TEXTS), text_file, folder, shard_bytes=2000)
    text_file.write_text("the cat\n")
    with pytest.raises(ValueError, match="other or older files"):
        tp.encode_files(WORDS, text_file, folder, shard_bytes=2000)
    assert contents(folder) == before


@pytest.mark.parametrize(
    ("ending", "place"),
    [(".txt", "line 401"), (".jsonl", "line 401"), (".parquet", "row 400"), (".csv", "line 402")],
)
def test_an_unknown_token_is_placed_in_its_file(ending, place, tmp_path):
    path = tmp_path / f"a{ending}"
    field = write_texts(path, [*TEXTS, "the zebra"])
    with pytest.raises(ValueError, match=f"a{ending}, {place}.* has the token 'zebra'"):
        tp.encode_files(tp.WordTokenizer.fit(TEXTS, on_unknown="error"), path, tmp_path, field=field, shard_bytes=999)


def test_bad_input_files(text_file, tmp_path):
    write_texts(tmp_path / "null.parquet", [*TEXTS, None])
    write_texts(tmp_path / "bad.jsonl", [*TEXTS, 5])
    write_texts(tmp_path / "cut.txt.gz")
    for name in ["cut.txt.gz", "cut.parquet"]:
        (tmp_path / name).write_bytes((tmp_path / "cut.txt.gz").read_bytes()[:-20])
    pq.write_table(pa.table({"text": pa.array([b"a", b"\xff"]).view(pa.string())}), tmp_path / "bytes.parquet")
    (tmp_path / "a.docx").touch()
    for name, options, message in [
        ("null.parquet", {"field": "text"}, "null.parquet, row 400: the text must be a string"),
        ("null.parquet", {"field": "id"}, "holds int64, not strings"),
        ("null.parquet", {}, r"one of \['id', 'text'\]"),
        ("bytes.parquet", {}, "bytes.parquet is damaged"),
        ("cut.parquet", {}, "not a Parquet file"),
        ("bad.jsonl", {"field": "text"}, "bad.jsonl, line 401"),
        ("cut.txt.gz", {}, "cut short"),
        ("a.docx", {}, "cannot tell the format"),
        ("a.txt", {"field": "text"}, "has no fields"),
        ("a.txt", {"layer": "raw"}, "are for cells"),
        (".", {}, "not a regular file"),
    ]:
        with pytest.raises(ValueError, match=message):
            tp.encode_files(WORDS, tmp_path / name, tmp_path / f"out{hash(message)}", shard_bytes=2000, **options)
    with pytest.raises(ValueError, match="no files"):
        tp.encode_files(WORDS, tmp_path.glob("*.none"), tmp_path / "out")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 2}, "Upgrade tokenpipe"),
        ({"format": "other"}, "not a manifest"),
        ({"dtype": "object"}, '"dtype" is none of'),
        ({"dtype": "uint8"}, "not a flat array of uint8"),
        ({"tokens": 10**12}, "do not add up"),
        ({"shards": [{"documents": 10**12, "tokens": 1}], "documents": 10**12, "tokens": 1}, "not of the size"),
        ({"vocab_size": 5}, "not in the vocabulary"),
        ({"shards": None}, "wrong type"),
    ],
)
def test_a_damaged_manifest(folder, change, message):
    manifest = folder / "manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | change))
    with pytest.raises(ValueError, match=message):
        documents(tp.TokenDataset(folder))


def test_damaged_shards(folder):
    path = folder / "00001.offsets.npy"
    whole, offsets = path.read_bytes(), np.load(path)
    for size in [0, 5, 60, len(whole) - 1]:
        path.write_bytes(whole[:size])
        with pytest.raises(ValueError, match=r"00001\.offsets\.npy is damaged"):
            tp.TokenDataset(folder)
    np.save(path, offsets.astype(object))  # a pickle
    with pytest.raises(ValueError, match="is damaged"):
        tp.TokenDataset(folder)
    offsets[3] = 10**12
    np.save(path, offsets)
    with pytest.raises(ValueError, match="its document 2 runs"):
        documents(tp.TokenDataset(folder))
    with pytest.raises(ValueError, match="offsets fall"):
        tp.TokenDataset(folder).lengths()
    offsets[3:5] = 2**63 - 1, -2  # no difference between them is negative
    np.save(path, offsets)
    with pytest.raises(ValueError, match="offsets fall"):
        tp.TokenDataset(folder).lengths()
    path.unlink()
    with pytest.raises(ValueError, match="it is missing"):
        tp.TokenDataset(folder)


def test_verify_names_the_file_of_any_flipped_bit(folder):
    dataset, draw = tp.TokenDataset(folder), Random(0)
    dataset.verify()
    for path in draw.choices(sorted(folder.glob("*.npy")), k=100):
        whole = path.read_bytes()
        changed = bytearray(whole)
        changed[draw.randrange(len(whole))] ^= 1 << draw.randrange(8)
        path.write_bytes(changed)
        with pytest.raises(ValueError, match=rf"is damaged \(the checksum is wrong for {path.name}\)"):
            dataset.verify()
        path.write_bytes(whole)


def test_saved_files_with_checksums():
    tok = tp.from_pretrained(TESTS / "released/7765a67/word")
    dataset = tp.TokenDataset(TESTS / "checksummed.tokens", tokenizer=tok)
    dataset.verify()
    assert [tok.decode(ids) for ids in dataset] == ["the cat sat", "", "the dog"]


def test_a_job_without_checksums_is_still_the_same_job(folder, text_file):
    manifest = (folder / "manifest.json").read_text()
    (folder / "manifest.json").write_text(re.sub(r',\s+"\w+_crc32": \d+', "", manifest))
    assert documents(tp.encode_files(WORDS, text_file, folder, shard_bytes=2000)) == whole_ids(WORDS)


def test_files_without_checksums_do_not_pass_as_verified():
    with pytest.raises(ValueError, match="has no checksums"):
        tp.TokenDataset(TESTS / "released/7765a67/word.tokens").verify()


def test_fitting_genes_notices_scaled_values_and_numbers_for_ids(data):
    with pytest.raises(ValueError, match="which is no count"):
        tp.fit_files(tp.GeneTokenizer, data / "gene/10x_pbmc68k_reduced.h5ad")
    with pytest.raises(ValueError, match="only row numbers"):
        tp.fit_files(tp.GeneTokenizer, data / "gene/mouse_val.h5ad")


def test_a_finished_job_that_lost_a_shard_says_what_to_do(tmp_path):
    (tmp_path / "a.txt").write_text("ACGT\n")
    job = tp.DNATokenizer(), tmp_path / "a.txt", tmp_path / "tokens"
    tp.encode_files(*job)
    (tmp_path / "tokens/00000.ids.npy").unlink()
    with pytest.raises(ValueError, match=r"it is missing.*encode into a new one"):
        tp.encode_files(*job)
