import base64
import random
from functools import cache
from itertools import pairwise
from pathlib import Path

import pytest
import tokenizers
import torch
import transformers
from engines import on_triton_too
from families import FRAGMENTS
from huggingface_hub import hf_hub_download
from hypothesis import given
from hypothesis import strategies as st
from reference import GPT2, ROBERTA, SMOL, TEXTS, assert_rows, assert_same, both, both_from, content, sweep
from tiers import full_except

import tokenpipe as tp

MODELS = [GPT2, ROBERTA, SMOL]
LLAMA_3 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
SYMBOLS = [*"  \n\r\t\u2003\x85'''.!€aAsſé日1٣½\x04\U00011de0", "'s", "'S", "'ll", "'Re", "'v", "123", "x" * 61]


def texts(parts, most=25):
    return st.lists(st.sampled_from(parts), max_size=most).map("".join)


TEXT = texts([*FRAGMENTS, *SYMBOLS, "<mask>", "<s>", "<|endoftext|>", "<|im_end|>"]) | st.text()


def split(pattern):
    step = {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}
    return [step, BYTE_LEVEL | {"use_regex": False}]


RULES = {
    "gpt2": [BYTE_LEVEL],
    "prefix_space": [BYTE_LEVEL | {"add_prefix_space": True}],
    "digits": [{"type": "Digits", "individual_digits": True}, BYTE_LEVEL],
    "digit_runs": [{"type": "Digits", "individual_digits": False}, BYTE_LEVEL | {"add_prefix_space": True}],
    "llama_3": split(LLAMA_3),
    "one_digit": split(LLAMA_3.replace("{1,3}", "")),
}


@cache
def every_pair_merges(rules):
    """With a merge for any two bytes, a wrong split shows in the ids."""
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    merges = [[first, second] for first in alphabet for second in alphabet]
    random.Random(0).shuffle(merges)
    vocab = {token: index for index, token in enumerate([*alphabet, *map("".join, merges), "<|endoftext|>"])}
    data = content(GPT2)
    data["model"] |= {"vocab": vocab, "merges": merges}
    data["added_tokens"][0]["id"] = len(vocab) - 1
    data["pre_tokenizer"] = {"type": "Sequence", "pretokenizers": RULES[rules]}
    data["post_processor"]["trim_offsets"] = True
    return both_from(data)


@pytest.mark.full
@pytest.mark.parametrize("name", MODELS)
def test_real_text_and_source_code(name, data):
    lines = [line for file in TEXTS for line in (data / "text" / file).read_text(encoding="utf-8").split("\n")]
    sources = [path.read_text(encoding="utf-8") for path in sorted(Path(torch.optim.__file__).parent.glob("*.py"))]
    assert_same(*both(name), lines)
    assert_same(*both(name), sources)


@pytest.mark.full
@pytest.mark.parametrize("name", [GPT2, SMOL, "llama_3"])
def test_every_code_point(name):
    tok, reference = both(name) if name in MODELS else every_pair_merges(name)
    rows = sweep("a_1")
    expected = [row.ids for row in reference.encode_batch_fast(rows)]
    for engine in ["numba", "torch"]:
        with tp.engine(engine):
            parts = (tok.encode_batch(rows[start : start + 256]).tolist() for start in range(0, len(rows), 256))
            assert_rows(rows, [row for part in parts for row in part], expected)
    assert_same(tok, reference, sweep("x'_ _._")[:216])


@pytest.mark.parametrize("name", full_except(MODELS, GPT2))
@pytest.mark.parametrize("parse", [False, True])
@given(st.lists(TEXT, max_size=4) | st.lists(st.tuples(TEXT, TEXT), max_size=3))
def test_any_text(name, parse, rows):
    assert_same(*both(name, parse), rows)


@pytest.mark.parametrize("lacking", full_except(["", ":", "a"], ":"))
def test_offsets_beside_bytes_that_are_dropped(lacking):
    data, draw = content(SMOL), random.Random(0)
    if lacking:  # a printable byte is narrower in the vocabulary's spelling than those that SmolLM2 lacks
        tokens = [token for token in data["model"]["vocab"] if len(token) == 1 and token != lacking]
        data["model"] |= {"vocab": {token: index for index, token in enumerate(tokens)}, "merges": []}
        data["added_tokens"] = []
    symbols = ["\U00040000", "\x04", "\x13", ":", "::", "-", "a", "é", "€", " "]
    rows = ["".join(draw.choices(symbols, k=draw.randrange(8))) for _ in range(1000)]
    tok, reference = both_from(data)
    tok.pad_token = "z" if lacking else "<|endoftext|>"
    assert_same(tok, reference, ["\U00040000::", *rows])


@pytest.mark.parametrize("rules", full_except(RULES, "llama_3"))
def test_splitting_rules(rules):
    draw = random.Random(0)
    rows = ["".join(draw.choices([*SYMBOLS, "<|endoftext|>"], k=draw.randrange(12))) for _ in range(10_000)]
    tok, reference = every_pair_merges(rules)
    assert_same(tok, reference, rows)
    assert torch.equal(torch.jit.script(tok)(rows[:500])["input_ids"], tok(rows[:500])["input_ids"])


@pytest.mark.parametrize("seed", full_except(range(24), 0, 1))
def test_merges_in_any_order(seed):
    """Few letters give long chains of merges, and shuffled ones undo each other's turn."""
    draw, tokens, merges = random.Random(seed), ["a", "b", "c"], []
    while len(merges) < 30:
        pair = draw.choices(tokens, k=2)
        if pair not in merges and len("".join(pair)) < 9:
            merges.append(pair)
            tokens += ["".join(pair)] * ("".join(pair) not in tokens)
    if seed % 3 == 0:
        draw.shuffle(merges)
    data = content(GPT2) | {"added_tokens": []}
    data["model"] |= {"vocab": {token: index for index, token in enumerate(tokens)}, "merges": merges}
    data["model"]["ignore_merges"] = seed % 4 == 0
    tok, reference = both_from(data)
    sizes = [*range(1, 40), 64, 65, 255, 256, 257, 1024, 1025, 1500]  # around what the memo and a level of a tree hold
    rows = [
        *tokens,
        *("".join(draw.choices(units, k=size)) for size in sizes for units in ["abc", "aaab", "az", tokens]),
    ]
    for engine in ["numba", "torch"]:
        with tp.engine(engine):
            assert_rows(rows, tok.encode_batch(rows).tolist(), [row.ids for row in reference.encode_batch(rows)])


def test_new_pieces_of_all_sizes_side_by_side():
    """The kernel merges many at once. Some come again at once, and some are too long to be remembered."""
    draw, (tok, reference) = random.Random(0), both(GPT2)
    sizes = [*draw.choices([1, 2, 3, 7, 14, 15, 31, 32, 33, 255, 256, 300], k=3000), 32**3 - 1, 32**3]
    words = ["".join(draw.choices("etaoinsr", k=size)) for size in sizes]
    rows = [" ".join(word for word in words[start::7] for _ in range(draw.choice([1, 1, 2]))) for start in range(7)]
    assert_rows(rows, tok.encode_batch(rows).tolist(), [row.ids for row in reference.encode_batch_fast(rows)])


@pytest.mark.full
@pytest.mark.parametrize("name", [GPT2, SMOL])
def test_hard_input(name):
    draw, size = random.Random(0), 30_000
    rows = ["a" * size, " " * size, "\n" * size, base64.b64encode(draw.randbytes(size)).decode()]
    rows += [
        "".join(draw.choices(letters, k=size)) for letters in ["0123456789", "ACGT", "的一是不了人我在有他", "-=*"]
    ]
    assert_same(*both(name), rows)


@given(TEXT)
def test_decoding_gives_the_text_back(text):
    for name in [GPT2, ROBERTA]:
        tok, _ = both(name)
        assert tok.decode(tok.encode(text, add_special_tokens=False)) == text


def test_ids_that_end_inside_a_character():
    tok, reference = both(GPT2)
    ids, scripted = tok.encode("😀日本語é\U0010ffff"), torch.jit.script(tok)
    for start, end in [*pairwise(range(len(ids))), *((0, end) for end in range(1, len(ids))), (1, len(ids))]:
        assert tok.decode(ids[start:end]) == scripted.decode(ids[start:end]) == reference.decode(ids[start:end])


def test_gpt2_pads_with_eos_and_takes_its_spelling_as_text():
    tok, _ = both(GPT2)
    assert 50256 not in tok.encode("<|endoftext|>")
    batch = both(GPT2, True)[0](["a<|endoftext|>", ""])
    assert (batch["input_ids"].tolist(), batch["attention_mask"].tolist()) == (
        [[64, 50256], [50256] * 2],
        [[1, 1], [0, 0]],
    )


@pytest.mark.full
@pytest.mark.parametrize("name", [GPT2, SMOL])
def test_the_text_of_every_token(name):
    """A new memo already holds these."""
    reference = both(name, True)[1]
    rows = reference.decode_batch([[token_id] for token_id in range(reference.get_vocab_size())], False)
    ids = tp.from_pretrained(name, parse_special_tokens=True).encode_batch(rows).tolist()
    assert_rows(rows, ids, [row.ids for row in reference.encode_batch_fast(rows)])


def test_asking_for_a_prefix_space_keeps_the_first_span_whole():
    tok = tp.from_pretrained(ROBERTA, add_prefix_space=True, return_offsets=True)
    assert tok(["Hello world"])["offset_mapping"].tolist() == [[[0, 0], [0, 5], [6, 11], [0, 0]]]
    assert tok([["Hello", "world"]])["offset_mapping"].tolist() == [[[0, 0], [0, 5], [0, 5], [0, 0]]]


@pytest.fixture(scope="module")
def extended():
    tok, reference = both_from(content(ROBERTA))
    for token, flags in [("<r>", {"rstrip": True}), ("ing", {"single_word": True}), ("foobar", {}), ("\n\n\n", {})]:
        tok.add_tokens(token, **flags)
        reference.add_tokens([tokenizers.AddedToken(token, **flags)])
    return tok, reference


@given(st.lists(texts(["<r>", "<mask>", "ing", "foo", "bar", "x\n\n\nx", *"  \t\u3000é."], 8), max_size=4))
def test_added_tokens(extended, rows):
    assert_same(*extended, rows)


def test_an_added_token_decodes_as_its_text():
    tok, _ = both_from(content(GPT2))
    tok.add_tokens("café")
    assert tok.decode(tok.encode("un café")) == "un café"


def test_vocab_and_merges_files(tmp_path):
    vocab, merges = (hf_hub_download(GPT2, name) for name in ["vocab.json", "merges.txt"])
    saved_on_windows = tmp_path / "merges.txt"
    saved_on_windows.write_bytes(b"\xef\xbb\xbf" + Path(merges).read_bytes().replace(b"\n", b"\r\n") + b"\r\n")
    for path in [merges, saved_on_windows]:
        assert_same(
            tp.BPETokenizer(vocab, path, parse_special_tokens=False),
            both(GPT2)[1],
            ["Hello, ## wörld's 1234 <|endoftext|>"],
        )
    with pytest.raises(ValueError, match="Merge 2, 'a zzzq'"):
        tp.BPETokenizer(vocab, ["a b", "a zzzq"])


@pytest.mark.parametrize("name", full_except([GPT2, ROBERTA], ROBERTA))
def test_an_older_folder(name, tmp_path):
    for file in ["vocab.json", "merges.txt", "config.json"]:
        (tmp_path / file).symlink_to(hf_hub_download(name, file))
    tok = tp.from_pretrained(tmp_path, parse_special_tokens=True)
    assert_same(tok, both(name, True)[1], [("A <mask> b<|endoftext|>", " c")])


@on_triton_too
def test_a_byte_without_a_token(engine):
    vocab, merges = ["a", "b", "ab", "<unk>"], ["a b"]
    assert tp.BPETokenizer(vocab, merges).encode("aéb ab") == [0, 3, 3, 1, 3, 2]
    assert tp.BPETokenizer(vocab, merges, on_unknown="drop").encode("aéb . ab") == [2, 2]
    with pytest.raises(ValueError, match="Row 1 has the token 'é'"):
        tp.BPETokenizer(vocab, merges, on_unknown="error").encode_batch(["a", "aéb"])


def test_fit():
    tok = tp.BPETokenizer.fit(["low lower 2024 lowest"] * 5, 300, specials=["<x>"], pattern="cl100k")
    assert (list(tok.vocab)[:2], tok.pad_id) == (["<|endoftext|>", "<x>"], 0)
    assert tok.tokenize("low lower 2024") == ["low", "Ġlower", "Ġ", "202", "4"]
    assert tok.decode(tok.encode("日本語\0")) == "日本語\0"


@pytest.mark.full
def test_a_real_model_gives_the_same_logits_and_continuation():
    name, rows = "distilbert/distilgpt2", ["The capital of France is", "Hi", "def f(x):\n    return"]
    model, tok = transformers.AutoModelForCausalLM.from_pretrained(name), tp.from_pretrained(name, padding_side="left")
    reference = transformers.AutoTokenizer.from_pretrained(name, padding_side="left", pad_token="<|endoftext|>")
    ours, theirs = tok(rows), reference(rows, padding=True, return_tensors="pt")
    with torch.no_grad():
        assert torch.equal(model(**ours).logits, model(**theirs).logits)
    options = {"max_new_tokens": 8, "do_sample": False, "pad_token_id": tok.pad_id}
    assert tok.decode_batch(model.generate(**ours, **options)) == reference.batch_decode(
        model.generate(**theirs, **options)
    )


def test_a_piece_whose_bytes_are_all_dropped_still_has_a_number(engine):
    rows = ["\x060", "a\x06", "\x06", "", "\x06<|im_end|>\x061\x062", "b"]
    tok, reference = both(SMOL, True)
    found = tok(rows, return_offsets=True)["word_ids"].tolist()
    assert [[word for word in row if word >= 0] for row in found] == [
        row.word_ids for row in reference.encode_batch(rows)
    ]
