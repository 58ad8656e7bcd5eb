"""A user's own steps, patterns and templates, on any family."""

import pytest
import torch
import transformers
from families import BYTE_TOKENS, CASES, MERGES

import tokenpipe as tp

ATOMS = r"\[[^\]]+]|Br?|Cl?|[NOSPFIbcnosp]|[()=#.+\\/:~@?>*$-]|%[0-9]{2}|[0-9]"
MOLECULES = ["CC(=O)Oc1ccccc1C(=O)O", "C[C@H](N)C(=O)O", "BrC%12Cl.[Na+]"]


def assert_survives(tok, rows, folder):
    tok.save_pretrained(folder)
    ids = tok.encode_batch(rows).tolist()
    theirs = transformers.AutoTokenizer.from_pretrained(folder)
    assert theirs(rows).input_ids == ids
    assert [theirs.decode(row) for row in ids] == tok.decode_batch(ids)
    for again in [tp.from_pretrained(folder), tp.from_pretrained(folder / "tokenizer.json")]:
        assert again.encode_batch(rows).tolist() == ids
        assert again.decode_batch(ids) == tok.decode_batch(ids)


def test_smiles_tokenizes_scripts_and_decodes_to_itself(tmp_path):
    tok = tp.WordTokenizer.fit(MOLECULES, pattern=ATOMS, joiner="")
    assert tok.tokenize(MOLECULES[2]) == ["Br", "C", "%12", "Cl", ".", "[Na+]"]
    assert tok.tokenize("C Xyz C") == ["C", "<UNK>", "C"]
    assert str(tok.show("CXyC")).split()[1] == "<UNK>(Xy)"
    scripted = torch.jit.script(tok)
    assert scripted.decode_batch(scripted(MOLECULES)["input_ids"], skip_special_tokens=True) == MOLECULES
    assert_survives(tok, MOLECULES, tmp_path)


def test_a_match_may_hold_spaces_and_any_joiner_serves(tmp_path):
    tok = tp.WordTokenizer.fit(["in New York, now"], pattern=r"New York|\w+", joiner=" | ")
    assert tok.decode(tok.encode("now, in New York")) == "now | , | in | New York"
    assert_survives(tok, ["now, in New York"], tmp_path)


def test_a_pattern_that_matches_the_empty_string_would_lose_text():
    with pytest.raises(ValueError, match="matches the empty string"):
        tp.WordTokenizer(["a"], pattern=r"\w*")


def test_words_with_bos_and_eos(tmp_path):
    tok = tp.WordTokenizer.fit(["a b"], template=["<s>", "$A", "</s>"])
    assert tok.vocab.lookup_tokens(tok.encode("a b")) == ["<s>", "a", "b", "</s>"]
    assert tok.vocab.lookup_tokens(tok.encode("a", "b")) == ["<s>", "a", "</s>", "b", "</s>"]
    assert tok("a", "b", return_token_type_ids=True)["token_type_ids"].tolist() == [[0, 0, 0, 1, 1]]
    assert tok.encode("<s>", add_special_tokens=False, parse_special_tokens=False) == [tok.unk_id]
    assert tok.decode(tok.encode("a b", max_length=3), skip_special_tokens=True) == "a"
    assert_survives(tok, ["a b", ""], tmp_path)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_every_family_takes_a_template(case):
    first = next(token for token in case.tok.vocab if " " not in token)
    tok, text = case.make(template=f"$A {first} {first}"), case.sample[0]
    assert tok.encode(text) == [*tok.encode(text, add_special_tokens=False), tok.vocab[first], tok.vocab[first]]


def test_a_new_template_takes_its_own_type_ids():
    tok = tp.WordPieceTokenizer(["[UNK]", "[SEP]", "a"], template=["$A", "$B"], template_types=[2, 3])
    tok.template = ["$B", "[SEP]", "$A", "$A"]
    assert tok.encode("a", "b b b", max_length=5) == [0, 1, 2, 2]
    assert tok.template_types == ()


@pytest.mark.parametrize("family", [tp.WordTokenizer, tp.CharTokenizer, tp.CaptionTokenizer])
def test_steps_as_plain_data(family, tmp_path):
    steps = {
        "normalizer": [{"type": "NFD"}, {"type": "StripAccents"}],
        "pre_tokenizer": {"type": "CharDelimiterSplit", "delimiter": ";"},
        "decoder": {"type": "Fuse"},
    }
    tok = family.fit(["é;a"], **steps)
    assert tok.tokenize("a;ë;;e") == ["a", "e", "e"]
    assert tok.decode(tok.encode("a;é"), skip_special_tokens=True) == "ae"
    assert_survives(tok, ["a;ë;;e"], tmp_path)


def test_bpe_takes_any_pattern(tmp_path):
    tok = tp.BPETokenizer(BYTE_TOKENS, MERGES, pattern=r"\p{L}{1,2}")
    assert tok.tokenize("the the") == ["th", "e", "Ġ", "th", "e"]
    assert_survives(tok, ["the cat é"], tmp_path)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"normalizer": {"type": "Novel"}}, ValueError, "normalizer Novel"),
        ({"normalizer": {"type": "Strip", "left": True}}, TypeError, "no option 'left'"),
        ({"normalizer": {"type": "Prepend"}}, TypeError, "prepend"),
        ({"normalizer": {"type": "Prepend", "prepend": 3}}, TypeError, "prepend=3"),
        ({"normalizer": "NFC"}, TypeError, "normalizer must be dict"),
        ({"normalizer": [], "lowercase": True}, ValueError, "lowercase= has no effect beside normalizer="),
        ({"pattern": r"(a)\1"}, ValueError, "back-reference"),
        ({"template": ["a"]}, ValueError, r"holds \"\$A\""),
        ({"template": ["<s>", "$A"]}, ValueError, "'<s>' is not in the vocabulary"),
    ],
)
def test_steps_that_are_refused(options, error, message):
    with pytest.raises(error, match=message):
        tp.WordTokenizer(["a"], **options)


def test_words_take_added_tokens(tmp_path):
    tok = tp.WordTokenizer.fit(["a b"])
    assert tok.add_tokens("New York") == 1
    assert tok.tokenize("a New York b") == ["a", "New York", "b"]
    assert_survives(tok, ["a New York b"], tmp_path)
