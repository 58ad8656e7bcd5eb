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
    overlap: Optional[int] = None
    return_sequence_ids: bool = False
    return_position_ids: bool = False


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
    Optional[int],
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
    overlap: Optional[int] = None,
    return_sequence_ids: Optional[bool] = None,
    return_position_ids: Optional[bool] = None,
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
        overlap,
        return_sequence_ids,
        return_position_ids,
    )


def override(own: CallOptions, given: Overrides) -> CallOptions:
    length, padding, multiple, side, truncation, dtype, adds, spaces, offsets, special_mask, types = given[:11]
    overlap, sequences, positions = given[11:]
    if overlap is not None:
        overlap = check_count("overlap", overlap, 0)
    elif truncation is None or truncation not in ["none", "error"]:  # a call that cuts nothing has no windows
        overlap = own.overlap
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
        overlap,
        own.return_sequence_ids if sequences is None else sequences,
        own.return_position_ids if positions is None else positions,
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
            f"{given} works only for texts, in a tokenizer's own call, Classification, MaskedLM and "
            "QuestionAnswering. Leave it out here and on the tokenizer, and give it to the calls that need it."
        )


def long_row_size(options: CallOptions) -> int:
    """The characters in a row of which truncation surely drops the latter half, unless the text is unusual."""
    max_length = options.max_length
    drops_end = options.truncation == "right" and options.overlap is None
    return 16 * (max_length + 16) if max_length is not None and drops_end else 1 << 62
