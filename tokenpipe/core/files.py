"""Reading with errors that name the file, and writing that never leaves half a file."""

import errno
import json
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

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


def remove_leftovers(folder: Path) -> None:
    """The temporary files of `replacing` in processes that were killed."""
    for path in folder.glob(f".{'[0-9a-f]' * 16}.tmp*"):
        path.unlink(missing_ok=True)


def _open_text(path: StrPath, unpack: bool) -> IO[str]:
    if not unpack:
        return open(path, encoding="utf-8-sig")
    try:
        from xopen import xopen
    except ImportError:  # a checkout that was never installed, as for tools/gpu_check.py, still reads plain files
        if Path(path).suffix not in (".json", ".txt"):
            raise
        return open(path, encoding="utf-8-sig")
    # threads=0: decompress in this process rather than through a pipe from another program.
    return xopen(path, "rt", encoding="utf-8-sig", threads=0)


def read_lines(path: StrPath, unpack: bool = True) -> Iterator[str]:
    """Stream a UTF-8 file, compressed or not, without its BOM. CRLF and CR come as `\\n`.

    A tokenizer's files are read whole, and so without `unpack`: a kilobyte of bzip2 can hold a gigabyte.
    """
    count = 0
    with _open_text(path, unpack) as file:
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
