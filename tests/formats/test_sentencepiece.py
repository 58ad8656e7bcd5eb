"""SentencePiece models, against `sentencepiece`."""

import pickle
import warnings
from random import Random

import pytest
import torch
import transformers
from huggingface_hub import hf_hub_download
from real_files import real_folder
from reference import assert_rows
from sentencepiece import SentencePieceProcessor
from sentencepiece.sentencepiece_model_pb2 import ModelProto
from sentencepiece_models import WORDS, trained
from tiers import full_except

import tokenpipe as tp

SYMBOLS = ("<x>", "<x>y", "at", "▁▁", "▁<p>", "ﬁ", "\n")
RAW = {"normalization_rule_name": "identity", "remove_extra_whitespaces": False}
SETTINGS = {
    "usual": {},
    "llama": RAW | {"byte_fallback": True, "allow_whitespace_only_pieces": True},
    "symbols": {"user_defined_symbols": SYMBOLS, "control_symbols": ("<c>", "ca")},
    "raw_symbols": RAW | {"user_defined_symbols": SYMBOLS, "byte_fallback": True},
    "no_prefix": {"add_dummy_prefix": False, "normalization_rule_name": "nfkc_cf"},
    "bare": RAW | {"add_dummy_prefix": False},
    "all_spaces": {"remove_extra_whitespaces": False},
    "suffix": {"treat_whitespace_as_suffix": True, "remove_extra_whitespaces": False},
    "across_words": {"split_by_whitespace": False, "normalization_rule_name": "nfkc"},
    "other_ids": {"pad_id": 0, "eos_id": 1, "unk_id": 2, "bos_id": -1, "unk_piece": "[▁?]", "unk_surface": ""},
}
CASES = [f"{kind}-{name}" for kind in ["unigram", "bpe", "char", "word"] for name in SETTINGS]
QUICK = ["unigram-symbols", "bpe-raw_symbols", "char-usual", "word-bare"]
FRAGMENTS = [
    *WORDS,
    *SYMBOLS,
    *"     ▁\t\x01\u3000Ｑq😀",
    "<s>",
    "<c>",
    "<unk>",
    "<0x41>",
    "ｅ\u0301",
    "<p>",
    "\u1112\u1161",
]


def random_texts(count=150):
    random = Random(0)
    texts = ["".join(random.choices(FRAGMENTS, k=random.randint(1, 9))) for _ in range(count)]
    return ["", " ", "\x01", "▁", "  the  cat  ", *texts]


def both(data, folder):
    (folder / "some.model").write_bytes(data)
    return tp.from_pretrained(folder / "some.model", parse_special_tokens=False), SentencePieceProcessor(
        model_proto=data
    )


def of_case(case, folder):
    kind, name = case.split("-")
    return both(trained(kind, **SETTINGS[name]), folder)


def accepted(reference, rows):
    """Its word model fails on a word that spells a control symbol."""
    controls = {reference.id_to_piece(index) for index in range(len(reference)) if reference.is_control(index)}
    return [row for row in rows if reference.normalize(row).split("▁")[0] not in controls]


def assert_same(tok, reference, rows, engines=("numba", "torch")):
    rows = accepted(reference, rows)
    expected = reference.encode(rows)
    for engine in engines:
        with tp.engine(engine):
            assert_rows(rows, tok.encode_batch(rows).tolist(), expected)
    random = Random(0)
    ids = [*range(min(len(reference), 400)), *[reference["▁"]] * 30, *[0, 1, 2] * 20]
    expected += [random.choices(ids, k=random.randint(1, 6)) for _ in range(300)]
    assert_rows(expected, tok.decode_batch(expected), [reference.decode(row) for row in expected], "decode")


def edited(data, change):
    model = ModelProto.FromString(data)
    change(model)
    return model.SerializeToString()


@pytest.mark.parametrize("case", full_except(CASES, *QUICK))
def test_ids_and_decoding(case, tmp_path):
    tok, reference = of_case(case, tmp_path)
    assert_same(tok, reference, random_texts())
    for role in ["unk", "bos", "eos"]:
        assert getattr(tok, f"{role}_id") == {-1: None}.get(theirs := getattr(reference, f"{role}_id")(), theirs)


@pytest.mark.parametrize("case", full_except([*QUICK, "bpe-llama", "bpe-suffix"], "char-usual"))
def test_saved_and_back_in_transformers(case, tmp_path):
    tok, rows = of_case(case, tmp_path)[0], ["the mat  sat", " a <x>y at 日本語", "that😀 mat"]
    ids = tok.encode_batch(rows).tolist()
    tok.save_pretrained(tmp_path / "saved")
    for again in [tp.from_pretrained(tmp_path / "saved"), pickle.loads(pickle.dumps(tok))]:
        assert (again.encode_batch(rows).tolist(), again.decode_batch(ids)) == (ids, tok.decode_batch(ids))
    if case.startswith("word"):
        with pytest.raises(Exception, match="cannot express fuse_unk for words"):
            transformers.AutoTokenizer.from_pretrained(tmp_path / "saved")
        return
    theirs = transformers.AutoTokenizer.from_pretrained(tmp_path / "saved")
    assert theirs(rows).input_ids == tp.from_transformers(theirs).encode_batch(rows).tolist() == ids
    assert theirs.batch_decode(ids) == tok.decode_batch(ids)


@pytest.mark.full
@pytest.mark.parametrize("case", [*QUICK, "word-llama"])
def test_scripted_and_exported(case, tmp_path):
    tok, rows = of_case(case, tmp_path)[0], random_texts(20)
    scripted, ids = torch.jit.script(tok), tok.encode_batch(rows).tolist()
    torch.testing.assert_close(scripted(rows, return_offsets=True), tok(rows, return_offsets=True))
    assert [scripted.decode(torch.tensor(row, dtype=torch.int64)) for row in ids] == tok.decode_batch(ids)
    if case.startswith("word"):
        tp.export.onnx(tok, tmp_path / "tok.onnx", examples=rows)


@pytest.mark.parametrize(
    ("case", "spans"), [("word-usual", [[0, 3], [3, 7], [7, 11]]), ("word-llama", [[0, 3], [3, 4], [3, 4], [3, 4]])]
)
def test_offsets_of_unknown_words(case, spans, tmp_path):
    tok = of_case(case, tmp_path)[0]
    assert tok(["the q z cat"], return_offsets=True)["offset_mapping"][0, :4].tolist() == spans


def test_a_denormalizer(tmp_path):
    (tmp_path / "rules.tsv").write_text("61 74\t40\n")
    tok, reference = both(trained("char", denormalization_rule_tsv=str(tmp_path / "rules.tsv")), tmp_path)
    assert tok.decode(tok.encode("the cat")) == reference.decode(reference.encode("the cat")) == "the c@"


def test_unused_pieces(tmp_path):
    def retire(model):
        next(piece for piece in model.pieces if piece.piece == "▁the").type = ModelProto.SentencePiece.UNUSED

    assert_same(*both(edited(trained("unigram"), retire), tmp_path), ["the cat then"])
    with pytest.raises(ValueError, match="BPE with unused pieces"):
        both(edited(trained("bpe"), retire), tmp_path)


@pytest.mark.parametrize("counts", [[2, 4, 8, 5, 3, 6, 7], [*range(2, 15), 16], [2, 3, 4, 5, 6], [2, 4, 8]], ids=str)
def test_runs_of_spaces_with_equal_scores(counts, tmp_path):
    def add_spaces(model):
        for count in counts:
            model.pieces.add(piece="▁" * count, score=-1e9)

    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        tok, reference = both(edited(trained("bpe", **SETTINGS["llama"]), add_spaces), tmp_path)
    assert_same(tok, reference, [" " * count + end for count in range(50) for end in ["", "the", "q"]])


def test_a_folder_with_a_model_and_a_config(tmp_path):
    (tmp_path / "source.spm").write_bytes(trained("char"))
    reference = SentencePieceProcessor(model_proto=trained("char"))
    assert tp.from_pretrained(tmp_path).encode("a cat") == reference.encode("a cat")
    assert tp.from_pretrained(tmp_path, template="$A </s>").encode("a cat") == reference.encode("a cat", add_eos=True)
    (tmp_path / "tokenizer_config.json").write_text('{"add_bos_token": true}')
    assert tp.from_pretrained(tmp_path).encode("a cat") == reference.encode("a cat", add_bos=True)
    (tmp_path / "target.spm").write_bytes(trained("char"))
    with pytest.raises(ValueError, match=r"several models: source\.spm, target\.spm"):
        tp.from_pretrained(tmp_path)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: b"", "ends before its settings"),
        (lambda data: data[:-9], "cut short"),
        (lambda data: edited(data, lambda model: model.ClearField("normalizer_spec")), "ends before its settings"),
        (lambda data: pickle.dumps({"a": 1}), "not a SentencePiece model"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (lambda data: b"IQ== 0\nIg== 1\n", "from_tiktoken"),
        (lambda data: edited(data, lambda model: model.pieces.add(piece="a")), "'a', is empty, a repeat"),
        (lambda data: edited(data, lambda model: model.pieces.pop(0)), "one unknown piece"),
        (lambda data: edited(data, lambda model: model.pieces.add(piece="<0x00>", type=6)), "256 byte pieces"),
    ],
)
def test_what_is_no_model_is_refused(damage, message, tmp_path):
    (tmp_path / "some.model").write_bytes(damage(trained("char")))
    for source in [tmp_path, tmp_path / "some.model"]:
        with pytest.raises(ValueError, match=f"some.model.*{message}"):
            tp.from_pretrained(source)


@pytest.mark.full
@pytest.mark.parametrize(
    "name", ["sp-google-test", "sp-llama2", "sp-mistral-v7", "sp-stories", "sp-yeast", "albert", "google-t5/t5-small"]
)
def test_real_models(data, name):
    path = hf_hub_download(name, "spiece.model") if "/" in name else next(real_folder(data, name).glob("*.model"))
    rows = (data / "text/udhr.tsv").read_text(encoding="utf-8").splitlines()[::40]
    rows += [*random_texts(), "def f():\n" + " " * 37 + "return [REF]1[/REF]"]
    assert_same(tp.from_pretrained(path, parse_special_tokens=False), SentencePieceProcessor(str(path)), rows)
