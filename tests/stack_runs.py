"""Run by torchrun: trains under accelerate, Trainer and Lightning, resumes, and writes down what each rank saw.

A run is a list of batches, and a batch is a list of the numbers of its documents.
"""

import json
import warnings
from itertools import product
from pathlib import Path

import accelerate
import lightning
import torch
import torch.distributed as dist
import transformers
from accelerate.data_loader import prepare_data_loader
from torch import nn
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader

import tokenpipe as tp

ROWS = [" ".join([f"d{number}"] * (1 + number % 4)) for number in range(48)]
TOK = tp.WordTokenizer.fit(ROWS)
COLLATOR = tp.CausalLM(TOK)
EPOCHS = 3


def make_stream(steps_per_epoch=3, batch_size=2):
    """On two ranks, three epochs take 36 rows."""
    return tp.TextStream(ROWS, COLLATOR, batch_size, shuffle_buffer=8, seed=0, steps_per_epoch=steps_per_epoch)


def make_sampler():
    """It gives three batches to each of two ranks."""
    return tp.TokenBudgetSampler(TOK.encode_batch(ROWS).lengths() + 1, 36)


def make_loader(kind, workers, loader_class=DataLoader):
    if kind == "stream":
        return loader_class(make_stream(), batch_size=None, num_workers=workers)
    return loader_class(ROWS, batch_sampler=make_sampler(), collate_fn=COLLATOR, num_workers=workers)


def numbers_in(input_ids):
    return [int(TOK.decode([first])[1:]) for first in input_ids[:, 0].tolist()]


def error_of(function, *arguments):
    try:
        function(*arguments)
    except ValueError as error:
        return str(error)


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.seen = nn.Embedding(TOK.vocab_size, 2), []

    def forward(self, input_ids, attention_mask, labels):
        self.seen.append(numbers_in(input_ids))
        return {"loss": self.embedding(input_ids).square().mean()}


def make_accelerator(**options):
    return accelerate.Accelerator(cpu=True, dataloader_config=accelerate.DataLoaderConfiguration(**options))


def accelerate_runs(kind, workers, stateful):
    """An unbroken run, and runs that resume after so many steps."""

    def run(done=0):
        accelerator = make_accelerator(use_stateful_dataloader=stateful)
        loader = make_loader(kind, workers)
        if kind == "stream":
            options = {"put_on_device": True, "dispatch_batches": False, "use_stateful_dataloader": stateful}
            loader = prepare_data_loader(loader, accelerator.device, num_processes=1, process_index=0, **options)
        else:
            loader = accelerator.prepare(loader)
        model = Model()
        wrapped = accelerator.prepare(model)
        first_epoch, step = divmod(done, len(loader))
        if stateful and done:
            loader.load_state_dict(states[done - 1])
        for epoch in range(first_epoch, EPOCHS):
            skips = epoch == first_epoch and step and not stateful
            batches = accelerator.skip_first_batches(loader, step) if skips else loader
            if kind == "sampler" or (epoch == first_epoch and not stateful):  # a stream counts on by itself
                batches.set_epoch(epoch)
            for batch in batches:
                accelerator.backward(wrapped(**batch)["loss"])
                if stateful and not done:  # a checkpoint holds only one rank's state
                    states.append(accelerate.utils.broadcast_object_list([loader.state_dict()])[0])
        return model.seen

    states = []
    return {done: run(done) for done in [0, 4]}


def accelerate_cases():
    def read(loader, **options):
        return [batch for batch in make_accelerator(**options).prepare(loader)]  # noqa: C416

    def single_rows(**options):
        return DataLoader(range(3), batch_sampler=tp.TokenBudgetSampler([1] * 3, 1, **options), collate_fn=list)

    whole = tp.TextStream(["d1", "d2", "d3", "d4"], COLLATOR, 1, rank=0, world_size=1)
    return {
        "stream": error_of(read, make_loader("stream", 0)),
        "stream in workers": error_of(read, make_loader("stream", 2)),
        "sharded stream": error_of(lambda: read(DataLoader(make_stream()), dispatch_batches=False)),
        "whole stream": [numbers_in(batch["input_ids"]) for batch in read(DataLoader(whole, batch_size=None))],
        "dispatched sampler": error_of(lambda: read(single_rows(), dispatch_batches=True)),
        "other ranks": error_of(read, single_rows(rank=0, world_size=3)),
        "even batches": error_of(read, single_rows(repeat_rows=False)),
        "no repeats": read(single_rows(repeat_rows=False), even_batches=False),
    }


def make_trainer(folder, trainer_class=transformers.Trainer, batch_size=1, **options):
    arguments = transformers.TrainingArguments(
        folder,
        per_device_train_batch_size=batch_size,
        num_train_epochs=EPOCHS,
        save_steps=1,
        use_cpu=True,
        report_to=[],
        disable_tqdm=True,
    )
    return trainer_class(Model(), arguments, **options)


def trainer_runs(kind, workers):
    class Trainer(transformers.Trainer):
        def get_train_dataloader(self):
            if kind == "sampler":
                return self.accelerator.prepare(make_loader(kind, workers))
            return prepare_data_loader(make_loader(kind, workers), num_processes=1, process_index=0)

    def run(done):
        trainer = make_trainer(f"trainer-{kind}-{workers}-{done}", Trainer)
        trainer.train(resume_from_checkpoint=f"trainer-{kind}-{workers}-0/checkpoint-{done}" if done else None)
        return trainer.model.seen

    return {done: run(done) for done in [0, 4, 6]}


class Module(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.model = Model()

    def training_step(self, batch):
        return self.model(**batch)["loss"]

    def validation_step(self, batch):
        pass

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


def fit(loader, folder, checkpoint=None, validates=False, **limit):
    """Saves after every step and every epoch."""
    options = {"dirpath": folder, "save_top_k": -1, "auto_insert_metric_name": False}
    callbacks = [
        lightning.pytorch.callbacks.ModelCheckpoint(filename="step{step}", every_n_train_steps=1, **options),
        lightning.pytorch.callbacks.ModelCheckpoint(filename="epoch{step}", save_on_train_epoch_end=True, **options),
    ]
    if validates:
        options |= {"monitor": "step", "save_on_train_epoch_end": False}
        callbacks.append(lightning.pytorch.callbacks.ModelCheckpoint(filename="validated{step}", **options))
    ranks = dist.get_world_size() if dist.is_initialized() else 1
    trainer = lightning.Trainer(
        accelerator="cpu",
        devices=ranks,
        use_distributed_sampler=False,
        callbacks=callbacks,
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        **limit,
    )
    module = Module()
    trainer.fit(module, loader, DataLoader(range(2)) if validates else None, ckpt_path=checkpoint)
    return module.model.seen


def lightning_runs(kind, workers):
    def run(name, checkpoint=None, **limit):
        loader = make_loader(kind, workers, StatefulDataLoader)
        return fit(loader, f"{folder}-{name}", checkpoint and f"{folder}-0/{checkpoint}.ckpt", **limit)

    folder = f"lightning-{kind}-{workers}"
    return {
        0: run(0, max_epochs=EPOCHS),
        3: run(3, "step3", max_steps=9),
        5: run(5, "step5", max_epochs=EPOCHS),
        6: run(6, "epoch6", max_epochs=EPOCHS),
    }


def main():
    warnings.simplefilter("ignore")
    warnings.filterwarnings("error", module="tokenpipe")
    dist.init_process_group("gloo")
    report = {"accelerate": accelerate_cases()}
    report["Trainer"] = error_of(make_trainer("refused", train_dataset=make_stream()).train)
    for kind, workers in product(["stream", "sampler"], [0, 2]):
        report[f"accelerate {kind} {workers}"] = accelerate_runs(kind, workers, stateful=False)
        report[f"stateful-accelerate {kind} {workers}"] = accelerate_runs(kind, workers, stateful=True)
        report[f"Trainer {kind} {workers}"] = trainer_runs(kind, workers)
        report[f"Lightning {kind} {workers}"] = lightning_runs(kind, workers)
    Path(f"rank{dist.get_rank()}.json").write_text(json.dumps(report))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
