"""Decoding a model's output: one id at a time, and with what is not text left out."""

import json
import os
import random

import families
import numpy as np
import pytest
import random_pipelines
import sentencepiece_models
import torch
from real_files import real_folder
from tiers import full_except

import tokenpipe as tp
from tokenpipe.stages.decoders import transducer

EXAMPLES = int(os.environ.get("EXAMPLES", 40))
TEXTS = ["Hello wörld,\n\n it 's 日本語 😀🦩 ሰላም do not .", "  the cat  sat", "ACGTTGCA", ""]
BYTES = [f"<0x{byte:02X}>" for byte in b"\n a\xc3\xa9\xe6\x97\xa5\xed\xa0\xf0\x9f\x98\x80\xff"]
PIECES = ["<pad>", "</s>", *"a b ab ##a ## ▁ ▁a ▁▁ a</w> </w> </ w> | . 's n't Ġ Ġa Ã © æ Ĺ ¥ é 1 cat t h x `".split()]  # noqa: SIM905
PIECES += [" ", "  ", "\n", "<0x", "61>", *BYTES]
LLAMA = [{"type": "Replace", "pattern": {"String": "▁"}, "content": " "}, {"type": "ByteFallback"}, {"type": "Fuse"}]


def with_decoders(*decoders):
    return tp.WordTokenizer(PIECES, decoder=list(decoders))


def pieces_of(tok, ids, **options):
    stream = tok.decode_stream(**options)
    return [*map(stream.step, ids), stream.finish()]


def assert_streams(tok, draw, rows=(), count=EXAMPLES):
    """On these rows, and on rows of their ids, special ids and any ids."""
    known = list(tok.get_vocab().values())
    special = list(tok.row_encoder.spec.vocabulary.special_ids.values())[:5]
    pools = [pool for pool in [known, known[:300], special, *rows] if pool]
    drawn = [[draw.choice(draw.choice(pools)) for _ in range(draw.randint(0, 14))] for _ in range(count)]
    for skips in [False, True]:
        for ids, text in zip([*rows, *drawn], tok.decode_batch([*rows, *drawn], None, skips), strict=True):
            assert "".join(pieces_of(tok, ids, skip_special_tokens=skips)) == text, ids
            if text:
                stops = [text[(at := draw.randrange(len(text))) : at + draw.randint(1, 4)] for _ in range(2)]
                stops = [stop + draw.choice(["", "", "q"]) for stop in stops]
                stream = tok.decode_stream(skips, stops)
                shown = ""
                for count_so_far, token_id in enumerate(ids, 1):
                    shown += stream.step(token_id)
                    if stream.stopped:
                        text = tok.decode(ids[:count_so_far], skips)
                        break
                starts = [text.find(stop) for stop in stops if stop in text]
                assert shown + stream.finish() == text[: min(starts, default=None)], (ids, stops)
                assert stream.stopped == bool(starts)


@pytest.mark.parametrize("case", families.CASES, ids=lambda case: case.name)
def test_a_stream_equals_decode_in_each_family(case):
    assert_streams(case.tok, random.Random(0))


@pytest.mark.parametrize("seed", full_except(range(8), 0))
def test_a_stream_equals_decode_for_random_decoders(seed):
    draw = random.Random(seed)
    others = [{"type": "Fuse"}, {"type": "Strip", "content": " ", "start": 1, "stop": 2}]
    for _ in range(EXAMPLES // 2):
        decoders = [draw.choice([*others, *[random_pipelines.decoder(draw)] * 5]) for _ in range(draw.randint(1, 4))]
        print(json.dumps(decoders))
        assert_streams(with_decoders(*decoders), draw, count=15)


REAL = ["llama2", "llama3", "gemma3", "clip", "gpt1", "albert", "esm2", "sp-llama2", "sp-stories"]


@pytest.mark.parametrize("name", full_except(REAL, "llama2"))
def test_a_stream_equals_decode_for_real_tokenizers(data, name):
    tok = tp.from_pretrained(real_folder(data, name))
    rows = [tok.encode(text) for text in TEXTS]
    assert_streams(tok, random.Random(0), rows)
    pieces = pieces_of(tok, rows[0])
    assert "\ufffd" not in "".join(pieces)
    assert len(pieces[-1]) <= 1


@pytest.mark.full
def test_a_stream_follows_sentencepieces_bytes_and_denormalizer(tmp_path):
    (tmp_path / "rules.tsv").write_text("61 74\t58\n61\t59 59\n")
    model = sentencepiece_models.trained(
        "bpe", byte_fallback=True, denormalization_rule_tsv=str(tmp_path / "rules.tsv")
    )
    (tmp_path / "tokenizer.model").write_bytes(model)
    tok = tp.from_pretrained(tmp_path / "tokenizer.model")
    assert_streams(tok, random.Random(0), [tok.encode(text) for text in TEXTS])
    assert "".join(pieces_of(tok, tok.encode("cat a on"))[:-1]) == "cX YY on"


@pytest.mark.parametrize(
    ("decoders", "tokens", "pieces"),
    [
        ([{"type": "ByteLevel"}], ["a", "æ", "Ĺ", "¥", "æ"], ["a", "", "", "日", "", "\ufffd"]),
        ([{"type": "BPEDecoder", "suffix": "</w>"}], ["a</w>", "b", "a</w>"], ["a", " b", "a", ""]),
        (LLAMA, ["▁a", "<0xC3>", "<0xA9>", "b"], [" a", "", "", "éb", ""]),
        (
            [{"type": "Fuse"}, {"type": "Replace", "pattern": {"Regex": " +"}, "content": "_"}],
            ["a", " ", "  ", "b"],
            ["a", "", "", "_b", ""],
        ),
    ],
)
def test_only_what_may_change_is_held_back(decoders, tokens, pieces):
    tok = with_decoders(*decoders)
    assert pieces_of(tok, tok.vocab(tokens)) == pieces


def test_stop_strings():
    tok = with_decoders(*LLAMA)
    a, b, dot, newline = tok.vocab(["a", "b", ".", "<0x0A>"])
    assert pieces_of(tok, [b, a, dot, a, b, dot], stop="ab") == ["b", "", "a.", "", "", "", ""]
    assert pieces_of(tok, [b, a], stop="ab") == ["b", "", "a"]
    assert pieces_of(tok, [a, b, dot], stop=["b", "ab."]) == ["", "", "", ""]
    stream = tok.decode_stream(stop="\n")
    assert (stream.step(a), stream.step(newline), stream.stopped) == ("a", "", True)
    for stop in ["", [1], 3]:
        with pytest.raises((TypeError, ValueError), match="stop"):
            tok.decode_stream(stop=stop)


def test_the_ids_of_a_step():
    tok = with_decoders(*LLAMA)
    stream = tok.decode_stream()
    assert [stream.step(kind(2)) for kind in [int, np.int32, torch.tensor]] == ["a"] * 3
    for wrong in [-100, len(tok), 1 << 70, 2.0, [2]]:
        with pytest.raises((TypeError, ValueError), match="id"):
            stream.step(wrong)
    assert (stream.step(3), stream.finish(), stream.finish()) == ("b", "", "")
    with pytest.raises(ValueError, match="finished"):
        stream.step(2)


def test_streams_side_by_side_with_long_runs_and_few_transitions_kept(monkeypatch):
    monkeypatch.setattr(transducer, "MOST_TRANSITIONS", 7)
    tok = with_decoders(*LLAMA)
    rows = [tok.vocab(["a", *["<0xC3>", "<0xA9>"] * 9, end, "b"] * 2) for end in ["b", "<0xFF>"]]
    streams = [tok.decode_stream() for _ in rows]
    steps = [[stream.step(each) for stream, each in zip(streams, ids, strict=True)] for ids in zip(*rows, strict=True)]
    assert list(map("".join, zip(*steps, strict=True))) == tok.decode_batch(rows)


@pytest.mark.parametrize("prepare", [lambda tok: tok, torch.jit.script], ids=["eager", "scripted"])
def test_decoding_outputs_and_labels(prepare):
    tok = prepare(tp.WordTokenizer(["<pad>", "</s>", "a", "b", None, "c"]))
    assert tok.decode(2) == tok.decode(torch.tensor(2)) == "a"
    assert tok.decode([-100, 2, 4, 6, 99, 5], skip_invalid_ids=True) == "a c"
    rows = torch.tensor([[2, 1, 3, -100], [1, 2, 2, 1], [3, 0, 2, 5]])
    assert tok.decode_batch(rows, stop_at_eos=True) == ["a", "", "b <pad> a c"]
    with pytest.raises((ValueError, torch.jit.Error), match="skip_invalid_ids"):
        tok.decode(99)


def test_the_end_of_a_row_without_eos():
    assert tp.WordTokenizer(["<EDGE>", "a"]).decode([0, 1, 0, 1], True, stop_at_eos=True) == "a"
    assert tp.WordTokenizer(["[SEP]", "a"]).decode(np.int64(1), stop_at_eos=True) == "a"
    with pytest.raises(ValueError, match="eos_token"):
        tp.WordTokenizer(["a"]).decode(0, stop_at_eos=True)
