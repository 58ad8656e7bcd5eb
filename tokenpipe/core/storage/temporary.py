"""Temporary files. Each is named after the process that writes it, so that those of a killed one can be told."""

import os
import re
import secrets
import socket
import time
import zlib
from contextlib import suppress
from pathlib import Path

ABANDONED_AFTER = 24 * 3600  # seconds without a change, for a file whose process cannot be asked


def temporary_path(path: Path) -> Path:
    """Beside `path`. Not from tempfile, whose files are readable by their owner alone."""
    return path.with_name(f".{secrets.token_hex(8)}.tmp-{_machine()}-{os.getpid()}{path.suffix}")


def temporary_files(folder: Path) -> list[Path]:
    return list(folder.glob(f".{'[0-9a-f]' * 16}.tmp*"))


def remove_abandoned(folder: Path) -> None:
    """Those of running processes stay: several ranks may save into one folder at once."""
    for path in temporary_files(folder):
        with suppress(OSError):  # it has just been renamed, or belongs to another user
            if _has_lost_its_process(path) or time.time() - path.stat().st_mtime > ABANDONED_AFTER:
                path.unlink()


def _has_lost_its_process(path: Path) -> bool:
    writer = re.search(rf"\.tmp-{_machine()}-(\d{{1,9}})", path.name)
    if writer and os.name == "posix":
        try:
            os.kill(int(writer[1]), 0)  # sends no signal
        except ProcessLookupError:
            return True
    return False


def _machine() -> str:
    """Where a process id has its meaning. Containers may share the host's name, but each has its own ids."""
    namespace = Path("/proc/self/ns/pid").resolve().name
    return f"{zlib.crc32(f'{socket.gethostname()} {namespace}'.encode()):08x}"
