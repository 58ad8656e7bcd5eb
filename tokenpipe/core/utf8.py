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
    padded = extend(values, 0, 3)
    lead = padded.gather(0, starts).long()
    sizes = 1 + (lead >= 0xC0).long() + (lead >= 0xE0).long() + (lead >= 0xF0).long()
    codes = lead & torch.tensor([0, 0x7F, 0x1F, 0x0F, 0x0F], device=values.device).gather(0, sizes)
    for index in range(1, 4):
        codes = torch.where(sizes > index, codes * 64 + (padded.gather(0, starts + index).long() & 0x3F), codes)
    return codes, sizes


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
    entries = read_paged(table, codes)
    if not at_each_byte:
        return starts.clone(), entries  # a branch may not return its argument
    return torch.cat([starts + (sizes - 1).clamp(max=index) for index in range(4)]), entries.repeat(4)


def row_of(position: int, offsets: Tensor) -> int:
    return int((offsets[1:] <= position).sum())


@not_inlined
def invalid_bytes(values: Tensor, offsets: Tensor) -> Tensor:
    """A mask of those that are no part of a well-formed character of their row."""
    starts, codes, sizes = wide_characters(values)
    continues = extend(~opens_character(values), 0, 4) & ~marks(offsets, values.size(0) + 4)
    shortest = 1 + (codes >= 0x80).long() + (codes >= 0x800).long() + (codes >= 0x10000).long()
    sound = (sizes == shortest) & (codes < 0x110000) & ((codes < 0xD800) | (codes > 0xDFFF))
    for index in range(1, 4):
        sound = sound & (continues[starts + index] | (sizes <= index))
    valid = extend(values < 0x80, 0, 3)
    for index in range(4):
        valid = valid.scatter(0, starts + torch.where(sound, (sizes - 1).clamp(max=index), 0), sound)
    return ~valid[:-3]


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
