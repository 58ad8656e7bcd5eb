"""`Preference` in TRL's real DPOTrainer, against that trainer's own collator."""

import pytest
import torch
from conversations import CHATML, assistant, byte_tokenizer, user
from transformers import LlamaConfig, LlamaForCausalLM

import tokenpipe as tp

trl, datasets = pytest.importorskip("trl"), pytest.importorskip("datasets")

TEXTS = [("q", " good", " bad one"), ("another", " yes", " no")]
STRINGS = [{"prompt": q, "chosen": a, "rejected": b} for q, a, b in TEXTS]
MESSAGES = [{"prompt": [user(q)], "chosen": [assistant(a)], "rejected": [assistant(b)]} for q, a, b in TEXTS]
ALPACA = [{"instruction": q, "chosen": a, "rejected": b} for q, a, b in TEXTS]


@pytest.fixture(scope="module")
def tok():
    return byte_tokenizer(CHATML.replace("<|im_end|>\n", "<|im_end|>"))  # TRL would learn that newline


def loss(tok, folder, dataset, collator=None, **options):
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    model, reference = (LlamaForCausalLM(LlamaConfig(vocab_size=tok.vocab_size, **sizes)) for _ in range(2))
    options |= {"max_steps": 2, "bf16": False, "use_cpu": True, "report_to": "none", "save_strategy": "no"}
    arguments = trl.DPOConfig(folder, remove_unused_columns=collator is None, **options)
    trainer = trl.DPOTrainer(
        model,
        reference,
        arguments,
        data_collator=collator,
        train_dataset=dataset,
        processing_class=tok.to_transformers(),
    )
    return trainer.train().training_loss


@pytest.mark.full
@pytest.mark.parametrize(("rows", "precomputes"), [(STRINGS, False), (MESSAGES, True)])
def test_the_loss_is_that_of_trls_own_collator(tok, tmp_path, rows, precomputes):
    dataset = datasets.Dataset.from_list(rows)
    ours = loss(tok, tmp_path, dataset, tp.Preference(tok), precompute_ref_log_probs=precomputes)
    assert ours == pytest.approx(loss(tok, tmp_path, dataset), rel=1e-5)


def test_a_shape_that_trl_does_not_know_is_wrapped(tok, tmp_path):
    collator = tp.Preference(tok)
    expected = loss(tok, tmp_path, datasets.Dataset.from_list(MESSAGES))
    assert loss(tok, tmp_path, collator.to_datasets(iter(ALPACA)), collator) == pytest.approx(expected, rel=1e-5)
    with pytest.raises(ValueError, match="to_datasets"):
        loss(tok, tmp_path, datasets.Dataset.from_list(ALPACA), collator)
