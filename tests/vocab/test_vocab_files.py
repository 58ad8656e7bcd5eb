import json
import os
import pickle
import warnings
import zipfile
from collections import OrderedDict, defaultdict

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import tokenpipe as tp
from tokenpipe.vocab import Vocab
from tokenpipe.vocab.pickles import read_pickle


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("vocab")


def load(path, content):
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return Vocab.load(path)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("bom", ["", "\ufeff"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("final_newlines", [0, 1, 3])
def test_txt_however_it_was_saved(tmp_path, bom, newline, final_newlines):
    tokens = ["a", " ", "\u2028", "\x85", "\t", " b"]
    content = bom + newline.join(tokens) + newline * final_newlines
    assert load(tmp_path / "VOCAB.TXT", content).get_itos() == tokens


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a\nb\na\nc\n", "line 3 repeats 'a' from line 1"),
        ("a\n\nb\nc\n", "line 2 is blank"),
    ],
)
def test_a_suspicious_line_warns_and_moves_no_id(tmp_path, content, message):
    with pytest.warns(UserWarning, match=message):
        assert load(tmp_path / "vocab.txt", content)["c"] == 3


def test_stray_spaces_are_no_part_of_a_token(tmp_path):
    assert load(tmp_path / "vocab.txt", "a \nb\t\nc\n   \n").get_itos() == ["a", "b", "c"]
    assert load(tmp_path / "vocab.txt", "a \na\n").get_itos() == ["a ", "a"]


def test_a_stray_carriage_return_is_refused(tmp_path):
    with pytest.raises(ValueError, match="line 2 has a carriage return"):
        load(tmp_path / "vocab.txt", "a\r\nb\r\r\nc\r\n")


@pytest.mark.parametrize("line", ["{0}\t{1}", "{0} {1}", "{0},{1}", "{0}\t{1}.5", "     {1} {0}", "{1}\t{0}"])
def test_counts_beside_the_tokens_are_no_part_of_them(tmp_path, line):
    tokens = ["the", ",", "1,000", "7", "a"]
    content = "\n".join(["<unk>", *map(line.format, tokens, [100, 90, 90, 9, 1])])
    assert load(tmp_path / "vocab.txt", content).get_itos() == ["<unk>", *tokens]


def test_ids_beside_the_tokens_are_their_ids(tmp_path):
    assert load(tmp_path / "vocab.txt", "c 2\nb 0\na 1\n").get_itos() == ["b", "a", "c"]


@pytest.mark.parametrize("content", ["route 66\narea 51\nroom 101\n", "word count\nthe 9\na 5\nof 3\n"])
def test_other_numbers_beside_the_tokens_are_refused(tmp_path, content):
    with pytest.raises(ValueError, match="neither ids") as refusal:
        load(tmp_path / "vocab.txt", content)
    assert eval(str(refusal.value).rpartition(" pass ")[2][:-1], {"tp": tp}) == content.splitlines()


@pytest.mark.parametrize("tokens", [["the 9", "a 5"], ["a ", "b"]])
def test_tokens_that_would_not_read_back_are_not_saved_as_txt(tmp_path, tokens):
    with pytest.raises(ValueError, match=r"Save it as \.json"):
        Vocab(tokens).save(tmp_path / "vocab.txt")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("content", ["class 1\nclass 2\nclass 3\n", "a\nb\nroute 66\n1,000\n", "a\r\nb\r\nadded\n"])
def test_lookalikes_do_not_warn(tmp_path, content):
    assert load(tmp_path / "vocab.txt", content).get_itos() == content.splitlines()


@pytest.mark.parametrize("content", ['{"vocab": 1, "a": 0}', '["a", "vocab"]', '\ufeff{"vocab": {"a": 0, "vocab": 1}}'])
def test_json_forms(tmp_path, content):
    assert load(tmp_path / "vocab.json", content) == Vocab(["a", "vocab"])


@settings(deadline=None)
@given(tokens=st.lists(st.none() | st.text(max_size=2)))
def test_json_holds_any_vocabulary(folder, tokens):
    Vocab(tokens).save(folder / "vocab.json")
    assert Vocab.load(folder / "vocab.json") == Vocab(tokens)


def test_saved_files_are_the_usual_ones(tmp_path):
    for name in "vocab.txt", "vocab.json":
        Vocab(["é", " "]).save(tmp_path / name)
    assert (tmp_path / "vocab.txt").read_bytes() == "é\n \n".encode()
    assert json.loads((tmp_path / "vocab.json").read_bytes()) == {"é": 0, " ": 1}


@pytest.mark.parametrize("tokens", [["a\nb"], ["a\r"], [None, "a"], ["\ufeffa"], ["a", ""], []])
def test_txt_is_refused_for_what_it_cannot_hold(tmp_path, tokens):
    path = tmp_path / "vocab.txt"
    path.write_text("old")
    with pytest.raises(ValueError, match=r"Save it as \.json"):
        Vocab(tokens).save(path)
    assert path.read_text() == "old"


def test_other_endings_are_not_written(tmp_path):
    with pytest.raises(ValueError, match=r"\.txt or \.json"):
        Vocab(["a"]).save(tmp_path / "vocab.pt")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("vocab.txt", b"", "is empty"),
        ("vocab.txt", b"a\ncaf\xe9\n", "line 2: this is not UTF-8"),
        ("vocab.json", b'{"a": 1000000000000}', "ids run from 0"),
        ("vocab.json", b'{"0": "a"}', "must be an integer"),
        ("vocab.json", b"3", "not a vocabulary"),
        ("vocab.pkl", b"", "is damaged"),
        ("vocab.pkl", pickle.dumps({"a": 0})[:-3], "is damaged"),
        ("vocab.pkl", b"\x80\x04\x8e" + (2**40).to_bytes(8, "little"), "is damaged"),
        ("vocab.pt", b"PK\x03\x04 and no more", "is damaged"),
        ("vocab", b"the\nof\n", r"such as \.json or \.txt"),
    ],
)
def test_a_bad_file_is_named(tmp_path, name, content, message):
    with pytest.raises(ValueError, match=f"{name}.*{message}"):
        load(tmp_path / name, content)


@pytest.mark.parametrize("name", ["absent.txt", "absent.json", "absent.pt"])
def test_a_missing_file_is_an_os_error(tmp_path, name):
    with pytest.raises(FileNotFoundError, match=name):
        Vocab.load(tmp_path / name)


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
@pytest.mark.parametrize("kind", [dict, OrderedDict, lambda ids: defaultdict(int, ids)])
def test_pickled_dicts(tmp_path, protocol, kind):
    ids = kind({"a": 0, np.str_("é"): np.int16(1), "c": np.uint64(200)})
    for content in ids, {"vocab": ids, "merges": {("a", "c"): 0}, "seen": {1, 2}}:
        vocab = load(tmp_path / "vocab.pkl", pickle.dumps(content, protocol))
        assert vocab.get_stoi() == {"a": 0, "é": 1, "c": 200}


def test_a_pickle_from_python_2(tmp_path):
    assert load(tmp_path / "vocab.pkl", b"\x80\x02}q\x00U\x02\xc3\xa9q\x01K\x00s.") == Vocab(["é"])


@pytest.mark.parametrize("zipped", [True, False])
def test_our_own_vocab_in_a_checkpoint(tmp_path, zipped):
    vocab = Vocab(["a", None, "b"])
    vocab.set_default_index(2)
    checkpoint = {"model": torch.nn.Linear(2, 2), "state": torch.nn.Linear(2, 2).state_dict(), "vocab": vocab}
    torch.save(checkpoint, tmp_path / "model.pt", _use_new_zipfile_serialization=zipped)
    assert Vocab.load(tmp_path / "model.pt") == vocab


def test_no_code_runs(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    assert load(tmp_path / "a.pkl", pickle.dumps({"vocab": ["a"], "other": MakesAFolder()})) == Vocab(["a"])
    with pytest.raises(ValueError, match="mkdir, not a vocabulary"):
        load(tmp_path / "b.pkl", pickle.dumps(MakesAFolder()))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "value",
    [
        b"Nr\xff\xff\xff\x7f",
        b"c__builtin__\nbytearray\nL1000000000000L\n\x85R",
        b"})" + b"\x85" * 200_000 + b"Ns",
        b"})" + b"q\x00h\x00\x86" * 200 + b"Ns",
    ],
    ids=["huge memo index", "huge bytearray", "deep key", "exponential key"],
)
def test_a_small_pickle_cannot_demand_much(tmp_path, value):
    content = b"}(Vvocab\n]Va\naVother\n" + value + b"u."
    assert load(tmp_path / "vocab.pkl", content) == Vocab(["a"])


def test_a_compressed_archive_is_not_inflated(tmp_path):
    with zipfile.ZipFile(tmp_path / "vocab.pt", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("vocab/data.pkl", pickle.dumps(["a"]))
    with pytest.raises(ValueError, match="uncompressed"):
        Vocab.load(tmp_path / "vocab.pt")


@settings(deadline=None)
@given(position=st.integers(0, 10_000), byte=st.integers(0, 255), save=st.sampled_from([pickle.dump, torch.save]))
def test_a_corrupted_file_loads_or_is_named(folder, position, byte, save):
    path = folder / "corrupted.pkl"
    with path.open("wb") as file:
        save({"vocab": OrderedDict(a=np.int16(0), b=1)}, file)
    content = bytearray(path.read_bytes())
    content[position % len(content)] = byte
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)  # of bad escapes in a string
            outcome = load(path, content)
    except ValueError as error:
        outcome = str(error)
    assert isinstance(outcome, Vocab) or str(path) in outcome


def test_real_torchtext_files(data):
    for name, expected in json.loads((data / "torchtext/expected.json").read_bytes())["files"].items():
        vocab = Vocab.load(data / "torchtext" / name)
        assert (vocab.get_itos(), vocab.get_default_index()) == (expected["itos"], expected["default_index"])


@pytest.mark.parametrize(
    ("name", "size", "token", "index"),
    [
        ("captions/Mar1and2_Tokenizer-regular.pkl", 47, "[MASK]", 1),
        ("gene/geneformer_v1/token_dictionary.pkl", 25426, "ENSG00000000005", 3),
        ("gene/scgpt/default_census_vocab.json", 60694, "ZZZ3", 36565),
        ("dna/dnabert/vocab-6.txt", 4101, "AAAAAA", 5),
    ],
)
def test_real_vocabularies(data, name, size, token, index):
    vocab = Vocab.load(data / name)
    assert (len(vocab), vocab[token]) == (size, index)


def test_real_numpy_floats_come_as_plain_ones(data):
    medians = read_pickle(data / "gene/geneformer_v1/gene_median_dictionary.pkl")
    assert {type(median) for median in medians.values()} == {float}
    assert medians["ENSG00000000003"] == pytest.approx(2.001186)
