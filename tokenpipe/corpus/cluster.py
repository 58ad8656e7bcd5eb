"""Run a function on each item with Ray Data, which schedules the work and retries it if a worker dies."""

import io
import logging
import pickle
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import torch

from tokenpipe.core import notices
from tokenpipe.core.extras import require

MOST_ATTEMPTS = 4  # at an item whose worker dies. The item may be the cause, and Ray Data would never give up

# A worker builds the tokenizer's tables once, and not for each item.
_load_function = lru_cache(maxsize=1)(pickle.loads)


def map_unordered(address: str, function: Callable[[Any], Any], items: Sequence[Any]) -> Iterator[Any]:
    if not isinstance(address, str):
        raise TypeError(f'ray is the address of a cluster, such as "auto", not {address!r:.60}.')
    ray, data = require("ray", "ray"), require("ray.data", "ray")
    if not items:
        return
    with _connected(ray, address):
        # Pickled, the items and results need no Arrow type.
        rows = [{"number": number, "item": pickle.dumps(item)} for number, item in enumerate(items)]
        dataset = data.from_items(rows, override_num_blocks=len(items))
        dataset.context.enable_progress_bars = dataset.context.print_on_execution_start = False
        attempts = _attempt_counter(ray)
        outcomes = dataset.map(_attempt, fn_args=[_pickled_for_cpu(ray, function), attempts])
        try:
            for row in outcomes.iter_rows():
                result, error, caught = pickle.loads(row["outcome"])
                for warning in caught:
                    notices.warn(warning)
                if error is not None:
                    raise error
                yield result
        except ray.exceptions.RayError as error:
            raise OSError(f"The Ray cluster at {address} failed: {error}") from error
        finally:
            ray.kill(attempts)


def _attempt_counter(ray: Any) -> Any:
    """An actor, which outlives the workers. Ray Data has deprecated its own way to pass `max_retries`."""

    @ray.remote(num_cpus=0, max_restarts=-1, max_task_retries=-1)
    class Attempts:  # a local class is sent whole, so its process need not import PyTorch
        def __init__(self) -> None:
            self.counts = Counter[int]()

        def add(self, number: int) -> int:
            self.counts[number] += 1
            return self.counts[number]

    return Attempts.remote()  # type: ignore[attr-defined]


def _pickled_for_cpu(ray: Any, function: Callable[[Any], Any]) -> bytes:
    """A tokenizer records its device in an empty tensor. The workers do not use that device, and may not have it."""

    class Pickler(ray.cloudpickle.Pickler):
        def reducer_override(self, value: Any) -> Any:
            if isinstance(value, torch.Tensor) and not value.is_cpu and not value.numel():
                return torch.empty_like(value, device="cpu").__reduce_ex__(pickle.DEFAULT_PROTOCOL)
            return super().reducer_override(value)

    Pickler(stream := io.BytesIO()).dump(function)
    return stream.getvalue()


def _attempt(row: dict[str, Any], function: bytes, attempts: Any) -> dict[str, bytes]:
    """An error from bad input is returned as a value, so that the caller sees it as in a local run."""
    item, result, problem = pickle.loads(row["item"]), None, None
    with warnings.catch_warnings(record=True) as caught:
        try:
            if require("ray", "ray").get(attempts.add.remote(row["number"])) > MOST_ATTEMPTS:
                raise OSError(
                    f"Ray's workers died {MOST_ATTEMPTS} times on {item}. A document there may be too large for their "
                    "memory. Split it, or give the workers more memory, and run the same again."
                )
            result = _load_function(function)(item)
        except (ImportError, OSError, TypeError, ValueError) as error:
            problem = error
    return {"outcome": pickle.dumps((result, problem, {str(warning.message) for warning in caught}))}


@contextmanager
def _connected(ray: Any, address: str) -> Iterator[None]:
    """A connection that the caller has is used, and left open."""
    if ray.is_initialized():
        yield
        return
    logger = logging.getLogger("ray.data")
    level = logger.level
    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
        logger.setLevel(logging.ERROR)
        yield
    finally:
        ray.shutdown()
        logger.setLevel(level)
