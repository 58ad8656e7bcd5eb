"""Reading and checking UTF-8 in tensors. ASCII costs one pass; the work is per wider character."""

import torch
from torch import Tensor

from tokenpipe.core.control_flow import unless_empty
from tokenpipe.core.errors import refuse_row
from tokenpipe.core.indexing import expand, extend, fails, first_set, marks, offsets_of, positions
from tokenpipe.core.ragged import Ragged
from tokenpipe.core.scripting import not_inlined
from tokenpipe.core.tracing import is_traced, surely_none


def opens_character(values: Tensor) -> Tensor:
    return (values < 0x80) | (values >= 0xC0)


def wide_characters(values: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The position, code point and size of each character outside ASCII."""
    starts = positions(values >= 0xC0)
    codes, sizes = characters_at(values, starts)
    return starts, codes, sizes


def characters_at(values: Tensor, starts: Tensor) -> tuple[Tensor, Tensor]:
    """The code point and size of the character that begins at each position."""
    if surely_none(starts):
        return starts, starts
    four = _at(extend(values, 0, 3), _four_from(starts)).long()
    sizes = torch.tensor([1] * 12 + [2, 2, 3, 4], device=values.device).gather(0, four[:, 0] >> 4)
    # By size: the weight of each byte, and what their marker bits add to the sum.
    weights = [[0, 0, 0, 0], [1, 0, 0, 0], [1 << 6, 1, 0, 0], [1 << 12, 1 << 6, 1, 0], [1 << 18, 1 << 12, 1 << 6, 1]]
    markers = torch.tensor([0, 0, 0x3080, 0xE2080, 0x3C82080], device=values.device)
    sums = (four * torch.tensor(weights, device=values.device).index_select(0, sizes)).sum(1)
    return sums - markers.gather(0, sizes), sizes


def _four_from(starts: Tensor) -> Tensor:
    return starts[:, None] + torch.arange(4, device=starts.device)


def _at(values: Tensor, places: Tensor) -> Tensor:
    return values.gather(0, places.flatten()).view_as(places)


def _places_of(starts: Tensor, sizes: Tensor) -> Tensor:
    """The positions of each character's bytes in a row of four. A shorter one repeats its last."""
    return torch.minimum(_four_from(starts), (starts + sizes - 1)[:, None])


def previous_characters(values: Tensor, starts: Tensor) -> Tensor:
    """Where the character before each position begins; 0 for the first."""
    starts = (starts - 1).clamp(min=0)
    for _ in range(3):
        starts = starts - (~opens_character(values.gather(0, starts))).long()
    return starts


def encode(codes: Tensor) -> Ragged:
    """The bytes of each code point."""
    following = (codes >= 0x80).long() + (codes >= 0x800).long() + (codes >= 0x10000).long()
    characters, ranks, offsets = expand(following + 1)
    following = following[characters]
    bits = codes[characters] // torch.tensor([1, 1 << 6, 1 << 12, 1 << 18], device=codes.device)[following - ranks]
    leads = torch.tensor([0, 0xC0, 0xE0, 0xF0], device=codes.device)[following]
    return Ragged(torch.where(ranks == 0, leads + bits, 0x80 + (bits & 0x3F)).to(torch.uint8), offsets)


def read_paged(table: Tensor, codes: Tensor) -> Tensor:
    return table.gather(0, table.gather(0, codes >> 8).long() + (codes & 255)).long()


def per_byte(table: Tensor, values: Tensor) -> Tensor:
    """For each byte, what a paged table holds for the character that it is part of."""
    found = table.gather(0, values.long() + table[:1]).long()  # by the first page
    return with_wide_characters(found, table, values, True)


def with_wide_characters(found: Tensor, table: Tensor, values: Tensor, at_each_byte: bool) -> Tensor:
    """`found` with a paged table's entry for each character outside ASCII: at each of its bytes, or at the first."""
    starts = positions(values >= 0xC0)
    if not torch.jit.is_scripting():  # noqa: SIM102
        if is_traced():
            return found.scatter(0, *unless_empty(starts, _entries, table, values, starts, at_each_byte))
    if surely_none(starts):
        return found
    places, entries = _entries(table, values, starts, at_each_byte)
    return found.scatter(0, places, entries)


@not_inlined
def _entries(table: Tensor, values: Tensor, starts: Tensor, at_each_byte: bool) -> tuple[Tensor, Tensor]:
    codes, sizes = characters_at(values, starts)
    places = _places_of(starts, sizes) if at_each_byte else starts[:, None].clone()
    return places.flatten(), read_paged(table, codes)[:, None].expand_as(places).flatten()


def row_of(position: int, offsets: Tensor) -> int:
    return int((offsets[1:] <= position).sum())


@not_inlined
def invalid_bytes(values: Tensor, offsets: Tensor) -> Tensor:
    """A mask of those that are no part of a well-formed character of their row."""
    starts, codes, sizes = wide_characters(values)
    places = _places_of(starts, sizes)
    opens = extend(opens_character(values), 0, 4, 1) | marks(offsets, values.size(0) + 4)
    least = torch.tensor([0, 0, 0x80, 0x800, 0x10000], device=values.device).gather(0, sizes)
    is_code = (codes >= least) & (codes < 0x110000) & ((codes < 0xD800) | (codes > 0xDFFF))
    sound = is_code & ~_at(opens, places[:, 1:]).any(1)
    return (values >= 0x80).scatter(0, places[positions(sound)].flatten(), False)


def _invalid_bytes_if_any(text: Ragged) -> Tensor:
    outside_ascii = text.values >= 0x80
    if not torch.jit.is_scripting():  # noqa: SIM102
        if is_traced():
            return unless_empty(outside_ascii, invalid_bytes, text.values, text.offsets)
    return invalid_bytes(text.values, text.offsets) if bool(outside_ascii.any()) else outside_ascii


def check_utf8(text: Ragged) -> None:
    invalid = _invalid_bytes_if_any(text)
    if fails(invalid, "A row is not valid UTF-8."):
        position = first_set(invalid)
        row = row_of(position, text.offsets)
        refuse_row(row, f" is not valid UTF-8, at its byte {position - int(text.offsets[row])}.")


def character_numbers(values: Tensor) -> Tensor:
    """For each byte and for the end, the number of the character that it is part of."""
    return offsets_of(extend(opens_character(values), 0, 1, 1))[1:] - 1


def to_string(values: Tensor) -> str:
    """`bytes.decode(errors="replace")`, also in TorchScript, which cannot return half a character."""
    if not torch.jit.is_scripting():
        return values.cpu().numpy().tobytes().decode(errors="replace")
    data: list[int] = values.long().tolist()
    parts: list[str] = []
    start = 0
    while start < len(data):
        lead = data[start]
        size = 1 + int(lead >= 0xC2) + int(lead >= 0xE0) + int(lead >= 0xF0) if lead <= 0xF4 else 1
        low = 0xA0 if lead == 0xE0 else 0x90 if lead == 0xF0 else 0x80
        high = 0x9F if lead == 0xED else 0x8F if lead == 0xF4 else 0xBF
        end = start + 1
        while end < min(start + size, len(data)) and low <= data[end] and data[end] <= high:
            end, low, high = end + 1, 0x80, 0xBF
        whole = lead < 0x80 or (size > 1 and end == start + size)
        for byte in data[start:end] if whole else [0xEF, 0xBF, 0xBD]:
            parts.append(chr(byte))
        start = end
    return "".join(parts)
