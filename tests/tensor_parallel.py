"""Run by torchrun: both processes form one tensor-parallel group, and write down the rows that they get."""

import json
from pathlib import Path

import accelerate
import lightning
import torch
import torch.distributed as dist
from lightning.pytorch.strategies import ModelParallelStrategy
from torch.utils.data import DataLoader

import tokenpipe as tp


def rows_seen():
    def stream(workers):
        return DataLoader(tp.TextStream(range(24), list, 4, shuffle_buffer=9), batch_size=None, num_workers=workers)

    torch.manual_seed(dist.get_rank())
    running = tp.ContiguousBatches(tp.Ragged(torch.arange(25), torch.tensor([0, 25])), 2, 3, shuffle=True)
    loaders = {
        "stream": stream(0),
        "stream in workers": stream(2),
        "sampler": tp.TokenBudgetSampler([1] * 24, 4),
        "contiguous": (batch["input_ids"].flatten().tolist() for batch in running),
    }
    return {kind: [row for batch in loader for row in batch] for kind, loader in loaders.items()}


class Module(lightning.LightningModule):
    def configure_model(self):
        pass

    def validation_step(self, batch):
        self.seen = rows_seen()


def main():
    dist.init_process_group("gloo")
    module, strategy = Module(), ModelParallelStrategy(data_parallel_size=1, tensor_parallel_size=2)
    trainer = lightning.Trainer(accelerator="cpu", devices=2, strategy=strategy, logger=False)
    trainer.validate(module, DataLoader([0]))
    # accelerate takes a parallelism_config only on accelerators. This is the mesh that it would make of it.
    accelerate.Accelerator(cpu=True).state.device_mesh = accelerate.ParallelismConfig(tp_size=2).get_device_mesh("cpu")
    report = {"Lightning": module.seen, "accelerate": rows_seen()}
    Path(f"rank{dist.get_rank()}.json").write_text(json.dumps(report))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
