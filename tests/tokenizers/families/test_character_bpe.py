"""BPE over characters, against `tokenizers`."""

import json
import random

import pytest
import tokenizers
import torch
from real_files import real_folder
from reference import assert_rows, assert_same, both_from
from tiers import full_except

import tokenpipe as tp

LETTERS, STRANGERS = [*"ab.▁é日"], [*"z ß語😀"]
SPECIAL = {"special": True} | dict.fromkeys(["lstrip", "rstrip", "single_word", "normalized"], False)
SETTINGS = {
    "fallback": {"byte_fallback": True, "fuse_unk": True},
    "plain": {},
    "fused": {"fuse_unk": True},
    "dropped": {"unk_token": None},
    "some_bytes": {"byte_fallback": True},
    "some_bytes_fused": {"byte_fallback": True, "fuse_unk": True},
    "some_bytes_dropped": {"byte_fallback": True, "unk_token": None},
    "merged_stand_ins_some_bytes": {"byte_fallback": True},
    "whole": {"ignore_merges": True},
    "prefix": {"continuing_subword_prefix": "##"},
    "suffix": {"end_of_word_suffix": "</w>", "fuse_unk": True},
    "affixes_whole": {"continuing_subword_prefix": "é", "end_of_word_suffix": "_", "ignore_merges": True},
    "affixes_some_bytes": {"continuing_subword_prefix": "##", "byte_fallback": True},
    "affixes_fallback": {"continuing_subword_prefix": "##", "end_of_word_suffix": "</w>", "byte_fallback": True},
}


def drawn(name, seed):
    """A tokenizer.json with these settings and random merges, and rows for it."""
    draw, settings = random.Random(f"{name}{seed}"), {"unk_token": "<unk>"} | SETTINGS[name]
    prefix, suffix = settings.get("continuing_subword_prefix", ""), settings.get("end_of_word_suffix", "")
    letters = LETTERS + [" "] * (seed % 2)
    tokens = sorted(
        {before + letter + after for letter in letters for before in ["", prefix] for after in ["", suffix]}
    )
    tokens = [token for token in tokens if draw.random() < 0.9]
    spare = ["<unk>", *(f"<0x{byte:02X}>" for byte in ("zß".encode() if "some_bytes" in name else range(256)))]
    tokens, merges = tokens + spare * ("stand_ins" in name), []
    while len(merges) < 25:
        left, right = draw.choices(tokens, k=2)
        if right.startswith(prefix) and right != prefix and not (suffix and left.endswith(suffix)):
            merges.append([left, right])
            tokens = list(dict.fromkeys([*tokens, left + right[len(prefix) :]]))
    if seed % 3 == 2:
        draw.shuffle(merges)
    vocab = {token: index for index, token in enumerate(dict.fromkeys(["<pad>", *spare, *tokens]))}
    data = {
        "added_tokens": [{"id": vocab[token], "content": token} | SPECIAL for token in ["<pad>", "<unk>"]],
        "pre_tokenizer": {"type": "Digits", "individual_digits": False},
        "decoder": {"type": "Fuse"},
        "model": {"type": "BPE", "vocab": vocab, "merges": merges} | settings,
    }
    words = [token.removeprefix(prefix).removesuffix(suffix) for token in tokens]
    pools = [LETTERS, [*LETTERS, *STRANGERS, "1"], STRANGERS, words]
    rows = ["".join(draw.choices(pool, k=size)) for size in [*range(30), 300] for pool in pools]
    return data, [*words, *rows]


@pytest.mark.parametrize("seed", full_except(range(6), 1))
@pytest.mark.parametrize("name", SETTINGS)
def test_every_setting(name, seed):
    data, rows = drawn(name, seed)
    tok, reference = both_from(data)
    tok.pad_token = "<pad>"
    expected = [row.ids for row in reference.encode_batch(rows)]
    if name == "affixes_fallback":  # the reference's offsets then count the affixes' bytes, and leave the text
        assert_rows(rows, tok.encode_batch(rows).tolist(), expected)
    else:
        assert_same(tok, reference, rows)
    written = tok.to_transformers().backend_tokenizer
    assert_rows(rows, [row.ids for row in written.encode_batch(rows)], expected)


@pytest.mark.full
@pytest.mark.parametrize("name", ["fallback", "some_bytes", "suffix"])
def test_scripted(name):
    data, rows = drawn(name, 0)
    tok, _ = both_from(data)
    tok.pad_token = "<pad>"
    torch.testing.assert_close(torch.jit.script(tok)(rows, return_offsets=True), tok(rows, return_offsets=True))


@pytest.mark.full
@pytest.mark.parametrize("name", ["llama2", "mistral-v03", "gemma3"])
def test_real_models(name, data):
    content = json.loads((real_folder(data, name) / "tokenizer.json").read_bytes())
    tok, reference = both_from(content | {"pre_tokenizer": None} if name == "gemma3" else content)
    tok.pad_token = "<unk>"
    rows = (data / "text/udhr.tsv").read_text(encoding="utf-8").splitlines()[::5]
    assert_same(tok, reference, [*rows, "<b>a</b> </i>  x", "\U00040000😀\0", *(unit * 300 for unit in "a 1\n\u0301")])


def test_an_unknown_character_is_named(engine):
    tok = tp.BPETokenizer(["a", "b", "ab"], ["a b"], byte_level=False, pre_tokenizer=[])
    assert tok.encode("aab") == [0, 2]
    with pytest.raises(ValueError, match="Row 1 has the token 'é'"):
        tok.encode_batch(["a", "aéb"])


def test_merges_that_a_line_cannot_hold(tmp_path):
    for merges in [[("a", " "), ("a ", "b")], [("#version", "a")]]:
        vocab = ["a", " ", "b", "a ", "a b", "#version", "#versiona"]
        tp.BPETokenizer(vocab, merges, byte_level=False, pre_tokenizer=[]).save_pretrained(tmp_path)
        reference = tokenizers.Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
        assert json.loads(reference.to_str())["model"]["merges"] == list(map(list, merges))
        assert tp.from_pretrained(tmp_path).encode("a ba") == reference.encode("a ba").ids
