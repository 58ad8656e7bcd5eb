import contextlib
import json

import pytest
import torch
from limits import full_disk
from locations import TESTS

import tokenpipe as tp

TOK = tp.WordTokenizer.fit(["a b <s> é\u200b"], lowercase=True, max_length=3)

# What format version 1 wrote. Every later release must open it.
VERSION_1 = """{"format": "tokenpipe", "version": 1, "family": "word", "default_index": 2, "options": {
"max_length": 3, "padding": "max_length", "pad_to_multiple_of": null, "padding_side": "left",
"truncation": "right", "dtype": "int32", "max_batch_tokens": 268435456, "add_special_tokens": true, "spaces": 0,
"return_offsets": false, "return_special_tokens_mask": false, "return_token_type_ids": null, "add_bos": true,
"add_eos": true, "on_unknown": null, "parse_special_tokens": false, "pad_token": "<PAD>", "unk_token": "<UNK>",
"bos_token": null, "eos_token": null, "cls_token": null, "sep_token": null, "mask_token": null,
"edge_token": "<EDGE>", "blank_token": null, "specials": [], "split": "whitespace", "lowercase": true},
"tokens": ["<PAD>", "<EDGE>", "<UNK>", "<s>", null, "a"]}"""


def test_version_1_opens(tmp_path):
    (tmp_path / "tokenpipe.json").write_text(VERSION_1)
    tok = tp.from_pretrained(tmp_path)
    assert tok(["A z", "<s>"])["input_ids"].tolist() == [[0, 5, 2], [0, 0, 3]]


def test_options_given_on_opening_win(tmp_path):
    TOK.save_pretrained(tmp_path / "new" / "folder")
    tok = tp.from_pretrained(tmp_path / "new" / "folder", max_length=None)
    assert (tok.max_length, tok.lowercase, tok.bos_id) == (None, True, None)


def test_a_failed_save_changes_nothing(tmp_path):
    (tmp_path / "model.safetensors").write_text("weights")
    TOK.save_pretrained(tmp_path)
    before = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    assert before["model.safetensors"] == b"weights"
    larger = tp.WordTokenizer.fit(map(str, range(5000)))

    with full_disk(30_000), pytest.raises(OSError, match="too large"):
        larger.save_pretrained(tmp_path)
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 4}, "Upgrade tokenpipe"),
        ({"format": "other"}, "not a tokenizer saved by tokenpipe"),
        ({"family": "os.system"}, "unknown family"),
        ({"tokens": "abc"}, "damaged"),
        ({"tokens": ["a", 1]}, "Cannot open"),
        ({"options": {"max_length": "3"}}, "Cannot open.*max_length"),
        ({"options": {"vocab": "vocab.txt"}}, "Cannot open"),
    ],
)
def test_damaged_files(tmp_path, change, message):
    (tmp_path / "tokenpipe.json").write_text(json.dumps(json.loads(VERSION_1) | change))
    with pytest.raises(ValueError, match=message):
        tp.from_pretrained(tmp_path)


def test_cut_and_missing_files(tmp_path):
    for missing in [tmp_path, tmp_path / "missing", "./missing"]:
        with pytest.raises(FileNotFoundError, match="No saved tokenizer"):
            tp.from_pretrained(missing)
    (tmp_path / "tokenpipe.json").write_text(VERSION_1[:300])
    with pytest.raises(ValueError, match=r"tokenpipe\.json, line \d+: not valid JSON"):
        tp.from_pretrained(tmp_path)


def test_a_bad_checkpoint_leaves_the_tokenizer_whole():
    tok = tp.CaptionTokenizer.fit(["a"])
    with pytest.raises(ValueError, match="holds a word tokenizer"):
        tok.load_state_dict(TOK.state_dict())
    with pytest.raises(ValueError, match="state is damaged"):
        tok.load_state_dict({"_extra_state": tok.get_extra_state()[:-5]})
    assert tok.encode("a") == [2]


def test_no_flipped_bit_goes_unseen(tmp_path):
    tok, path = tp.WordTokenizer(["<pad>", "cat", "é"], max_length=8), tmp_path / "tokenpipe.json"
    tok.save_pretrained(tmp_path)
    saved, state = path.read_bytes(), tok.get_extra_state()
    for at in range(len(saved)):
        path.write_bytes(saved[:at] + bytes([saved[at] ^ 1 << at % 3]) + saved[at + 1 :])
        with contextlib.suppress(ValueError):
            assert torch.equal(tp.from_pretrained(path).get_extra_state(), state)


def test_the_checksum_allows_another_layout_and_can_be_removed(tmp_path):
    tp.WordTokenizer(["<pad>", "cat", "é"]).save_pretrained(tmp_path)
    data = json.loads((path := tmp_path / "tokenpipe.json").read_bytes())
    path.write_text(json.dumps(data, indent=2), "utf-8-sig", newline="\r\n")
    assert tp.from_pretrained(tmp_path).encode("é") == [2]
    data["options"]["max_length"] = 1
    path.write_text(json.dumps(data))
    with pytest.raises(ValueError, match='remove its field "crc32"'):
        tp.from_pretrained(tmp_path)
    del data["crc32"]
    path.write_text(json.dumps(data))
    assert tp.from_pretrained(tmp_path).encode("é cat") == [2]


@pytest.mark.parametrize("release", ["7765a67", "bfe852c"])
def test_a_tokenizer_of_an_earlier_release_keeps_its_defaults(release):
    folder = TESTS / "released" / release
    dna, kmers, genes = (tp.from_pretrained(folder / name) for name in ["dna", "kmer", "gene"])
    assert (dna.tokenize("U"), kmers.tokenize("AU")) == (["[UNK]"], ["[UNK]"])
    cells = genes.for_genes(["TP53", "ACTB"], annotations={"sex": None}, expression="bins")
    batch = cells([[0.5, 0.5]], {"sex": ["other"]})
    assert (batch["input_ids"].tolist(), batch["expression"].tolist()) == ([[2, 1, 5, 7, 3]], [[0, 0, 50, 50, 0]])


def test_true_meant_only_in_training_before_version_3(tmp_path):
    saved = {"format": "tokenpipe", "version": 2, "family": "gene", "default_index": None, "tokens": ["<pad>", "A"]}
    (tmp_path / "tokenpipe.json").write_text(json.dumps(saved | {"options": {"include_zeros": True}}))
    cells = tp.from_pretrained(tmp_path).for_genes(["A"])
    assert (cells([[0]])["input_ids"].tolist(), cells.eval()([[0]])["input_ids"].tolist()) == ([[1]], [[]])
