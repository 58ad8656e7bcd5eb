"""How accelerate, Trainer and Lightning read a sampler or a stream, so that no row is lost or repeated.

They wrap what they are given and tell it nothing. But each can be asked for the loaders that it is running.
"""

import sys
from collections.abc import Iterator, Mapping
from typing import Any

from torch.utils.data import default_collate

from tokenpipe.core.lightning import has_begun_training, running_trainer

_ACCELERATE_RECIPE = """In place of accelerator.prepare(loader), use:

    accelerate.data_loader.prepare_data_loader(
        DataLoader(stream, batch_size=None), accelerator.device,
        num_processes=1, process_index=0, put_on_device=True, dispatch_batches=False,
    )

With transformers' Trainer, use:

    class StreamTrainer(transformers.Trainer):
        def get_train_dataloader(self):
            loader = DataLoader(self.train_dataset, batch_size=None)
            return accelerate.data_loader.prepare_data_loader(loader, num_processes=1, process_index=0)
"""


def prepared_loader(source: Any) -> Any:
    """The loader of accelerate that has begun an epoch of `source` and has not finished it, or None."""
    state = sys.modules.get("accelerate.state")
    loaders = [] if state is None else state.GradientState().dataloader_references
    return next((loader for loader in reversed(loaders) if _reads(loader, source)), None)


def accelerate_wrapper(loader: Any, *class_names: str) -> Any:
    """The loader, or the wrapper around its dataset or sampler, that is of one of these classes; or None."""
    return next((part for part in _parts(loader) if type(part).__name__ in class_names), None)


def may_be_accelerate() -> bool:
    return "accelerate.data_loader" in sys.modules and running_trainer() is None


def check_prepared_stream(loader: Any, name: str, is_sharded: bool, gives_batches: bool) -> None:
    """Raise if the loader shards a stream a second time, or collates its batches a second time."""
    sharder = accelerate_wrapper(loader, "DataLoaderDispatcher", "IterableDatasetShard")
    if is_sharded and sharder is not None and getattr(sharder, "state", sharder).num_processes > 1:
        raise ValueError(
            f"A {name} already gives each rank its own documents. accelerate would shard them again, and lose most. "
            + _ACCELERATE_RECIPE
        )
    if loader.batch_size is None or not gives_batches:
        return
    collator = getattr(loader.collate_fn, "data_collator", loader.collate_fn)  # Trainer wraps it
    is_for_rows = getattr(collator, "__module__", "").startswith(("torch.", "transformers.", "tokenpipe."))
    if is_for_rows or loader.batch_size > 1:
        raise ValueError(f"A {name} gives finished batches, which this loader would batch again. {_ACCELERATE_RECIPE}")


def keep_rows_unpadded(dataset: Any) -> None:
    """Given a tokenizer, Trainer pads rows. That adds a mask of ones, under which packed documents see each other."""
    wrapper = getattr(prepared_loader(dataset), "collate_fn", None)
    collator = getattr(wrapper, "data_collator", wrapper)  # Trainer makes a wrapper for each loader
    kind = type(collator)
    if kind.__name__ == "DataCollatorWithPadding" and wrapper is not collator:
        wrapper.data_collator = default_collate  # type: ignore[union-attr]
    elif kind.__module__.startswith(("transformers.", "trl.", "tokenpipe.")) and kind.__name__ != "DefaultDataCollator":
        raise ValueError(
            f"The rows of a PackedDataset are finished, and a {kind.__name__} would change their masks or labels. "
            "Pass data_collator=transformers.default_data_collator."
        )


def lightning_loader(source: Any) -> Any:
    """The loader through which Lightning trains on `source`, or None."""
    trainer = running_trainer()
    loaders = [] if trainer is None else _flattened(trainer.train_dataloader)
    return next((loader for loader in loaders if _reads(loader, source)), None)


def lightning_epoch(source: Any) -> int:
    """The epoch at which Lightning is about to resume its training on `source`; else 0.

    It loads no loader's state from a checkpoint at an epoch's end, and calls no `set_epoch` that would reach ours.
    """
    trainer = running_trainer()
    if lightning_loader(source) is None or has_begun_training(trainer):
        return 0
    # A loader that is made anew for each epoch may have other data each time.
    return 0 if trainer.reload_dataloaders_every_n_epochs else trainer.fit_loop.epoch_progress.current.processed


def _flattened(loaders: Any) -> list[Any]:
    loaders = list(loaders.values()) if isinstance(loaders, Mapping) else loaders
    if not isinstance(loaders, list | tuple):
        return [loaders]
    return [loader for inner in loaders for loader in _flattened(inner)]


def _reads(loader: Any, source: Any) -> bool:
    return any(part is source for part in _parts(loader))


def _parts(loader: Any) -> Iterator[Any]:
    """The loader, its dataset and its batch sampler, and whatever these wrap."""
    if loader is not None:
        yield loader
        for name in "loader", "dataset", "batch_sampler":
            if (part := getattr(loader, name, None)) is not loader:
                yield from _parts(part)
