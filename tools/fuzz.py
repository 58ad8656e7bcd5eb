"""Feed damaged files and tensors to the parsers and kernels, with bounds checks on and memory capped.

    python tools/fuzz.py --seconds 120          # every target, for so much CPU time each
    python tools/fuzz.py ragged --case 1234     # one case again, with its traceback

An input may be accepted, or refused with ValueError, TypeError or OSError. Anything else is a finding.
A crash or a hang ends the process with a traceback; `--verbose` then tells the case.
"""

import argparse
import base64
import copy
import faulthandler
import io
import json
import math
import os
import pickle
import resource
import sys
import tempfile
import traceback
import warnings
from collections import OrderedDict
from collections.abc import Callable, Iterator
from functools import cache
from itertools import count, pairwise, product
from pathlib import Path
from random import Random
from time import process_time
from typing import Any

import numpy as np
import torch
from scipy import sparse

import tokenpipe as tp

REFUSALS = (ValueError, TypeError, OSError)
MOST_BYTES = 4 << 30
HANG_SECONDS = 300  # a case may have to compile kernels first
TEXTS = ["the cat sat, It's 3.5!", "", "ΟΔΟΣ İ café 日本語 😀 [MASK] <x>\n\n", "ACGTNacgt" * 9, "TP53 MT-CO1"]
GENES = ["TP53", "MT-CO1", "A", "B", "TP53", "other"]
EDGES = [0, 1, -1, 2, 127, 256, 65536, 2**24, 2**31 - 1, 2**31, -(2**31), 2**32, 10**12, 2**62, 2**63 - 1, -(2**63)]
VALUES = [*EDGES, 2**63, 10**400, 0.5, 1e308, math.nan, math.inf, None, True, False, [], {}, [[]], [None], {"": 0}]
VALUES += ["", " ", "\0", "\ud800", "é", "a b", "a" * 5000, "##", "$A", "left", "max_length", "drop", "uint8", "bins"]
BAD_UTF8 = [b"\x80", b"\xc0\xaf", b"\xc3", b"\xe0\x80\x80", b"\xe2\x82", b"\xed\xa0\x80", b"\xf4\x90\x80\x80", b"\xff"]
SPLICES = [*BAD_UTF8, b"\0", b"\r", b"\n", b"\xef\xbb\xbf", b"[" * 5000, b"9" * 5000, b"\xff" * 7 + b"\x7f", b"\\ud800"]
DTYPES = [torch.uint8, torch.int16, torch.int32, torch.int64, torch.uint64, torch.bool, torch.float32, torch.complex64]


def damaged_bytes(data: bytes, random: Random) -> bytes:
    for _ in range(random.choice([1, 1, 2, 5])):
        at, other = random.randint(0, len(data)), random.randint(0, len(data))
        new = random.choice([b"", random.randbytes(1), random.choice(SPLICES), data[other : other + 20]])
        data = data[:at] + new + data[at + random.choice([0, 1, len(new), len(new), 20, len(data)]) :]
    return data


def places(value: Any, depth: int = 0) -> Iterator[tuple[Any, Any, float]]:
    """Each container and key, weighted so that a long vocabulary does not crowd out the settings."""
    keys = list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else []
    for key in keys:
        yield value, key, min(1, 20 / len(keys)) if depth > 1 or isinstance(value, list) else 1
        yield from places(value[key], depth + 1 if key != "options" else depth)


def damaged_value(value: Any, random: Random) -> Any:
    value = copy.deepcopy(value)
    for _ in range(random.choice([1, 1, 1, 2, 3])):
        if not (found := list(places(value))):
            break
        (parent, key, _), (other, other_key, _) = random.choices(found, [place[2] for place in found], k=2)
        old, new = parent[key], copy.deepcopy(random.choice([other[other_key], random.choice(VALUES)]))
        action = random.random()
        if action < 0.1:
            del parent[key]
        elif action < 0.2 and isinstance(parent, dict):
            parent[str(new)] = parent.pop(key)
        elif action < 0.7 and (old is None or isinstance(old, int)):  # the right type gets further
            parent[key] = not old if isinstance(old, bool) else random.choice(EDGES)
        else:
            parent[key] = new
    return value


def damaged_json(data: bytes, random: Random) -> bytes:
    if random.random() < 0.15:
        return damaged_bytes(data, random)
    return json.dumps(damaged_value(json.loads(data), random)).encode()


def damaged_tensor(tensor: torch.Tensor, random: Random) -> torch.Tensor:
    match random.randrange(8):
        case 0:
            return tensor.to(random.choice(DTYPES))
        case 1:
            return random.choice([tensor[None], tensor[:0], tensor[1:], tensor[:-1], tensor.sum(), tensor.flip(0)])
        case 2:
            return torch.stack([tensor, tensor], 1)[:, 0]  # the same, but not contiguous
    numbers = [*EDGES, -2, 3, 5, 64] + [math.nan, math.inf, 0.5, 1e-45, 3e38] * tensor.is_floating_point()
    tensor, at = tensor.clone(), random.randrange(len(tensor) + 1)
    for index in range(at, min(at + random.choice([1, 1, 2, 3]), len(tensor))):
        tensor[index] = torch.tensor(random.choice(numbers)).to(tensor.dtype)
    return tensor


@cache
def tokenizers() -> list[tp.Tokenizer]:
    subwords = [
        tp.WordPieceTokenizer(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *"atc,", "##t", "##a", "the"], True),
        *(
            tp.BPETokenizer.fit(TEXTS, vocab_size=270, trim_offsets="all", **options)
            for options in [{"add_prefix_space": True}, {"pattern": "cl100k", "digits": "runs"}]
        ),
    ]
    for tok in subwords:
        tok.add_tokens(["<x>", "cat"], lstrip=True)
    return [
        *subwords,
        tp.WordTokenizer.fit(TEXTS[:1]),
        tp.WordTokenizer.fit(TEXTS, split="basic_english", max_length=8, padding="max_length"),
        tp.CaptionTokenizer.fit(TEXTS, on_unknown="drop"),
        tp.CharTokenizer.fit(TEXTS, lowercase=True, parse_special_tokens=True),
        tp.DNATokenizer(),
        tp.KmerTokenizer(k=2),
        tp.KmerTokenizer(k=2, stride=1),
        tp.GeneTokenizer.fit(GENES[:4], medians={"TP53": 2.0, "A": 0.5, "B": 1.0}, expression="bins"),
    ]


@cache
def saved_files(number: int) -> dict[str, bytes]:
    with tempfile.TemporaryDirectory() as folder:
        tokenizers()[number].save_pretrained(folder)
        return {path.name: path.read_bytes() for path in sorted(Path(folder).iterdir())}


def use(tok: Any) -> None:
    """What was accepted must also run."""
    tok.decode_batch(tok.encode_batch(TEXTS))
    tok(TEXTS)
    tok(TEXTS, TEXTS, return_offsets=True)
    if isinstance(tok, tp.GeneTokenizer):
        tok.for_genes(GENES)(torch.arange(12).view(2, 6))


def write_damaged(files: dict[str, bytes], name: str, random: Random, folder: Path) -> None:
    """All the files, with the one of this name damaged."""
    damage = {".json": damaged_json, ".npy": damaged_array}.get(Path(name).suffix, damaged_bytes)
    for file, content in (files | {name: damage(files[name], random)}).items():
        (folder / file).write_bytes(content)


def open_damaged(files: dict[str, bytes], name: str, random: Random, folder: Path) -> None:
    write_damaged(files, name, random, folder)
    # The limit on a batch is itself saved, so whoever distrusts a file sets their own.
    use(tp.from_pretrained(folder, max_batch_tokens=1 << 20))


def vocabulary(random: Random, folder: Path) -> None:
    files = saved_files(random.randrange(len(tokenizers())))
    name = random.choice([name for name in files if name.startswith(("vocab", "merges"))])
    write_damaged(files, name, random, folder)
    path = folder / (name if name.startswith("vocab") else "vocab.json")
    if "merges.txt" in files:
        use(tp.BPETokenizer(path, folder / "merges.txt"))
    else:
        use(random.choice([tp.WordTokenizer, tp.WordPieceTokenizer, tp.CharTokenizer, tp.GeneTokenizer])(path))


def pickles(random: Random, folder: Path) -> None:
    ids = {"<pad>": 0, "TP53": 1, "é": 2, "A": 4}
    plain = random.choice([ids, list(ids), {"vocab": ids, "more": [1.5, (None, b"x")]}])
    objects = [tp.Vocab(ids), OrderedDict(ids), {np.str_(token): np.int64(index) for token, index in ids.items()}]
    content = random.choice([plain, damaged_value(plain, random), *objects])
    stream = io.BytesIO()
    if random.random() < 0.3:
        torch.save(content, stream, _use_new_zipfile_serialization=random.random() < 0.7)
    else:
        pickle.dump(content, stream, random.randint(0, 5))
    path = folder / "vocab.pkl"
    path.write_bytes(damaged_bytes(stream.getvalue(), random) if random.random() < 0.9 else stream.getvalue())
    if random.random() < 0.1:
        tp.GeneTokenizer(ids, medians=path)
    else:
        tp.Vocab.load(path).get_stoi()


def tokenizer_json(random: Random, folder: Path) -> None:
    """With the configs beside it; or those with the older files in its place."""
    files = dict(saved_files(random.choice([0, 0, 1, 2, random.randrange(len(tokenizers()))])))
    del files["tokenpipe.json"]
    if random.random() < 0.1:
        del files["tokenizer.json"]
    name = random.choice(["tokenizer.json"] * 4 + ["tokenizer_config.json"])
    open_damaged(files, name if name in files else random.choice(list(files)), random, folder)


@cache
def sentencepiece_files() -> list[bytes]:
    import sentencepiece

    files = []
    kinds = ["unigram", "bpe", "word", "char"]
    with tempfile.TemporaryDirectory() as folder:
        rules = Path(folder, "rules.tsv")  # the usual rules would be nearly all of the file
        rules.write_text("41\t61\n65 301\tE9\n9\t20 20\n")
        for kind, has_bytes in product(kinds, [False, True]):
            settings = {"normalization_rule_name": "identity"} if has_bytes else {"normalization_rule_tsv": str(rules)}
            settings |= {"vocab_size": 70 + 256 * has_bytes, "hard_vocab_limit": False, "byte_fallback": has_bytes}
            settings |= {"model_type": kind, "user_defined_symbols": ["<x>"], "num_threads": 1, "minloglevel": 3}
            stream = io.BytesIO()
            sentencepiece.SentencePieceTrainer.train(sentence_iterator=iter(TEXTS), model_writer=stream, **settings)
            files.append(stream.getvalue().replace(folder.encode(), b"x" * len(folder)))  # it differs from run to run
    return files


def sentencepiece_model(random: Random, folder: Path) -> None:
    """Alone, or beside a config that names a class of transformers."""
    data = bytearray(random.choice(sentencepiece_files()))
    for _ in range(random.choice([0, 1, 1, 3])):  # in place, so that the sizes of the fields stay right
        data[random.randrange(len(data))] = random.choice([0, 1, 2, 3, 4, 5, 6, 0x7F, 0xFF, random.randrange(256)])
    (folder / "tokenizer.model").write_bytes(damaged_bytes(bytes(data), random) if random.random() < 0.3 else data)
    if random.random() < 0.3:
        name = random.choice(["Llama", "T5", "XLMRoberta", "Camembert", "DebertaV2", "Gemma", "Own"])
        config = {"tokenizer_class": f"{name}Tokenizer", "add_bos_token": True, "extra_ids": 2, "mask_token": "<m>"}
        (folder / "tokenizer_config.json").write_text(json.dumps(damaged_value(config, random)))
    use(tp.from_pretrained(folder, max_batch_tokens=1 << 20))


def tiktoken_ranks(random: Random, folder: Path) -> None:
    tokens = [*(bytes([byte]) for byte in range(256)), b"th", b"the", b" c", b"at", b" cat", b"\xc3\xa9"]
    lines = [b"%s %d\n" % (base64.b64encode(token), rank) for rank, token in enumerate(tokens)]
    data = b"".join(random.sample(lines, len(lines) - random.choice([0, 0, 1, 50])))
    (folder / "ranks").write_bytes(damaged_bytes(data, random) if random.random() < 0.7 else data)
    specials = {"<|endoftext|>": random.choice([300, 300, random.choice(EDGES)])}
    use(tp.BPETokenizer.from_tiktoken(folder / "ranks", pattern="gpt2", specials=specials))


def tokenpipe_json(random: Random, folder: Path) -> None:
    files = saved_files(random.randrange(len(tokenizers())))
    open_damaged({"tokenpipe.json": files["tokenpipe.json"]}, "tokenpipe.json", random, folder)


@cache
def encoded_files() -> dict[str, bytes]:
    with tempfile.TemporaryDirectory() as folder:
        text, out = Path(folder, "text.txt"), Path(folder, "tokens")
        text.write_text("\n".join(TEXTS * 3), encoding="utf-8")
        tp.encode_files(tokenizers()[0], text, out, shard_bytes=300)
        files = {path.name: path.read_bytes() for path in sorted(out.iterdir())}
    manifest = json.loads(files["manifest.json"]) | {"sources": []}  # they differ from run to run
    return files | {"manifest.json": json.dumps(manifest).encode()}


def damaged_array(data: bytes, random: Random) -> bytes:
    if random.random() < 0.4:
        return damaged_bytes(data, random)
    stream = io.BytesIO()
    np.save(stream, damaged_tensor(torch.from_numpy(np.load(io.BytesIO(data))), random).numpy())
    return stream.getvalue()


def token_files(random: Random, folder: Path) -> None:
    files = encoded_files()
    name = random.choice(["manifest.json", random.choice(list(files)), random.choice(list(files))])
    write_damaged(files, name, random, folder)
    dataset = tp.TokenDataset(folder, length=random.choice([None, None, 7]))
    lengths, rows = dataset.lengths().tolist(), list(dataset)
    assert lengths == list(map(len, rows)), "the lengths are not those of the items"
    tp.MaskedLM(tokenizers()[0])(rows)


def texts_of(values: torch.Tensor, offsets: torch.Tensor) -> list[str] | None:
    """By plain Python. None if the tensors are not text."""
    if values.dtype != torch.uint8 or offsets.dtype not in (torch.int32, torch.int64):
        return None
    data, bounds = values.numpy().tobytes(), offsets.tolist()
    if values.dim() != 1 or offsets.dim() != 1 or bounds != sorted(bounds):
        return None
    if bounds[:1] != [0] or bounds[-1] != len(data):
        return None
    try:
        return [data[start:end].decode() for start, end in pairwise(bounds)]
    except UnicodeDecodeError:
        return None


def ragged(random: Random, folder: Path) -> None:
    """Here the verdict is known too: text gives the ids of its strings, and all else is refused."""
    tok = random.choice(tokenizers())
    rows = ["".join(random.choices("".join(TEXTS), k=random.choice([0, 1, 15, 40, 64]))) for _ in range(4)]
    of_ids = random.random() < 0.2
    whole = tok.encode_batch(rows) if of_ids else tp.Ragged.from_texts(rows)
    values, offsets = whole.values, whole.offsets.to(random.choice([torch.int64, torch.int32]))
    match random.randrange(3):
        case 0:
            offsets = damaged_tensor(offsets, random)
        case 1 if not of_ids and len(values) > 4:
            wrong = torch.tensor(list(random.choice(BAD_UTF8)))
            at = random.choice([random.randrange(len(values)), 63, *offsets.tolist()]) - random.randrange(4)
            at = min(max(at, 0), len(values) - len(wrong))
            values[at : at + len(wrong)] = wrong
        case _:
            values = damaged_tensor(values, random)
    given, texts = tp.Ragged(values, offsets), texts_of(values, offsets)
    with tp.engine(random.choice(["numba", "numba", "torch"])):
        if of_ids:
            random.choice([tok.decode_batch, tp.CausalLM(tok), tp.MaskedLM(tok)])(given)
            return
        try:
            ids = tok(given)["input_ids"]
        except REFUSALS:
            assert texts is None, "text was refused"
            raise
        assert texts is not None, "what is not text was accepted"
        assert torch.equal(ids, tok(texts)["input_ids"]), "bytes and strings gave different ids"


@cache
def cell_modules() -> list[Any]:
    kinds = [{"expression": "rank", "max_length": 4}, {"expression": "normalized"}, {"include_zeros": True}]
    return [tokenizers()[-1].for_genes(GENES, **options) for options in kinds]


def csr(random: Random, folder: Path) -> None:
    """As three tensors, or inside a sparse matrix of SciPy or PyTorch, neither of which checks its content."""
    cells, layout = random.choice(cell_modules()), random.choice(["csr", "csr", "csc", "coo"])
    counts = np.array([random.choices([0, 0, 1, 2, 9], k=len(GENES)) for _ in range(random.randint(1, 4))], np.float32)
    matrix = sparse.coo_matrix(counts).asformat(layout)
    names = ["row", "col", "data"] if layout == "coo" else ["indptr", "indices", "data"]
    index_type = random.choice([torch.int32, torch.int64])
    parts = [torch.tensor(getattr(matrix, name), dtype=None if name == "data" else index_type) for name in names]
    which = random.randrange(3)
    parts[which] = damaged_tensor(parts[which], random)
    with tp.engine(random.choice(["numba", "numba", "torch"])):
        if layout == "csr" and random.random() < 0.6:
            cells.forward_csr(*parts)
        else:
            matrix = sparse_matrix(layout, parts, counts.shape, by_scipy=random.random() < 0.5)
            cells(random.choice([matrix, matrix, [matrix]]))


def sparse_matrix(layout: str, parts: list[torch.Tensor], shape: tuple[int, ...], by_scipy: bool) -> Any:
    try:
        if by_scipy:
            first, second, data = (part.numpy() for part in parts)
            arguments = (data, (first, second)) if layout == "coo" else (data, second, first)
            return getattr(sparse, f"{layout}_matrix")(arguments, shape)
        if layout == "coo":
            return torch.sparse_coo_tensor(torch.stack(parts[:2]), parts[2], shape)
        return getattr(torch, f"sparse_{layout}_tensor")(*parts, shape)
    except Exception as error:
        raise ValueError("The library that makes the matrix refused it.") from error


Target = Callable[[Random, Path], None]
TARGETS = {
    target.__name__: target
    for target in [
        vocabulary,
        pickles,
        tokenizer_json,
        sentencepiece_model,
        tiktoken_ranks,
        tokenpipe_json,
        token_files,
        ragged,
        csr,
    ]
}


def run_case(target: Target, seed: int, case: int) -> None:
    faulthandler.dump_traceback_later(HANG_SECONDS, exit=True)
    torch.manual_seed(case)
    with tempfile.TemporaryDirectory() as folder:
        target(Random(f"{seed} {case}"), Path(folder))


def fuzz(name: str, arguments: argparse.Namespace) -> int:
    """Prints the first case of each kind of finding, and returns the number of kinds."""
    findings: set[tuple[Any, ...]] = set()
    accepted, end = 0, process_time() + arguments.seconds
    for case in count():
        if case >= arguments.cases if arguments.cases else process_time() > end:
            break
        if arguments.verbose:
            print(name, case, flush=True)
        try:
            run_case(TARGETS[name], arguments.seed, case)
            accepted += 1
        except REFUSALS:
            pass
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            last = next((frame for frame in reversed(frames) if "tokenpipe" in Path(frame.filename).parts), frames[-1])
            if (kind := (type(error), last.filename, last.lineno)) not in findings:
                findings.add(kind)
                print(f"{name} --case {case}: {error!r:.200} at {last.filename}:{last.lineno}", flush=True)
    print(f"{name}: {case} cases, {accepted} accepted, {len(findings)} kinds of finding", flush=True)
    return len(findings)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("targets", nargs="*", default=list(TARGETS), help=f"of {', '.join(TARGETS)}; by default all")
    parser.add_argument("--seconds", type=float, default=120, help="of CPU time for each target")
    parser.add_argument("--cases", type=int, help="so many for each target, in place of --seconds")
    parser.add_argument("--case", type=int, help="only this one, and let it raise")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--verbose", action="store_true", help="name each case before it runs")
    arguments = parser.parse_args()
    if unknown := set(arguments.targets) - set(TARGETS):
        parser.error(f"no such target: {', '.join(sorted(unknown))}")

    os.environ["NUMBA_BOUNDSCHECK"] = "1"  # in time, since Numba is imported with the first kernel
    resource.setrlimit(resource.RLIMIT_DATA, (MOST_BYTES, MOST_BYTES))
    faulthandler.enable()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    if arguments.case is not None:
        run_case(TARGETS[arguments.targets[0]], arguments.seed, arguments.case)
    else:
        sys.exit(sum(fuzz(name, arguments) for name in arguments.targets) > 0)


if __name__ == "__main__":
    main()
