"""The JSON of a large tokenizer is read by kernels, with the results and errors of Python's `json`."""

import json
import pickle
import random
from functools import lru_cache

import pytest
import tokenizers
from families import CASES
from real_files import real_folder

import tokenpipe as tp
from tokenpipe.formats import large_json
from tokenpipe.formats.large_json import parse_saved, read_tokenizer_file
from tokenpipe.tables import lexicon
from tokenpipe.tables.merges import MergesById
from tokenpipe.vocab.tokens import Tokens

TEXTS = ['a "quoted" \\ back/slash\ttab', "héllo 日本語 😀😀 " * 3, "x" * 300]


@lru_cache
def saved(byte_level=True):
    splitting = {} if byte_level else {"pre_tokenizer": []}
    tok = tp.BPETokenizer.fit(TEXTS * 3, 330, byte_level=byte_level, **splitting)
    tok.add_tokens(["<new>"])
    return tok.to_transformers().backend_tokenizer.to_str()


def outcome(path, monkeypatch, limit):
    monkeypatch.setattr(large_json, "WORTH_KERNELS", limit)
    try:
        tok = tp.from_pretrained(path)
        return tok.encode_batch(TEXTS).tolist(), tok.merges, tok.vocab.get_stoi(), tok.get_extra_state().tolist()
    except ValueError as error:
        return str(error)


@pytest.mark.parametrize(
    "form", [{}, {"ensure_ascii": False, "indent": 2}, {"separators": (",", ":")}], ids=["escaped", "indented", "tight"]
)
@pytest.mark.parametrize("kind", ["pairs", "lines", "tokens with spaces"])
def test_each_way_to_write_it(tmp_path, monkeypatch, form, kind):
    data, path = json.loads(saved(kind != "tokens with spaces")), tmp_path / "tokenizer.json"
    if kind == "lines":
        data["model"]["merges"] = list(map(" ".join, data["model"]["merges"]))
    path.write_bytes(json.dumps(data, **form).replace("\n", "\r\n").encode("utf-8-sig"))
    packed = outcome(path, monkeypatch, 0)
    model = read_tokenizer_file(path)["model"]
    assert (type(model["vocab"]), type(model["merges"])) == (Tokens, MergesById)
    assert packed == outcome(path, monkeypatch, 1 << 40)
    assert packed[0] == [row.ids for row in tokenizers.Tokenizer.from_str(json.dumps(data)).encode_batch(TEXTS)]


def test_a_damaged_file_gives_the_same_result_or_error(tmp_path, monkeypatch):
    draw, path, content = random.Random(0), tmp_path / "tokenizer.json", saved().encode()
    errors = 0
    for _ in range(150):
        at = draw.randrange(content.index(b'"vocab"'), len(content))
        new = draw.choice([b"", b" ", b'"', b"\\", b",", b"0", b"a", b"]", b"}", b"\xff", b"\n", b"\\ud800", b".0"])
        path.write_bytes(content[:at] + new + content[at + draw.randrange(2) :])
        packed = outcome(path, monkeypatch, 0)
        assert packed == outcome(path, monkeypatch, 1 << 40)
        errors += isinstance(packed, str)
    assert 0 < errors < 150


def test_a_vocab_outside_the_model_is_left_alone(tmp_path, monkeypatch):
    monkeypatch.setattr(large_json, "WORTH_KERNELS", 0)
    data = {"notes": {"vocab": {"a": 0}}} | json.loads(saved())
    (tmp_path / "tokenizer.json").write_text(json.dumps(data))
    assert read_tokenizer_file(tmp_path / "tokenizer.json") == data


def test_a_packed_vocabulary_behaves_as_any_other(data):
    folder = real_folder(data, "llama3")
    tok, reference = tp.from_pretrained(folder), tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    assert [tok.vocab[token] for token in ["!", "Ġthe", "<|eot_id|>"]] == [0, 279, 128009]
    assert not any(token in tok.vocab for token in ["", "Ġthe\0", "\ud800", None, 5])
    assert tok.vocab.lookup_tokens([279, 128255]) == [reference.id_to_token(279), reference.id_to_token(128255)]
    assert tok.add_tokens(["Ġthe", "<mine>"]) == 1
    assert tok.vocab.get_stoi() == reference.get_vocab() | {"<mine>": 128256}
    copy = pickle.loads(pickle.dumps(tok))
    assert (copy.vocab, copy.merges) == (tok.vocab, tok.merges)
    assert copy.encode("a <mine> b") == tok.encode("a <mine> b") == [128000, 64, 220, 128256, 293]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_what_we_saved_opens_the_same(tmp_path, monkeypatch, case):
    tok = case.make()
    tok.save_pretrained(tmp_path)
    monkeypatch.setattr(large_json, "WORTH_KERNELS", 0)
    for opened in [tp.from_pretrained(tmp_path), pickle.loads(pickle.dumps(tok))]:
        assert opened.get_extra_state().equal(tok.get_extra_state())
        assert opened.encode_batch(case.sample).tolist() == tok.encode_batch(case.sample).tolist()


@pytest.mark.parametrize("repeats", [1, 40])
def test_a_repeated_token_is_noticed_after_one_pass(monkeypatch, repeats):
    tokens = ["<unk>", "a", "b", *["a"] * repeats]
    content = tp.WordTokenizer(tokens).get_extra_state().numpy().tobytes()
    monkeypatch.setattr(large_json, "WORTH_KERNELS", 0)
    assert parse_saved(content, "it")["tokens"] == tokens  # which also imports the kernels, with the real `mix`
    seeds, mix = [], lexicon.mix
    monkeypatch.setattr(lexicon, "mix", lambda chunks, indices, seed: seeds.append(seed) or mix(chunks, indices, seed))
    assert (parse_saved(content, "it")["tokens"], seeds) == (tokens, [1])


def test_our_own_file_is_packed_unless_it_was_changed(tmp_path, monkeypatch):
    (tmp_path / "tokenizer.json").write_text(saved(), encoding="utf-8")
    tp.from_pretrained(tmp_path).save_pretrained(tmp_path / "own")
    path, draw = tmp_path / "own/tokenpipe.json", random.Random(0)
    content = path.read_bytes()
    monkeypatch.setattr(large_json, "WORTH_KERNELS", 0)
    parsed = parse_saved(content, "it")
    assert (type(parsed["tokens"]), type(parsed["options"]["merges"])) == (Tokens, MergesById)
    for at in draw.sample(range(content.index(b'"merges"'), len(content)), 40):
        path.write_bytes(content[:at] + draw.choice([b"", b" ", b"a"]) + content[at + 1 :])
        assert outcome(path, monkeypatch, 0) == outcome(path, monkeypatch, 1 << 40)


def test_a_second_opening_reads_the_cache_unless_that_is_damaged_or_stale(tmp_path, monkeypatch, cache):
    (path := tmp_path / "tokenizer.json").write_text(saved(), encoding="utf-8")
    expected = outcome(path, monkeypatch, 1 << 40)
    monkeypatch.setattr(large_json, "WORTH_KEEPING", 1)
    assert outcome(path, monkeypatch, 0) == expected
    (entry,) = cache.glob("tokenizers/*")
    content, written = entry.read_bytes(), entry.stat().st_mtime_ns
    assert (outcome(path, monkeypatch, 0), entry.stat().st_mtime_ns) == (expected, written)

    for at in [0, 70, *random.Random(0).sample(range(len(content)), 10)]:
        for damaged in [content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :], content[:at]]:
            entry.unlink()  # as it may still be mapped
            entry.write_bytes(damaged)
            assert outcome(path, monkeypatch, 0) == expected
        assert entry.read_bytes() == content
    monkeypatch.setattr(large_json, "stamp", lambda module: "another release")
    assert outcome(path, monkeypatch, 0) == expected
    (other,) = set(cache.glob("tokenizers/*")) - {entry}
    assert entry.read_bytes() == content  # two releases may be in use side by side
    entry.replace(other)
    assert outcome(path, monkeypatch, 0) == expected
    assert other.read_bytes() != content

    path.write_text(saved().replace("<new>", "<old>"), encoding="utf-8")
    assert "<old>" in tp.from_pretrained(path).vocab
    monkeypatch.setenv("XDG_CACHE_HOME", str(path))  # no folder can be made there
    assert "<old>" in tp.from_pretrained(path).vocab


def test_the_cache_keeps_only_the_last_files(tmp_path, monkeypatch, cache):
    monkeypatch.setattr(large_json, "WORTH_KERNELS", 0)
    monkeypatch.setattr(large_json, "WORTH_KEEPING", 1)
    for spaces in range(20):
        (tmp_path / "tokenizer.json").write_text(saved() + " " * spaces, encoding="utf-8")
        tp.from_pretrained(tmp_path)
    assert len(list(cache.glob("tokenizers/*"))) == 16
