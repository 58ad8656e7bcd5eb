"""Run by torchrun: each trainer gets a PackedDataset as it is, saves, and resumes. Notes the rows that it trains on."""

import json
from pathlib import Path

import lightning
import torch
import torch.distributed as dist
import transformers
import trl
from accelerate import Accelerator
from models import language_model
from packed_rows import TOK, texts_of
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader

import tokenpipe as tp

seen = []


def watched_model():
    def note(module, arguments, batch):
        assert batch.get("attention_mask") is None
        assert not batch["use_cache"]
        seen.extend(batch["input_ids"].tolist())

    model = language_model("llama", TOK.vocab_size).train()
    model.model.register_forward_pre_hook(note, with_kwargs=True)
    return model


def with_trainer(dataset, resumes, kind=transformers.Trainer, config=transformers.TrainingArguments, **options):
    options |= {"per_device_train_batch_size": 2, "num_train_epochs": 1, "save_steps": 2, "dataloader_num_workers": 1}
    arguments = config(kind.__name__, use_cpu=True, report_to=[], ddp_backend="gloo", **options)
    trainer = kind(watched_model(), args=arguments, train_dataset=dataset, processing_class=TOK.to_transformers())
    trainer.train(resume_from_checkpoint=f"{kind.__name__}/checkpoint-2" if resumes else None)


def with_trl(dataset, resumes):
    options = {"dataset_kwargs": {"skip_prepare_dataset": True}, "bf16": False, "gradient_checkpointing": False}
    with_trainer(dataset.to_datasets(), resumes, trl.SFTTrainer, trl.SFTConfig, **options)


def with_accelerate(dataset, resumes):
    accelerator = Accelerator(cpu=True)
    model, loader = accelerator.prepare(watched_model(), DataLoader(dataset, 2))
    for batch in accelerator.skip_first_batches(loader, 2 * resumes):
        accelerator.backward(model(**batch).loss)


def with_lightning(dataset, resumes):
    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = watched_model()

        def training_step(self, batch):
            return self.model(**batch).loss

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    saver = lightning.pytorch.callbacks.ModelCheckpoint("lightning", "{step}", every_n_train_steps=2, save_top_k=-1)
    trainer = lightning.Trainer(max_epochs=1, accelerator="cpu", devices=2, logger=False, callbacks=saver)
    trainer.fit(Module(), StatefulDataLoader(dataset, 2), ckpt_path="lightning/step=2.ckpt" if resumes else None)


def main():
    dist.init_process_group("gloo")
    collator = tp.CausalLM(TOK, pack="concat", max_length=16, model=language_model("llama", TOK.vocab_size))
    dataset = tp.PackedDataset(texts_of(256, 1), collator, size=16)  # every row is full
    report = {"rows": [row["input_ids"].tolist() for row in dataset]}
    for run in with_trainer, with_trl, with_accelerate, with_lightning:
        for resumes in False, True:
            run(dataset, resumes)
            report.setdefault(run.__name__, []).append(seen.copy())
            seen.clear()
            dist.barrier()
    Path(f"rank{dist.get_rank()}.json").write_text(json.dumps(report))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
