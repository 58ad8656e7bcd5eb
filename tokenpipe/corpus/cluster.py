"""Run a function on each item with Ray Data, which schedules the work and retries it if a worker dies."""

import logging
import pickle
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

from tokenpipe.core.extras import require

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
        dataset = data.from_items([{"item": pickle.dumps(item)} for item in items], override_num_blocks=len(items))
        dataset.context.enable_progress_bars = dataset.context.print_on_execution_start = False
        outcomes = dataset.map(_attempt, fn_args=[ray.cloudpickle.dumps(function)])
        try:
            for row in outcomes.iter_rows():
                result, error, caught = pickle.loads(row["outcome"])
                for warning in caught:
                    warnings.warn(warning, stacklevel=2)
                if error is not None:
                    raise error
                yield result
        except ray.exceptions.RayError as error:
            raise OSError(f"The Ray cluster at {address} failed: {error}") from error


def _attempt(row: dict[str, bytes], function: bytes) -> dict[str, bytes]:
    """An error from bad input is returned as a value, so that the caller sees it as in a local run."""
    result, problem = None, None
    with warnings.catch_warnings(record=True) as caught:
        try:
            result = _load_function(function)(pickle.loads(row["item"]))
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
