"""An option or an attribute works, or says what to use."""

import json
import pickle

import pytest
import torch
import transformers
from families import BYTE_TOKENS, CASES, LETTER_MERGES, LETTERS, MERGES, WORDPIECES
from reference import GPT2

import tokenpipe as tp

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def words(**options):
    return tp.WordTokenizer.fit(["a b c"], **options)


def test_gpt2_adds_bos_and_eos_as_in_transformers():
    theirs = transformers.AutoTokenizer.from_pretrained(GPT2)
    theirs.add_bos_token = theirs.add_eos_token = True
    tok = tp.from_pretrained(GPT2, add_bos=True)
    tok.add_eos_token = True
    assert tok.encode("Hello") == theirs.encode("Hello") == [50256, 15496, 50256]
    assert tp.CausalLM(tok)(["Hello"])["input_ids"].tolist() == [[50256, 15496, 50256]]


def test_added_ends_are_saved_and_scripted(tmp_path):
    tok = words(add_bos=True, add_eos=True)
    tok.save_pretrained(tmp_path)
    for other in [tok, tp.from_pretrained(tmp_path), pickle.loads(pickle.dumps(tok)), torch.jit.script(tok)]:
        assert other(["a"], ["b"])["input_ids"].tolist() == [[1, 3, 4, 1]]
    assert transformers.AutoTokenizer.from_pretrained(tmp_path).encode("a") == [1, 3, 1]
    with pytest.raises(ValueError, match=r"add_bos=True needs .* bos_token="):
        tp.WordTokenizer(["a"], add_bos=True)


def test_true_in_a_file_of_version_1_adds_nothing(tmp_path):
    words(add_bos=True, add_eos=True).save_pretrained(tmp_path)
    saved = tmp_path / "tokenpipe.json"
    data = json.loads(saved.read_bytes()) | {"version": 1}
    del data["crc32"]
    saved.write_text(json.dumps(data))
    assert tp.from_pretrained(tmp_path).encode("a") == [3]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_every_family_adds_each_end_once(case):
    tok = case.make()
    token = next(token for token in tok.vocab if len(token) > 2 and token[0] in "<[")
    tok.bos_token, tok.eos_token = tok.bos_token or token, tok.eos_token or token
    row = tok.encode("")
    tok.add_bos, tok.add_eos = tok.add_bos, tok.add_eos
    assert tok.encode("") == row
    for wanted in [True, False]:
        tok.add_bos = tok.add_eos = wanted
        assert (len(tok.encode("")), tok.add_bos, tok.add_eos) == (2 * wanted, wanted, wanted)


def test_the_attributes_of_transformers_do_what_they_do_there():
    tok = tp.WordPieceTokenizer(WORDPIECES, parse_special_tokens=False)
    theirs, rows = tok.to_transformers(), ["the cat a [MASK]", "a"]
    for name, value in {"truncation_side": "left", "pad_token_id": 4, "split_special_tokens": False}.items():
        before = tok(rows, max_length=5)["input_ids"].tolist()
        setattr(tok, name, value)
        setattr(theirs, name, value)
        assert getattr(tok, name) == value
        assert tok(rows, max_length=5)["input_ids"].tolist() != before
    assert (
        tok(rows, max_length=5)["input_ids"].tolist()
        == theirs(rows, padding=True, truncation=True, max_length=5).input_ids
    )
    tok.do_lower_case, tok.additional_special_tokens, tok.pad_token = True, ["x"], "[PAD]"
    assert (tok.decode(tok.encode("A x"), skip_special_tokens=True), tok.pad_token_id) == ("a", 0)


@pytest.mark.parametrize(("before", "after"), [("error", "error"), ("none", "none"), ("left", "right")])
def test_the_right_side_does_not_turn_truncation_on(before, after):
    tok = tp.WordPieceTokenizer(WORDPIECES, truncation=before)
    tok.truncation_side = "right"
    assert tok.truncation == after


@pytest.mark.parametrize(
    ("name", "value"), [("pad_token_id", -1), ("pad_token_id", 99), ("eos_token_id", [1]), ("truncation_side", "none")]
)
def test_a_bad_value_is_refused_under_its_own_name(name, value):
    with pytest.raises((TypeError, ValueError), match=f"{name} must be"):
        setattr(words(), name, value)


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("max_len", "max_length"),
        ("pad_tokn_id", "pad_token_id"),
        ("paddingside", "padding_side"),
        ("model_input_names", "return_token_type_ids"),
        ("clean_up_tokenization_spaces", "decoder"),
        ("lowercase", "normalizer"),
        ("do_lower_case", "normalizer"),
        ("image_token", "named_specials"),
        ("device", r"to\(device\)"),
    ],
)
def test_an_attribute_without_effect_is_refused(name, advice):
    tok = tp.BPETokenizer(BYTE_TOKENS, MERGES)
    with pytest.raises(AttributeError, match=advice):
        setattr(tok, name, 8)
    assert name not in vars(tok)


def test_the_default_of_an_option_that_steps_replace_is_refused(tmp_path):
    tok = tp.BPETokenizer(LETTERS, LETTER_MERGES, pre_tokenizer={"type": "Metaspace"})
    tok.save_pretrained(tmp_path)
    with pytest.raises(ValueError, match="add_prefix_space= has no effect beside pre_tokenizer="):
        tp.from_pretrained(tmp_path, add_prefix_space=False)
    with pytest.raises(ValueError, match="lowercase= has no effect beside normalizer="):
        words(normalizer={"type": "Lowercase"}).lowercase = False


def test_the_options_of_a_scripted_tokenizer_can_only_be_read(tmp_path):
    scripted = torch.jit.script(words(max_length=9))
    scripted.save(tmp_path / "tok.pt")
    for tok in [scripted, torch.jit.load(tmp_path / "tok.pt")]:
        for name, value in {"max_length": 2, "padding_side": "left"}.items():
            with pytest.raises((AttributeError, RuntimeError), match="constant"):
                setattr(tok, name, value)
        assert (tok.max_length, tok.padding_side) == (9, "right")


def test_other_attributes_are_the_users():
    class Own(tp.WordTokenizer):
        truncation_side = "own"

    own, tok = Own(["a"]), words(max_length=4)
    own.prefix, own.truncation_side, tok.name, tok.model_max_length = "x", "mine", "mine", 8
    assert (own.prefix, own.truncation_side, own.truncation, tok.eval().name) == ("x", "mine", "right", "mine")


def test_as_an_argument_a_name_of_transformers_says_what_to_use(tmp_path):
    words().save_pretrained(tmp_path)
    for name, advice in {
        "add_bos_token": "Use add_bos",
        "pad_token_id": "Use pad_token",
        "use_fast": "Leave it",
    }.items():
        for make in [words, lambda **options: tp.from_pretrained(tmp_path, **options)]:
            with pytest.raises(TypeError, match=advice):
                make(**{name: 1})
    assert tp.from_pretrained(tmp_path, model_max_length=2).encode("a b c", truncation=True) == [3, 4]


@pytest.mark.parametrize(
    "options",
    [
        {"return_offsets": True},
        {"return_special_tokens_mask": True},
        {"return_token_type_ids": True},
        {"padding": "max_length", "max_length": 4},
        {"pad_to_multiple_of": 4},
        {"padding_side": "left"},
    ],
    ids=str,
)
def test_calls_that_give_only_ids_refuse_the_options_of_a_batch(options):
    tok, name = words(), next(iter(options))
    for call in [tok.encode, tok.encode_batch]:
        with pytest.raises(TypeError, match=rf"call tok\(texts, {name}="):
            call("a", **options)
    assert words(**options).encode("a", return_offsets=False) == [3]


def test_what_fit_cannot_use():
    with pytest.raises(ValueError, match="leave min_freq out"):
        tp.KmerTokenizer.fit([], min_freq=2, k=2)
    with pytest.raises(TypeError, match="learns the merges"):
        tp.BPETokenizer.fit([], merges=["a b"])


@pytest.mark.parametrize(
    ("family", "roles"),
    [
        (tp.WordTokenizer, {"mask": "[MASK]", "bos": "<s>", "eos": "</s>", "cls": "<cls>", "blank": "<blank>"}),
        (tp.CaptionTokenizer, {"unk": "<unk>", "sep": "[SEP]"}),
        (tp.BPETokenizer, {"mask": "[MASK]", "pad": "[PAD]", "bos": "<s>"}),
        (tp.UnigramTokenizer, {"mask": "<mask>", "cls": "[CLS]"}),
        (tp.WordPieceTokenizer, {"eos": "[EOS]"}),
        (tp.GeneTokenizer, {"eos": "<eos>"}),
        (tp.DNATokenizer, {"edge": "[EDGE]"}),
    ],
)
def test_specials_take_the_open_roles_and_keep_their_order(family, roles):
    specials = ["<x>", *roles.values()]
    tok = family.fit(["a b"], specials=specials)
    assert {role: getattr(tok, f"{role}_token") for role in roles} == roles
    assert tok.vocab(specials) == list(range(tok.vocab["<x>"], tok.vocab["<x>"] + len(specials)))


def test_a_role_that_is_taken_or_declined_stays():
    assert words(specials=["[MASK]"], mask_token=None).mask_id is None
    spelled, kept = words(specials=["[PAD]"]), words(specials=["[PAD]"], pad_token="<PAD>")
    assert (spelled.pad_token, kept.pad_token, list(spelled.vocab)) == ("[PAD]", "<PAD>", list(kept.vocab))
    assert words(specials=["[PAD]"], pad_token="[PAD]").pad_id == 0
