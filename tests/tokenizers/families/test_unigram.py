"""The Unigram model, against `tokenizers` and `sentencepiece`."""

import json
import math
import random

import pytest
import sentencepiece
import tokenizers
import torch
from real_files import real_folder
from reference import assert_rows, assert_same
from tiers import full_except

import tokenpipe as tp
from tokenpipe.engines.choice import choose_engine
from tokenpipe.stages.models.unigram import Unigram
from tokenpipe.stages.pipeline import Pipeline

LETTERS, STRANGERS = [*"aab. é日"], [*"zß語😀", "<unk>"]
SCORES = {  # the last two make ties, which rounding or the order decides
    "drawn": lambda draw, token: -10 * draw.random(),
    "positive": lambda draw, token: 40 + draw.random(),
    "zero": lambda draw, token: 0.0,
    "by_length": lambda draw, token: -3.3 - 0.1 * len(token),
}


def drawn(scores, seed):
    """A tokenizer.json with random tokens, and rows for it."""
    draw = random.Random(f"{scores}{seed}")
    words = [*"ab.▁é", *("".join(draw.choices([*LETTERS, "z"], k=draw.randrange(2, 6))) for _ in range(150)), "zß"]
    spelled = [f"<0x{byte:02X}>" for byte in [[], range(256), "zß<unk>".encode()][seed % 3]]
    tokens = dict.fromkeys(["<unk>", "<pad>", *spelled, *(word.replace(" ", "▁") for word in words)])
    vocab = [[token, SCORES[scores](draw, token)] for token in tokens]
    metaspace = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always", "split": seed % 2 == 0}
    data = {
        "added_tokens": [],
        "pre_tokenizer": metaspace,
        "decoder": metaspace,
        "model": {"type": "Unigram", "unk_id": 0, "vocab": vocab, "byte_fallback": bool(spelled)},
    }
    pools = [LETTERS, [*LETTERS, *STRANGERS], STRANGERS, words, "a"]
    return data, [*words, *("".join(draw.choices(pool, k=size)) for size in [*range(25), 200] for pool in pools)]


def opened(data, path):
    """Both from one file."""
    (path / "tokenizer.json").write_text(json.dumps(data))
    tok = tp.from_pretrained(path / "tokenizer.json", parse_special_tokens=True, pad_token=data["model"]["vocab"][1][0])
    return tok, tokenizers.Tokenizer.from_file(str(path / "tokenizer.json"))


@pytest.mark.parametrize("seed", full_except(range(12), 1, 2))
@pytest.mark.parametrize("scores", SCORES)
def test_drawn_vocabularies(scores, seed, tmp_path):
    data, rows = drawn(scores, seed)
    tok, reference = opened(data, tmp_path)
    tok.parse_special_tokens = False
    rows = [row.replace("<unk>", "") for row in rows]
    reference.add_special_tokens(["<unk>"])
    assert_same(tok, reference, rows)
    written = tok.to_transformers().backend_tokenizer
    assert_rows(rows, [row.ids for row in written.encode_batch(rows)], tok.encode_batch(rows).tolist())


@pytest.mark.parametrize("seed", range(3))
def test_the_unknown_token_in_a_text_is_fused_too(seed, tmp_path):
    data, rows = drawn("drawn", seed)
    data["normalizer"] = {"type": "Replace", "pattern": {"String": "?"}, "content": "<unk>"}
    tok, reference = opened(data, tmp_path)
    reference.add_special_tokens(["<unk>"])
    assert_same(tok, reference, [row.replace("<unk>", "?") for row in rows])


@pytest.mark.full
def test_scripted(tmp_path):
    data, rows = drawn("by_length", 1)
    tok, _ = opened(data, tmp_path)
    scripted = torch.jit.script(tok)
    for batch in [rows, [], [""]]:
        torch.testing.assert_close(scripted(batch, return_offsets=True), tok(batch, return_offsets=True))


@pytest.mark.full
@pytest.mark.parametrize("name", ["albert", "mbart-pruned", "wild-09"])
def test_real_vocabularies(name, data, tmp_path):
    content = json.loads((real_folder(data, name) / "tokenizer.json").read_bytes())
    content |= {"normalizer": None, "pre_tokenizer": {"type": "Metaspace", "replacement": "▁"}}
    tok, reference = opened(content | {"truncation": None, "padding": None}, tmp_path)
    rows = (data / "text/udhr.tsv").read_text(encoding="utf-8").splitlines()[::10]
    assert_same(tok, reference, [*rows, *(unit * size for unit in "a0.-*" for size in range(80))])


def test_a_repeated_token_has_its_last_id(tmp_path):
    data, _ = drawn("drawn", 0)
    data["model"]["vocab"] += [["a", -0.5], ["▁", -0.25]]
    tok, reference = opened(data, tmp_path)
    assert tok.encode("a aa") == reference.encode("a aa").ids == tok.to_transformers().encode("a aa")


def test_special_tokens_and_those_without_a_score_are_not_found(engine):
    vocab = [("<unk>", 0), ("</s>", 0), ("ab", math.nan), *((letter, -5) for letter in "▁ab</s>")]
    tok = tp.UnigramTokenizer(vocab, parse_special_tokens=False)
    assert tok.tokenize("ab</s>") == [*"▁ab</s>"]
    assert tok.to_transformers().tokenize("ab") == [*"▁ab"]


def test_without_an_unknown_token(engine):
    vocab = [(token, -1) for token in ["▁", "a", "aa"]]
    assert tp.UnigramTokenizer(vocab, on_unknown="drop").encode("aaéza") == [0, 2, 1]
    with pytest.raises(ValueError, match="Row 1 has the token 'éz'"):
        tp.UnigramTokenizer(vocab).encode_batch(["a", "aéza"])


def test_scores_whose_sum_could_overflow_are_refused():
    with pytest.raises(ValueError, match="Token 1 has the score -1e"):
        tp.UnigramTokenizer(["<unk>", "a"], [0, -1e308])
    assert tp.UnigramTokenizer(["<unk>", "a"], [0, -1e30]).encode("aaab") == [0, 1, 1, 1, 0]


def test_sums_as_in_sentencepiece(engine, tmp_path):
    """Runs tie in exact arithmetic. The longest rows pass the sum at which that library starts again."""
    draw = random.Random(0)
    rows = ["".join(draw.choice("ab.") * draw.randrange(1, 9) for _ in range(size)) for size in [*range(60), 500, 700]]
    settings = {"vocab_size": 20, "add_dummy_prefix": False, "minloglevel": 2, "num_threads": 1}
    sentencepiece.SentencePieceTrainer.train(sentence_iterator=iter(rows), model_prefix=tmp_path / "m", **settings)
    proto = pytest.importorskip("sentencepiece.sentencepiece_model_pb2").ModelProto()
    proto.ParseFromString((tmp_path / "m.model").read_bytes())
    for piece in proto.pieces:
        piece.score *= 100
    reference = sentencepiece.SentencePieceProcessor(model_proto=proto.SerializeToString())
    tok = tp.UnigramTokenizer([(piece.piece, piece.score) for piece in proto.pieces])
    model = Unigram([piece.score if piece.type == piece.NORMAL else None for piece in proto.pieces], False, True)
    rows, engine = [*rows, "aazéb"], choose_engine()
    encode = engine.compile_pipeline(Pipeline([], model.stage(tok.row_encoder.spec.vocabulary)))
    assert_rows(rows, encode(engine.pack(rows, torch.device("cpu"))).tolist(), reference.encode(rows))


def test_rounding_settles_ties_as_in_the_whole_piece(tmp_path):
    """The kernel cuts "x-aaa" before the a's. Which of a + aa and aa + a wins depends on the sum up to there."""
    draw = random.Random(0)
    scores = {token: -9 * draw.random() - 1 for token in [*"▁-bcdefgh"]} | {"a": -3.3, "aa": -4.7}
    vocab = [["<unk>", 0.0], ["<pad>", 0.0], *map(list, scores.items())]
    data = drawn("zero", 0)[0]
    data["model"] = {"type": "Unigram", "unk_id": 0, "vocab": vocab}
    (tmp_path / "tokenizer.json").write_text(json.dumps(data))
    tok = tp.from_pretrained(tmp_path / "tokenizer.json", pad_token="<pad>")
    rows = ["".join(draw.choices("bcdefgh", k=draw.randrange(9))) + "-aaa" * draw.randint(1, 3) for _ in range(300)]
    rows += ["aaa-b", "b-aaa" * 20_000]
    expected = [row.ids for row in tokenizers.Tokenizer.from_file(str(tmp_path / "tokenizer.json")).encode_batch(rows)]
    assert len({tuple(ids[-2:]) for ids in expected[:300]}) == 2
    assert_rows(rows, tok.encode_batch(rows).tolist(), expected)
