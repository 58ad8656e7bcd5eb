"""What differs between processes and machines: forks, threads, Numba's settings, and NumPy's default integer."""

import ast
import configparser
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import tokenpipe as tp
from tokenpipe.jit import support

PACKAGE = Path(tp.__file__).parent


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_fork_while_another_thread_holds_a_lock(python):
    python("""
        import os, signal, threading, time, tokenpipe as tp
        from llvmlite.binding import ffi
        from numba.core.compiler_lock import global_compiler_lock
        from tokenpipe.stages import vocabulary
        from tokenpipe.tokenizers import saving

        def hold(lock):
            with lock:
                inside.set()
                time.sleep(0.5)

        def build_slowly(_):
            build = vocabulary.lexicon_of
            def slowly(*arrays):
                vocabulary.lexicon_of = build
                hold(threading.Lock())
                return build(*arrays)
            vocabulary.lexicon_of = slowly
            tp.WordTokenizer(["<pad>", "b"])

        tp.WordTokenizer(["<pad>", "a"])(["a"])
        locks = [saving._setting, global_compiler_lock, ffi.lib._lock]
        for work, lock in [(build_slowly, None), *((hold, lock) for lock in locks)]:
            inside = threading.Event()
            thread = threading.Thread(target=work, args=[lock])
            thread.start()
            assert inside.wait(100)
            if os.fork() == 0:
                signal.alarm(200)
                tok = tp.WordTokenizer(["<pad>", "a"])
                tok.max_length = 1
                os._exit(tok.decode(tok.encode("a a")) != "a")  # whose kernel the parent has not loaded
            assert os.wait()[1] == 0
            thread.join()
    """)


@pytest.mark.parametrize(
    ("setup", "environment", "reason"),
    [
        ("pass", {"NUMBA_DISABLE_JIT": "1"}, "NUMBA_DISABLE_JIT"),
        pytest.param("numba.__version__ = '0.99.0'", {}, "Numba 0.99.0", marks=pytest.mark.full),
        pytest.param("del numba.core.pythonapi.PythonAPI.save_thread", {}, "pip install", marks=pytest.mark.full),
    ],
)
def test_without_kernels_the_definitions_run(python, setup, environment, reason):
    program = f"""
        import pathlib, numba, pytest, tokenpipe as tp
        from torch.utils.data import DataLoader
        {setup}

        with pytest.warns(tp.TokenpipeWarning, match={reason!r}):
            tok = tp.UnigramTokenizer.fit(["low lower lowest"] * 3, 16)
        assert tok.decode(tok(["lower"], return_offsets=True)["input_ids"][0], True) == "lower"
        assert [len(batch["input_ids"]) for batch in DataLoader(["low"], collate_fn=tok, num_workers=1)] == [1]
        pathlib.Path("a.txt").write_text("low\\nlowest\\n")
        assert [tok.decode(row, True) for row in tp.encode_files(tok, "a.txt", "out")] == ["low", "lowest"]
        assert tp.GeneTokenizer(["<pad>", "A", "B"]).for_genes(["A", "B"])([[1, 2]])["input_ids"].tolist() == [[2, 1]]
        with tp.engine("numba"), pytest.raises(RuntimeError, match={reason!r}):
            tok(["low"])
    """
    python(program, **environment)


def test_the_versions_of_numba_are_those_that_we_require():
    config = configparser.ConfigParser()
    config.read(PACKAGE.parent / "setup.cfg")
    (_, oldest), (_, newest) = support.OLDEST, support.NEWEST
    assert f"numba>=0.{oldest},<0.{newest + 1}" in config["options"]["install_requires"].split()
    assert support.why_no_kernels() is None


def test_threads_that_decode_at_once_share_no_memory(monkeypatch):
    from tokenpipe.engines.numba import decoding, lists

    tok, blocks, decode = tp.WordTokenizer(["a", "b"]), [], decoding._decode

    def interrupted(*arguments):
        blocks.append(arguments[-2])
        if len(blocks) == 1:  # as if there were no GIL, and another thread came in now
            with ThreadPoolExecutor(1) as pool:
                assert pool.submit(tok.decode_batch, [[1], [1, 0]]).result() == ["b", "b a"]
        return decode(*arguments)

    monkeypatch.setattr(decoding, "_decode", interrupted)
    monkeypatch.setattr(lists, "FREE_THREADED", True)
    assert tok.decode_batch([[0, 1]]) == ["a b"]
    assert blocks[0] is not blocks[1]


def test_every_new_array_names_its_dtype():
    """On Windows, NumPy 1 makes integers of 32 bits unless it is told."""
    dtype_at = {"np.arange": 3, "np.full": 2, "np.array": 1, "np.zeros": 1, "np.ones": 1, "np.empty": 1}
    folders = ["cells", "engines", "formats", "stages", "tables", "tokenizers/families", "tokenizers/trainers", "vocab"]
    unnamed = [
        f"{path}:{node.lineno}"
        for folder in folders
        for path in (PACKAGE / folder).rglob("*.py")
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.Call) and len(node.args) <= dtype_at.get(ast.unparse(node.func), -1)
        if "dtype" not in [keyword.arg for keyword in node.keywords]
    ]
    assert unnamed == []
