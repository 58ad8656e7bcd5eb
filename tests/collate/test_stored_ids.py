"""Rows that were tokenized before, and prompts with their completions."""

import datasets
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from real_files import real_folder
from reference import BERTS, GPT2

import tokenpipe as tp

TEXTS = ["The cat sat on the mat.", "A dog", "It rains today"]
assert_same = torch.testing.assert_close


@pytest.fixture(scope="module", params=["gpt2", "llama2"])
def both(request):
    source = GPT2 if request.param == "gpt2" else real_folder(request.getfixturevalue("data"), "llama2")
    tok = tp.from_pretrained(source)
    return tp.CausalLM(tok), tok.to_transformers().backend_tokenizer


PIECES = st.lists(st.sampled_from(["Answer", ":", " ", "\n", "yes", "un", "able", "é", "日本", "1", "23"]), max_size=5)


@given(st.lists(st.tuples(PIECES.map("".join), PIECES.map("".join)), min_size=1, max_size=3))
def test_a_pair_has_the_ids_of_its_joined_text_and_a_token_that_spans_the_join_is_learnt(both, pairs):
    collator, reference = both
    batch, eos = collator(pairs), collator.tokenizer.eos_id
    for (prompt, completion), ids, labels, mask in zip(
        pairs, batch["input_ids"], batch["labels"], batch["attention_mask"], strict=True
    ):
        joined = reference.encode(prompt + completion)
        tokens = zip(joined.ids, joined.offsets, joined.special_tokens_mask, strict=True)
        learnt = [id_ if not added and (end > len(prompt) or not prompt) else -100 for id_, (_, end), added in tokens]
        assert (ids[mask].tolist(), labels[mask].tolist()) == ([*joined.ids, eos], [*learnt, eos])


def test_preference_scripts_and_arrow_join_pairs_too(both):
    collator, pairs = both[0], [("Answer: ", "yes"), ("Answer: ", "no, never")]
    row = {"prompt": "Answer: ", "chosen": "yes", "rejected": "no, never"}
    assert_same(tp.Preference(collator.tokenizer)([row]), collator(pairs))
    table = datasets.Dataset.from_list([{"prompt": first, "completion": second} for first, second in pairs])
    assert_same(collator(table.data.table), collator(pairs))
    if collator.tokenizer.vocab_size > 50_000:
        assert_same(torch.jit.script(collator)(*map(list, zip(*pairs, strict=True))), collator(pairs))


OBJECTIVES = [tp.CausalLM, tp.EdgePairs, tp.Collate, lambda tok: tp.MaskedLM(tok, mask_share=0).eval()]


@pytest.mark.parametrize("side", ["right", "left"])
@pytest.mark.parametrize("name", [GPT2, BERTS[0]])
def test_stored_rows_give_the_batch_of_their_texts(name, side):
    tok = tp.from_pretrained(name, padding_side=side)
    table = datasets.Dataset.from_dict({"text": TEXTS}).map(tok, batched=True, remove_columns="text")
    forms = [
        list(table),
        table,
        table.with_format("torch")[:],
        tok.encode_batch(TEXTS),
        tok.encode_batch(TEXTS).tolist(),
    ]
    forms += [tok(TEXTS)["input_ids"], list(table.select_columns("input_ids"))] * (name != GPT2)
    for objective in OBJECTIVES:
        for rows in forms:
            assert_same(objective(tok)(rows), objective(tok)(TEXTS))
    assert_same(tp.CausalLM(tok, field="input_ids")(list(table)), tp.CausalLM(tok)(TEXTS))
    if side == "right":
        assert_same(tp.CausalLM(tok)(tok(TEXTS)["input_ids"]), tp.CausalLM(tok)(TEXTS))


def test_stored_pairs_keep_their_types():
    tok, theirs = tp.from_pretrained(BERTS[0]), transformers.AutoTokenizer.from_pretrained(BERTS[0])
    stored, pairs = theirs(TEXTS, TEXTS[::-1], padding=True), list(zip(TEXTS, TEXTS[::-1], strict=True))
    assert_same(
        tp.Classification(tok, 2)({**stored, "label": [0, 1, 0]}), tp.Classification(tok, 2)(pairs, None, [0, 1, 0])
    )
    assert_same(tp.Collate(tok)(tok.encode_batch(TEXTS), tok.encode_batch(TEXTS[::-1])), tp.Collate(tok)(pairs))
    assert_same(tp.Seq2Seq(tok)(tok.encode_batch(TEXTS), tok.encode_batch(TEXTS[::-1])), tp.Seq2Seq(tok)(pairs))


@pytest.mark.parametrize("mask", ["completion_mask", "assistant_masks"])
def test_the_masks_of_trl_say_what_is_learnt(mask):
    tok = tp.WordTokenizer.fit(["a b c"])
    rows = [
        {"text": "a", "input_ids": [3, 4, 5, 0], "attention_mask": [1, 1, 1, 0], mask: [0, 0, 1, 1]},
        {"text": "b", "input_ids": [0, 0, 4, 3], "attention_mask": [0, 0, 1, 1], mask: [0, 0, 0, 1]},
    ]
    batch = tp.CausalLM(tok)(rows)
    assert batch["input_ids"].tolist() == [[3, 4, 5], [4, 3, 0]]
    assert batch["labels"].tolist() == [[-100, -100, 5], [-100, 3, -100]]
    with pytest.raises(ValueError, match=f"Row 0 has no field '{mask}'"):
        tp.CausalLM(tok)([{"input_ids": [3, 4]}, rows[0]])


def test_token_files_of_another_tokenizer_and_their_windows_are_refused(tmp_path):
    (tmp_path / "a.txt").write_text("\n".join(TEXTS))
    tok, other = tp.WordTokenizer.fit(TEXTS, specials=["<mask>"]), tp.CharTokenizer.fit(TEXTS)
    documents = list(tp.encode_files(tok, tmp_path / "a.txt", tmp_path / "tokens"))
    tok.parse_special_tokens, tok.max_length = True, 50
    assert_same(tp.CausalLM(tok)(documents), tp.CausalLM(tok)(TEXTS))
    for objective in OBJECTIVES:
        with pytest.raises(ValueError, match="another tokenizer"):
            objective(other)(["a", *documents])
    windows = list(tp.TokenDataset(tmp_path / "tokens", length=3))
    for objective in [tp.CausalLM, tp.EdgePairs]:
        with pytest.raises(ValueError, match="false end of text"):
            objective(tok)(windows)
    assert tp.MaskedLM(tok)(windows)["input_ids"].shape == (len(windows), 3)
    with pytest.raises(ValueError, match="another tokenizer"):
        tp.CausalLM(other)([{"input_ids": row, "labels": row} for row in documents])
    assert tp.CausalLM(tok)([{"input_ids": row, "labels": row} for row in windows])["labels"].size(1) == 3


@pytest.mark.parametrize("side", ["right", "left"])
def test_padding_without_a_mask_is_not_learnt_in_any_container(side):
    tok = tp.from_pretrained(BERTS[0], padding_side=side)
    ids = tok(TEXTS)["input_ids"]
    wider = tok(TEXTS[:1], padding="max_length", max_length=10)["input_ids"].tolist()
    for objective in OBJECTIVES:
        for rows in [list(ids), ids.tolist(), wider + ids[1:].tolist()]:
            assert_same(objective(tok)(rows), objective(tok)(TEXTS))
        assert_same(objective(tok)([ids[1]]), objective(tok)(TEXTS[1:2]))
    for objective in [tp.Collate, tp.Seq2Seq, tp.CausalLM]:
        assert_same(objective(tok)(ids, ids.flip(0)), objective(tok)(TEXTS, TEXTS[::-1]))


@pytest.mark.parametrize("rows", [[[3, 4, 0], [0, 5]], [[0, 3, 4], [5, 0, 0]], [[3, 4, 0]]], ids=str)
def test_a_token_that_is_only_for_padding_is_never_learnt(rows):
    tok = tp.WordTokenizer.fit(["a b c"], mask_token="<MASK>")
    rows = [[tok.vocab["abc"[each - 3]] if each else tok.pad_id for each in row] for row in rows]
    for collator in [tp.CausalLM(tok), tp.MaskedLM(tok).eval(), tp.EdgePairs(tok)]:
        assert_same(collator(rows), collator(["a b", "c"][: len(rows)]))


def test_a_pad_token_with_another_use_is_padding_in_rows_of_one_length_or_where_it_repeats():
    collate = tp.Collate(tp.WordTokenizer.fit(["a b c"], pad_token="<|endoftext|>"))
    for rows, lengths in [
        ([[3, 4, 0], [0, 5]], [3, 2]),
        ([[3, 4, 0], [0, 4, 5]], [2, 3]),
        ([[3, 4, 0, 0], [0, 5]], [2, 2]),
        ([[0, 0, 3, 4], [5, 0]], [2, 2]),
    ]:
        assert collate(rows)["attention_mask"].sum(1).tolist() == lengths
    gpt2 = tp.from_pretrained(GPT2)
    assert_same(tp.CausalLM(gpt2)(list(gpt2(TEXTS)["input_ids"])), tp.CausalLM(gpt2)(TEXTS))


def test_stored_targets_lose_the_padding_of_labels():
    tok = tp.from_pretrained("google-t5/t5-small")
    stored, targets = tok(TEXTS), tok(TEXTS[::-1])
    collator, wanted = tp.Seq2Seq(tok, field=("input_ids", "labels")), tp.Seq2Seq(tok)(TEXTS, TEXTS[::-1])
    for labels in [targets["input_ids"], wanted["labels"]]:
        assert_same(collator(stored | {"labels": labels}), wanted)
    with pytest.raises(ValueError, match="the id -100"):
        collator([{"input_ids": [5, 1], "labels": [-100, 5, 1]}])


def test_a_collator_that_would_ignore_a_completion_mask_refuses_it():
    tok, mask = tp.WordTokenizer.fit(["a b c"]), {"completion_mask": [0, 1]}
    for collator, row in [(tp.EdgePairs(tok), {"input_ids": [3, 4]}), (tp.CausalLM(tok, field="ids"), {"ids": [3, 4]})]:
        with pytest.raises(ValueError, match="would learn all their tokens"):
            collator([row | mask])
    kept = tp.EdgePairs(tok, keep={"completion_mask": "token"})([{"input_ids": [3, 4]} | mask])
    assert kept["completion_mask"].tolist() == [[0, 0, 1]]


def test_a_stored_row_is_never_cut_through_its_special_tokens():
    tok = tp.from_pretrained(BERTS[0], return_token_type_ids=True)
    collator = tp.Collate(tok, max_length=6)
    assert_same(collator(tok(TEXTS)), collator(TEXTS))
    with pytest.raises(ValueError, match="Row 1 is a stored pair"):
        collator(tok(["a", "a b"], ["a", "a b"]))
