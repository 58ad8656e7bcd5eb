"""Setting an option replaces a tokenizer's row encoder, and keeps its tables where it can."""

import sys
import threading

import pytest
import torch

import tokenpipe as tp


@pytest.fixture
def frequent_switches():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    yield
    sys.setswitchinterval(interval)


@pytest.mark.parametrize("wrap", [lambda tok: tok, tp.EdgePairs, tp.CausalLM], ids=["plain", "edges", "causal"])
def test_an_option_that_is_set_while_threads_call(wrap, frequent_switches):
    tok = tp.WordTokenizer.fit(["a b c"])
    module, results, done = wrap(tok), [], threading.Event()

    def call():
        return {key: value.tolist() for key, value in module(["a b", "c"]).items()}

    def keep_calling():
        while not done.is_set():
            results.append(call())

    expected = {}
    for side in ["left", "right"]:
        tok.padding_side = side
        expected[side] = call()
    threads = [threading.Thread(target=keep_calling) for _ in range(3)]
    for thread in threads:
        thread.start()
    try:
        for side in ["left", "right"] * 100:
            tok.padding_side = side
            assert call() == expected[side]
    finally:
        done.set()
        for thread in threads:
            thread.join()
    assert results
    assert all(result in expected.values() for result in results)


def test_only_an_option_that_changes_the_steps_rebuilds_the_tables():
    tok = tp.CharTokenizer.fit(["aB"])
    tables = tok.row_encoder.tables
    tok.max_length, tok.padding_side, tok.dtype, tok.add_bos = 2, "left", torch.int32, False
    assert tok.row_encoder.tables is tables
    assert tok.tokenize("B") == ["B"]
    tok.lowercase = True
    assert tok.tokenize("B") == ["[unk]"]


def test_a_limit_that_is_a_tensor_may_change_between_calls():
    tok, limit = tp.WordTokenizer.fit(["a"]), torch.tensor(1)
    assert tok.encode("a a a", max_length=limit) == [3]
    limit += 1
    assert tok.encode("a a a", max_length=limit) == [3, 3]
