"""What one call asks for: the tokenizer's own settings, with the call's arguments laid over them."""

from typing import NamedTuple, Optional

import torch

from tokenpipe.ops.layout import Layout, check_count, check_layout


class Request(NamedTuple):
    layout: Layout
    add_special_tokens: bool
    spaces: int
    return_offsets: bool
    return_special_tokens_mask: bool
    return_token_type_ids: Optional[bool]


CALL_OPTIONS = {*Layout._fields, *Request._fields} - {"layout", "max_batch_tokens"}


def adds_keys(request: Request) -> bool:
    """Whether it asks for more than the ids and their mask."""
    return request.return_offsets or request.return_special_tokens_mask or bool(request.return_token_type_ids)


def override(
    own: Request,
    vocab_size: int,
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
) -> Request:
    """None keeps a setting as it is."""
    layout = own.layout
    if not (
        max_length is None
        and padding is None
        and pad_to_multiple_of is None
        and padding_side is None
        and truncation is None
        and dtype is None
    ):
        layout = Layout(
            layout.max_length if max_length is None else check_count("max_length", max_length, 1),
            layout.padding if padding is None else padding,
            layout.pad_to_multiple_of
            if pad_to_multiple_of is None
            else check_count("pad_to_multiple_of", pad_to_multiple_of, 1),
            layout.padding_side if padding_side is None else padding_side,
            layout.truncation if truncation is None else truncation,
            layout.dtype if dtype is None else dtype,
            layout.max_batch_tokens,
        )
        check_layout(layout, vocab_size)
    elif (
        add_special_tokens is None
        and spaces is None
        and return_offsets is None
        and return_special_tokens_mask is None
        and return_token_type_ids is None
    ):
        return own
    return Request(
        layout,
        own.add_special_tokens if add_special_tokens is None else add_special_tokens,
        own.spaces if spaces is None else check_count("spaces", spaces, 0),
        own.return_offsets if return_offsets is None else return_offsets,
        own.return_special_tokens_mask if return_special_tokens_mask is None else return_special_tokens_mask,
        own.return_token_type_ids if return_token_type_ids is None else return_token_type_ids,
    )
