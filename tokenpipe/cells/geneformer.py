"""Geneformer's two pickled dictionaries. Its model reads genes by count / median, so the tokens need the medians."""

from pathlib import Path
from typing import Any

from tokenpipe.formats.description import Description
from tokenpipe.formats.folder import holds_tokenizer
from tokenpipe.vocab import Vocab

_TOKENS, _MEDIANS = "token_dictionary", "gene_median_dictionary"  # later ones go on, as in "_gc104M.pkl"
_FIRST_GENES = ["ENSG00000000003", "ENSG00000000005", "ENSG00000000419"]
_OPENINGS = [["<pad>", "<mask>", *more, *_FIRST_GENES] for more in [[], ["<cls>", "<eos>"]]]
_FEWEST_TOKENS = 20_000


def dictionaries_in(folder: Path) -> list[Path]:
    """None if the folder holds a tokenizer in another form."""
    return [] if not folder.is_dir() or holds_tokenizer(folder) else sorted(folder.glob(f"{_TOKENS}*.pkl"))


def read_geneformer(folder: Path) -> Description:
    first, *others = dictionaries_in(folder)
    if others:
        raise ValueError(
            f"{folder} holds the dictionaries of several models: {', '.join(path.name for path in [first, *others])}. "
            f"Pass that of yours, as in tp.GeneTokenizer({str(first)!r})."
        )
    vocab = Vocab.load(first)
    return Description("gene", vocab.get_itos(), None, median_options(vocab, first))


def median_options(vocab: Vocab, path: Path | None) -> dict[str, Any]:
    """For a vocabulary that was given no medians. It is known by the name of its file, or by its first tokens."""
    if path is not None and path.name.startswith(_TOKENS) and path.suffix == ".pkl":
        medians = path.with_name(_MEDIANS + path.name.removeprefix(_TOKENS))
        return {"medians": medians} if medians.is_file() else {"needs_medians": True}
    is_known = len(vocab) >= _FEWEST_TOKENS and any(vocab.get_itos()[: len(each)] == each for each in _OPENINGS)
    return {"needs_medians": True} if is_known else {}
