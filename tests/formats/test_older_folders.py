"""Folders without a tokenizer.json, against AutoTokenizer."""

import itertools
import json
import warnings

import pytest
import transformers
from families import BYTE_TOKENS, MERGES, WORDPIECES
from real_files import real_folder
from reference import BERTS, GPT2, ROBERTA, assert_rows, write
from sentencepiece_models import trained
from tiers import full_except

import tokenpipe as tp

ROWS = [
    *["", " ", "the Cat  sat, it's ``3.5''", " café\tnaïve\n日本語 😀 ", "a <mask> [MASK]b</s> the<extra_id_1> <x>a"],
    *["MKT A<mask>LJJA jj", "<|endoftext|>the <|startoftext|> cafe\u0301 12"],
]


def with_merges(tokens, merges):
    vocab = {token: index for index, token in enumerate(dict.fromkeys(tokens))}
    return {"vocab.json": vocab, "merges.txt": "\n".join(["#version: 0.2", *merges])}


def word_ends(*specials):
    tokens = [*BYTE_TOKENS[:256], *(f"{token}</w>" for token in BYTE_TOKENS[:256]), "th", "the</w>", "at</w>"]
    return with_merges([*tokens, *specials], ["t h", "th e</w>", "a t</w>"])


def model(name, model_type="unigram", **settings):
    return lambda: {name: trained(model_type, **settings)}


BYTES = with_merges([*BYTE_TOKENS, "<|endoftext|>", "<|padding|>"], MERGES)
BERT_IDS = {"pad_id": 0, "unk_id": 1, "bos_id": -1, "eos_id": -1}
FILES = {
    "Albert": model("spiece.model", **BERT_IDS, control_symbols=("[CLS]", "[SEP]", "[MASK]")),
    "Camembert": model("sentencepiece.bpe.model"),
    "CLIP": lambda: word_ends("<|startoftext|>", "<|endoftext|>"),
    "DebertaV2": model(
        "spm.model", unk_id=3, pad_id=0, pad_piece="[PAD]", unk_piece="[UNK]", bos_piece="[CLS]", eos_piece="[SEP]"
    ),
    "Esm": lambda: {"vocab.txt": "\n".join(["<cls>", "<pad>", "<eos>", "<unk>", *"LAGKTM.-", "KT", "<mask>"])},
    "GPT2": lambda: BYTES,
    "GPTNeoX": lambda: BYTES,
    "Llama": model("tokenizer.model", "bpe", byte_fallback=True, user_defined_symbols=("<x>",)),
    "OpenAIGPT": lambda: word_ends("<unk>"),
    "Qwen2": lambda: BYTES,
    "T5": model("spiece.model", pad_id=0, eos_id=1, unk_id=2, bos_id=-1),
    "XLMRoberta": model("sentencepiece.bpe.model"),
    "XLNet": model("spiece.model", control_symbols=("<cls>", "<sep>", "<pad>", "<mask>", "<eod>", "<eop>")),
}
CASES = [
    *(f"{name} {{}}" for name in FILES),
    'Albert {"do_lower_case": false, "keep_accents": true}',
    'DebertaV2 {"do_lower_case": true, "split_by_punct": true}',
    'Esm {"eos_token": null}',
    'GPT2 {"add_bos_token": true, "add_eos_token": true}',
    'GPTNeoX {"add_prefix_space": true}',
    'Llama {"add_bos_token": true, "legacy": true}',
    'Llama {"add_prefix_space": false}',
    'T5 {"extra_ids": 3}',
    'XLMRoberta {"add_prefix_space": false}',
]


def folder_of(case, folder):
    name, settings = case.split(" ", 1)
    write(
        folder,
        FILES[name]() | {"tokenizer_config.json": {"tokenizer_class": f"{name}Tokenizer"} | json.loads(settings)},
    )
    return folder


def with_one_bos(ids, tok):
    """transformers adds a second one to a text that opens with it."""
    return [row[1:] if row[:2] == [tok.bos_id] * 2 and text else row for text, row in zip(ROWS, ids, strict=True)]


def assert_as_in_transformers(tok, theirs):
    ids = theirs(ROWS).input_ids
    assert_rows(ROWS, tok.encode_batch(ROWS).tolist(), with_one_bos(ids, tok))
    if theirs.eos_token or theirs.is_fast:
        assert tok.encode("a", "the") == theirs("a", "the").input_ids
    assert (tok.vocab_size, tok.padding_side) == (len(theirs), theirs.padding_side)
    for role in ["unk", "bos", "eos", "cls", "sep", "mask"]:
        assert getattr(tok, f"{role}_id") == getattr(theirs, f"{role}_token_id") or role in ["cls", "sep"]
    for skip in [False, True]:
        assert_rows(ROWS, tok.decode_batch(ids, None, skip), theirs.batch_decode(ids, skip), "decode")


@pytest.mark.parametrize("case", full_except(CASES, "CLIP {}", "Esm {}", "Llama {}", "T5 {}"))
def test_a_standard_class(case, tmp_path):
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        tok = tp.from_pretrained(folder_of(case, tmp_path), parse_special_tokens=True)
        tok.save_pretrained(tmp_path / "saved")
    assert_as_in_transformers(tok, transformers.AutoTokenizer.from_pretrained(tmp_path))
    ids = tok.encode_batch(ROWS).tolist()
    assert tp.from_pretrained(tmp_path / "saved").encode_batch(ROWS).tolist() == ids
    assert with_one_bos(transformers.AutoTokenizer.from_pretrained(tmp_path / "saved")(ROWS).input_ids, tok) == ids


@pytest.mark.parametrize("name", full_except(["Llama", "XLMRoberta", "GPTNeoX"], "Llama"))
def test_the_config_sets_the_prefix_space_against_a_tokenizer_json(name, tmp_path):
    transformers.AutoTokenizer.from_pretrained(folder_of(f"{name} {{}}", tmp_path)).save_pretrained(tmp_path)
    folder_of(f"{name} {json.dumps({'add_prefix_space': name == 'GPTNeoX'})}", tmp_path)
    tok = tp.from_pretrained(tmp_path, parse_special_tokens=True)
    assert_as_in_transformers(tok, transformers.AutoTokenizer.from_pretrained(tmp_path))


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize(
    ("files", "tokens"),
    [
        (FILES["OpenAIGPT"](), ["the</w>", "c", "at</w>"]),
        (FILES["CLIP"](), ["the</w>", "c", "at</w>"]),
        (with_merges([*"TheĠcat", "Ġc"], ["Ġ c"]), ["T", "h", "e", "Ġc", "a", "t"]),
        ({"vocab.txt": "[UNK]\nthe\nc\n##at"}, ["the", "c", "##at"]),
        ({"vocab.txt": "[UNK]\nthe\nThe\nc\n##at"}, ["The", "c", "##at"]),
    ],
)
def test_files_that_show_their_class(files, tokens, tmp_path):
    write(tmp_path, files)
    family = tp.BPETokenizer if "merges.txt" in files else tp.WordPieceTokenizer
    for tok in [tp.from_pretrained(tmp_path), family(*(tmp_path / name for name in files))]:
        assert tok.tokenize("The cat") == tokens


@pytest.mark.parametrize(
    "files", [with_merges(["▁", "a", "▁a"], ["▁ a"]), word_ends(), {"vocab.txt": "[UNK]\nC\nCl\nBr"}]
)
def test_files_that_do_not_show_their_class(files, tmp_path):
    write(tmp_path, files)
    with pytest.raises(ValueError, match=r"does not show how a text is split.*or use tp\."):
        tp.from_pretrained(tmp_path)


def test_word_ends_of_no_known_class_need_their_splitting(tmp_path):
    write(tmp_path, word_ends())
    files = tmp_path / "vocab.json", tmp_path / "merges.txt"
    with pytest.raises(ValueError, match="pre_tokenizer="):
        tp.BPETokenizer(*files)
    assert tp.BPETokenizer(*files, pre_tokenizer={"type": "WhitespaceSplit"}).tokenize("the") == ["the</w>"]


def test_an_uncased_vocabulary_with_accents_keeps_them():
    assert tp.WordPieceTokenizer(["[UNK]", "café", "cafe"]).tokenize("Café") == ["café"]
    assert tp.WordPieceTokenizer(["[UNK]", "cafe"], lowercase=False).tokenize("Cafe") == ["[UNK]"]


@pytest.mark.full
@pytest.mark.parametrize("name", [*BERTS, GPT2, ROBERTA])
def test_the_bare_files_of_real_models(name, tmp_path):
    theirs, text = transformers.AutoTokenizer.from_pretrained(name), "The Café in Zürich, it's 1999."
    files = theirs.backend_tokenizer.model.save(str(tmp_path))
    assert tp.from_pretrained(tmp_path).encode(text) == theirs.encode(text)
    assert (tp.WordPieceTokenizer if name in BERTS else tp.BPETokenizer)(*files).tokenize(text) == theirs.tokenize(text)


@pytest.mark.full
def test_the_bare_files_of_clip_and_qwen(data, tmp_path):
    theirs, text = transformers.AutoTokenizer.from_pretrained(real_folder(data, "clip")), "A photo  of 12 Cats."
    assert tp.BPETokenizer(*theirs.backend_tokenizer.model.save(str(tmp_path))).encode(text) == theirs.encode(text)
    theirs = transformers.AutoTokenizer.from_pretrained(real_folder(data, "qwen3"))
    files = theirs.backend_tokenizer.model.save(str(tmp_path))
    with pytest.raises(ValueError, match="not made with GPT-2's pattern"):
        tp.BPETokenizer(*files)
    assert tp.BPETokenizer(*files, pattern="cl100k_single_digits").encode(text) == theirs.encode(text)


@pytest.mark.parametrize(
    ("files", "call"),
    [
        (BYTES, r"tp\.BPETokenizer\('.*vocab.json', '.*merges.txt'\)"),
        ({"vocab.txt": "\n".join(WORDPIECES)}, r"tp\.WordPieceTokenizer\('.*vocab.txt'"),
        ({"vocab.json": {"[PAD]": 0, "A": 1, "C": 2}}, r"tp\.CharTokenizer\('.*vocab.json'"),
        ({"vocab.txt": "\n".join(map("".join, itertools.product("ACGT", repeat=3)))}, r"tp\.KmerTokenizer\(3, vocab="),
        ({"smiles_vocab.txt": "C\nCl\n[nH]"}, r"tp\.WordTokenizer\('.*smiles_vocab.txt'"),
        ({"qwen.tiktoken": "IQ== 0\n"}, r"from_tiktoken\('.*qwen.tiktoken'"),
        ({"tokenizer.model": b"\n"}, r"tp\.from_pretrained\('.*tokenizer.model'"),
    ],
)
def test_for_a_class_of_the_users_own_the_error_names_a_constructor(files, call, tmp_path):
    write(tmp_path, files | {"tokenizer_config.json": {"tokenizer_class": "MyTokenizer"}})
    with pytest.raises(ValueError, match=f"names MyTokenizer.*{call}"):
        tp.from_pretrained(tmp_path)


def test_code_beside_a_tokenizer_json_is_refused_and_not_run(tmp_path):
    tp.WordPieceTokenizer(WORDPIECES).to_transformers().save_pretrained(tmp_path)
    config = {"tokenizer_class": "MyTokenizer", "auto_map": {"AutoTokenizer": ["mine.MyTokenizer", None]}}
    write(tmp_path, {"tokenizer_config.json": config, "mine.py": "raise SystemExit"})
    with pytest.raises(ValueError, match=r"own code.*tokenizer\.json"):
        tp.from_pretrained(tmp_path)
    assert list(tp.from_pretrained(tmp_path / "tokenizer.json").vocab) == WORDPIECES


@pytest.mark.parametrize("encode", [dict, lambda data: json.dumps(json.dumps(data))], ids=["object", "string"])
def test_a_keras_tokenizer_is_named(encode, tmp_path):
    write(tmp_path, {"tokenizer.json": encode({"class_name": "Tokenizer", "config": {"word_index": '{"a": 1}'}})})
    with pytest.raises(ValueError, match="a Keras tokenizer"):
        tp.from_pretrained(tmp_path)


@pytest.mark.full
def test_real_vocabularies_without_a_config(data):
    assert tp.from_pretrained(real_folder(data, "gpt1")).encode("the cat sat") == [481, 3387, 1305]
    with pytest.raises(ValueError, match="CharTokenizer"):
        tp.from_pretrained(real_folder(data, "protbert"))
    with pytest.raises(ValueError, match="WordTokenizer"):
        tp.from_pretrained(real_folder(data, "chemberta"))
