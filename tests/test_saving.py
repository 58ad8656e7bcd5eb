import json

import pytest
from limits import full_disk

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
        ({"version": 3}, "Upgrade tokenpipe"),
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
