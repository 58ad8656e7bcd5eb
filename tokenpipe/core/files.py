"""Reading with errors that name the file, and writing that never leaves half a file."""

import codecs
import errno
import io
import json
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from tokenpipe.core.storage.compression import COMPRESSIONS, open_decompressed
from tokenpipe.core.storage.temporary import remove_abandoned, temporary_path
from tokenpipe.core.storage.urls import Url, as_path, is_url

StrPath = str | os.PathLike[str]
UTF8 = "utf-8"
_HEAD_BYTES = 4096  # in which UTF-16 is looked for


@contextmanager
def replacing(path: StrPath, tidy: bool = True, sync: bool = True) -> Iterator[Path]:
    """Yield a temporary path to write to; it takes the place of `path` if the block succeeds.

    With `tidy`, the temporary files that killed processes left in the folder are removed first.
    """
    path = as_path(path)
    if isinstance(path, Url):
        with tempfile.TemporaryDirectory() as folder:
            yield Path(folder, path.name)
            path.upload(Path(folder, path.name))
        return
    if not path.parent.is_dir():
        raise FileNotFoundError(errno.ENOENT, "No such folder", str(path.parent))
    if path.exists() and not path.is_file():  # the rename would put a file in the place of a device or a pipe
        raise OSError(f"{path} is a folder, a device or a pipe. Give the path of a file.")
    if tidy:
        remove_abandoned(path.parent)
    temporary = temporary_path(path)
    try:
        yield temporary
        if sync:  # or a power cut could keep the new name and lose the bytes
            with temporary.open("r+b") as written:
                os.fsync(written.fileno())
        os.replace(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)


@contextmanager
def open_bytes(path: StrPath, unpack: bool = True, encoding: str | None = None) -> Iterator[IO[bytes]]:
    """The bytes of a text file, compressed or not. Some are refused here, as no later step would notice them."""
    path = as_path(path)
    with open_decompressed(path) if unpack else path.open("rb") as file:
        if path.suffix.lower() in COMPRESSIONS and path.is_file() and not path.stat().st_size:
            raise ValueError(f"{path} has 0 bytes, which no compressed file has. Fetch or write it again.")
        try:
            head = file.peek(_HEAD_BYTES)[:_HEAD_BYTES]
        except Exception as error:  # every decompressor has error classes of its own
            raise damaged(path, "byte 0", error) from error
        if not (_declared(file, encoding) or "").startswith(("utf-16", "utf-32")) and _looks_like_utf16(head):
            advice = _encoding_advice(encoding, "utf-16")
            raise ValueError(f"{path} is not {_spelled(encoding)} text: it has NUL bytes, as UTF-16 does. {advice}")
        if encoding not in (None, UTF8) and head.startswith(codecs.BOM_UTF8):
            raise ValueError(f"{path} starts with the BOM of UTF-8, so it is not {encoding} text. Leave encoding out.")
        yield file


def _declared(file: Any, encoding: str | None) -> str | None:
    """The encoding, unless it is left at UTF-8 and a BOM names another, as in Excel's "Unicode text"."""
    head = file.peek(4) if encoding in (None, UTF8) else b""
    if head.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    return "utf-16" if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else encoding


def is_utf8(path: StrPath, encoding: str) -> bool:
    if encoding != UTF8:
        return False
    with open_bytes(path, encoding=encoding) as file:
        return _declared(file, encoding) == UTF8


def _looks_like_utf16(head: bytes) -> bool:
    """Half of it is NULs, or most of its spaces or line ends are UTF-16's. A few stray NULs are valid UTF-8."""
    if head.count(0) < 2:
        return False
    texts = [head.decode(codec, errors="ignore") for codec in ["utf-16-le", "utf-16-be"]]
    has_wide_blanks = any(2 * text.count(blank) > head.count(ord(blank)) for text in texts for blank in " \n")
    return has_wide_blanks or 2 * head.count(0) >= len(head)


def codec_name(encoding: str) -> str:
    """The one spelling of an encoding that the functions here take. With None they read UTF-8, and offer no choice."""
    if not isinstance(encoding, str):
        raise TypeError(f'encoding is a name such as "latin-1", not {encoding!r:.60}.')
    try:
        "a".encode(encoding)  # unlike `lookup`, this refuses codecs that are not for text
    except (LookupError, ValueError):
        raise ValueError(
            f'There is no encoding {encoding!r}. Usual ones are "latin-1", "cp1252" and "utf-16".'
        ) from None
    return codecs.lookup(encoding).name.removesuffix("-sig")


@contextmanager
def _open_text(path: StrPath, unpack: bool, encoding: str | None, keep_cr: bool = False) -> Iterator[IO[str]]:
    with (
        open_bytes(path, unpack, encoding) as data,
        io.TextIOWrapper(data, _declared(data, encoding) or UTF8, newline="" if keep_cr else None) as file,
    ):
        yield file


def read_lines(path: StrPath, unpack: bool = True, keep_cr: bool = False, encoding: str | None = None) -> Iterator[str]:
    """Stream a text file, compressed or not, without its BOM. CRLF and CR come as `\\n`, unless `keep_cr` is set.

    A tokenizer's files are read whole, and so without `unpack`: a kilobyte of bzip2 can hold a gigabyte.
    """
    count = 0
    with _open_text(path, unpack, encoding, keep_cr) as file:
        try:
            if first := file.readline().removeprefix("\ufeff"):
                count += 1
                yield first
            for line in file:
                count += 1
                yield line
        except UnicodeDecodeError as error:
            before = error.object[: error.start].decode(error.encoding, "replace")  # decoding runs a block ahead
            raise undecodable(path, count + len(f"{before}.".encode().splitlines()), encoding) from None
        except UnicodeError as error:  # UTF-16 without the BOM that tells its byte order
            raise ValueError(f'{path} is not {encoding} text ({error}). Try encoding="{encoding}-le".') from None
        except Exception as error:  # every decompressor has error classes of its own
            raise damaged(path, f"line {count}", error) from error


def undecodable(path: StrPath, line: int, encoding: str | None) -> ValueError:
    advice = _encoding_advice(encoding, "latin-1")
    return ValueError(f"{path}, line {line}: this is not {_spelled(encoding)} text. {advice}")


def _spelled(encoding: str | None) -> str:
    return (encoding or UTF8).upper()


def _encoding_advice(encoding: str | None, example: str) -> str:
    return f'Name its encoding, as in encoding="{example}".' if encoding else "Save the file as UTF-8."


def damaged(path: StrPath, last_good: str, error: Exception) -> Exception:
    if is_url(path) and isinstance(error, ConnectionError):
        return error
    return ValueError(f"{path} is damaged or cut short after {last_good} ({error}). Fetch or write it again.")


def read_whole(path: StrPath, unpack: bool = False, encoding: str | None = None) -> str:
    """The lines of `read_lines`, in one string."""
    with _open_text(path, unpack, encoding) as file:
        try:
            return file.read().removeprefix("\ufeff")
        except Exception:
            return "".join(read_lines(path, unpack, encoding=encoding))  # which fails too, and names the line


def read_json(path: StrPath, unpack: bool = False, encoding: str | None = None) -> Any:
    """The value in a JSON file."""
    return parse_json(read_whole(path, unpack, encoding), path)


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
            advice = 'If each line is a record, name the file .jsonl. For data, format="jsonl" does the same.'
        elif text.strip() == "[":
            advice = 'If the file is one list, name it .json. For data, format="json" does the same.'
    except RecursionError:
        problem = "the value that starts here is nested too deeply"
    except ValueError:
        problem = "the value that starts here holds a number with too many digits"
    raise ValueError(f"{path}, line {line}: not valid JSON ({problem}). {advice}")
