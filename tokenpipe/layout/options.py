"""The options that shape a batch. A tokenizer holds its own, and a call or a collator may override them.

To add one, give `CallOptions` a field. If it is a count, also give it a line in `LEAST`.
"""

import inspect
import re
import textwrap
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, Optional, TypeVar, Union

import torch

from tokenpipe.core.checks import check_choice, check_count  # noqa: F401 (`override` calls it)
from tokenpipe.core.codegen import define

Function = TypeVar("Function", bound=Callable[..., Any])


class CallOptions(NamedTuple):
    max_length: Optional[int] = None
    padding: str = "longest"
    pad_to_multiple_of: Optional[int] = None
    padding_side: str = "right"
    truncation: str = "right"
    dtype: torch.dtype = torch.int64
    max_batch_tokens: int = 1 << 28  # the only one that a call cannot override
    add_special_tokens: bool = True
    spaces: int = 0
    return_offsets: bool = False
    return_special_tokens_mask: bool = False
    return_token_type_ids: Optional[bool] = None
    overlap: Optional[int] = None
    return_sequence_ids: bool = False
    return_position_ids: bool = False


LEAST = {"max_length": 1, "pad_to_multiple_of": 1, "max_batch_tokens": 1, "spaces": 0, "overlap": 0}

_KINDS: dict[str, Any] = {name: Optional[kind] for name, kind in CallOptions.__annotations__.items()}
_KINDS |= {"parse_special_tokens": Optional[bool], "return_tensors": Optional[str]}  # these two shape no batch
del _KINDS["max_batch_tokens"]
OVERRIDABLE = list(_KINDS)
_FLAGS = {
    "padding": ("longest", "do_not_pad"),
    "truncation": ("longest_first", "do_not_truncate"),
}  # for True and False

if TYPE_CHECKING:
    Overrides = Any
else:
    # What a call or a collator gives for each of OVERRIDABLE. None keeps the tokenizer's own setting.
    Overrides = NamedTuple("Overrides", list(_KINDS.items()))
    Overrides.__new__.__defaults__ = (None,) * len(_KINDS)
    Overrides._field_defaults = dict.fromkeys(_KINDS)


def with_call_options(function: Function) -> Function:
    """The function with a parameter for each of OVERRIDABLE in the place of `**options`. Its module needs `as_word`."""
    kinds = {name: str(kind).replace("typing.", "") for name, kind in _KINDS.items()}
    kinds |= dict.fromkeys(_FLAGS, "Union[str, bool, None]")
    values = [
        f"None if {name} is None else as_word({name}, *{_FLAGS[name]})" if name in _FLAGS else name for name in kinds
    ]
    source = textwrap.dedent(inspect.getsource(function))
    source = source[source.index("def ") :]
    source = source.replace("**options: Any", ", ".join(f"{name}: {kind} = None" for name, kind in kinds.items()))
    return define(
        function.__name__, re.sub(r"\*\*options|\*options\.values\(\)", ", ".join(values), source), function.__globals__
    )


def as_word(value: Union[str, bool, None], if_true: str, if_false: str) -> Optional[str]:
    """transformers takes True and False for some options, which TorchScript cannot hold in `Overrides`."""
    if isinstance(value, bool):
        return if_true if value else if_false
    if isinstance(value, str):
        return value
    return value


def _value_of(name: str) -> str:
    if name in ("max_length", "padding", "truncation", "overlap"):
        return name
    if name not in OVERRIDABLE:
        return f"own.{name}"
    given = f'check_count("{name}", {name}_, {LEAST[name]})' if name in LEAST else f"{name}_"
    return f"own.{name} if {name}_ is None else {given}"


# `own` with all that is `given`. The four options that depend on each other come resolved.
override = define(
    "override",
    f"""def override(
    own: CallOptions, given: Overrides, max_length: Optional[int], padding: str, truncation: str, overlap: Optional[int]
) -> CallOptions:
    {"_, ".join(OVERRIDABLE)}_ = given
    return CallOptions({", ".join(map(_value_of, CallOptions._fields))})
""",
    globals(),
)


def check_options(options: CallOptions, vocab_size: int) -> None:
    check_choice("padding", options.padding, ["longest", "max_length", "none"])
    check_choice("padding_side", options.padding_side, ["right", "left"])
    check_choice("truncation", options.truncation, ["right", "left", "only_first", "only_second", "error", "none"])
    if options.padding == "max_length" and options.max_length is None:
        raise ValueError('padding="max_length" needs a max_length.')
    overlap = options.overlap
    if overlap is not None and (row_limit(options) == 1 << 62 or options.truncation == "error"):
        raise ValueError('overlap needs a max_length for the windows, and a truncation other than "none" or "error".')
    if overlap is not None and overlap >= row_limit(options):
        raise ValueError(f"overlap={overlap} must be less than max_length={options.max_length}.")
    if options.spaces > 0 and has_windows(options):
        raise ValueError('spaces= does not go with overlap, or with truncation="only_first" or "only_second".')
    dtypes = [torch.int8, torch.uint8, torch.int16, torch.int32, torch.int64]
    if options.dtype not in dtypes:
        raise TypeError("dtype must be torch.int64, torch.int32, torch.int16, torch.uint8 or torch.int8.")
    if vocab_size > (1 << [7, 8, 15, 31, 62][dtypes.index(options.dtype)]):
        raise ValueError(f"This dtype cannot hold the ids up to {vocab_size - 1}. Choose a wider one.")


def row_limit(options: CallOptions) -> int:
    """The most tokens in a row; 2**62 if there is no limit."""
    max_length = options.max_length
    return max_length if max_length is not None and options.truncation != "none" else 1 << 62


def has_windows(options: CallOptions) -> bool:
    """Whether rows are cut by `layout.windows`, before they go into a template."""
    cuts_one = options.truncation == "only_first" or options.truncation == "only_second"
    return options.max_length is not None and (cuts_one or options.overlap is not None)


def refuse_windows(options: CallOptions) -> None:
    if has_windows(options):
        given = f'truncation="{options.truncation}"' if options.overlap is None else f"overlap={options.overlap}"
        raise ValueError(
            f"{given} does not work here. Leave it out here and on the tokenizer, and give it to the calls and "
            "collators that need it."
        )


def long_row_size(options: CallOptions) -> int:
    """The characters in a row of which truncation surely drops the latter half, unless the text is unusual."""
    max_length = options.max_length
    drops_end = options.truncation == "right" and options.overlap is None
    return 16 * (max_length + 16) if max_length is not None and drops_end else 1 << 62
