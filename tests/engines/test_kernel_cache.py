"""A cache of compiled kernels that is damaged, full or out of date."""

import importlib
import shutil
from pathlib import Path

import pytest
from engines import needs_triton
from limits import full_disk

import tokenpipe as tp


@pytest.fixture
def jit(tmp_path, monkeypatch):
    module = importlib.import_module("tokenpipe.jit.compiler")
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(module._Cache, "failure", "")
    return module


@pytest.fixture
def is_cached(jit):
    """Calls a kernel as a new process would, and says whether it came from the cache."""

    def call(number=2):
        @jit.kernel
        def halved(value):
            return value / 2

        assert halved(number) == number / 2
        return bool(halved.stats.cache_hits)

    return call


def flipped(data):
    at = data.index(b"halved", len(data) // 4)
    return data[:at] + b"c" + data[at + 1 :]


@pytest.mark.parametrize(
    ("ending", "damage"),
    [
        ("nbi", lambda data: b""),
        ("nbi", lambda data: data[:-20]),
        ("nbc", lambda data: data[: len(data) // 2]),
        ("nbc", lambda data: bytes(len(data))),
        ("nbc", flipped),
    ],
)
def test_a_damaged_file_is_compiled_anew_and_repaired(is_cached, tmp_path, ending, damage):
    assert [is_cached(), is_cached()] == [False, True]
    (path,) = tmp_path.rglob(f"*.{ending}")
    path.write_bytes(damage(path.read_bytes()))
    assert [is_cached(), is_cached()] == [False, True]


def test_code_for_other_arguments_is_not_run(is_cached, tmp_path):
    assert [is_cached(2), is_cached(2.5)] == [False, False]
    shutil.copy(*sorted(tmp_path.rglob("*.nbc")))
    assert [is_cached(2), is_cached(2.5), is_cached(2.5)] == [True, False, True]


@pytest.mark.parametrize("room", [0, 2000], ids=["none", "for the index alone"])
def test_a_full_disk_fails_only_the_command_that_fills_the_cache(jit, is_cached, room):
    with full_disk(room):
        assert [is_cached(), is_cached()] == [False, False]
    with pytest.raises(OSError, match=r"cannot be cached in .*too large.*NUMBA_CACHE_DIR"):
        jit.check_cache()
    assert [is_cached(), is_cached()] == [False, True]


@pytest.mark.full
@needs_triton
def test_tritons_key_follows_a_constant_in_the_tables(python, tmp_path):
    def key():
        program = """
            import triton
            from tokenpipe.engines.triton.stages.models import bpe

            functions = [value for value in vars(bpe).values() if isinstance(value, triton.JITFunction)]
            print([f.cache_key for f in functions if f.signature.return_annotation is None])
        """
        return python(program, TRITON_INTERPRET="0")

    shutil.copytree(Path(tp.__file__).parent, tmp_path / "tokenpipe", ignore=shutil.ignore_patterns("__pycache__"))
    before = key()
    assert key() == before
    with (tmp_path / "tokenpipe/tables/lexicon.py").open("a") as file:
        file.write("CHANGED = 1\n")
    assert key() != before
