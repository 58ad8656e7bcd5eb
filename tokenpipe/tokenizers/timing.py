"""When each part of a transcript was said: from the frames of a CTC model, or from Whisper's timestamps."""

import re
from itertools import groupby
from typing import Any

from tokenpipe.formats.model_files import WHISPER_START

NO_TIMESTAMPS = "<|notimestamps|>"  # the timestamps follow this token
_PROMPT = "<|startofprev|>"
_STEPS_A_SECOND, _WINDOW_STEPS = 50, 1500


def character_offsets(tokenizer: Any, frames: list[int], skips: bool, merges: bool) -> list[dict[str, Any]]:
    """The text of each token that CTC decoding keeps, its first frame, and the frame after its last."""
    stream, silent = tokenizer.decode_stream(skips), set(tokenizer.row_encoder.silent_ids)
    silent.update(tokenizer.row_encoder.spec.vocabulary.special_ids.values() if skips else ())
    runs = [(token, len(list(run))) for token, run in groupby(frames)] if merges else [(each, 1) for each in frames]
    found, start, end = [], None, 0
    for token, size in runs:
        end += size
        if token not in silent:
            start = end - size if start is None else start
            if text := stream.step(token):  # or else it is only some bytes of a character
                found.append({"char": text, "start_offset": start, "end_offset": end})
                start = None
    return found


def word_offsets(characters: list[dict[str, Any]]) -> list[dict[str, Any]]:
    words: list[dict[str, Any]] = []
    is_open = False
    for each in characters:
        for piece in re.findall(r" |[^ ]+", each["char"]):  # a subword brings its own space
            if piece != " ":
                if not is_open:
                    words.append({"word": "", "start_offset": each["start_offset"]})
                words[-1].update(word=words[-1]["word"] + piece, end_offset=each["end_offset"])
            is_open = piece != " "
    return words


def timestamp_ids(tokenizer: Any) -> range:
    """Empty unless the tokenizer is Whisper's."""
    special = tokenizer.row_encoder.spec.vocabulary.special_ids
    if WHISPER_START not in special or NO_TIMESTAMPS not in special:
        return range(0)
    return range(special[NO_TIMESTAMPS] + 1, special[NO_TIMESTAMPS] + _WINDOW_STEPS + 2)


def without_prompt(tokenizer: Any, ids: list[int]) -> list[int]:
    prompt, start = tokenizer.convert_tokens_to_ids([_PROMPT, WHISPER_START])
    return ids if ids[:1] != [prompt] else ids[ids.index(start) :] if start in ids else []


def timeline(tokenizer: Any, ids: list[int], skips: bool) -> list[str | float]:
    """Whisper's texts, and the times between them in seconds from the start of the audio.

    The timestamps start again in each window. If a window ends with two, its last segment was not finished, and the
    next window starts where the segment before that ended. Otherwise it starts 30 seconds later.
    """
    timestamps = timestamp_ids(tokenizer)
    items: list[Any] = []
    offset = last = 0
    for is_time, run in groupby(ids, timestamps.__contains__):
        if not is_time:
            items.append(tokenizer.decode(list(run), skips))
            continue
        steps = [token - timestamps.start for token in run]
        for at, step in enumerate(steps):
            if step < last:
                offset += steps[at - 2] if at >= 2 else _WINDOW_STEPS
                del items[len(items) - (at >= 2) :]
            items.append((offset + step) / _STEPS_A_SECOND)
            last = step
    return items


def segments(items: list[str | float]) -> list[dict[str, Any]]:
    """Each text of a `timeline` that follows a time. If no time follows it, its end is None."""
    return [
        {"text": text, "timestamp": (start, end)}
        for start, text, end in zip(items, items[1:], [*items[2:], None], strict=False)
        if isinstance(start, float) and isinstance(text, str) and text
    ]
