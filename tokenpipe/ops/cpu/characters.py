"""The kernels of `ops.characters` and `ops.kmers`."""

import numpy as np

from tokenpipe.ops.cpu.blocks import translate_ascii
from tokenpipe.ops.cpu.jit import kernel
from tokenpipe.ops.cpu.utf8 import read_character, read_paged
from tokenpipe.tables.alphabets import OTHER, SEPARATOR


@kernel
def tokenize_characters(
    of_code: np.ndarray,
    of_byte: np.ndarray,
    values: np.ndarray,
    offsets: np.ndarray,
    ids: np.ndarray,
    id_offsets: np.ndarray,
) -> None:
    count = id_offsets[0] = 0
    for row in range(len(offsets) - 1):
        at, end = offsets[row], offsets[row + 1]
        while at < end:
            at, count, stop = translate_ascii(of_byte, values, at, end, ids, count)
            while at < stop:
                code, width = read_character(values, at)
                ids[np.uint64(count)] = read_paged(of_code, code)
                at += width
                count += 1
        id_offsets[row + 1] = count


@kernel
def tokenize_kmers(
    digits: np.ndarray,
    kmer_ids: np.ndarray,
    of_code: np.ndarray,
    k: int,
    values: np.ndarray,
    offsets: np.ndarray,
    ids: np.ndarray,
    id_offsets: np.ndarray,
) -> None:
    count = id_offsets[0] = 0
    for row in range(len(offsets) - 1):
        at, end = offsets[row], offsets[row + 1]
        while at < end:
            number = size = 0
            while size < k and at + size < end and digits[values[np.uint64(at + size)]] < OTHER:
                number = number * 4 + digits[values[np.uint64(at + size)]]
                size += 1
            if size == k:
                ids[count] = kmer_ids[number]
                at, count = at + k, count + 1
                continue
            for _ in range(max(size, 1)):
                code, width = read_character(values, at)
                ids[count] = read_paged(of_code, code)
                at, count = at + width, count + 1
        id_offsets[row + 1] = count


@kernel
def tokenize_overlapping_kmers(
    digits: np.ndarray,
    kmer_ids: np.ndarray,
    unknown_id: int,
    k: int,
    values: np.ndarray,
    offsets: np.ndarray,
    ids: np.ndarray,
    id_offsets: np.ndarray,
) -> None:
    count = id_offsets[0] = 0
    for row in range(len(offsets) - 1):
        number = characters = bases = 0  # the last two count back to whitespace, and to anything but a base
        for byte in values[offsets[row] : offsets[row + 1]]:
            if (byte & 0xC0) == 0x80:
                continue
            digit = digits[byte]
            number = (number * 4 + (digit & 3)) & (len(kmer_ids) - 1)
            characters = 0 if digit == SEPARATOR else characters + 1
            bases = bases + 1 if digit < OTHER else 0
            if characters >= k:
                ids[np.uint64(count)] = kmer_ids[np.uint64(number)] if bases >= k else unknown_id
                count += 1
        id_offsets[row + 1] = count
