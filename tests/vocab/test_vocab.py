import copy
import json
import pickle
from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tokenpipe.vocab import Vocab, as_vocab, build_vocab_from_iterator, freeze


@pytest.fixture(scope="module")
def torchtext_vocab():
    return pytest.importorskip("torchtext.vocab")


def test_lookups():
    vocab = Vocab({"b": 1, "a": 0, "é": np.int16(2)})
    assert (len(vocab), list(vocab), vocab["b"]) == (3, ["a", "b", "é"], 1)
    assert "a" in vocab
    assert "z" not in vocab
    assert vocab(["é", "a"]) == vocab.lookup_indices(["é", "a"]) == [2, 0]
    assert vocab.lookup_tokens(torch.tensor([2, 0])) == ["é", "a"]
    assert vocab.get_stoi() == {"a": 0, "b": 1, "é": 2}


def test_numpy_strings_become_plain_ones():
    assert [type(token) for token in Vocab(np.array(["a", "b"]))] == [str, str]


@pytest.mark.parametrize("caught", [ValueError, RuntimeError])
def test_an_unknown_token_is_an_error_until_there_is_a_default(caught):
    vocab = Vocab(["a"])
    with pytest.raises(caught, match="'z' not found"):
        vocab["z"]
    vocab.set_default_index(0)
    assert vocab["z"] == 0
    assert vocab != Vocab(["a"])


def test_ids_may_have_holes():
    vocab = Vocab({"a": 1, "b": 3})
    assert (len(vocab), list(vocab), vocab.get_itos()) == (4, ["a", "b"], [None, "a", None, "b"])
    assert vocab == Vocab([None, "a", None, "b", None])
    assert None not in vocab
    with pytest.raises(ValueError, match="Id 2 is unused"):
        vocab.lookup_token(2)


@pytest.mark.filterwarnings("error")
def test_a_repeated_token_keeps_both_ids_and_maps_to_the_last():
    vocab = Vocab(["a", "b", "a"])
    assert (vocab["a"], vocab.lookup_tokens([0, 2])) == (2, ["a", "a"])


@settings(deadline=None)
@given(st.lists(st.none() | st.text(max_size=2)))
def test_itos_and_pickle_reproduce_a_vocab(tokens):
    vocab = Vocab(tokens)
    for twin in Vocab(vocab.get_itos()), pickle.loads(pickle.dumps(vocab)):
        assert twin == vocab
        assert twin.get_stoi() == vocab.get_stoi()


@pytest.mark.parametrize(
    ("source", "error", "message"),
    [
        ({"a": 0, "b": 0}, ValueError, "'a' and 'b' both have id 0"),
        ({"a": -1}, ValueError, "'a' is -1"),
        ({"a": 10**12}, ValueError, "16,777,216"),
        ({"a": True}, TypeError, "not bool"),
        ({"a": 1.0}, TypeError, "not float"),
        ({0: "a"}, TypeError, "token -> id"),
        (["a", b"b"], TypeError, "id 1 must be a string"),
        (["a", "\ud800"], ValueError, "id 1 holds a lone surrogate"),
        ("vocab.txt", TypeError, r"Vocab\.load"),
        (None, TypeError, "not NoneType"),
        ({"a", "b"}, TypeError, "no order"),
        (Counter("aab"), TypeError, "counts, not ids"),
    ],
)
def test_bad_vocabularies_are_refused(source, error, message):
    with pytest.raises(error, match=message):
        Vocab(source)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda vocab: vocab("ab"), TypeError, "not one string"),
        (lambda vocab: vocab[0], TypeError, "lookup_token"),
        (lambda vocab: vocab.lookup_token(-1), ValueError, "out of range"),
        (lambda vocab: vocab.lookup_token(2), RuntimeError, "out of range"),
        (lambda vocab: vocab.append_token("a"), RuntimeError, "already exists"),
        (lambda vocab: vocab.insert_token("c", 3), ValueError, "from 0 to 2"),
        (lambda vocab: vocab.set_default_index("a"), TypeError, "integer"),
    ],
)
def test_bad_calls_are_refused_and_change_nothing(call, error, message):
    vocab = Vocab(["a", "b"])
    with pytest.raises(error, match=message):
        call(vocab)
    assert vocab == Vocab(["a", "b"])


def test_append_and_insert():
    vocab = Vocab(["a", "b"])
    vocab.append_token("c")
    vocab.insert_token("d", 1)
    assert vocab.get_stoi() == {"a": 0, "d": 1, "b": 2, "c": 3}


@pytest.mark.parametrize("duplicate", [Vocab, as_vocab, copy.copy, copy.deepcopy])
def test_a_copy_keeps_the_default_and_shares_nothing(duplicate):
    vocab = Vocab(["a"])
    vocab.set_default_index(0)
    twin = duplicate(vocab)
    assert twin == vocab
    twin.append_token("b")
    assert (vocab.get_itos(), vocab.get_stoi()) == (["a"], {"a": 0})


@pytest.mark.parametrize(
    "change",
    [
        lambda vocab: vocab.append_token("b"),
        lambda vocab: vocab.insert_token("b", 0),
        lambda vocab: vocab.set_default_index(0),
    ],
)
def test_a_frozen_vocab_changes_only_through_a_copy(change):
    vocab = Vocab(["a"])
    freeze(vocab)
    for frozen in vocab, pickle.loads(pickle.dumps(vocab)):
        with pytest.raises(ValueError, match=r"tp\.Vocab\(tok\.vocab\)"):
            change(frozen)
    thawed = Vocab(vocab)
    change(thawed)
    assert thawed != vocab


def test_as_vocab_takes_a_path(tmp_path):
    path = tmp_path / "vocab.txt"
    path.write_text("a\nb\n")
    assert as_vocab(path) == as_vocab(str(path)) == Vocab(["a", "b"])


@pytest.mark.parametrize(
    ("rows", "options", "error", "message"),
    [
        ([["a"], None], {}, TypeError, "Row 1"),
        ([["a"], ["b", None]], {}, TypeError, "Row 1"),
        ([["\ud800"]], {}, ValueError, "Row 0"),
        ([], {"specials": "<unk>"}, TypeError, "list of tokens"),
        ([], {"specials": ["x", "x"]}, ValueError, "twice"),
        ([], {"specials": ["x"], "max_tokens": 1}, ValueError, "no room"),
    ],
)
def test_building_refuses_bad_input(rows, options, error, message):
    with pytest.raises(error, match=message):
        build_vocab_from_iterator(rows, **options)


def test_building_gives_torchtexts_recorded_order(data):
    expected = json.loads((data / "torchtext/expected.json").read_bytes())
    for case in expected["build_cases"]:
        rows = map(str.split, expected["sentences"])
        assert build_vocab_from_iterator(rows, **case["kwargs"]).get_itos() == case["itos"]


@settings(deadline=None)
@given(
    rows=st.lists(st.lists(st.text("aBé😀", max_size=2))),
    min_freq=st.integers(1, 3),
    specials=st.sampled_from([None, ["<unk>"], ["<pad>", "a"]]),
    special_first=st.booleans(),
    max_tokens=st.none() | st.integers(3, 8),
)
def test_building_equals_torchtext(torchtext_vocab, rows, min_freq, specials, special_first, max_tokens):
    arguments = rows, min_freq, specials, special_first, max_tokens
    expected = torchtext_vocab.build_vocab_from_iterator(*arguments).get_itos()
    assert build_vocab_from_iterator(*arguments).get_itos() == expected


@pytest.mark.parametrize("default_index", [1, -1])
def test_a_live_torchtext_vocab_converts_and_behaves_alike(torchtext_vocab, tmp_path, default_index):
    theirs = torchtext_vocab.build_vocab_from_iterator([["a", "é", "b"]])
    theirs.set_default_index(default_index)
    torch.save(theirs, tmp_path / "vocab.pt")
    ours = as_vocab(theirs)
    assert Vocab.load(tmp_path / "vocab.pt") == ours
    for vocab in ours, theirs:
        vocab.insert_token(token="first", index=0)
        vocab.append_token(token="last")
    assert ours.get_stoi() == theirs.get_stoi()
    assert ours(tokens=["last", "z"]) == theirs(tokens=["last", "z"])
    assert ours.lookup_tokens(indices=[0, 3]) == theirs.lookup_tokens(indices=[0, 3])
