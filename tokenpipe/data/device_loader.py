"""Move a loader's batches to a device; on CUDA, while the model works on the batch before."""

import copy
from collections import UserDict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from contextlib import closing, suppress
from functools import cache
from typing import Any, TypeVar, cast

import torch

from tokenpipe.core.ragged import Ragged
from tokenpipe.core.transfer import upload

T = TypeVar("T")


class DeviceLoader:
    """Wrap any loader so that its batches arrive on `device`.

    Tensors, and other objects with a `to` method, are moved wherever they lie in dicts, lists and
    tuples. `transform` is then called on the batch. On CUDA both happen one batch ahead, on a side stream.

    >>> [batch["x"].device.type for batch in DeviceLoader([{"x": torch.ones(2)}], "cpu")]
    ['cpu']
    """

    def __init__(
        self, loader: Iterable[Any], device: torch.device | str | int, *, transform: Callable[[Any], Any] | None = None
    ) -> None:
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
        self.loader, self.transform = loader, transform
        self._fetches_ahead = self.device.type == "cuda"
        self._state: dict[str, Any] | None = None  # the loader's, as it was after the batch last handed out

    def __len__(self) -> int:
        return len(cast(Sized, self.loader))

    def __iter__(self) -> Iterator[Any]:
        self._state = None
        return self._batches()

    def state_dict(self) -> dict[str, Any]:
        """The loader's state after the last batch that was handed out. It must have one, as StatefulDataLoader has."""
        return self._stateful().state_dict() if self._state is None else self._state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Have the next pass go on from where `state_dict` was taken."""
        self._state = None
        self._stateful().load_state_dict(state)

    def _stateful(self) -> Any:
        if not hasattr(self.loader, "state_dict"):
            raise TypeError(f"A {type(self.loader).__name__} has no state. Use torchdata's StatefulDataLoader.")
        return self.loader

    def _batches(self) -> Iterator[Any]:
        mover = _SideStream(self.device, self.loader) if self.device.type == "cuda" else _Mover(self.device)
        saves = self._fetches_ahead and hasattr(self.loader, "state_dict")
        started = (
            (mover.start(batch, self.transform), copy.deepcopy(self._stateful().state_dict()) if saves else None)
            for batch in self.loader
        )
        with closing(mover):
            for batch, self._state in _one_ahead(started) if self._fetches_ahead else started:  # noqa: B020
                yield mover.finish(batch)
        self._state = None


class _Mover:
    def __init__(self, device: torch.device) -> None:
        self.device = device

    def move(self, item: Any) -> Any:
        return item.to(self.device)

    def start(self, batch: Any, transform: Callable[[Any], Any] | None) -> Any:
        batch = _map_movable(self.move, batch)
        return batch if transform is None else _map_movable(self.move, transform(batch))

    def finish(self, started: Any) -> Any:
        return started

    def close(self) -> None:
        pass


class _SideStream(_Mover):
    def __init__(self, device: torch.device, loader: Any) -> None:
        self.side = _side_stream(torch.cuda.current_device() if device.index is None else device.index)
        super().__init__(self.side.device)  # a bare "cuda" stays one device for the whole pass
        # A DataLoader pins what its workers send into new memory. Any other loader may fill the same buffer again.
        self.batches_are_new = getattr(loader, "pin_memory", False) is True and getattr(loader, "num_workers", 0) > 0

    def move(self, item: Any) -> Any:
        if isinstance(item, Ragged):
            return upload(item, self.device)
        if isinstance(item, torch.Tensor):
            is_pageable = item.is_cpu and item.layout == torch.strided and not item.is_pinned()
            return (_pinned_copy(item) if is_pageable else item).to(self.device, non_blocking=True)
        with suppress(TypeError):  # its `to` takes a device and no more
            return item.to(self.device, non_blocking=self.batches_are_new or isinstance(item, UserDict))
        return item.to(self.device)

    def start(self, batch: Any, transform: Callable[[Any], Any] | None) -> Any:
        batch = batch if self.batches_are_new else _map_movable(_own_copy, batch)
        # The batch may have been made on the device. Waiting also protects the tensors that
        # record_stream cannot reach, inside other objects: their last use is over before any reuse.
        self.side.wait_stream(torch.cuda.current_stream(self.device))
        with torch.cuda.stream(self.side):
            return super().start(batch, transform), self.side.record_event(), batch

    def finish(self, started: Any) -> Any:
        batch, ready, _ = started  # the source has lived until now, in case the side stream was reading it
        torch.cuda.current_stream(self.device).wait_event(ready)
        return _map_movable(self._keep_while_in_use, batch)

    def close(self) -> None:
        """After a `break`, the side stream may still be at the batch that was fetched ahead."""
        torch.cuda.current_stream(self.device).wait_stream(self.side)

    def _keep_while_in_use(self, item: Any) -> Any:
        if isinstance(item, torch.Tensor) and item.layout == torch.strided:
            item.record_stream(torch.cuda.current_stream(self.device))
        return item


@cache
def _side_stream(device: int) -> torch.cuda.Stream:
    """The same for every pass, since the allocator keeps memory apart for each stream."""
    return torch.cuda.Stream(device)


def _own_copy(item: Any) -> Any:
    """One that the loader cannot overwrite before the side stream has read it."""
    if isinstance(item, Ragged):
        is_copied_later = item.values.is_cpu and not item.values.is_pinned()  # by `upload`, on the host
        return item if is_copied_later else Ragged(_own_copy(item.values), _own_copy(item.offsets))
    if isinstance(item, torch.Tensor):
        return _pinned_copy(item) if item.is_cpu and item.layout == torch.strided else item.clone()
    if isinstance(item, UserDict):  # as transformers' batches are. What other objects hold is copied without delay
        item = copy.copy(item)
        item.data = _map_movable(_own_copy, item.data)
    return item


def _pinned_copy(tensor: torch.Tensor) -> torch.Tensor:
    return torch.empty_like(tensor, pin_memory=True).copy_(tensor)  # in its memory format, such as channels_last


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
