"""Move a loader's batches to a device; on CUDA, while the model works on the batch before."""

import copy
from collections import UserDict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from typing import Any, TypeVar, cast

import torch

T = TypeVar("T")


class DeviceLoader:
    """Wrap any loader so that its batches arrive on `device`.

    Tensors, and other objects with a `to` method, are moved wherever they lie in dicts, lists and
    tuples. On CUDA the next batch is copied from pinned memory on a side stream.

    >>> [batch["x"].device.type for batch in DeviceLoader([{"x": torch.ones(2)}], "cpu")]
    ['cpu']
    """

    def __init__(self, loader: Iterable[Any], device: torch.device | str | int) -> None:
        if isinstance(loader, str | torch.device):
            raise TypeError("The loader comes first: DeviceLoader(loader, device).")
        try:
            self.device = torch.device(device)
        except RuntimeError as error:
            raise ValueError(f"{device!r} is not a device. {error}") from None
        if self.device.type == "cuda" and (self.device.index or 0) >= torch.cuda.device_count():
            raise ValueError(
                f"Cannot use {self.device}: PyTorch sees {torch.cuda.device_count()} CUDA devices here. "
                'Choose one that exists, or "cpu".'
            )
        self.loader = loader

    def __len__(self) -> int:
        return len(cast(Sized, self.loader))

    def __iter__(self) -> Iterator[Any]:
        if self.device.type == "cuda":
            return _prefetch(self.loader, self.device)
        return (_map_movable(lambda item: item.to(self.device), batch) for batch in self.loader)


def _prefetch(loader: Iterable[Any], device: torch.device) -> Iterator[Any]:
    side = torch.cuda.Stream(device)
    device = side.device  # a bare "cuda" stays one device for the whole pass

    def start_copy(batch: Any) -> tuple[Any, torch.cuda.Event]:
        # The batch may have been made on the device. Waiting also protects the tensors that
        # record_stream cannot reach, inside other objects: their last use is over before any reuse.
        side.wait_stream(torch.cuda.current_stream(device))
        with torch.cuda.stream(side):
            return _map_movable(lambda item: _copy_async(item, device), batch), side.record_event()

    def keep_while_in_use(item: Any) -> Any:
        if isinstance(item, torch.Tensor) and item.layout == torch.strided:
            item.record_stream(torch.cuda.current_stream(device))
        return item

    for batch, copied in _one_ahead(map(start_copy, loader)):
        torch.cuda.current_stream(device).wait_event(copied)
        yield _map_movable(keep_while_in_use, batch)


def _copy_async(item: Any, device: torch.device) -> Any:
    if isinstance(item, torch.Tensor):
        if item.is_cpu and item.layout == torch.strided and not item.is_pinned():
            item = item.contiguous().pin_memory()  # an expanded view cannot be pinned
        return item.to(device, non_blocking=True)
    try:
        return item.to(device, non_blocking=True)
    except TypeError:  # its `to` takes a device and no more
        return item.to(device)


def _one_ahead(items: Iterable[T]) -> Iterator[T]:
    """Yield each item once the next has been fetched. An error comes after every item before it."""
    held: list[T] = []
    try:
        for item in items:
            held.append(item)
            if len(held) == 2:
                yield held.pop(0)
    except Exception:
        yield from held
        raise
    yield from held


def _map_movable(function: Callable[[Any], Any], batch: Any) -> Any:
    """A batch of the same shape, with `function` applied to all that has a `to` method."""
    if callable(getattr(batch, "to", None)):
        return function(batch)
    if isinstance(batch, Mapping):
        mapped = copy.copy(batch) if isinstance(batch, dict | UserDict) else {}
        for key, value in batch.items():
            mapped[key] = _map_movable(function, value)
        return mapped
    if isinstance(batch, list | tuple):
        values = [_map_movable(function, value) for value in batch]
        return type(batch)(*values) if hasattr(batch, "_fields") else type(batch)(values)
    return batch
