import json
import shutil

import pytest
import tokenizers
import torch
import transformers
from families import CORPUS, FRAGMENTS
from huggingface_hub import hf_hub_download
from hypothesis import given
from hypothesis import strategies as st
from reference import BERTS, TEXTS, assert_rows, assert_same, both, both_from, content, sweep
from tiers import full_except
from tokenizers import BertWordPieceTokenizer

import tokenpipe as tp
from tokenpipe.cli.language_model import python_reference
from tokenpipe.stages.pipeline import normalize

PARTS = [
    *FRAGMENTS,
    "[SEP]",
    "##",
    "unaffable",
    "한국어",
    "e\u0301\u0323",
    "\uf900",
    "\ufffd",
    "n't",
    "do not",
    "a" * 99,
]
TEXT = st.lists(st.sampled_from(PARTS) | st.just(" ") | st.characters(exclude_categories=["Cs"]), max_size=20).map(
    "".join
)


@pytest.mark.full
@pytest.mark.parametrize("name", BERTS)
def test_real_text(name, data):
    lines = [line for file in TEXTS for line in (data / "text" / file).read_text(encoding="utf-8").split("\n")]
    assert_same(*both(name), lines)


@pytest.mark.full
@pytest.mark.parametrize("name", BERTS)
def test_every_code_point(name):
    tok, reference = both(name)
    rows = sweep("a_b ")
    expected = [row.ids for row in reference.encode_batch_fast(rows)]
    for engine in ["numba", "torch"]:
        with tp.engine(engine):
            assert_rows(rows, tok.encode_batch(rows).tolist(), expected)
    assert_same(tok, reference, rows[:256])


@pytest.mark.full
@pytest.mark.parametrize("steps", ["clean_text", "handle_chinese_chars", "strip_accents", "lowercase"])
def test_each_step_of_the_normalizer_on_every_code_point(steps):
    """Ids would hide a wrong character behind [UNK]."""
    data = content(BERTS[0])
    data["normalizer"] |= {step: step == steps for step in data["normalizer"] if step != "type"}
    tok, reference = both_from(data)
    text = "".join(sweep("_a"))
    assert_rows([""], normalize(tok.row_encoder.spec.steps, [text]), [reference.normalizer.normalize_str(text)])


@pytest.mark.parametrize("name", full_except(BERTS, BERTS[0]))
@pytest.mark.parametrize("parse", [False, True])
@given(st.lists(TEXT, max_size=4))
def test_any_text(name, parse, rows):
    assert_same(*both(name, parse), rows)


@given(st.lists(st.lists(TEXT, min_size=1, max_size=3), min_size=1, max_size=3))
def test_words_that_came_split(rows):
    assert_same(*both(BERTS[0]), list(map(tp.Words, rows)))


@given(st.lists(st.tuples(TEXT, TEXT), min_size=1, max_size=4), st.integers(5, 20), st.sampled_from(["left", "right"]))
def test_pairs_and_truncation(pairs, max_length, side):
    tok, reference = both(BERTS[0])
    reference.enable_truncation(max_length, direction=side)
    try:
        assert_same(tok, reference, pairs, max_length=max_length, truncation=side)
    finally:
        reference.no_truncation()
    assert list(tok(pairs)) == ["input_ids", "attention_mask", "token_type_ids"]


def test_the_limit_on_a_word_is_in_characters():
    assert_same(*both(BERTS[2]), [letter * size for letter in "aя" for size in [99, 100, 101, 300]])


@pytest.fixture(scope="module")
def extended():
    tok, reference = both_from(content(BERTS[0]))
    before = tok.vocab.get_itos()
    for token, flags in [
        ("COVID", {}),
        ("the", {}),
        ("new york", {}),
        ("new york city", {}),
        ("naïf", {"single_word": True}),
        ("日本", {}),
        ("<l>", {"lstrip": True}),
        ("<r>", {"rstrip": True, "special": True}),
        ("<Both>", {"lstrip": True, "rstrip": True, "single_word": True, "special": True}),
    ]:
        assert tok.add_tokens([token], **flags) == (token != "the")
        reference.add_tokens([tokenizers.AddedToken(token, **flags)])
    assert tok.vocab.get_itos()[: len(before)] == before
    return tok, reference


ADDED = [
    "covid",
    "CoViD",
    "other",
    "New York",
    " city",
    "naif",
    "NAÏF",
    "日",
    "本",
    "<l>",
    "<L>",
    "<r>",
    "<Both>",
    "<both>",
]


@given(st.lists(st.lists(st.sampled_from([*ADDED, *"  \n\u3000s_é."]), max_size=8).map("".join), max_size=4))
def test_added_tokens(extended, rows):
    assert_same(*extended, rows)


def test_an_older_folder(tmp_path):
    shutil.copy(hf_hub_download(BERTS[1], "vocab.txt"), tmp_path)
    for name, value in {
        "tokenizer_config": {"do_lower_case": False, "tokenizer_class": "BertTokenizer", "model_max_length": 4},
        "special_tokens_map": {"pad_token": {"content": "<pad>"}, "additional_special_tokens": ["<e>"]},
        "added_tokens": {"<pad>": 28997, "zzq": 28996, "<e>": 28998},
    }.items():
        (tmp_path / f"{name}.json").write_text(json.dumps(value))
    tok = tp.from_pretrained(tmp_path, parse_special_tokens=True)
    rows = ["Hello azzqa <e> world [MASK]", ""]
    assert (tok.pad_id, tok.vocab_size, tok.max_length) == (28997, 28999, None)
    assert (
        tok(rows)["input_ids"].tolist()
        == transformers.AutoTokenizer.from_pretrained(tmp_path)(rows, padding=True).input_ids
    )
    assert tok.decode([28998, 28996], skip_special_tokens=True) == "zzq"


def test_a_bare_vocabulary_file():
    tok = tp.WordPieceTokenizer(hf_hub_download(BERTS[0], "vocab.txt"), lowercase=True)
    assert_same(tok, both(BERTS[0])[1], [(text, text[::-1]) for text in CORPUS])


def test_a_roberta_template_on_wordpieces():
    assert_same(*both("sentence-transformers/all-mpnet-base-v2", True), [("A  <mask>.", "b c"), ("<mask>", "")])


def test_fit():
    tok = tp.WordPieceTokenizer.fit(iter(["Lower lowest newer newest"] * 5), 40, specials=["<x>"], lowercase=True)
    assert list(tok.vocab)[:6] == ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "<x>"]
    assert tok.vocab_size <= 40
    assert tok.tokenize("LOWER z") == ["lower", "[UNK]"]
    with pytest.raises(TypeError, match="Row 1 is NoneType"):
        tp.WordPieceTokenizer.fit(["a", None])


def test_fit_gives_the_same_ids_every_time_and_rows_as_short_as_the_trainers():
    texts = python_reference()[:300]
    tok, *others = (tp.WordPieceTokenizer.fit(texts, 600, lowercase=True) for _ in range(4))
    assert [list(other.vocab) for other in others] == [list(tok.vocab)] * 3
    reference = BertWordPieceTokenizer(lowercase=True)  # it breaks ties at random, so its tokens vary
    reference.train_from_iterator(texts, 600, min_frequency=1, show_progress=False)
    expected = sum(len(row.ids) for row in reference.encode_batch(texts, add_special_tokens=False))
    assert len(tok.encode_batch(texts, add_special_tokens=False).values) == pytest.approx(expected, rel=0.02)


@pytest.mark.parametrize("family", [tp.WordPieceTokenizer, tp.BPETokenizer])
def test_fit_refuses_an_alphabet_that_is_over_the_size(family):
    with pytest.raises(ValueError, match="over vocab_size=8") as refusal:
        family.fit(["abcdef"], 8)
    size = int(str(refusal.value).split("=")[-1].split()[0])
    assert family.fit(["abcdef"], size).tokenize("abc") in (["a", "##b", "##c"], ["a", "b", "c"])


@pytest.mark.full
def test_a_real_model_gives_the_same_logits():
    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    model = transformers.AutoModelForSequenceClassification.from_pretrained(name)
    rows = ["A gorgeous, witty film.", "Naïve & DULL; don't bother!", ""]
    theirs = transformers.AutoTokenizer.from_pretrained(name)(rows, padding=True, return_tensors="pt")
    with torch.no_grad():
        assert torch.equal(model(**tp.from_pretrained(name)(rows)).logits, model(**theirs).logits)
