"""However the rows of a PackedDataset are stacked, the batch is right for the model."""

import copy
import pickle

import pytest
import torch
import transformers
from models import LINES, WORDS, language_model
from torch.utils.data import ConcatDataset, DataLoader

import tokenpipe as tp

pytestmark = pytest.mark.usefixtures("cache")
SIZES = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 16}


def stacks(dataset):
    count, rows = len(dataset), list(dataset)
    yield next(iter(DataLoader(dataset, count)))
    yield next(iter(DataLoader(dataset, count, num_workers=1)))
    yield next(iter(DataLoader(ConcatDataset([dataset]), count, num_workers=1)))
    yield next(iter(DataLoader(dataset, count, collate_fn=transformers.default_data_collator)))
    yield {key: torch.stack([row[key] for row in rows]) for key in rows[0]}


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("gpt2", {}),
        ("mistral", {"sliding_window": 3, "num_key_value_heads": 1}),
        ("roberta", {}),
        ("modernbert", {"local_attention": 4, "global_attn_every_n_layers": 2}),
    ],
)
def test_any_stack_has_the_loss_of_the_padded_batch(kind, options):
    tok, is_causal = tp.WordTokenizer.fit(LINES, specials=["<mask>"]), "bert" not in kind
    ids = {"vocab_size": tok.vocab_size, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 1}
    config = transformers.AutoConfig.for_model(kind, initializer_range=0.5, **SIZES | ids | options)
    objective, own = (tp.CausalLM, {}) if is_causal else (tp.MaskedLM, {"probability": 0.4, "random_share": 0})
    collator = objective(tok, pack="best_fit", max_length=16, model=config, **own).eval()
    auto = transformers.AutoModelForCausalLM if is_causal else transformers.AutoModelForMaskedLM
    model, expected = auto.from_config(config).eval(), collator(LINES)
    loss = model(**objective(tok, **own).eval()(LINES)).loss
    for batch in stacks(tp.PackedDataset(LINES, collator, shuffle=False)):
        torch.testing.assert_close(batch, expected)  # FlashAttention's lengths among them
        torch.testing.assert_close(model(**batch).loss, loss, rtol=1e-4, atol=0)


def test_one_row_can_be_compared_copied_and_given_to_the_model():
    model = language_model("llama", WORDS.vocab_size)
    dataset = tp.PackedDataset(LINES, tp.CausalLM(WORDS, pack="best_fit", max_length=32, model=model))
    row, other = dataset[0], copy.deepcopy(pickle.loads(pickle.dumps(dataset[0])))
    assert all((row[key] == other[key]).all() and row[key].shape == (32,) for key in row)
    loss = model(**{key: value.to("cpu")[None] for key, value in other.items()}).loss
    torch.testing.assert_close(loss, model(**tp.CausalLM(WORDS)(LINES)).loss)


def test_trainer_adds_no_mask_when_it_is_given_a_tokenizer(tmp_path):
    model = language_model("llama", WORDS.vocab_size)
    dataset = tp.PackedDataset(LINES, tp.CausalLM(WORDS, pack="best_fit", max_length=16, model=model))
    arguments, theirs = transformers.TrainingArguments(tmp_path, use_cpu=True, report_to=[]), WORDS.to_transformers()
    expected = model(**tp.CausalLM(WORDS)(LINES)).loss.item()
    for given in {}, {"processing_class": theirs}:
        loss = transformers.Trainer(model, arguments, **given).evaluate(dataset)["eval_loss"]
        assert loss == pytest.approx(expected, rel=1e-4)
    relabels = transformers.DataCollatorForLanguageModeling(theirs, mlm=False)
    with pytest.raises(ValueError, match="would change their masks or labels"):
        transformers.Trainer(model, arguments, data_collator=relabels).evaluate(dataset)
