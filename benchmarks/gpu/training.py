"""Steps a second of a small transformer fed from raw text, against batches that lie ready on the device."""

from collections.abc import Iterable
from itertools import cycle, islice
from statistics import median

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader

import tokenpipe as tp
from benchmarks import corpora
from benchmarks.gpu.scale import Scale, clock
from benchmarks.harness import Batch, ratio


class Trainer:
    def __init__(self, vocab_size: int, scale: Scale) -> None:
        width, self.device = scale.model_width, scale.device
        layer = nn.TransformerEncoderLayer(width, width // 64, 4 * width, dropout=0, batch_first=True)
        layers = nn.TransformerEncoder(layer, 4, enable_nested_tensor=False)
        parts = [nn.Embedding(vocab_size, width), layers, nn.Linear(width, vocab_size)]
        self.model = nn.ModuleList(parts).to(self.device)
        self.future = nn.Transformer.generate_square_subsequent_mask(scale.training_batch[1], torch.device(self.device))
        self.optimizer = torch.optim.AdamW(self.model.parameters(), 1e-4, fused=True)

    def loss(self, batch: Batch) -> Tensor:
        embedding, layers, head = self.model
        with torch.autocast(self.device, torch.bfloat16):
            logits = head(layers(embedding(batch["input_ids"]), self.future, is_causal=True))
            return nn.functional.cross_entropy(logits.flatten(0, 1), batch["targets"].flatten())

    def steps_a_second(self, batches: Iterable[Batch], steps: int) -> float:
        """Without the first step, which waits for the workers."""
        for number, batch in enumerate(batches):
            self.optimizer.zero_grad()
            self.loss(batch).backward()
            self.optimizer.step()
            if number == 0:
                start = clock()
        return (steps - 1) / (clock() - start)


def report(scale: Scale) -> None:
    (size, length), steps, path = scale.training_batch, scale.training_steps, corpora.tokenizer_file(corpora.GPT2)
    rows = list(islice(cycle(corpora.prose()), size * steps))
    on_cpu, on_device = (
        tp.EdgePairs(tp.from_pretrained(path).to(device), max_length=length, padding="max_length")
        for device in ["cpu", scale.device]
    )

    def loader(collate: object, transform: nn.Module | None = None) -> tp.DeviceLoader:
        pinned = scale.device == "cuda"
        workers = DataLoader(rows, size, collate_fn=collate, num_workers=2, pin_memory=pinned, persistent_workers=True)
        return tp.DeviceLoader(workers, scale.device, transform=transform)

    ready = list(loader(on_cpu))
    sources = {
        "ready on the device": ("numba", ready),
        "DeviceLoader, triton": ("triton", loader(tp.Ragged.from_texts, on_device)),
        "DeviceLoader, CPU workers": ("numba", loader(on_cpu)),
    }
    with tp.engine("triton"):
        torch.testing.assert_close(list(sources["DeviceLoader, triton"][1]), ready, rtol=0, atol=0)

    trainer, speeds = Trainer(on_cpu.tokenizer.vocab_size, scale), {name: [] for name in sources}
    for _ in range(scale.rounds):
        for name, (engine, batches) in sources.items():
            with tp.engine(engine):
                speeds[name].append(trainer.steps_a_second(batches, steps))

    print(f"\n### Training on {size} rows of {length} tokens\n")
    print("| batches | steps a second | share (target: 97%) |\n| --- | ---: | ---: |")
    for name, rates in speeds.items():
        print(f"| {name} | {median(rates):.1f} | {ratio(rates, speeds['ready on the device']):.1%} |", flush=True)
