"""Any file that `tokenizers` opens gives the same ids, offsets and text here: real files, and random pipelines."""

import json
import os
import random

import pytest
import random_pipelines
import tokenizers
import torch
import transformers
from real_files import real_folder
from reference import assert_rows, assert_same, both_from, standard_file
from tiers import full_except

import tokenpipe as tp

WELL_KNOWN = [
    "albert",
    "clip",
    "deepseek-v3",
    "esm2",
    "gemma3",
    "gpt-oss",
    "llama2",
    "llama3",
    "mbart-pruned",
    "mistral-v03",
    "phi3",
    "qwen3",
]
WILD = [
    f"wild-{n:02}" for n in [0, 3, 5, 8, 9, 10, 13, 15, 18, 20, 21, 23, 25, 28, 29, 30, 33, 35, 38, 40, 43, 44, 45, 48]
]
ON_THE_HUB = ["google-t5/t5-small", "FacebookAI/xlm-roberta-base", "answerdotai/ModernBERT-base"]
SEEDS = range(int(os.environ.get("EXAMPLES", 40)) * 3)


def opened(path):
    """Both from the one file, so that no config beside it counts."""
    reference = tokenizers.Tokenizer.from_file(str(path))
    reference.no_padding()
    reference.no_truncation()
    tok = tp.from_transformers(reference, parse_special_tokens=True)
    if tok.pad_id is None:
        tok.pad_token = tok.vocab.lookup_token(tok.vocab_size - 1)
    return tok, reference


def sample(data):
    table = (data / "text/udhr.tsv").read_text(encoding="utf-8").splitlines()
    code = (data / "chat_templates/phi3.jinja").read_text(encoding="utf-8")
    others = ["", " ", "MKTAYIAKQR", "ACGTTGCAAC" * 9, "CC(=O)Oc1ccccc1[N+]Br", code, "a" * 300, " " * 70 + "x"]
    return [
        *(line.split("\t")[1] for line in table[:: len(table) // 60]),
        *others,
        *random_pipelines.texts(random.Random(0), 60),
    ]


def accepted(reference, rows):
    """Without an unknown token, both refuse some texts."""

    def encodes(row):
        try:
            return reference.encode(row) is not None
        except BaseException as error:
            if not (isinstance(error, Exception) or random_pipelines.is_panic(error)):
                raise
            return False

    return list(filter(encodes, rows))


@pytest.mark.parametrize(
    "name", full_except([*WELL_KNOWN, "smiles-novomolgen", *WILD, *ON_THE_HUB], "llama2", "wild-09", "wild-20")
)
def test_real_files(data, name):
    path = standard_file(name) if "/" in name else real_folder(data, name) / "tokenizer.json"
    tok, reference = opened(path)
    rows = accepted(reference, sample(data))
    assert len(rows) > 10
    if reference.decoder is None and name == "wild-44":  # a documented difference
        reference.decoder = tokenizers.decoders.ByteLevel()
    skips = [False] if name in ["wild-28", "wild-40"] else [False, True]  # and another
    assert_same(tok, reference, rows, skips)
    assert_same(tok, reference, list(zip(rows[-9:], rows[-10:-1], strict=True)), skips)


@pytest.mark.parametrize("name", full_except(["llama2", "albert", "clip", "esm2", "wild-03"], "esm2"))
def test_a_real_folder_is_saved_scripted_and_goes_back(data, name, tmp_path):
    tok, rows = tp.from_pretrained(real_folder(data, name), parse_special_tokens=True), sample(data)[::5]
    ids = tok.encode_batch(rows).tolist()
    tok.save_pretrained(tmp_path)
    assert transformers.AutoTokenizer.from_pretrained(tmp_path)(rows).input_ids == ids
    for source in [tmp_path, tmp_path / "tokenizer.json"]:
        assert tp.from_pretrained(source, parse_special_tokens=True).encode_batch(rows).tolist() == ids
    scripted = torch.jit.script(tok)
    torch.testing.assert_close(scripted(rows, return_offsets=True), tok(rows, return_offsets=True))
    assert scripted.decode(ids[0]) == tok.decode(ids[0])


@pytest.mark.parametrize("seed", full_except(SEEDS, *SEEDS[:20]))
def test_random_pipelines(seed):
    reference, draw = random_pipelines.pipeline(seed)
    tok = tp.from_transformers(reference, parse_special_tokens=True)
    rows = accepted(reference, random_pipelines.texts(draw, 30))
    assert_same(tok, reference, rows)
    assert_same(tok, reference, list(zip(rows[:8], rows[8:16], strict=False)))
    long = [" ".join(rows[start:] * 3) for start in range(8)]
    assert (
        tok.encode_batch(long, max_length=9).tolist()
        == tok.encode_batch(tp.Ragged.from_texts(long), max_length=9).tolist()
    )
    ids = [draw.choices(range(tok.vocab_size), k=draw.randint(1, 9)) for _ in range(30)]
    ids += [row + row[-1:] for row in ids]
    assert_rows(ids, tok.decode_batch(ids), reference.decode_batch(ids, False), "decode")
    back = tok.to_transformers().backend_tokenizer
    assert [row.ids for row in back.encode_batch(rows)] == tok.encode_batch(rows).tolist()


def test_ids_that_a_file_gets_wrong_are_those_of_the_reference():
    data = json.loads(
        tp.WordPieceTokenizer(["[UNK]", "[CLS]", "[SEP]", "a"]).to_transformers().backend_tokenizer.to_str()
    )
    data["post_processor"] = {"type": "BertProcessing", "cls": ["[CLS]", 2], "sep": ["[SEP]", 2]}
    with pytest.warns(UserWarning, match=r"gives '\[CLS\]' the id 2"):
        tok, reference = both_from(data)
    assert tok.encode("a") == reference.encode("a").ids == [2, 3, 2]


def test_a_gap_before_an_added_token_is_closed_as_in_the_reference(tmp_path):
    data = json.loads(
        tp.WordPieceTokenizer(["[UNK]", "[CLS]", "[SEP]", "a"]).to_transformers().backend_tokenizer.to_str()
    )
    data["added_tokens"].append(data["added_tokens"][0] | {"id": 9, "content": "<new>", "special": False})
    (tmp_path / "tokenizer.json").write_text(json.dumps(data))
    with pytest.warns(UserWarning, match="the id 9, but `tokenizers` gives it 4"):
        tok = tp.from_pretrained(tmp_path)
    assert tok.encode("a<new>") == tokenizers.Tokenizer.from_file(str(tmp_path / "tokenizer.json")).encode("a<new>").ids
