"""Reading with errors that name the file, and writing that never leaves half a file."""

import errno
import json
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

StrPath = str | os.PathLike[str]


@contextmanager
def replacing(path: StrPath) -> Iterator[Path]:
    """Yield a temporary path to write to; it takes the place of `path` if the block succeeds."""
    path = Path(path)
    if not path.parent.is_dir():
        raise FileNotFoundError(errno.ENOENT, "No such folder", str(path.parent))
    # Not tempfile: its files are readable by their owner alone.
    temporary = path.with_name(f".{secrets.token_hex(8)}.tmp{path.suffix}")
    try:
        yield temporary
        with temporary.open("r+b") as written:
            os.fsync(written.fileno())  # or a power cut could keep the new name and lose the bytes
        os.replace(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)


def read_utf8(path: StrPath) -> str:
    """A whole text file, without its BOM and with every line ending as `\\n`."""
    try:
        return Path(path).read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = len(error.object[: error.start + 1].splitlines())
        raise not_utf8(path, line) from None


def not_utf8(path: StrPath, line: int) -> ValueError:
    """The error for a file in another encoding."""
    return ValueError(f"{path}, line {line}: this is not UTF-8 text. Save the file as UTF-8.")


def read_json(path: StrPath) -> Any:
    """The value in a JSON file."""
    return parse_json(read_utf8(path), path)


def parse_json(text: str, path: StrPath, first_line: int = 1) -> Any:
    """The value of `text`, which starts at `first_line` of the file at `path`."""
    line = first_line
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        line += error.lineno - 1
        problem = f"{error.msg.removesuffix(' at')} at column {error.colno}"
    except RecursionError:
        problem = "the value that starts here is nested too deeply"
    except ValueError:
        problem = "the value that starts here holds a number with too many digits"
    raise ValueError(f"{path}, line {line}: not valid JSON ({problem}). Repair the file or write it again.")
