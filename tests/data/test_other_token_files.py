"""The token files of Megatron, llm.c and nanoGPT, written here as those tools write them."""

import json
import pickle
import struct
from itertools import chain

import numpy as np
import pytest
from click.testing import CliRunner
from packed_rows import TOK, listed, packer, real_ids, texts_of, unstacked, write_lines

import tokenpipe as tp
from tokenpipe.cli import main

pytestmark = pytest.mark.usefixtures("cache")
TEXTS, EOS = texts_of(40), TOK.edge_id
ROWS = TOK.encode_batch(TEXTS).tolist()
KINDS = ["nanoGPT", "llm.c", "Megatron", "Megatron without eod"]


def write(kind, folder):
    if kind == "nanoGPT":
        np.array([*chain(*([*row, EOS] for row in ROWS))], "<u2").tofile(folder / "a.bin")
        return folder / "a.bin"
    if kind == "llm.c":  # its shards are cut anywhere
        for number, ids in enumerate(np.array_split(np.array([*chain(*([EOS, *row] for row in ROWS))], "<u2"), 3)):
            header = np.array([20240520, 1, len(ids)] + [0] * 253, "<i4")
            (folder / f"a{number or ''}.bin").write_bytes(header.tobytes() + ids.tobytes())
        return folder / "a*.bin"
    sequences = [part for row in ROWS for part in (row[:1], row[1:] + [EOS] * (kind == "Megatron"))]
    sizes = np.array(list(map(len, sequences)), "<i4")
    np.array([*chain(*sequences)], "<i4").tofile(folder / "a.bin")
    arrays = sizes, 4 * (sizes.cumsum(dtype="<i8") - sizes), np.arange(0, len(sizes) + 1, 2, dtype="<i8")
    header = b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, 4, len(sizes), len(ROWS) + 1)
    (folder / "a.idx").write_bytes(header + b"".join(array.tobytes() for array in arrays))
    return folder / "a"


@pytest.mark.parametrize("kind", KINDS[:3])
def test_documents_that_end_with_another_eos_are_refused(kind, tmp_path):
    tokens = list(TOK.vocab)
    instruct = tp.WordTokenizer(tokens, edge_token=None, eos_token="<end>", specials=[tokens[EOS]])
    with pytest.raises(ValueError, match=f"tok.eos_token = '{tokens[EOS]}'"):
        tp.TokenDataset(write(kind, tmp_path), tokenizer=instruct)
    instruct.eos_token = tokens[EOS]
    assert [row.tolist() for row in tp.TokenDataset(write(kind, tmp_path), tokenizer=instruct)] == ROWS


@pytest.mark.parametrize("kind", KINDS)
def test_their_documents_get_one_eos(kind, tmp_path):
    dataset = pickle.loads(pickle.dumps(tp.TokenDataset(write(kind, tmp_path), tokenizer=TOK)))
    assert [row.tolist() for row in dataset] == ROWS
    assert dataset.lengths().tolist() == list(map(len, ROWS))
    running = real_ids(unstacked(packer()(TEXTS)))
    running = [EOS, *running[:-1]] if kind == "llm.c" else running
    for pack in "concat", "best_fit":
        packed = tp.PackedDataset(dataset, packer(pack), shuffle=False)
        assert sorted(real_ids(packed)) == sorted(running)
        assert kind == "llm.c" or listed(packed) == listed(unstacked(packer(pack)(TEXTS)))
    edges = packer(kind=tp.EdgePairs)
    assert listed(tp.PackedDataset(dataset, edges, shuffle=False)) == listed(unstacked(edges(TEXTS)))
    assert next(iter(tp.ContiguousBatches(dataset, 1, 400)))["input_ids"].tolist() == [running[:400]]
    train, held_out = (set(real_ids(part)) for part in tp.PackedDataset(dataset, packer()).split(0.5))
    assert train & held_out == {EOS}


@pytest.mark.parametrize("kind", KINDS[:3])
def test_a_cut_file_and_a_smaller_vocabulary_are_refused(kind, tmp_path):
    path = write(kind, tmp_path)
    with pytest.raises(ValueError, match="is not in the vocabulary"):
        tp.TokenDataset(path, tokenizer=tp.WordTokenizer.fit(["a b"]))
    with pytest.raises(ValueError, match="tokenizer="):
        tp.TokenDataset(path)
    for file in sorted(tmp_path.glob("a.*")):
        file.write_bytes(file.read_bytes()[: -1 if kind == "nanoGPT" else -4])
        with pytest.raises(ValueError, match=f"{file.name} is damaged.*cut short"):
            tp.TokenDataset(path, tokenizer=TOK)


@pytest.mark.parametrize("kind", KINDS)
def test_their_paths_are_sources(kind, tmp_path):
    path, records = write(kind, tmp_path), write_lines(tmp_path / "b.jsonl", [{"body": "w1"}])
    given, opened = (
        tp.PackedDataset(tp.Mixture([source, records]), packer(), field="body")
        for source in [path, tp.TokenDataset(path, tokenizer=TOK)]
    )
    assert listed(given) == listed(opened)
    with pytest.raises(ValueError, match="TokenDataset"):
        tp.TextStream(path, packer(), 2)


@pytest.mark.parametrize("dtype", ["uint32", "int64"])
def test_a_bare_file_of_wider_ids_is_not_misread(dtype, tmp_path):
    np.array([*chain(*ROWS)], dtype).tofile(tmp_path / "a.bin")
    with pytest.raises(ValueError, match=f'dtype="{dtype}"'):
        tp.TokenDataset(tmp_path / "a.bin", tokenizer=TOK)


def test_dtype_names_the_type_of_a_bare_file(tmp_path):
    np.array([5, 6, EOS], "<u4").tofile(tmp_path / "a.bin")
    assert tp.TokenDataset(tmp_path / "a.bin", tokenizer=TOK, dtype="uint32")[0].tolist() == [5, 6]


@pytest.mark.parametrize("kind", KINDS[:3])
def test_the_commands_take_them(kind, tmp_path):
    def run(*arguments):
        result = CliRunner().invoke(main, list(map(str, arguments)))
        assert result.exit_code == 0, result.output
        return result.output

    path, tok = write(kind, tmp_path), tmp_path / "tok"
    TOK.save_pretrained(tok)
    assert json.loads(run("stats", tok, path, "--json"))["tokens"] == sum(map(len, ROWS))
    assert run("decode", tok, path).splitlines() == TEXTS
    assert run("decode", tok, path, 3) == TEXTS[3] + "\n"
    assert "are right" in run("verify", path)
    assert "in the vocabulary" in run("verify", path, "--tokenizer", tok)


def test_we_write_a_pair_for_megatron(tmp_path):
    texts = write_lines(tmp_path / "a.jsonl", ["", *TEXTS])
    dataset = tp.encode_files(TOK, texts, tmp_path / "out/v1.0", output_format="megatron", shard_bytes=500)
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["v1.0.bin", "v1.0.idx"]
    assert [row.tolist() for row in dataset] == [[], *ROWS]
    with pytest.raises(FileExistsError):
        tp.encode_files(TOK, texts, tmp_path / "out/v1.0", output_format="megatron")


@pytest.mark.full
def test_megatron_reads_ours_and_we_read_its(tmp_path):
    theirs = pytest.importorskip("megatron.core.datasets.indexed_dataset", reason="needs megatron-core")
    tp.encode_files(TOK, write_lines(tmp_path / "a.jsonl", TEXTS), tmp_path / "ours", output_format="megatron")
    read = theirs.IndexedDataset(str(tmp_path / "ours"))
    assert [read[number].tolist() for number in range(len(read))] == [[*row, EOS] for row in ROWS]
    builder = theirs.IndexedDatasetBuilder(str(tmp_path / "theirs.bin"), np.uint16)
    for row in ROWS:
        builder.add_document([*row, EOS], [len(row) + 1])
    builder.finalize(str(tmp_path / "theirs.idx"))
    assert (tmp_path / "theirs.idx").read_bytes() == (tmp_path / "ours.idx").read_bytes()
    assert [row.tolist() for row in tp.TokenDataset(tmp_path / "theirs.idx", tokenizer=TOK)] == ROWS
