"""Packed rows, and the masks that keep their documents apart."""

from itertools import islice

import pytest
import torch
import torch.nn.functional as F
import transformers
from hypothesis import given
from hypothesis import strategies as st
from models import LINES, WORDS, language_model
from reference import GPT2
from torch import nn
from torch.nn.attention.flex_attention import flex_attention

import tokenpipe as tp

PACKS = ["concat", "best_fit"]
NUMBERS = tp.WordTokenizer.fit(map(str, range(2000)))
BATCHES = {
    "right": lambda: WORDS([*LINES, ""]),
    "left": lambda: WORDS([*LINES, ""], padding_side="left"),
    "packed": lambda: tp.EdgePairs(WORDS, pack="best_fit", max_length=8)(LINES),
}


def pieces(batch):
    """The row and the slice of each document."""
    found = []
    for row, real in enumerate(batch["attention_mask"].tolist()):
        for at in (at for at, is_real in enumerate(real) if is_real):
            opens = at == real.index(True) or ("position_ids" in batch and batch["position_ids"][row, at] == 0)
            found.append((row, slice(at if opens else found.pop()[1].start, at + 1)))
    return found


@pytest.mark.parametrize("pack", PACKS)
@given(st.lists(st.integers(0, 30), max_size=30), st.integers(1, 12))
def test_every_token_keeps_its_own_target(pack, sizes, length):
    fresh = iter(range(3, 2000))
    documents = [[next(fresh) for _ in range(size)] for size in sizes]
    batch = tp.EdgePairs(NUMBERS, pack=pack, max_length=length)(documents)
    real, edge = batch["attention_mask"], NUMBERS.edge_id
    expected = [pair for ids in documents for pair in zip([edge, *ids], [*ids, edge], strict=True)]
    packed = list(zip(batch["input_ids"][real].tolist(), batch["targets"][real].tolist(), strict=True))
    assert sorted(packed) == sorted(expected)
    assert real.size(1) == length
    assert (batch["targets"][~real] == -100).all()
    for piece in pieces(batch):
        assert batch["position_ids"][piece].tolist() == list(range(piece[1].stop - piece[1].start))
        assert torch.equal(batch["input_ids"][piece][1:], batch["targets"][piece][:-1])
        assert edge not in batch["input_ids"][piece][1:]
    if pack == "concat":
        assert packed == expected
        assert real[:-1].all()
    else:
        rooms = []
        for size in sorted((min(length, n + 1 - at) for n in sizes for at in range(0, n + 1, length)), reverse=True):
            if not any(room >= size for room in rooms):
                rooms.append(length)
            rooms[rooms.index(min(room for room in rooms if room >= size))] -= size
        assert sorted((~real).sum(1).tolist()) == sorted(rooms)


def test_no_label_crosses_a_boundary_and_a_token_is_dropped_only_if_asked():
    rows = [[3, 4, 5, 6], [7]]
    batch = tp.CausalLM(NUMBERS, pack="concat", max_length=3, return_attention_mask=True)(rows)
    assert batch["input_ids"].tolist() == [[3, 4, 5], [6, 1, 7], [1, 0, 0]]
    assert batch["labels"].tolist() == [[-100, 4, 5], [-100, 1, -100], [-100, -100, -100]]
    cut = tp.CausalLM(NUMBERS, pack="best_fit", max_length=3, truncation="right", return_attention_mask=True)(rows)
    assert cut["input_ids"].tolist() == [[3, 4, 5], [7, 1, 0]]
    with pytest.raises(ValueError, match="needs a max_length"):
        tp.CausalLM(NUMBERS, pack="concat")


def test_best_fit_fills_the_rows_of_wikitext(data):
    paragraphs = [line for line in tp.read_texts(data / "text/wikitext2.valid.txt") if line.strip()]
    collator = tp.CausalLM(tp.from_pretrained(GPT2), pack="best_fit", max_length=2048, return_attention_mask=True)
    assert collator(paragraphs)["attention_mask"][:-1].float().mean() > 0.99
    streamed = torch.cat([batch["attention_mask"] for batch in tp.TextStream(paragraphs * 5, collator, 8)])
    assert streamed[:-1].float().mean() > 0.99


@pytest.mark.parametrize("pack", PACKS)
@pytest.mark.parametrize("attention", ["eager", "sdpa"])
@pytest.mark.parametrize("kind", ["gpt2", "llama"])
def test_each_packed_document_has_the_logits_that_it_has_alone(kind, attention, pack):
    model = language_model(kind, WORDS.vocab_size, attention)
    batch = tp.CausalLM(WORDS, pack=pack, max_length=8, return_attention_mask=True)(LINES)
    bare = tp.CausalLM(WORDS, pack=pack, max_length=8, return_attention_mask=False)(LINES)
    ready = tp.CausalLM(WORDS, pack=pack, max_length=8, return_attention_mask="additive")(LINES)
    mask = tp.masks.additive(batch, causal=True, dtype=model.dtype)
    alone = torch.cat([model(batch["input_ids"][piece][None]).logits[0] for piece in pieces(batch)])
    for output in [model(**ready), model(**batch | {"attention_mask": mask}), model(**bare, use_cache=False)]:
        torch.testing.assert_close(output.logits[batch["attention_mask"]], alone, atol=1e-4, rtol=1e-4)
        assert output.loss.isfinite()
    assert not torch.allclose(model(**batch).logits[batch["attention_mask"]], alone, atol=0.01)


@pytest.mark.parametrize("objective", [tp.CausalLM, tp.MaskedLM, tp.Chat])
def test_packing_is_refused_unless_something_is_said_about_the_mask(objective):
    tok = tp.WordTokenizer.fit(LINES, specials=["<mask>"], chat_template="{{ messages }}")
    with pytest.raises(ValueError, match=r'model=model.*return_attention_mask="additive"'):
        objective(tok, pack="concat", max_length=8)
    for form in [True, False, "additive"]:
        objective(tok, pack="concat", max_length=8, return_attention_mask=form)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"return_attention_mask": "additive"}, ValueError, "needs pack="),
        ({"return_attention_mask": False}, ValueError, "needs pack="),
        ({"pack": "concat", "return_attention_mask": "sdpa"}, ValueError, 'True, False or "additive"'),
        ({"pack": "concat", "return_attention_mask": True, "mask_dtype": torch.half}, ValueError, "mask_dtype= needs"),
        ({"pack": "concat", "return_attention_mask": "additive", "mask_dtype": torch.bool}, TypeError, "floating"),
    ],
)
def test_bad_mask_options(options, error, message):
    with pytest.raises(error, match=message):
        tp.CausalLM(WORDS, max_length=8, **options)


@pytest.mark.parametrize("pack", PACKS)
def test_a_stream_gives_the_mask_that_was_asked_for(pack):
    def batches(**options):
        return list(tp.TextStream(LINES, tp.CausalLM(WORDS, pack=pack, max_length=8, **options), 3))

    plain = batches(return_attention_mask=True)
    additive = [batch | {"attention_mask": tp.masks.additive(batch, True, torch.bfloat16)} for batch in plain]
    torch.testing.assert_close(batches(return_attention_mask="additive", mask_dtype=torch.bfloat16), additive)
    assert list(batches(return_attention_mask=False)[0]) == ["input_ids", "labels", "position_ids"]


@pytest.mark.full
def test_trainer_gets_the_loss_of_the_unpacked_documents(tmp_path):
    def losses(**options):
        arguments = transformers.TrainingArguments(
            tmp_path, max_steps=1, report_to=[], save_strategy="no", use_cpu=True, remove_unused_columns=False
        )
        collator = tp.CausalLM(WORDS, max_length=16, **options)
        trainer = transformers.Trainer(language_model("llama", WORDS.vocab_size), arguments, collator, LINES)
        return trainer.evaluate(LINES)["eval_loss"], trainer.train().training_loss

    assert losses(pack="best_fit", return_attention_mask="additive") == pytest.approx(losses(), rel=1e-4)
    assert losses(pack="best_fit", return_attention_mask=True) != pytest.approx(losses(), rel=1e-2)


@pytest.mark.filterwarnings("ignore:flex_attention called without")
@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("kind", BATCHES)
@torch.no_grad()
def test_every_mask_gives_each_document_what_it_gets_alone(kind, causal):
    batch = BATCHES[kind]()
    torch.manual_seed(0)
    states = torch.randn(*batch["input_ids"].shape, 16)
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(16, 2, 16, batch_first=True), 2).eval()

    def attend(states, function=F.scaled_dot_product_attention, **options):
        return function(*[states[:, None]] * 3, **options)[:, 0]

    def encode_alone(states):
        return encoder(states, nn.Transformer.generate_square_subsequent_mask(states.size(1)) if causal else None)

    def check(together, alone):
        assert together.isfinite().all()
        for piece in pieces(batch):
            torch.testing.assert_close(together[piece], alone(states[piece][None])[0])

    for options in [
        {"attn_mask": tp.masks.sdpa(batch, causal=causal)},
        {"attn_mask": tp.masks.additive(batch, causal=causal)},
        {"function": flex_attention, "block_mask": tp.masks.flex(batch, causal=causal)},
    ]:
        check(attend(states, **options), lambda states: attend(states, is_causal=causal))
    check(encoder(states, tp.masks.transformer(batch, heads=2, causal=causal)), encode_alone)
    if not causal and kind != "packed":
        check(encoder(states, src_key_padding_mask=tp.masks.key_padding(batch)), encode_alone)


@pytest.mark.parametrize("kind", BATCHES)
def test_varlen(kind):
    batch = BATCHES[kind]()
    bounds, longest = torch.jit.script(tp.masks.varlen)(batch)
    sizes = [piece.stop - piece.start for _, piece in pieces(batch)]
    assert (bounds.dtype, bounds[0], longest) == (torch.int32, 0, max(sizes))
    assert [size for size in bounds.diff().tolist() if size] == sizes


def test_key_padding_refuses_packed_rows():
    with pytest.raises(ValueError, match="packed documents"):
        tp.masks.key_padding(BATCHES["packed"]())


def test_a_mask_is_not_made_from_a_bare_tensor_or_from_another_mask():
    batch = WORDS(LINES)
    with pytest.raises(TypeError, match="whole batch"):
        tp.masks.sdpa(batch["attention_mask"])
    with pytest.raises(ValueError, match="rows x length"):
        tp.masks.sdpa(batch | {"attention_mask": tp.masks.additive(batch)})


def test_varlen_without_a_mask_counts_the_padding_of_a_row_once():
    batch = tp.CausalLM(NUMBERS, pack="best_fit", max_length=9, return_attention_mask=False)([[3] * 6, [4, 4], [5]])
    assert batch["position_ids"].tolist() == [[0, 1, 2, 3, 4, 5, 6, 0, 1], [0, 1, 2, 0, 0, 0, 0, 0, 0]]
    bounds, longest = tp.masks.varlen(batch)
    assert (bounds.tolist(), longest) == ([0, 7, 9, 12, 18], 7)


def test_a_square_mask_that_cannot_be_allocated_is_explained():
    with pytest.raises(ValueError, match=r"square mask .* cannot be allocated"):
        tp.CausalLM(WORDS, pack="concat", max_length=1 << 22, return_attention_mask="additive")(LINES)


@pytest.mark.parametrize("pack", PACKS)
@given(st.lists(st.tuples(st.integers(1, 6), st.integers(0, 5)), min_size=1, max_size=20))
def test_a_prompt_is_never_parted_from_its_answer(pack, sizes):
    fresh = iter(range(3, 2000))
    pairs = [tuple([next(fresh) for _ in range(size)] for size in pair) for pair in sizes]
    collator = tp.CausalLM(NUMBERS, pack=pack, max_length=12, return_attention_mask=True)
    expected = [([*prompt, *answer, 1], [*[-100] * len(prompt), *answer, 1]) for prompt, answer in pairs]
    own = [{"input_ids": ids, "labels": labels} for ids, labels in expected]
    for batches in [[collator(pairs)], [collator(own)], list(tp.TextStream(pairs, collator, 2))]:
        found = [
            (each["input_ids"][at].tolist(), each["labels"][at].tolist()) for each in batches for at in pieces(each)
        ]
        assert (found if pack == "concat" else sorted(found)) == expected


@pytest.mark.parametrize("pack", PACKS)
def test_a_pair_that_is_longer_than_a_row_is_refused_or_cut_but_plain_ids_are_split(pack):
    options = {"pack": pack, "max_length": 4, "return_attention_mask": True}
    rows = [([3], [4]), ([3, 4], [5, 6, 7])]
    with pytest.raises(ValueError, match=r"Row 1 has 6 tokens.*truncation="):
        tp.CausalLM(NUMBERS, **options)(rows)
    assert [-100, -100, 5, 6] in tp.CausalLM(NUMBERS, truncation="right", **options)(rows)["labels"].tolist()
    plain = {"input_ids": [3, 4, 5, 6, 7], "labels": [3, 4, 5, 6, 7]}
    assert tp.CausalLM(NUMBERS, **options)([plain])["input_ids"].tolist() == [[3, 4, 5, 6], [7, 0, 0, 0]]


@pytest.mark.parametrize("pack", PACKS)
def test_a_packed_stream_of_masked_windows_loses_nothing_and_resumes_with_the_same_masks(pack):
    tok = tp.WordTokenizer.fit(map(str, range(2000)), specials=["<mask>", "<cls>"], template="<cls> $A")
    texts = [" ".join(map(str, range(start, start + start % 11))) for start in range(1500)]
    stream = tp.TextStream(texts, tp.MaskedLM(tok, pack=pack, max_length=8, return_attention_mask=True), 50, seed=1)
    iterator = iter(stream)
    first, state, rest = list(islice(iterator, 7)), iterator.state_dict(), list(iterator)
    restored = [torch.where(each["labels"] < 0, each["input_ids"], each["labels"]) for each in first + rest]
    words = tok.vocab.lookup_tokens(torch.cat(restored).flatten().tolist())
    assert sorted(filter(str.isdigit, words)) == sorted(" ".join(texts).split())
    resumed = iter(stream)
    resumed.load_state_dict(state)
    torch.testing.assert_close(list(resumed), rest)


def test_packing_never_repeats_the_tokens_of_a_long_pair():
    tok = tp.WordTokenizer.fit(["a b c"], specials=["<mask>"], template="$A $B")
    options = {"pack": "best_fit", "max_length": 4, "return_attention_mask": True}
    collator, texts = tp.MaskedLM(tok, **options), ["a b", "a b c"]
    assert collator(texts[:1], texts[:1])["attention_mask"].sum() == 4
    for each in [collator, torch.jit.script(collator)]:
        with pytest.raises((ValueError, torch.jit.Error), match="Row 1 is a pair of more than"):
            each(texts, texts)
    assert tp.MaskedLM(tok, truncation="right", **options)(texts, texts)["attention_mask"].sum() == 8
