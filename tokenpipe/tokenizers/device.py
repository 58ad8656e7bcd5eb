"""How a module without parameters knows its device."""

from multiprocessing.context import get_spawning_popen
from traceback import walk_stack
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.data import get_worker_info

from tokenpipe.core.notices import warn
from tokenpipe.core.transfer import CPU


class DeviceModule(nn.Module):
    """Follows `.to(device)` by one empty buffer, but stays on the CPU for a DataLoader that needs that."""

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("_marker", torch.empty(0, dtype=torch.uint8), persistent=False)
        self._left_behind: str | None = None  # the device, while a spawned process has the marker on its CPU
        self._warned = False

    def output_device(self) -> torch.device:
        if not torch.jit.is_scripting():
            marker: Any = self._buffers["_marker"]
            return CPU if marker.is_cpu and self._left_behind is None else self._device_if_allowed()
        return self._marker.device

    def _device_if_allowed(self) -> torch.device:
        worker = get_worker_info()
        if worker is None and not _is_in_pinning_loader():
            if self._left_behind is not None:
                self.to(self._left_behind)
            return self._marker.device
        if (worker is None or worker.id == 0) and not self._warned:
            self._warned = True
            warn(
                f"This tokenizer was moved to {self._left_behind or self._marker.device}, but a DataLoader with "
                "workers or pin_memory=True makes its batches on the CPU. "
                "Move them with tp.DeviceLoader(loader, device)."
            )
        return CPU

    def _apply(self, *args: Any, **kwargs: Any) -> Any:
        self._left_behind = None
        return super()._apply(*args, **kwargs)

    def _leave_meta(self, device: torch.device) -> None:
        """Loading a state with `assign=True` does not replace a buffer that is not in it."""
        if self._marker.is_meta:
            self._marker: Tensor = torch.empty(0, dtype=torch.uint8, device=device)

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        if get_spawning_popen() is not None and not self._marker.is_cpu:
            # To unpickle even an empty CUDA tensor would start CUDA in the worker.
            state["_buffers"] = self._buffers | {"_marker": torch.empty(0, dtype=torch.uint8, device=CPU)}
            state["_left_behind"] = str(self._marker.device)
        return state


def _is_in_pinning_loader() -> bool:
    """Only the CPU's memory can be pinned. Without workers, a loader tells its `collate_fn` nothing of that."""
    loaders = (frame.f_locals.get("self") for frame, _ in walk_stack(None) if frame.f_code.co_name == "_next_data")
    return any(getattr(loader, "_pin_memory", False) for loader in loaders)


def deliver(batch: dict[str, Tensor], device: torch.device) -> dict[str, Tensor]:
    """The batch on `device`, wherever it was made."""
    if not torch.jit.is_scripting():  # noqa: SIM102
        if device is CPU and "input_ids" in batch and batch["input_ids"].is_cpu:
            return batch
    return {name: moved_to(value, device) if isinstance(value, Tensor) else value for name, value in batch.items()}


def moved_to(tensor: Tensor, device: torch.device) -> Tensor:
    """Apple's MPS has no float64, the usual type of numbers from NumPy and pandas. There they become float32."""
    return (tensor.float() if tensor.dtype == torch.float64 and device.type == "mps" else tensor).to(device)
