"""Write token files, one shard for each share of the input. Shards are written atomically, so a job can resume."""

import errno
import shutil
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, cast

import filelock
import numpy as np

from tokenpipe.core import notices
from tokenpipe.core.checks import check_choice
from tokenpipe.core.files import UTF8, StrPath, read_json
from tokenpipe.core.storage.temporary import temporary_files, temporary_path
from tokenpipe.core.storage.urls import StorageOptions, Url, as_path, is_url
from tokenpipe.corpus.runner import map_shares
from tokenpipe.data.tokens import TokenDataset, shards_of
from tokenpipe.engines.numba.threads import one_ahead
from tokenpipe.formats import token_files
from tokenpipe.formats.other_token_files import with_ending, write_megatron
from tokenpipe.formats.token_files import LOCK, MANIFEST, UNFINISHED, shard_paths
from tokenpipe.readers.fields import Field
from tokenpipe.readers.kinds import open_sources
from tokenpipe.readers.matrices.opening import Genes
from tokenpipe.readers.matrices.selection import Values, selection_of
from tokenpipe.readers.paths import Paths, files_in
from tokenpipe.readers.source import OnBatch, ReadOptions, Source
from tokenpipe.readers.splitting import SHARE_BYTES, Share, split_by_size
from tokenpipe.tokenizers import Tokenizer
from tokenpipe.tokenizers.fingerprint import fingerprint

Job = dict[str, Any]  # the part of the manifest that is known beforehand
Entry = dict[str, Any]  # of one shard, in the manifest


def encode_files(
    tokenizer: Tokenizer,
    files: Paths,
    out: StrPath,
    *,
    field: Field = None,
    encoding: str | None = None,
    format: str | None = None,
    document: str | None = None,
    layer: str | None = None,
    genes: Genes = None,
    where: Values = None,
    exclude: Values = None,
    shard_bytes: int = SHARE_BYTES,
    output_format: str = "tokenpipe",
    storage_options: StorageOptions = None,
    ray: str | None = None,
    progress: bool = False,
) -> TokenDataset:
    """Write the ids of each document of these files to the folder `out`. The same call finishes an interrupted one.

    Files are those of `read_texts` (with `field`, `encoding`, `format` and `document`), or of `CellDataset` (with
    `layer`, `genes`, `where` and `exclude`). Both they and `out` may be URLs of fsspec, with its `storage_options`.
    With `output_format="megatron"`, `out` is the prefix of a .bin and an .idx, and each document ends with eos.
    A shard comes from about `shard_bytes` of input. With `ray`, the address of a cluster, the shards are written there.
    """
    if not isinstance(tokenizer, Tokenizer):
        raise TypeError(f"encode_files takes a tokenpipe tokenizer, not {type(tokenizer).__name__}.")
    check_choice("output_format", output_format, ["tokenpipe", "megatron"])
    folder, options = (
        as_path(out, storage_options).absolute(),
        ReadOptions(field, layer, genes, encoding, format, document, selection_of(where, exclude) or None),
    )
    sources = open_sources(files, options, type(tokenizer), storage_options)
    encode = partial(_encode, tokenizer, sources, options, shard_bytes, ray, progress)
    return encode(folder) if output_format == "tokenpipe" else _encode_for_megatron(tokenizer, folder, encode)


def _encode_for_megatron(tokenizer: Tokenizer, out: Path, encode: Callable[[Path], TokenDataset]) -> TokenDataset:
    """Through shards of our own beside it, so that this job too can be resumed and shared out."""
    pair, folder, closing = (
        with_ending(out, ".bin"),
        with_ending(out, ".unfinished"),
        token_files.closing_id_of(tokenizer),
    )
    if pair.exists() and not (folder / MANIFEST).exists():
        raise FileExistsError(f"{pair} exists. Remove it, or choose another prefix.")
    dataset, ending = encode(folder), [] if closing is None else [closing]

    def batches() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for ids, offsets in shards_of(dataset):
            yield np.insert(ids, offsets[1:].repeat(len(ending)), closing or 0), np.diff(offsets) + len(ending)

    write_megatron(out, tokenizer.vocab_size, batches())
    for path in [folder / MANIFEST, *folder.glob("*.npy")]:
        path.unlink(missing_ok=True)
    if not is_url(folder):
        folder.rmdir()
    return TokenDataset(pair, tokenizer=tokenizer)


def _encode(
    tokenizer: Tokenizer,
    sources: list[Source],
    options: ReadOptions,
    shard_bytes: int,
    ray: str | None,
    progress: bool,
    folder: Path,
) -> TokenDataset:
    field, layer, genes = options.field, options.layer, options.genes
    genes = genes if genes is None or isinstance(genes, str) else [source.options.genes for source in sources]
    selection = options.selection and [[option, column, list(values)] for option, column, values in options.selection]
    # Only those that change the documents are recorded, so a job that was begun without them can be finished.
    how: dict[str, Any] = {
        "encoding": sources[0].options.encoding,
        "format": options.format,
        "document": options.document,
    }
    how = {name: value for name, value in (how | {"selection": selection}).items() if value not in (None, UTF8, "line")}
    job: Job = {
        "format": token_files.FORMAT,
        "version": token_files.VERSION,
        "fingerprint": fingerprint(tokenizer),
        "vocab_size": tokenizer.vocab_size,
        "dtype": token_files.smallest_type(tokenizer.vocab_size),
        "options": {"field": field, "layer": layer, "genes": genes, "shard_bytes": shard_bytes, **how},
        "sources": list(map(_identity, sources)),
    }
    shares = split_by_size(sources, shard_bytes)
    if not (folder / MANIFEST).exists():
        with _advice_if_full(folder), _locked(folder):
            if not (folder / MANIFEST).exists():  # another job may have finished just now
                missing = _start_or_resume(folder, job, shares)
                written = map_shares(missing, partial(_write_shard, tokenizer, folder, job["dtype"]), ray, progress)
                _write_manifest(
                    folder,
                    job | {"closing_id": token_files.closing_id_of(tokenizer)},
                    sources,
                    len(shares),
                    dict(written),
                )
    manifest = token_files.read_manifest(folder)
    # With a manifest, no job writes here again. So the lock's file can go, even if another job has it open.
    for path in [folder / UNFINISHED, folder / LOCK]:
        with suppress(OSError):  # the folder may be read-only by now
            path.unlink()
    _check_same_job(folder, manifest, job)
    return TokenDataset(folder)


def _locked(folder: Path) -> AbstractContextManager[Any]:
    """The system releases this lock when its process ends, even by a kill. An object store has no locks."""
    if is_url(folder):
        return nullcontext()
    folder.mkdir(parents=True, exist_ok=True)
    if (lock := _try_lock(folder / LOCK)) is not None:
        return lock
    # filelock may give the same answer for a lock that is taken and for a file system that has none.
    probe = temporary_path(folder / LOCK)
    with _try_lock(probe) or nullcontext() as has_locks:
        pass
    probe.unlink(missing_ok=True)
    if has_locks:
        # Without flock, filelock may fall back to a marker file, which a job that is killed on another machine leaves.
        raise OSError(
            errno.EBUSY,
            f"Another job is writing token files to {folder}. Wait until it ends, or choose another folder. "
            f"If no job runs on any machine, delete {LOCK} there.",
        )
    notices.warn(f"The file system of {folder} has no locks, so a second job there would not be noticed.", 3)
    return nullcontext()


def _try_lock(path: Path) -> AbstractContextManager[Any] | None:
    try:
        return filelock.FileLock(path).acquire(blocking=False)
    except (filelock.Timeout, NotImplementedError):
        return None
    except OSError as error:
        if error.errno not in (errno.ENOLCK, errno.ENOTSUP):
            raise
        return None


@contextmanager
def _advice_if_full(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            advice = "Make room and run the same again: the finished shards are kept."
            raise OSError(error.errno, f"{error.strerror}, while writing {folder}. {advice}") from None
        raise


def _identity(source: Source) -> dict[str, Any]:
    files = [path.stat() for path in files_in(source.path)]
    size, modified = sum(file.st_size for file in files), max((file.st_mtime_ns for file in files), default=0)
    return {"path": str(source.path), "bytes": size, "modified_ns": modified}


def _check_same_job(folder: Path, found: Any, job: Job) -> None:
    for key, value in job.items():
        if not isinstance(found, dict) or found.get(key) != value:
            what = {"fingerprint": "another tokenizer", "sources": "other or older files", "options": "other options"}
            raise ValueError(
                f"{folder} holds token files from {what.get(key, 'another job')}. Remove it, or choose another folder."
            )


def _start_or_resume(folder: Path, job: Job, shares: list[Share]) -> list[Share]:
    """Record the job in the folder, and return the shares that are left to do."""
    identities = {source["path"]: source for source in job["sources"]}
    plans = [
        [identities[str(span.source.path)] | {"start": span.start, "end": span.end} for span in share.spans]
        for share in shares
    ]
    recorded = job | {"sources": [source["path"] for source in job["sources"]]}
    if token_files.holds_shards(folder):
        earlier = read_json(folder / UNFINISHED) if (folder / UNFINISHED).exists() else {}
        # A job that stopped at a file in another encoding is run again with encoding=. Then it starts anew.
        options = earlier.get("options") if isinstance(earlier, dict) else None
        adds_encoding = "encoding" in job["options"] and isinstance(options, dict) and "encoding" not in options
        if adds_encoding:
            earlier["options"]["encoding"] = job["options"]["encoding"]
        _check_same_job(folder, earlier, recorded)
        if not isinstance(earlier.get("plans"), list):
            raise token_files.broken(folder / UNFINISHED, "it lists no shards")
        # A file may have been repaired since. The shards of the other files are still valid.
        for number, plan in enumerate(earlier["plans"]):
            if adds_encoding or plans[number : number + 1] != [plan]:
                for path in reversed(shard_paths(folder, number)):
                    path.unlink(missing_ok=True)
    _remove_temporary_files(folder)
    token_files.write_json(folder / UNFINISHED, recorded | {"plans": plans})
    return [share for share in shares if not _is_complete(folder, share.number, job["dtype"])]


def _remove_temporary_files(folder: Path) -> None:
    """Under the lock, all are those of killed processes, on whichever machine."""
    for path in temporary_files(folder):
        path.unlink(missing_ok=True)


def _is_complete(folder: Path, number: int, dtype: str) -> bool:
    if is_url(folder):  # there, a file is whole or missing
        return all(path.exists() for path in shard_paths(folder, number))
    try:
        token_files.open_shard(folder, number, dtype)
    except ValueError:
        return False
    return True


def _write_shard(tokenizer: Tokenizer, folder: Path, dtype: str, share: Share, on_batch: OnBatch) -> tuple[int, Entry]:
    def batches() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for span in share.spans:
            for ids in one_ahead(span.source.encode(span, tokenizer, tokenizer.row_encoder.ids), span.size):
                yield ids.values.numpy(), ids.offsets.numpy()
                on_batch(len(ids))

    if not (folder / UNFINISHED).exists():
        raise OSError(f"{folder} is not the folder in which the job began. All machines must share it, at that path.")
    with _local(folder) as local:
        token_files.write_shard(local, share.number, dtype, batches())
        for path in shard_paths(local, share.number) if is_url(folder) else []:
            cast(Url, folder / path.name).upload(path)
        return share.number, token_files.describe_shard(local, share.number, dtype)


def _describe_shard(folder: Path, number: int, dtype: str) -> Entry:
    with _local(folder) as local:
        for path in shard_paths(folder, number) if is_url(folder) else []:
            with path.open("rb") as source, (local / path.name).open("wb") as target:
                shutil.copyfileobj(source, target, 1 << 24)
        return token_files.describe_shard(local, number, dtype)


@contextmanager
def _local(folder: Path) -> Iterator[Path]:
    with TemporaryDirectory() if is_url(folder) else nullcontext(folder) as local:
        yield Path(local)


def _write_manifest(folder: Path, job: Job, sources: list[Source], count: int, written: dict[int, Entry]) -> None:
    """Shards that are not among the `written` come from an earlier run."""
    for source, identity in zip(sources, job["sources"], strict=True):
        if _identity(source) != identity:
            raise ValueError(f"{source.path} changed while it was being read. Run the same again once it is complete.")
    shards = []
    for number in range(count):
        if not is_url(folder):
            token_files.open_shard(folder, number, job["dtype"])  # another machine may have written it
        shards.append(written.get(number) or _describe_shard(folder, number, job["dtype"]))
    _remove_temporary_files(folder)
    totals = {name: sum(shard[name] for shard in shards) for name in ["documents", "tokens"]}
    token_files.write_json(folder / MANIFEST, job | totals | {"shards": shards})
