"""Options, roles and bad input, which all families share."""

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from engines import on_triton_too
from hypothesis import given
from hypothesis import strategies as st

import tokenpipe as tp
from tokenpipe.core.utf8 import to_string

TOK = tp.WordTokenizer.fit(["a b c"])


def ids(*arguments, tok=TOK, **options):
    return tok(*arguments, **options)["input_ids"].tolist()


@on_triton_too
def test_layout_options(engine):
    assert ids(["a b c", "a"], pad_to_multiple_of=4) == [[3, 4, 5, 0], [3, 0, 0, 0]]
    assert ids(["a b c"], max_length=2, truncation="left") == [[4, 5]]
    assert ids(["a b c"], max_length=2, truncation="none") == [[3, 4, 5]]
    assert ids(["a b c"], max_length=np.int64(3), truncation="error") == [[3, 4, 5]]
    with pytest.raises(ValueError, match="Row 1 has 3 tokens, more than max_length=2"):
        TOK(["a", "a b c"], max_length=2, truncation="error")


@on_triton_too
@pytest.mark.parametrize("dtype", [torch.int8, torch.uint8, torch.int16, torch.int32])
def test_narrow_ids(dtype, engine):
    assert torch.equal(TOK(["a b", "c"], dtype=dtype)["input_ids"], torch.tensor([[3, 4], [5, 0]], dtype=dtype))
    assert TOK(["a"], dtype=dtype)["input_ids"].dtype == dtype
    assert tp.EdgePairs(TOK, dtype=dtype)(["a", ""])["targets"].tolist() == [[3, 1], [1, -100]]


def test_a_dtype_must_hold_the_vocabulary():
    with pytest.raises(ValueError, match="up to 256"):
        tp.WordTokenizer(list(map(str, range(257))), dtype=torch.uint8)


def test_an_option_can_be_set():
    tok = tp.WordTokenizer.fit(["a b c"])
    tok.padding_side = "left"
    with pytest.raises(ValueError, match="padding_side"):
        tok.padding_side = "up"
    assert (tok.padding_side, ids(["a b", "c"], tok=tok)) == ("left", [[3, 4], [0, 5]])
    with pytest.raises(AttributeError, match="pad_id follows from"):
        tok.pad_id = 3
    with pytest.raises(ValueError, match="cannot change"):
        tok.vocab.append_token("d")


def test_an_option_that_is_set_while_threads_call_holds_from_their_next_call():
    tok, interval = tp.WordTokenizer.fit(["a b c"]), sys.getswitchinterval()
    padded = {"left": [[3, 4], [0, 5]], "right": [[3, 4], [5, 0]]}

    def call_often():
        for _ in range(3000):
            batch = tok(["a b", "c"])
            assert batch["input_ids"].tolist() in padded.values()
            assert torch.equal(batch["attention_mask"], batch["input_ids"] != 0)

    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(3) as pool:
            callers = [pool.submit(call_often) for _ in range(3)]
            while not all(caller.done() for caller in callers):
                for side, expected in padded.items():
                    tok.padding_side = side
                    assert ids(["a b", "c"], tok=tok) == expected
            for caller in callers:
                caller.result()
    finally:
        sys.setswitchinterval(interval)


def test_only_an_option_that_changes_the_steps_rebuilds_the_tables():
    tok = tp.WordTokenizer.fit(["a b c"])
    tables = tok.row_encoder.tables
    tok.padding_side, tok.max_length, tok.add_eos = "left", 4, False
    assert tok.row_encoder.tables is tables
    tok.lowercase = True
    assert tok.encode("A") == [3]


@pytest.mark.parametrize("name", ["max_length", "pad_to_multiple_of", "spaces"])
def test_a_call_is_checked_whatever_came_before(name):
    tok = tp.CharTokenizer.fit(["a"], add_special_tokens=False)
    calls = [lambda count: ids(["a"], tok=tok, **{name: count}), lambda count: tok.encode("a", **{name: count})]
    for call in calls[: 1 if name == "pad_to_multiple_of" else 2]:
        assert call(1) == call(np.array(1))
        for wrong in [1.0, True, [1]]:
            with pytest.raises(TypeError, match=f"{name} must be an integer"):
                call(wrong)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_len": 3}, "Did you mean max_length"),
        ({"max_length": 0}, "max_length must be at least 1"),
        ({"max_length": 2.5}, "max_length must be"),
        ({"max_length": True}, "max_length must be"),
        ({"padding": "max_length"}, "needs a max_length"),
        ({"padding": True}, "padding must be str"),
        ({"dtype": torch.float32}, "dtype must be"),
        ({"lowercase": "no"}, "lowercase must be bool"),
        ({"split": "spacy"}, "split must be one of"),
        ({"specials": "<x>"}, "specials must be a list"),
        ({"pad_token": "<x>"}, "pad_token '<x>' is not in the vocabulary"),
        ({"on_unknown": "unk"}, "unk_token="),
    ],
)
def test_bad_options(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        tp.WordTokenizer(["a"], **options)


def test_roles_in_a_bare_vocabulary():
    vocab = tp.Vocab(["a", "[Pad]", "<pad>", "<unk>", "</s>", "OOV"])
    tok = tp.WordTokenizer(vocab)
    assert (tok.pad_id, tok.unk_id, tok.eos_id, tok.mask_id) == (1, 3, 4, None)
    vocab.set_default_index(5)
    assert tp.WordTokenizer(vocab).unk_id == 5
    assert tp.WordTokenizer(vocab, pad_token=None).pad_id == 4
    assert tp.WordTokenizer({"a": 0, "<pad>": 9}).vocab_size == 10
    with pytest.raises(ValueError, match="pad_token="):
        tp.WordTokenizer(["a"])(["a"])


@on_triton_too
def test_on_unknown(engine):
    assert ids(["z a z", "z"], tok=tp.WordTokenizer(TOK.vocab, on_unknown="drop")) == [[3], [0]]
    with pytest.raises(ValueError, match="Row 1 has the token '<PAD>'"):
        tp.WordTokenizer(TOK.vocab, on_unknown="error")([["a", "b"], ["c", "<PAD>"]])


@on_triton_too
@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (["a", None], "Row 1 is NoneType"),
        (["a", "b", float("nan")], "Row 2 is float"),
        ([b"a"], "Row 0 is bytes"),
        (["a", "é\ud800"], r"Row 1 has the lone surrogate '\\ud800' at character 1"),
        (["a", "😀" + "a" * 40 + "\udfff"], "Row 1 has the lone surrogate"),
        ([["a"], ["b", 3]], "A word in row 1 is int"),
        ([["a"], "b"], "Row 1 is not a list of words"),
        ([("a", "b"), ("a", "b", "c")], "Row 1 is not a pair"),
        (None, "Expected a list of rows"),
        ({"text": "a"}, "Expected a list of rows"),
    ],
)
def test_bad_rows_are_named(rows, message, engine):
    with pytest.raises((TypeError, ValueError), match=message):
        TOK(rows)


def test_other_containers_of_strings(engine):
    assert ids(np.array(["a b", "c"])) == ids(text for text in ["a b", "c"]) == [[3, 4], [5, 0]]
    with pytest.raises(ValueError, match="2 texts but 1 pairs"):
        TOK(["a", "b"], ["c"])


@on_triton_too
@pytest.mark.parametrize("offsets", [[], [1, 3], [0, 2], [0, 9], [0, 5, 3], [0, -1, 3], [[0, 3]], [0.0, 3.0]])
def test_malformed_offsets(offsets, engine):
    with pytest.raises((TypeError, ValueError), match="Ragged"):
        TOK.forward_bytes(torch.tensor([97, 32, 98], dtype=torch.uint8), torch.tensor(offsets))


AWKWARD_BYTES = st.lists(
    st.sampled_from([bytes([byte]) for byte in b"a \x80\x8f\x90\x9f\xa0\xbf\xc0\xc2\xe0\xed\xef\xf0\xf4\xf5\xff"])
    | st.characters(exclude_categories=["Cs"]).map(str.encode),
    max_size=4,
).map(b"".join)


@on_triton_too
@given(st.lists(AWKWARD_BYTES, min_size=1, max_size=3))
def test_exactly_what_python_calls_invalid_utf8_is_refused(engine, rows):
    values = torch.tensor(list(b"".join(rows)), dtype=torch.uint8)
    text = tp.Ragged(values, torch.tensor([0, *map(len, rows)]).cumsum(0))
    invalid = [number for number, row in enumerate(rows) if row.decode(errors="ignore").encode() != row]
    if invalid:
        with pytest.raises(ValueError, match=f"Row {invalid[0]} is not valid UTF-8"):
            TOK(text)
    else:
        assert ids(text) == ids([row.decode() for row in rows])


@given(AWKWARD_BYTES)
def test_scripted_strings_replace_broken_characters_as_python_does(row):
    assert torch.jit.script(to_string)(torch.tensor(list(row), dtype=torch.uint8)) == row.decode(errors="replace")


def test_decoding_refuses_what_is_not_an_id():
    for wrong in [6, -100, 2**40]:
        with pytest.raises(ValueError, match=f"Row 1 has the id {wrong}"):
            TOK.decode_batch([[3], [3, wrong]])
    with pytest.raises(ValueError, match="id 4"):
        tp.WordTokenizer({"a": 0, "b": 9}).decode([4])
    with pytest.raises(TypeError, match="not a flat list of integers"):
        TOK.decode(torch.ones(2, 2, dtype=torch.int64))
    with pytest.raises(ValueError, match="lengths must hold"):
        TOK.decode_batch([[3]], [2])


def test_a_huge_batch_is_refused_before_it_is_allocated(engine):
    with pytest.raises(ValueError, match=r"longest is row 100000, with 100000 tokens.*max_length"):
        TOK(["a"] * 100_000 + ["a " * 100_000])
    with pytest.raises(ValueError, match="max_batch_tokens=5"):
        tp.EdgePairs(tp.WordTokenizer(TOK.vocab, max_batch_tokens=5))(["a b", "c"])


def test_a_forced_engine_runs_or_raises():
    with pytest.raises(ValueError, match="no engine 'rust'"), tp.engine("rust"):
        pass
    with torch._subclasses.FakeTensorMode():  # tensors that say they are on CUDA, on any machine
        on_cuda = tp.Ragged(
            torch.empty(1, dtype=torch.uint8, device="cuda"), torch.empty(2, dtype=torch.int64, device="cuda")
        )
    with pytest.raises(RuntimeError, match="cannot run on cuda"), tp.engine("numba"):
        TOK(on_cuda)


def test_a_token_that_loses_its_role_stays_special(tmp_path):
    tok = tp.WordTokenizer.fit(["a"], specials=["<X>"], parse_special_tokens=False)
    tok.save_pretrained(tmp_path)
    tok.pad_token = "<X>"
    assert (tok.pad_id, tok.encode("<PAD>"), tok.decode([0], True)) == (3, [2], "")
    assert tp.from_pretrained(tmp_path, unk_token=None, on_unknown="drop").encode("<UNK> a") == [4]


def test_any_integer_serves_as_a_count():
    assert ids(["a b"], max_length=torch.tensor(1)) == [[3]]
    assert torch.jit.script(tp.EdgePairs(TOK, max_length=np.int16(2)))(["a b"])["targets"].tolist() == [[3, 4]]
    with pytest.raises(TypeError, match="Did you mean max_length"):
        TOK.encode("a", max_len=3)
