import pytest

import tokenpipe as tp
from tools.generate_api import PAGE, reference


def test_the_reference_is_up_to_date():
    assert PAGE.read_text(encoding="utf-8") == reference(), "Run python tools/generate_api.py"


def test_it_has_every_public_name():
    lines = PAGE.read_text(encoding="utf-8").splitlines()
    for prefix, module in [("tp", tp), ("tp.masks", tp.masks), ("tp.export", tp.export)]:
        assert {f"## {prefix}.{name}" for name in module.__all__} <= set(lines)
    assert {"### Tokenizer.decode", "### BPETokenizer.add_tokens", "### Cells.forward_csr"} <= set(lines)


def test_a_public_name_needs_a_docstring(monkeypatch):
    def undocumented(self):
        pass

    monkeypatch.setattr(tp.Vocab, "shuffle", undocumented, raising=False)
    with pytest.raises(ValueError, match=r"Vocab\.shuffle is public, and needs a docstring"):
        reference()
