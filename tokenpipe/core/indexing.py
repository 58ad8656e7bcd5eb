"""Index arithmetic on ragged rows, in operations that script and export."""

import torch
from torch import Tensor

from tokenpipe.core.control_flow import loop
from tokenpipe.core.ragged import Ragged
from tokenpipe.core.scripting import not_inlined
from tokenpipe.core.tracing import assert_not, is_traced, traced_size


def row_count(rows: Ragged) -> int:
    return rows.offsets.size(0) - 1 if is_traced() else len(rows)  # `len` would make it a constant of the export


def positions(mask: Tensor) -> Tensor:
    return mask.nonzero()[:, 0]


def arange_like(values: Tensor) -> Tensor:
    return torch.arange(values.size(0), device=values.device)


def extend(values: Tensor, before: int, after: int, value: int = 0) -> Tensor:
    """`values` with `value` put so many times before and after it."""
    # To pad is one operation, but it writes each value twice. ONNX cannot pad with a size that is left open, and
    # AOTInductor reads beyond the values unless it also pads after them.
    if isinstance(value, int) and after > 0 if is_traced() else values.size(0) < 4096:
        return torch.constant_pad_nd(values, [before, after], value)
    parts = [values.new_full([before], value), values]
    return torch.cat(parts + [values.new_full([after], value)] if after > 0 else parts)  # noqa: RUF005


def offsets_of(counts: Tensor) -> Tensor:
    """Where each run begins, and the last one ends. Of a mask: how many are set before each position."""
    return extend(counts.cumsum(0), 1, 0)


def as_size(count: Tensor) -> int:
    if not torch.jit.is_scripting():  # noqa: SIM102
        if is_traced():
            return traced_size(count)
    return int(count.item())


def row_indices(offsets: Tensor, total: int) -> Tensor:
    """For each of the `total` values, the row that it is in."""
    ends = offsets[1:]
    return ends.new_zeros([total + 1]).scatter_add(0, ends, torch.ones_like(ends))[:-1].cumsum(0)


@not_inlined
def expand(counts: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Give item i `counts[i]` slots. Returns each slot's item and its rank there, and the offsets."""
    offsets = offsets_of(counts)
    is_short = not is_traced() and counts.size(0) < 256  # then the number of operations counts
    items = torch.repeat_interleave(counts.long()) if is_short else row_indices(offsets, as_size(offsets[-1]))
    return items, arange_like(items) - offsets.gather(0, items), offsets


def marks(at: Tensor, size: int) -> Tensor:
    """A mask of `size` that is set at the given positions."""
    return at.new_zeros([size], dtype=torch.bool).scatter(0, at, torch.ones_like(at, dtype=torch.bool))


def keep(rows: Ragged, mask: Tensor) -> Ragged:
    """The rows with only the values where `mask` is set."""
    return Ragged(rows.values[mask], offsets_of(mask)[rows.offsets])


def merge_at(first: Tensor, first_at: Tensor, second: Tensor, second_at: Tensor) -> Tensor:
    """One tensor with the values of both, each at its given position."""
    values = torch.cat([first, second])
    return values.scatter(0, torch.cat([first_at, second_at]), values)


def sum_into(values: Tensor, slots: Tensor, size: int) -> Tensor:
    return values.new_zeros([size]).scatter_add(0, slots, values)


def max_into(values: Tensor, slots: Tensor, size: int, floor: int) -> Tensor:
    return values.new_full([size], floor).scatter_reduce(0, slots, values, "amax")


def min_into(values: Tensor, slots: Tensor, size: int, ceiling: int) -> Tensor:
    return values.new_full([size], ceiling).scatter_reduce(0, slots, values, "amin")


def run_bounds(inside: Tensor, breaks: Tensor) -> tuple[Tensor, Tensor]:
    """For each position, the start and end of its run. A run ends where `inside` changes or `breaks` is set."""
    opens = breaks | (inside.long() != extend(inside.long(), 1, 0, -1)[:-1])
    bounds = extend(positions(opens), 0, 1, inside.size(0))
    runs = opens.cumsum(0)
    return bounds[runs - 1], bounds[runs]


def reachable(following: Tensor, reached: Tensor) -> Tensor:
    """Mark all that the `reached` nodes lead to. Each leads to a later one, or to `len(following)`: nowhere."""
    following, reached = extend(following, 0, 1, following.size(0)), extend(reached, 0, 1)
    if not torch.jit.is_scripting():  # noqa: SIM102
        if is_traced():
            return loop(_leads_on, _double, (following, reached))[1][:-1]
    while bool(_leads_on(following, reached)):
        following, reached = _double(following, reached)
    return reached[:-1]


def _leads_on(following: Tensor, reached: Tensor) -> Tensor:
    return (reached & (following != following[-1])).any()


def _double(following: Tensor, reached: Tensor) -> tuple[Tensor, Tensor]:
    """Take one step, and make all steps twice as long."""
    targets = torch.where(reached, following, following[-1])
    return following.gather(0, following), reached.scatter(0, targets, torch.ones_like(reached))


def fails(wrong: Tensor, problem: str = "A value is out of range.") -> bool:
    """Whether any is set: the question that comes before an error. An export says no, and asserts it."""
    if not torch.jit.is_scripting():  # noqa: SIM102
        if is_traced():
            assert_not(wrong.any(), problem)
            return False
    return bool(wrong.any())


def first_set(mask: Tensor) -> int:
    return int(positions(mask)[0])
