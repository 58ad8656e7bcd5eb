"""The options that shape a batch. A tokenizer holds its own, and a call or a collator may override them."""

from typing import NamedTuple, Optional

import torch

from tokenpipe.core.checks import check_choice, check_count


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


OVERRIDABLE = [name for name in CallOptions._fields if name != "max_batch_tokens"]

# A value for each of OVERRIDABLE, or None to keep the tokenizer's. TorchScript needs the types written out.
Overrides = tuple[
    Optional[int],
    Optional[str],
    Optional[int],
    Optional[str],
    Optional[str],
    Optional[torch.dtype],
    Optional[bool],
    Optional[int],
    Optional[bool],
    Optional[bool],
    Optional[bool],
]


def overrides(
    max_length: Optional[int] = None,
    padding: Optional[str] = None,
    pad_to_multiple_of: Optional[int] = None,
    padding_side: Optional[str] = None,
    truncation: Optional[str] = None,
    dtype: Optional[torch.dtype] = None,
    add_special_tokens: Optional[bool] = None,
    spaces: Optional[int] = None,
    return_offsets: Optional[bool] = None,
    return_special_tokens_mask: Optional[bool] = None,
    return_token_type_ids: Optional[bool] = None,
) -> Overrides:
    return (
        max_length,
        padding,
        pad_to_multiple_of,
        padding_side,
        truncation,
        dtype,
        add_special_tokens,
        spaces,
        return_offsets,
        return_special_tokens_mask,
        return_token_type_ids,
    )


def override(own: CallOptions, given: Overrides) -> CallOptions:
    length, padding, multiple, side, truncation, dtype, adds, spaces, offsets, special_mask, types = given
    return CallOptions(
        own.max_length if length is None else check_count("max_length", length, 1),
        own.padding if padding is None else padding,
        own.pad_to_multiple_of if multiple is None else check_count("pad_to_multiple_of", multiple, 1),
        own.padding_side if side is None else side,
        own.truncation if truncation is None else truncation,
        own.dtype if dtype is None else dtype,
        own.max_batch_tokens,
        own.add_special_tokens if adds is None else adds,
        own.spaces if spaces is None else check_count("spaces", spaces, 0),
        own.return_offsets if offsets is None else offsets,
        own.return_special_tokens_mask if special_mask is None else special_mask,
        own.return_token_type_ids if types is None else types,
    )


def check_options(options: CallOptions, vocab_size: int) -> None:
    check_choice("padding", options.padding, ["longest", "max_length"])
    check_choice("padding_side", options.padding_side, ["right", "left"])
    check_choice("truncation", options.truncation, ["right", "left", "error", "none"])
    if options.padding == "max_length" and options.max_length is None:
        raise ValueError('padding="max_length" needs a max_length.')
    dtypes = [torch.int8, torch.uint8, torch.int16, torch.int32, torch.int64]
    if options.dtype not in dtypes:
        raise TypeError("dtype must be torch.int64, torch.int32, torch.int16, torch.uint8 or torch.int8.")
    if vocab_size > (1 << [7, 8, 15, 31, 62][dtypes.index(options.dtype)]):
        raise ValueError(f"This dtype cannot hold the ids up to {vocab_size - 1}. Choose a wider one.")


def row_limit(options: CallOptions) -> int:
    """The most tokens in a row; 2**62 if there is no limit."""
    max_length = options.max_length
    return max_length if max_length is not None and options.truncation != "none" else 1 << 62


def long_row_size(options: CallOptions) -> int:
    """The characters in a row of which truncation surely drops the latter half, unless the text is unusual."""
    max_length = options.max_length
    return 16 * (max_length + 16) if max_length is not None and options.truncation == "right" else 1 << 62
