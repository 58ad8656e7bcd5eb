"""Reading with errors that name the file, and writing that never leaves half a file."""

import errno
import io
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from tokenpipe.core.temporary import remove_abandoned, temporary_path

StrPath = str | os.PathLike[str]
COMPRESSIONS = (".gz", ".bgz", ".bz2", ".xz", ".zst")
_HEAD_BYTES = 4096  # in which UTF-16 is looked for


@contextmanager
def replacing(path: StrPath, tidy: bool = True) -> Iterator[Path]:
    """Yield a temporary path to write to; it takes the place of `path` if the block succeeds.

    With `tidy`, the temporary files that killed processes left in the folder are removed first.
    """
    path = Path(path)
    if not path.parent.is_dir():
        raise FileNotFoundError(errno.ENOENT, "No such folder", str(path.parent))
    if tidy:
        remove_abandoned(path.parent)
    temporary = temporary_path(path)
    try:
        yield temporary
        with temporary.open("r+b") as written:
            os.fsync(written.fileno())  # or a power cut could keep the new name and lose the bytes
        os.replace(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)


@contextmanager
def open_bytes(path: StrPath, unpack: bool = True) -> Iterator[IO[bytes]]:
    """The bytes of a text file, compressed or not. Two kinds are refused here, as no later step would notice them."""
    with _open_decompressed(Path(path)) if unpack else open(path, "rb") as file:
        if Path(path).suffix.lower() in COMPRESSIONS and os.path.isfile(path) and not os.path.getsize(path):
            raise ValueError(f"{path} has 0 bytes, which no compressed file has. Fetch or write it again.")
        try:
            head = file.peek(_HEAD_BYTES)[:_HEAD_BYTES]
        except Exception as error:  # every decompressor has error classes of its own
            raise damaged(path, "byte 0", error) from error
        if _looks_like_utf16(head):
            raise ValueError(f"{path} is not UTF-8 text: it has NUL bytes, as UTF-16 does. Save the file as UTF-8.")
        yield file


def _open_decompressed(path: Path) -> Any:
    try:
        from xopen import xopen
    except ImportError:  # a checkout that was never installed, as for tools/gpu_check.py, still reads plain files
        if path.suffix not in (".json", ".txt"):
            raise
        return path.open("rb")
    # threads=0: decompress in this process rather than through a pipe from another program.
    return xopen(path, "rb", threads=0)


def _looks_like_utf16(head: bytes) -> bool:
    """Half of it is NULs, or most of its spaces or line ends are UTF-16's. A few stray NULs are valid UTF-8."""
    if head.count(0) < 2:
        return False
    texts = [head.decode(codec, errors="ignore") for codec in ["utf-16-le", "utf-16-be"]]
    has_wide_blanks = any(2 * text.count(blank) > head.count(ord(blank)) for text in texts for blank in " \n")
    return has_wide_blanks or 2 * head.count(0) >= len(head)


@contextmanager
def _open_text(path: StrPath, unpack: bool, keep_cr: bool = False) -> Iterator[IO[str]]:
    with open_bytes(path, unpack) as data, io.TextIOWrapper(data, "utf-8-sig", newline="" if keep_cr else None) as file:
        yield file


def read_lines(path: StrPath, unpack: bool = True, keep_cr: bool = False) -> Iterator[str]:
    """Stream a UTF-8 file, compressed or not, without its BOM. CRLF and CR come as `\\n`, unless `keep_cr` is set.

    A tokenizer's files are read whole, and so without `unpack`: a kilobyte of bzip2 can hold a gigabyte.
    """
    count = 0
    with _open_text(path, unpack, keep_cr) as file:
        try:
            for line in file:
                count += 1
                yield line
        except UnicodeDecodeError as error:
            count += len(error.object[: error.start + 1].splitlines())  # decoding runs a block ahead
            raise not_utf8(path, count) from None
        except Exception as error:  # every decompressor has error classes of its own
            raise damaged(path, f"line {count}", error) from error


def not_utf8(path: StrPath, line: int) -> ValueError:
    return ValueError(f"{path}, line {line}: this is not UTF-8 text. Save the file as UTF-8.")


def damaged(path: StrPath, last_good: str, error: Exception) -> ValueError:
    return ValueError(f"{path} is damaged or cut short after {last_good} ({error}). Fetch or write it again.")


def read_json(path: StrPath, unpack: bool = False) -> Any:
    """The value in a JSON file."""
    with _open_text(path, unpack) as file:
        try:
            text = file.read()
        except Exception:
            text = "".join(read_lines(path, unpack))  # which fails too, and names the line
    return parse_json(text, path)


def parse_json(text: str, path: StrPath, first_line: int = 1) -> Any:
    """The value of `text`, which starts at `first_line` of the file at `path`."""
    line, advice = first_line, "Repair the file or write it again."
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        line += error.lineno - 1
        problem = f"{error.msg.removesuffix(' at')} at column {error.colno}"
        problem += f", near {text[max(error.pos - 10, 0) : error.pos + 20]!r}" if text else ": it is empty"
        if error.msg == "Extra data" and error.lineno > 1:
            advice = "If each line is a record, name the file .jsonl."
        elif text.strip() == "[":
            advice = "If the file is one list, name it .json."
    except RecursionError:
        problem = "the value that starts here is nested too deeply"
    except ValueError:
        problem = "the value that starts here holds a number with too many digits"
    raise ValueError(f"{path}, line {line}: not valid JSON ({problem}). {advice}")
