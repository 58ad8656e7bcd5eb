"""Packed rows, and the masks that keep their documents apart."""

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

pytestmark = pytest.mark.filterwarnings("ignore:In model.*attend to each other")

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
    batch = tp.CausalLM(NUMBERS, pack="concat", max_length=3)(rows)
    assert batch["input_ids"].tolist() == [[3, 4, 5], [6, 1, 7], [1, 0, 0]]
    assert batch["labels"].tolist() == [[-100, 4, 5], [-100, 1, -100], [-100, -100, -100]]
    cut = tp.CausalLM(NUMBERS, pack="best_fit", max_length=3, truncation="right")(rows)
    assert cut["input_ids"].tolist() == [[3, 4, 5], [7, 1, 0]]
    with pytest.raises(ValueError, match="needs a max_length"):
        tp.CausalLM(NUMBERS, pack="concat")


def test_best_fit_fills_the_rows_of_wikitext(data):
    paragraphs = [line for line in tp.read_texts(data / "text/wikitext2.valid.txt") if line.strip()]
    collator = tp.CausalLM(tp.from_pretrained(GPT2), pack="best_fit", max_length=2048)
    assert collator(paragraphs)["attention_mask"][:-1].float().mean() > 0.99
    streamed = torch.cat([batch["attention_mask"] for batch in tp.TextStream(paragraphs * 5, collator, 8)])
    assert streamed[:-1].float().mean() > 0.99


@pytest.mark.parametrize("pack", PACKS)
@pytest.mark.parametrize("attention", ["eager", "sdpa"])
@pytest.mark.parametrize("kind", ["gpt2", "llama"])
def test_each_packed_document_has_the_logits_that_it_has_alone(kind, attention, pack):
    model = language_model(kind, WORDS.vocab_size, attention)
    batch = tp.CausalLM(WORDS, pack=pack, max_length=8)(LINES)
    bare = tp.CausalLM(WORDS, pack=pack, max_length=8, return_attention_mask=False)(LINES)
    ready = tp.CausalLM(WORDS, pack=pack, max_length=8, return_attention_mask="additive")(LINES)
    mask = tp.masks.additive(batch, causal=True, dtype=model.dtype)
    alone = torch.cat([model(batch["input_ids"][piece][None]).logits[0] for piece in pieces(batch)])
    for output in [model(**ready), model(**batch | {"attention_mask": mask}), model(**bare, use_cache=False)]:
        torch.testing.assert_close(output.logits[batch["attention_mask"]], alone, atol=1e-4, rtol=1e-4)
        assert output.loss.isfinite()
    assert not torch.allclose(model(**batch).logits[batch["attention_mask"]], alone, atol=0.01)  # what the docs warn of


@pytest.mark.filterwarnings("error")
def test_packing_warns_unless_something_is_said_about_the_mask():
    with pytest.warns(UserWarning, match='return_attention_mask="additive"') as caught:
        tp.CausalLM(WORDS, pack="concat", max_length=8)
    assert caught[0].filename == __file__
    for form in [True, False, "additive"]:
        tp.CausalLM(WORDS, pack="concat", max_length=8, return_attention_mask=form)
    tp.CausalLM(WORDS)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"return_attention_mask": "additive"}, ValueError, "needs pack="),
        ({"return_attention_mask": False}, ValueError, "needs pack="),
        ({"pack": "concat", "return_attention_mask": "sdpa"}, ValueError, 'True, False or "additive"'),
        ({"pack": "concat", "mask_dtype": torch.half}, ValueError, "mask_dtype= needs"),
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
