"""CausalLM, Seq2Seq and Classification against real models, and what all collators share."""

import pickle

import pytest
import torch
import torch.nn.functional as F
import transformers
from families import CASES
from models import LINES, WORDS, language_model
from reference import BERTS, GPT2
from tiers import full_except
from torch import nn

import tokenpipe as tp


@pytest.fixture(scope="module")
def gpt2():
    return tp.from_pretrained(GPT2)


def lists(batch):
    return {key: value.tolist() for key, value in batch.items()}


@pytest.mark.parametrize("side", ["right", "left"])
@pytest.mark.parametrize("kind", ["gpt2", "llama"])
def test_the_causal_loss_is_that_of_the_unpadded_rows(gpt2, kind, side):
    model = language_model(kind, gpt2.vocab_size)
    rows = [torch.tensor([[*gpt2.encode(line), gpt2.eos_id]]) for line in LINES]
    total = sum(model(input_ids=row, labels=row).loss * (row.numel() - 1) for row in rows)
    loss = model(**tp.CausalLM(gpt2, padding_side=side)(LINES)).loss
    torch.testing.assert_close(loss, total / sum(row.numel() - 1 for row in rows))


def test_where_pad_is_eos_the_real_eos_is_a_label(gpt2):
    assert lists(tp.CausalLM(gpt2)(["a b c", "a"])) == {
        "input_ids": [[64, 275, 269, 50256], [64, 50256, 50256, 50256]],
        "attention_mask": [[True] * 4, [True, True, False, False]],
        "labels": [[64, 275, 269, 50256], [64, 50256, -100, -100]],
    }


def test_a_document_that_was_cut_has_not_ended(gpt2):
    assert tp.CausalLM(gpt2, max_length=3)(["a b c", "a b"])["labels"].tolist() == [[64, 275, 269], [64, 275, 50256]]


@pytest.mark.filterwarnings("ignore:These rows of ids")
@pytest.mark.parametrize("side", ["right", "left"])
@pytest.mark.parametrize("max_length", [None, 2, 3, 4])
@pytest.mark.parametrize("objective", [tp.CausalLM, tp.EdgePairs, tp.Seq2Seq])
def test_a_row_that_has_its_bos_or_eos_gets_no_second(objective, max_length, side):
    tok = tp.CharTokenizer(["a", "b", "<s>", "</s>"], parse_special_tokens=True)
    collator = objective(tok, max_length=max_length, padding_side=side, truncation=side)
    sources = [["b"] * 2] if objective is tp.Seq2Seq else []
    for text in ["ab", "aa", "a</s>b", ""]:
        expected = lists(collator(*sources, ["b", text]))
        for row in [f"{text}</s>", f"<s>{text}", f"<s>{text}</s>"]:
            for rows in [["b", row], tok.encode_batch(["b", row], add_special_tokens=False)]:
                assert lists(collator(*sources, rows)) == expected


def test_eos_comes_once_in_completions_packed_rows_streams_and_torchscript():
    tok = tp.from_pretrained(GPT2, parse_special_tokens=True)
    eos, texts = tok.eos_id, ["a b<|endoftext|>", "<|endoftext|>a"]
    assert tp.CausalLM(tok)(texts)["labels"].tolist() == [[64, 275, eos], [eos, 64, eos]]  # it adds no opening
    assert tp.CausalLM(tok)([("a", " b<|endoftext|>")])["labels"].tolist() == [[-100, 275, eos]]
    packer = tp.CausalLM(tok, pack="concat", max_length=6, return_attention_mask=True)
    for batch in [packer(texts), *tp.TextStream(texts, packer, 1)]:
        assert batch["input_ids"].tolist() == [[64, 275, eos, eos, 64, eos]]
    tok = tp.CharTokenizer(["a", "<s>", "</s>"], parse_special_tokens=True)
    assert torch.jit.script(tp.CausalLM(tok))(["<s>a</s>"])["labels"].tolist() == [[1, 0, 2]]
    tok.add_eos = False
    assert tp.CausalLM(tok)(["a</s>", "a"])["labels"].tolist() == [[1, 0, 2], [1, 0, -100]]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("objective", "row"),
    [(tp.CausalLM, str), (tp.EdgePairs, lambda text: {"text": text}), (tp.Seq2Seq, lambda text: ("a", text))],
)
def test_a_text_that_ends_with_eos_is_refused_unless_it_is_clear_what_that_means(objective, row):
    tok = tp.BPETokenizer.fit(LINES, vocab_size=260)
    rows = [row("a dog"), row(f"a dog{tok.eos_token}\n")]
    with pytest.raises(ValueError, match=r"Row 1 ends with .*parse_special_tokens = True.*= False"):
        objective(tok)(rows)
    tok.parse_special_tokens = False
    batch = objective(tok)(rows)
    assert (batch.get("labels", batch.get("targets")) == tok.eos_id).sum(1).tolist() == [1, 1]


def test_where_there_is_only_eos_it_opens_a_row_too():
    tok = tp.BPETokenizer.fit(LINES, vocab_size=260)
    eos, ids = tok.eos_id, tok.encode("a dog")
    pairs, translation = lists(tp.EdgePairs(tok)(["a dog"])), lists(tp.Seq2Seq(tok)([("no", "a dog")]))
    assert pairs["input_ids"] == translation["decoder_input_ids"] == [[eos, *ids]]
    assert pairs["targets"] == translation["labels"] == [[*ids, eos]]


def test_only_the_completion_is_learnt(gpt2):
    rows = [{"prompt": "a b", "completion": " c"}]
    assert tp.CausalLM(gpt2, field=("prompt", "completion"))(rows)["labels"].tolist() == [[-100, -100, 269, 50256]]
    assert tp.CausalLM(gpt2, max_length=3)([("a b", " c")])["labels"].tolist() == [[-100, -100, 269]]
    assert tp.CausalLM(gpt2, max_length=3, truncation="left")([("a b", " c")])["labels"].tolist() == [
        [-100, 269, 50256]
    ]
    with pytest.raises(ValueError, match="Row 1 has nothing to learn"):
        tp.CausalLM(gpt2, max_length=2)([("a", " c"), ("a b", " c")])


def test_seq2seq_lines_up_with_bart():
    tok = tp.from_pretrained("FacebookAI/roberta-base")  # BART's vocabulary
    sizes = {f"{side}_{name}": size for side in ["encoder", "decoder"] for name, size in
             [("layers", 1), ("attention_heads", 2), ("ffn_dim", 16)]}  # fmt: skip
    model = transformers.BartForConditionalGeneration(transformers.BartConfig(d_model=16, **sizes)).eval()
    batch = tp.Seq2Seq(tok, decoder_start_id=model.config.decoder_start_token_id)(LINES, LINES[::-1])
    theirs = tok(LINES[::-1])
    assert torch.equal(batch["labels"], theirs["input_ids"].masked_fill(~theirs["attention_mask"], -100))
    shifted_by_bart = model(batch["input_ids"], batch["attention_mask"], labels=batch["labels"]).loss
    torch.testing.assert_close(model(**batch).loss, shifted_by_bart)


def test_seq2seq_in_nn_transformer_gives_each_pair_its_own_loss():
    source, target = tp.CharTokenizer.fit(LINES), WORDS
    torch.manual_seed(0)
    embed, head = nn.Embedding(64, 16), nn.Linear(16, target.vocab_size)
    model = nn.Transformer(16, 2, 1, 1, 16, dropout=0, batch_first=True)

    def loss(pairs):
        batch = tp.Seq2Seq(source, target)(pairs)
        states = model(
            embed(batch["input_ids"]),
            embed(batch["decoder_input_ids"]),
            src_key_padding_mask=tp.masks.key_padding(batch),
            memory_key_padding_mask=tp.masks.key_padding(batch),
            tgt_mask=tp.masks.transformer(batch, heads=2, causal=True, decoder=True),
        )
        return F.cross_entropy(head(states).transpose(1, 2), batch["labels"], reduction="sum")

    pairs = list(zip(LINES, LINES[::-1], strict=True))
    torch.testing.assert_close(loss(pairs), sum(loss([pair]) for pair in pairs))


def test_classes_go_by_name_or_index():
    collator = tp.Classification(WORDS, ["no", "yes"])
    assert collator([("the", "yes"), ("cat", 0), ("sat", torch.tensor(1))])["labels"].tolist() == [1, 0, 1]
    assert collator([{"text": "the", "label": "yes"}])["labels"].tolist() == [1]
    assert tp.Classification(WORDS, [5, 1])([("the", 1)])["labels"].tolist() == [1]
    assert torch.jit.script(collator)(["the", "cat"], None, ["yes", "no"])["labels"].tolist() == [1, 0]
    for label in ["maybe", 2, None, 0.5]:
        with pytest.raises(ValueError, match="Row 1 has the label"):
            collator([("the", "yes"), ("cat", label)])


@pytest.mark.parametrize(
    ("classes", "label"),
    [
        (["1", "2", "3", "4"], 3),
        (["1", "2", "3", "4"], torch.tensor(3)),
        (["1.0", "2.0"], 1),
        (["-1", "0", "+1"], 1),
        (["true", "false"], True),
    ],
)
def test_a_number_that_is_the_index_of_one_class_and_the_name_of_another(classes, label):
    collator = pickle.loads(pickle.dumps(tp.Classification(WORDS, classes)))
    for row in [("the", label), (["the"], [label])]:
        with pytest.raises(ValueError, match=f"Row 0 has the label .* may be an index .* classes={len(classes)}"):
            collator([row])


def test_a_number_and_its_string_are_one_class():
    for classes, index in [(["0", "1", "2", "3"], 3), ([1, 2, 3, 4], 2), (4, 3)]:
        assert tp.Classification(WORDS, classes)([("the", "3"), ("a", 3)])["labels"].tolist() == [index, index]
    with pytest.raises(ValueError, match="both a number and its string"):
        tp.Classification(WORDS, [3, "3"])


def test_pairs_and_labelled_words_match_berts_own():
    tok, reference = tp.from_pretrained(BERTS[0]), transformers.AutoTokenizer.from_pretrained(BERTS[0])
    batch = tp.Classification(tok, 2)([("a cat", "it sat down", 1), ("dogs", "no", 0)])
    expected = reference(["a cat", "dogs"], ["it sat down", "no"], padding=True)
    assert lists(batch) == {**expected, "labels": [1, 0]}

    rows = [(["Tokenizers", "aren't", "\u200b", "unbelievable"], [1, 2, -100, 3]), (["hi"], [2])]
    for max_length in [5, 20]:
        encoded = reference(
            [words for words, _ in rows], is_split_into_words=True, padding=True, truncation=True, max_length=max_length
        )
        batch = tp.Classification(tok, 4, max_length=max_length)(rows)
        for row, (_, labels) in enumerate(rows):
            words = encoded.word_ids(row)
            firsts = [word is not None and words.index(word) == at for at, word in enumerate(words)]
            expected = [labels[word] if first else -100 for word, first in zip(words, firsts, strict=True)]
            assert batch["labels"][row].tolist() == expected
    with pytest.raises(ValueError, match="Row 0 has 2 words but 1 labels"):
        tp.Classification(tok, 4)([(["a", "b"], [1])])


def test_keep_passes_fields_on():
    rows = [
        {"text": "the", "id": "x", "weight": 0.5, "box": [1, 2]},
        {"text": "a", "id": "y", "weight": 2, "box": [3, 4]},
    ]
    batch = tp.CausalLM(WORDS, keep=["id", "weight", "box"])(rows)
    assert (batch["id"], batch["weight"].tolist(), batch["box"].tolist()) == (["x", "y"], [0.5, 2], [[1, 2], [3, 4]])
    with pytest.raises(ValueError, match="no field 'size'"):
        tp.CausalLM(WORDS, keep="size")(rows)
    with pytest.raises(ValueError, match="makes itself"):
        tp.CausalLM(WORDS, keep="labels")(rows)


OBJECTIVES = {
    "causal": lambda tok: tp.CausalLM(tok, padding_side="left"),
    "concat": lambda tok: tp.CausalLM(tok, pack="concat", max_length=7, return_attention_mask="additive"),
    "best_fit": lambda tok: tp.EdgePairs(tok, pack="best_fit", max_length=7),
    "masked": lambda tok: tp.MaskedLM(tok, 0.3, mask_share=0.0 if tok.mask_id is None else 0.8),
    "seq2seq": lambda tok: tp.Seq2Seq(tok, max_length=9),
    "classes": lambda tok: tp.Classification(tok, 2),
}


@pytest.mark.parametrize("objective", OBJECTIVES)
@pytest.mark.parametrize(
    "name", full_except(["words", "characters", "dna", "overlapping_kmers", "wordpiece", "bpe_gpt2"], "characters")
)
def test_every_family_gives_the_same_however_it_runs(name, objective):
    (case,) = [case for case in CASES if case.name == name]
    collator = OBJECTIVES[objective](case.tok).eval()
    scripted = torch.jit.script(collator)
    for texts in [case.sample, []]:
        arguments = [texts, texts[::-1]] if objective == "seq2seq" else [texts]
        batch = collator(*arguments)
        assert all(tensor.is_contiguous() for tensor in batch.values())
        ids = [[case.ids(text) for text in rows] for rows in arguments]
        with tp.engine("torch"):
            defined = collator(*arguments)
        for other in [defined, scripted(*arguments), pickle.loads(pickle.dumps(collator))(*arguments), collator(*ids)]:
            torch.testing.assert_close(other, batch)
    assert case.tok.training


@pytest.mark.parametrize("objective", OBJECTIVES)
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
def test_a_collator_runs_on_its_tokenizers_device(objective):
    collator = OBJECTIVES[objective](tp.CharTokenizer.fit(LINES)).eval()
    arguments = [LINES] * (2 if objective == "seq2seq" else 1)
    expected = {key: value.cuda() for key, value in collator(*arguments).items()}
    torch.testing.assert_close(collator.cuda()(*arguments), expected)
    torch.testing.assert_close(collator(*(tp.Ragged.from_texts(rows).to("cuda") for rows in arguments)), expected)


def test_seq2seq_asks_for_a_start_where_no_token_opens_a_row():
    tok = tp.WordTokenizer(["<pad>", "</s>", "a"])  # as T5's
    with pytest.raises(ValueError, match="decoder_start_id="):
        tp.Seq2Seq(tok)
    assert tp.Seq2Seq(tok, decoder_start_id=0)([("a", "a")])["decoder_input_ids"].tolist() == [[0, 2]]
