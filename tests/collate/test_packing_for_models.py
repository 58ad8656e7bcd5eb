"""With `model=`, a packed batch has the loss of the padded one, in tiny real models of each kind."""

import pickle

import pytest
import torch
import transformers
from models import LINES
from tiers import full_except

import tokenpipe as tp

TOK = tp.WordTokenizer.fit(LINES, specials=["<mask>", "<cls>", "<sep>"], template="<cls> $A <sep> $B <sep>")
SIZES = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 16}
GROUPED = {"num_key_value_heads": 1, "head_dim": 8}
DECODERS = {
    "gpt2": {},
    "llama": {},
    "mistral": {"sliding_window": 3, **GROUPED},
    "gemma3_text": {"sliding_window": 3, "layer_types": ["sliding_attention", "full_attention"], **GROUPED},
    "gpt_oss": {"sliding_window": 3, "num_local_experts": 2, "num_experts_per_tok": 1, **GROUPED},
    "qwen3": GROUPED,
    "gpt_neox": {},
    "opt": {"ffn_dim": 16, "word_embed_proj_dim": 16},
}
ENCODERS = {"bert": {}, "roberta": {}, "modernbert": {"local_attention": 4, "global_attn_every_n_layers": 2}}


def config_of(kind, vocab_size=TOK.vocab_size, **options):
    ids = {"vocab_size": vocab_size, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 1}
    return transformers.AutoConfig.for_model(kind, initializer_range=0.5, **SIZES | ids | options)


def model_of(kind, attention, tok=TOK):
    if (kind, attention) == ("gpt_oss", "sdpa"):
        pytest.skip("it has no SDPA")
    torch.manual_seed(0)
    auto = transformers.AutoModelForCausalLM if kind in DECODERS else transformers.AutoModelForMaskedLM
    config = config_of(kind, tok.vocab_size, pad_token_id=tok.pad_id, **(DECODERS | ENCODERS)[kind])
    return auto.from_config(config, attn_implementation=attention).eval()


@torch.no_grad()
def assert_same_loss(model, packed, padded):
    assert len(packed["input_ids"]) < len(padded["input_ids"])
    torch.testing.assert_close(model(**packed).loss, model(**padded).loss, rtol=1e-4, atol=0)


@pytest.mark.parametrize("attention", ["eager", "sdpa"])
@pytest.mark.parametrize("kind", full_except(DECODERS, "gpt2", "mistral", "gpt_oss"))
def test_a_decoder_needs_no_square_mask_and_keeps_its_window(kind, attention):
    model = model_of(kind, attention)
    for given in [model, model.config, config_of(kind, **DECODERS[kind])]:
        batch = tp.CausalLM(TOK, pack="best_fit", max_length=16, model=given)(LINES)
        assert "attention_mask" not in batch
        assert_same_loss(model, batch, tp.CausalLM(TOK)(LINES))


@pytest.mark.parametrize("attention", ["eager", "sdpa"])
@pytest.mark.parametrize("kind", ENCODERS)
def test_an_encoder_on_text_pairs_and_dna(kind, attention):
    pairs = [(line[:9], line[9:20]) for line in LINES]
    reads = ["ACGTTGCAAC", "GG", "TTAGC", "A", "CCGATAGGCTAG"]
    for tok, rows, pack in [(TOK, LINES, "best_fit"), (TOK, pairs, "concat"), (tp.DNATokenizer(), reads, "best_fit")]:
        model, length = model_of(kind, attention, tok), 16
        packed = tp.MaskedLM(tok, 0.4, pack=pack, max_length=length, model=model).eval()
        padded = tp.MaskedLM(tok, 0.4, random_share=0).eval()
        packed.random_share = 0  # RoBERTa would take a random pad id for padding
        assert_same_loss(model, packed(rows), padded(rows))


def test_word_labels_pack_too():
    torch.manual_seed(0)
    model = transformers.BertForTokenClassification(config_of("bert", num_labels=3)).eval()
    rows = [(line.split(), [len(word) % 3 for word in line.split()]) for line in LINES]
    collator = tp.Classification(TOK, 3, pack="best_fit", max_length=16, model=model)
    assert_same_loss(model, collator(rows), tp.Classification(TOK, 3)(rows))
    with pytest.raises(ValueError, match="no one value for labels"):
        collator([("a dog", 1)])


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("mamba", {}),
        ("qwen3_5_text", {"layer_types": ["linear_attention", "full_attention"], **GROUPED}),
        ("lfm2", {"layer_types": ["conv", "full_attention"], "num_key_value_heads": 1}),
    ],
)
def test_a_model_that_leaks_through_other_layers_is_refused(kind, options):
    if kind not in transformers.CONFIG_MAPPING:
        pytest.skip("this transformers is too old")
    with pytest.raises(ValueError, match="No form of a packed batch is right"):
        tp.CausalLM(TOK, pack="best_fit", max_length=16, model=config_of(kind, **options))


@pytest.mark.parametrize("kind", ["llama", "modernbert"])
def test_flash_attention_gets_the_lengths_that_transformers_would_give_it(kind):
    config = config_of(kind, attn_implementation="flash_attention_2")
    objective = tp.CausalLM if kind == "llama" else tp.MaskedLM
    batch = objective(TOK, pack="best_fit", max_length=16, model=config)(LINES)
    rows = objective(TOK, pack="best_fit", max_length=16, return_attention_mask=True)(LINES)
    opens = (rows["position_ids"] == 0) & (rows["attention_mask"] | rows["attention_mask"].roll(1, 1))
    parts = batch["input_ids"].flatten().tensor_split(opens.flatten().nonzero()[1:, 0])
    flatten = transformers.DataCollatorWithFlattening(return_flash_attn_kwargs=True)
    expected = flatten([{"input_ids": part.tolist()} for part in parts])
    assert len(batch["input_ids"]) > 1
    assert "attention_mask" not in batch
    for key in ["cu_seq_lens_q", "cu_seq_lens_k", "max_length_q", "max_length_k"]:
        torch.testing.assert_close(batch[key], torch.as_tensor(expected[key], dtype=torch.int32))


@pytest.mark.full
@pytest.mark.parametrize("name", ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"])
def test_a_pretrained_model_in_trainer(name, tmp_path):
    tok, model = tp.from_pretrained(name), transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    arguments = transformers.TrainingArguments(tmp_path, report_to=[], use_cpu=True, remove_unused_columns=False)
    collator = tp.CausalLM(tok, pack="best_fit", max_length=16, model=model)
    packed = transformers.Trainer(model, arguments, collator).evaluate(LINES)["eval_loss"]
    # The model's own loss: for GPT-2, Trainer would count each padded row's first label, which nothing predicts.
    assert packed == pytest.approx(model(**tp.CausalLM(tok)(LINES)).loss.item(), rel=1e-4)


def test_the_collator_keeps_no_weights_and_draws_no_random_number():
    model, before = model_of("llama", "sdpa"), torch.get_rng_state()
    collator = tp.CausalLM(TOK, pack="concat", max_length=8, model=torch.nn.Sequential(model))
    assert torch.equal(torch.get_rng_state(), before)
    assert b"transformers" not in pickle.dumps(collator)
    torch.testing.assert_close(torch.jit.script(collator)(LINES), collator(LINES))
    assert list(next(iter(tp.TextStream(LINES, collator, 2)))) == ["input_ids", "labels", "position_ids", "use_cache"]


def test_what_is_no_model_or_has_no_effect_is_refused():
    with pytest.raises(ValueError, match="needs pack="):
        tp.CausalLM(TOK, model=config_of("llama"))
    with pytest.raises(ValueError, match="Leave out padding"):
        tp.EdgePairs(TOK, pack="concat", max_length=8, padding="longest")
    with pytest.raises(TypeError, match="a model of transformers or its config"):
        tp.CausalLM(TOK, pack="concat", max_length=8, model=torch.nn.Linear(1, 1))
    with pytest.raises(ValueError, match="either it or return_attention_mask"):
        tp.CausalLM(TOK, pack="concat", max_length=8, model=config_of("llama"), return_attention_mask=True)
