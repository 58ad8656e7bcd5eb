"""Read a SentencePiece model into the steps that give the ids and the decoding of `sentencepiece`."""

import base64
import math
import struct
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from tokenpipe.formats.description import Description
from tokenpipe.formats.protobuf import Message
from tokenpipe.formats.ranks import last_merges
from tokenpipe.formats.roles import ROLES
from tokenpipe.formats.steps import Component, Unsupported, replacement
from tokenpipe.formats.tiktoken import is_tiktoken

SUFFIXES = (".model", ".spm")
SPACE = "▁"
NORMAL, UNKNOWN, CONTROL, USER_DEFINED, UNUSED, BYTE = range(1, 7)  # the types of pieces
UNIGRAM, BPE, WORD, CHAR = range(1, 5)

Options = dict[str, Any]


class Piece(NamedTuple):
    text: str
    score: float
    type: int


class NormalizerSpec(NamedTuple):
    charsmap: str  # in base64, as tokenizer.json has it
    add_dummy_prefix: bool
    remove_extra_whitespaces: bool
    escape_whitespaces: bool


class ModelFile(NamedTuple):
    pieces: list[Piece]
    model_type: int
    byte_fallback: bool
    whitespace_as_suffix: bool
    unknown_surface: str
    role_pieces: dict[str, str]
    normalizer: NormalizerSpec
    denormalizer: NormalizerSpec

    def texts(self, *types: int) -> list[str]:
        return [piece.text for piece in self.pieces if piece.type in types]


def read_sentencepiece(path: Path) -> Description:
    model = read_model_file(path)
    family, read_options = _MODEL_TYPES[model.model_type]
    controls, (unknown,) = model.texts(CONTROL), model.texts(UNKNOWN)
    roles = {role: piece for role, piece in model.role_pieces.items() if piece in controls} | {"unk": unknown}
    options = {f"{role}_token": roles.get(role) for role in ROLES} | {
        "specials": [piece for piece in controls if piece not in roles.values()],
        "byte_fallback": model.byte_fallback,
        "normalizer": _normalizers(model.normalizer, model.texts(USER_DEFINED), model.whitespace_as_suffix),
        "pre_tokenizer": [],
        "decoder": _decoders(model),
    }
    return Description(family, [piece.text for piece in model.pieces], None, options | read_options(model))


def read_model_file(path: Path) -> ModelFile:
    data = path.read_bytes()
    if is_tiktoken(path):
        raise ValueError(
            f"{path.name} holds tiktoken's ranks, which do not say how to split a text. Open it with "
            f"tp.BPETokenizer.from_tiktoken({str(path)!r}, pattern=..., specials=...)."
        )
    if data.startswith(b"version https://git-lfs"):
        raise ValueError(f"{path.name} is only a pointer of Git LFS. Fetch the file itself, with `git lfs pull`.")
    try:
        model = _parse(Message(data))
        _check(model)
    except (ValueError, struct.error) as error:
        raise ValueError(f"{path.name} is damaged, or not a SentencePiece model: {error}.") from None
    return model


def _parse(file: Message) -> ModelFile:
    """The numbers and the defaults are those of sentencepiece_model.proto."""

    def piece(entry: Message) -> Piece:
        return Piece(entry.get(1, b"").decode(), struct.unpack("<f", entry.get(2, bytes(4)))[0], entry.get(3, NORMAL))

    def normalizer(spec: Message) -> NormalizerSpec:
        return NormalizerSpec(base64.b64encode(spec.get(2, b"")).decode(), *(bool(spec.get(n, 1)) for n in [3, 4, 5]))

    trainer = file.message(2)
    roles = [("bos", 46, "<s>"), ("eos", 47, "</s>"), ("pad", 48, "<pad>")]
    if not file.all(3, bytes):  # a file that ends between two pieces is well-formed, but all its settings are lost
        raise ValueError("it ends before its settings")
    return ModelFile(
        pieces=[piece(Message(entry)) for entry in file.all(1, bytes)],
        model_type=trainer.get(3, UNIGRAM),
        byte_fallback=bool(trainer.get(35, 0)),
        whitespace_as_suffix=bool(trainer.get(24, 0)),
        unknown_surface=trainer.get(44, " ⁇ ".encode()).decode(),
        role_pieces={role: trainer.get(number, b"").decode() or usual for role, number, usual in roles},
        normalizer=normalizer(file.message(3)),
        denormalizer=normalizer(file.message(5)),
    )


def _check(model: ModelFile) -> None:
    if model.model_type not in _MODEL_TYPES:
        raise ValueError(f"its model type is {model.model_type}")
    seen = {""}
    for number, piece in enumerate(model.pieces):
        if piece.text in seen or not NORMAL <= piece.type <= BYTE or not math.isfinite(piece.score):
            raise ValueError(f"piece {number}, {piece.text!r:.60}, is empty, a repeat, or has a wrong type or score")
        seen.add(piece.text)
    if len(model.texts(UNKNOWN)) != 1:
        raise ValueError("it must have one unknown piece")
    if set(model.texts(BYTE)) != {f"<0x{byte:02X}>" for byte in range(256 * model.byte_fallback)}:
        raise ValueError("it must have all 256 byte pieces with byte_fallback, and none without")


def _normalizers(spec: NormalizerSpec, user_symbols: list[str], as_suffix: bool) -> list[Component]:
    space = SPACE if spec.escape_whitespaces else " "
    dummy = replacement({"Regex": r"\z"}, space) if as_suffix else {"type": "Prepend", "prepend": space}
    charsmap = {"type": "SentencePieceCharsmap", "precompiled_charsmap": spec.charsmap, "user_symbols": user_symbols}
    steps: list[Component] = [charsmap] if spec.charsmap else []
    if spec.remove_extra_whitespaces:
        steps.append(replacement({"Regex": rf"\A +|[ {space}]+\z|(?<= ) +"}, ""))
    if spec.add_dummy_prefix:  # a text that the rules delete still gets it, unless extra whitespace goes
        steps.insert(len(steps) if spec.remove_extra_whitespaces else 0, dummy)
    return [*steps, replacement({"String": " "}, SPACE)] if spec.escape_whitespaces else steps


def _decoders(model: ModelFile) -> list[Component]:
    spec = model.normalizer
    decoder = {
        "type": "SentencePiece",
        "control_symbols": model.texts(CONTROL),
        "unk_piece": model.texts(UNKNOWN)[0],
        "unk_surface": model.unknown_surface,
        "byte_fallback": model.byte_fallback,
        "strip": "all" if spec.remove_extra_whitespaces else "first" if spec.add_dummy_prefix else "none",
        "denormalizer": model.denormalizer.charsmap,
    }
    if model.denormalizer.charsmap and any(model.denormalizer[1:]):  # the trainer turns them off
        raise Unsupported("a denormalizer with rules for whitespace")
    return [decoder]


def _unigram(model: ModelFile) -> Options:
    def score(piece: Piece) -> float | None:
        if piece.type == USER_DEFINED:  # better than any other path, and the longer the better
            return 0.1 * (len(piece.text.encode()) - 1)
        return piece.score if piece.type == NORMAL else None

    return {"scores": list(map(score, model.pieces)), "sentencepiece": True}


def _bpe(model: ModelFile) -> Options:
    ranks = {piece.text: -piece.score for piece in model.pieces if piece.type in (NORMAL, UNUSED)}
    unused, symbols = set(model.texts(UNUSED)), set(model.texts(USER_DEFINED))
    merges = [pair for pair in last_merges(ranks) if not symbols.intersection(pair)]
    if any(left + right in unused for left, right in merges):
        raise Unsupported("BPE with unused pieces")
    lacks_piece = not all(left in ranks and right in ranks for left, right in merges)
    if lacks_piece or _has_ties([left + right for left, right in merges], ranks):
        raise ValueError(
            "it is a BPE model that was edited: some pieces have equal scores, or a character that has no piece. "
            "tokenpipe cannot give the ids of `sentencepiece` for it. For those of transformers, open its "
            'tokenizer.json, or its folder with {"tokenizer_class": "LlamaTokenizer"} in tokenizer_config.json.'
        )
    return _char(model) | {"merges": merges}


def _has_ties(pieces: list[str], ranks: dict[str, float]) -> bool:
    """Runs of one character, such as Llama's spaces, merge in the right order all the same."""
    groups = (list(group) for _, group in groupby(pieces, ranks.get))
    return any(len(group) > 1 and len(set("".join(group))) > 1 for group in groups)


def _char(model: ModelFile) -> Options:
    return {"merges": [], "fuse_unk": True, "user_symbols": model.texts(USER_DEFINED)}


def _word(model: ModelFile) -> Options:
    before_spaces = {"type": "Metaspace", "replacement": SPACE, "prepend_scheme": "never", "split": True}
    return {"pre_tokenizer": [before_spaces], "fuse_unk": True}


_MODEL_TYPES = {UNIGRAM: ("unigram", _unigram), BPE: ("bpe", _bpe), WORD: ("word", _word), CHAR: ("bpe", _char)}
