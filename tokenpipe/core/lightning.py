"""Find the Lightning `Trainer` that is running.

Lightning tells a dataset neither its epoch nor its data-parallel rank. But it adds to every `Trainer` the callbacks
that packages register as entry points, and ours (see setup.cfg) does nothing but note the trainer.
"""

import weakref
from importlib import import_module
from typing import Any

_trainers: list[weakref.ref] = []  # the latest only
_training: weakref.WeakSet = weakref.WeakSet()


def running_trainer() -> Any:
    trainer = _trainers[0]() if _trainers else None
    return trainer if trainer is not None and trainer.state.status == "running" else None


def has_begun_training(trainer: Any) -> bool:
    return trainer in _training


def callback(package: str = "lightning.pytorch") -> Any:
    return import_module(package).callbacks.LambdaCallback(setup=_on_setup, on_train_start=_on_train_start)


def pytorch_lightning_callback() -> Any:
    """Lightning is published under two names, whose classes differ."""
    return callback("pytorch_lightning")


def _on_setup(trainer: Any, module: Any, stage: str) -> None:
    _trainers[:] = [weakref.ref(trainer)]
    _training.discard(trainer)


def _on_train_start(trainer: Any, module: Any) -> None:
    _training.add(trainer)
