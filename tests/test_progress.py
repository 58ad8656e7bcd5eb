"""Progress bars."""

import io
import sys

import pytest
from tqdm import tqdm

import tokenpipe as tp

TEXTS = ["low lower lowest", "new newer newest"] * 3


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture(autouse=True)
def _bars_appear_at_once(monkeypatch):
    init = tqdm.__init__
    monkeypatch.setattr(tqdm, "__init__", lambda *given, **options: init(*given, **options | {"delay": 0}))


@pytest.mark.parametrize("family", [tp.BPETokenizer, tp.WordPieceTokenizer])
@pytest.mark.parametrize("stream", [Terminal, io.StringIO])
def test_fitting_draws_a_bar_only_on_a_terminal(monkeypatch, family, stream):
    monkeypatch.setattr(sys, "stderr", written := stream())
    family.fit(TEXTS, 300)
    assert ("token/s" in written.getvalue()) == written.isatty()


def test_all_works_without_a_standard_error(tmp_path, monkeypatch, cache):
    (tmp_path / "a.txt").write_text("\n".join(TEXTS))
    monkeypatch.setattr(sys, "stderr", None)
    tok = tp.BPETokenizer.fit(TEXTS, 300)
    tp.encode_files(tok, tmp_path / "a.txt", tmp_path / "tokens")
    tp.TokenDataset(tmp_path / "tokens").verify()
    assert len(tp.PackedDataset(TEXTS, tp.EdgePairs(tok, pack="concat", max_length=4)))
