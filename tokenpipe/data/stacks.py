"""Notice how accelerate, Trainer or Lightning reads a sampler or a stream, so that no row is lost or repeated.

They wrap what they are given and tell it nothing, so the only evidence is that they are on the call stack.
It is searched a few times an epoch and for a state, and only if the library has been imported.
"""

import sys
import warnings
from types import FrameType
from typing import Any

from torch.utils.data import default_collate

from tokenpipe.data.ranks import group_rank

_ACCELERATE = "accelerate.data_loader"
_ACCELERATE_RECIPE = """In place of accelerator.prepare(loader), use:

    accelerate.data_loader.prepare_data_loader(
        loader, accelerator.device, num_processes=1, process_index=0, put_on_device=True, dispatch_batches=False
    )
"""
_TRAINER_RECIPE = """Let Trainer take the batches as they are:

    class StreamTrainer(transformers.Trainer):
        def get_train_dataloader(self):
            loader = DataLoader(self.train_dataset, batch_size=None)
            return accelerate.data_loader.prepare_data_loader(loader, num_processes=1, process_index=0)
"""


def _caller(module: str, *classes: str, method: str | None = None) -> Any:
    """The nearest object of one of these classes whose method, written in that module, led to this call; or None."""
    frame: FrameType | None = sys._getframe() if module in sys.modules else None
    while frame is not None:
        if frame.f_globals.get("__name__") == module and method in (None, frame.f_code.co_name):
            candidate = frame.f_locals.get("self")
            if any(base.__name__ in classes for base in type(candidate).__mro__):
                return candidate
        frame = frame.f_back
    return None


def accelerate_shard() -> Any:
    """The `BatchSamplerShard` that deals the calling sampler's batches among the ranks, or None."""
    return _caller(_ACCELERATE, "BatchSamplerShard")


def accelerate_epoch() -> int | None:
    """The epoch of the prepared loader that is reading, if its `set_epoch` cannot reach the calling sampler."""
    is_wrapped = _caller(_ACCELERATE, "BatchSamplerShard", "SkipBatchSampler") is not None
    return getattr(_caller(_ACCELERATE, "DataLoaderShard"), "iteration", None) if is_wrapped else None


def accelerate_counts_epochs() -> bool:
    """Whether `set_epoch` was called by a prepared loader as it starts, and not by the user.

    That loader counts from 0 in each process, which would undo a state that was loaded or an epoch that was chosen.
    """
    return _caller(_ACCELERATE, "DataLoaderShard", "DataLoaderDispatcher", method="__iter__") is not None


def _is_shared_out_by(*classes: str) -> bool:
    _, world_size = group_rank() or (0, 1)
    return world_size > 1 and _caller(_ACCELERATE, *classes) is not None


def check_not_dispatched() -> None:
    """For a sampler that gives only its rank's batches."""
    if _is_shared_out_by("DataLoaderDispatcher"):
        raise ValueError(
            "With dispatch_batches=True only the first rank's batches would be read. "
            "Use Accelerator(dataloader_config=DataLoaderConfiguration(dispatch_batches=False))."
        )


def check_stream_loader(stream: Any, world_size: int, gives_batches: bool) -> None:
    """Raise if accelerate shards a stream again or Trainer collates it again. Warn if a loader stacks its batches."""
    name, trainer = type(stream).__name__, _caller("transformers.trainer", "Trainer")
    if world_size > 1 and _is_shared_out_by("DataLoaderDispatcher", "IterableDatasetShard"):
        raise ValueError(
            f"A {name} already gives each rank its own documents. accelerate would shard them again, and lose most. "
            + (_ACCELERATE_RECIPE if trainer is None else _TRAINER_RECIPE)
        )
    loader = _caller(_ACCELERATE, "DataLoaderDispatcher", "DataLoaderShard")
    if trainer is None and gives_batches and _is_stacked_by_loader(stream):
        warnings.warn(
            f"A {name} gives finished batches, and this DataLoader adds a dimension to them. Pass it batch_size=None.",
            stacklevel=2,
        )
    if trainer is None or loader is None or loader.batch_size is None or not gives_batches:
        return
    if getattr(trainer.data_collator, "__module__", "").startswith(("transformers.", "tokenpipe.")):
        raise ValueError(f"A {name} gives finished batches, which Trainer would collate again. {_TRAINER_RECIPE}")
    if loader.batch_size > 1:
        warnings.warn(
            f"Trainer gives its data_collator {loader.batch_size} finished batches of a {name} at once. "
            f"If that keeps only the first, the others are lost. {_TRAINER_RECIPE}",
            stacklevel=2,
        )


def _is_stacked_by_loader(stream: Any) -> bool:
    """A DataLoader uses `default_collate` if it has a batch size, which is 1 by default, and no collate_fn."""
    fetcher = _caller("torch.utils.data._utils.fetch", "_IterableDatasetFetcher")
    return fetcher is not None and fetcher.dataset is stream and fetcher.collate_fn is default_collate


def lightning_holds_a_batch() -> bool:
    """Whether Lightning is saving a checkpoint, and has fetched a batch that it has not yet trained on.

    It reads one batch ahead of a loader that has no length, and saves the loader's state as it then is.
    """
    fetcher = getattr(_lightning_fit_loop("on_save_checkpoint"), "_data_fetcher", None)
    return bool(getattr(fetcher, "batches", None))


def warn_of_reading_ahead() -> None:
    """For a stream that has no length. A worker's state is taken with each batch, so it cannot allow for that."""
    loader = _caller("torch.utils.data.dataloader", "DataLoader")
    if hasattr(loader, "state_dict") and loader.num_workers > 0 and _lightning_fit_loop("setup_data") is not None:
        warnings.warn(
            "Lightning reads one batch ahead of a loader that has no length, so with workers a resumed run skips "
            "that batch. Give the TextStream steps_per_epoch=.",
            stacklevel=2,
        )


def lightning_epoch() -> int:
    """The epoch at which Lightning resumes, while it sets up the training data; else 0.

    It loads no loader's state from a checkpoint at an epoch's end, and calls no `set_epoch` that would reach ours.
    """
    loop = _lightning_fit_loop("setup_data")
    if loop is None or loop.trainer.reload_dataloaders_every_n_epochs:  # then each epoch may have other data
        return 0
    return loop.epoch_progress.current.processed


def _lightning_fit_loop(method: str) -> Any:
    """Lightning's training loop, if this method of it is running. It is published under two names."""
    return _caller("lightning.pytorch.loops.fit_loop", "_FitLoop", method=method) or _caller(
        "pytorch_lightning.loops.fit_loop", "_FitLoop", method=method
    )
