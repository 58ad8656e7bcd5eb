"""The kernel for offsets equals the definition, and leaves to it only the rows that need it."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

import tokenpipe as tp
from tokenpipe.stages.pipeline import Pipeline
from tokenpipe.tables.letters import BYTE_TOKENS

PIECES = ["<pad>", "<unk>", "▁", "a", "u", "é", "aa", "▁a", "xa", "xx", "a{"]
SPLIT = {"pre_tokenizer": {"type": "Metaspace"}}
TOKS = {
    "unigram": tp.UnigramTokenizer(PIECES, [-1.0] * len(PIECES), **SPLIT),
    "parsing": tp.UnigramTokenizer(
        PIECES, [-1.0] * len(PIECES), normalizer={"type": "Lowercase"}, parse_special_tokens=True
    ),
    "bytes": tp.UnigramTokenizer([*PIECES, *BYTE_TOKENS], [-1.0] * (len(PIECES) + 256), byte_fallback=True, **SPLIT),
    "bpe": tp.BPETokenizer(PIECES, ["a a", "▁ a"], fuse_unk=True, **SPLIT),
    "dropping": tp.BPETokenizer(PIECES, ["a a", "▁ a"], on_unknown="drop", **SPLIT),
    "dropping bytes": tp.BPETokenizer([*PIECES, "Ġ"], ["a a"], on_unknown="drop"),
}
ROWS = st.lists(st.lists(st.sampled_from([*"aux{}é日 ", "<UNK>", "<0x41>"]), max_size=9).map("".join), max_size=6)


def lists(batch):
    return {name: tensor.tolist() for name, tensor in batch.items()}


@pytest.mark.parametrize("name", TOKS)
@given(rows=ROWS)
def test_offsets_around_unknown_text(name, rows):
    with tp.engine("torch"):
        expected = lists(TOKS[name](rows, return_offsets=True))
    assert lists(TOKS[name](rows, return_offsets=True)) == expected


@pytest.mark.parametrize(
    ("name", "slow_bytes"), [("unigram", []), ("bytes", []), ("bpe", []), ("dropping", []), ("dropping bytes", [6])]
)
def test_one_row_sends_no_other_to_the_definition(name, slow_bytes, monkeypatch):
    tok, seen, forward = TOKS[name], [], Pipeline.forward
    tok(["a"], return_offsets=True)
    monkeypatch.setattr(Pipeline, "forward", lambda *given: seen.append(len(given[1].values)) or forward(*given))
    batch = tok(["a", "}a日a", "a" * 4000], return_offsets=True)
    assert seen == slow_bytes
    assert batch["offset_mapping"][2].max() == 4000


def test_an_unknown_token_is_refused_with_its_own_row():
    with pytest.raises(ValueError, match="Row 2 has"):
        tp.BPETokenizer(PIECES, ["a a"], on_unknown="error", **SPLIT)(["a", "a", "a}"], return_offsets=True)
