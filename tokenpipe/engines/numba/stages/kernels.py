"""For each stage, its kernel and the tables that this takes."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tokenpipe.core.ids import UNKNOWN
from tokenpipe.engines.numba import segments
from tokenpipe.engines.numba.array_ragged import Arrays
from tokenpipe.engines.numba.memo import likely_pieces
from tokenpipe.engines.numba.stages import added_tokens, affixes, decoders
from tokenpipe.engines.numba.stages.models import (
    bpe,
    character_pairs,
    characters,
    identifiers,
    ngrams,
    sampling,
    sentencepiece_words,
    unigram,
    word_level,
    wordpiece,
)
from tokenpipe.engines.numba.stages.normalizers import character_map, forms, precompiled, replace, strip
from tokenpipe.engines.numba.stages.pre_tokenizers import (
    byte_level,
    classes,
    fixed_length,
    metaspace,
    pattern,
    scripts,
    split,
)
from tokenpipe.jit.compiler import Kernel
from tokenpipe.stages.added_tokens import AddedTokenMatcher
from tokenpipe.stages.affixes import ByteReplace, Prefix, byte_array
from tokenpipe.stages.decoders.edits import ReplaceEnd
from tokenpipe.stages.decoders.merging import FuseTokens, JoinBytes
from tokenpipe.stages.decoders.sentencepiece import StripOpening
from tokenpipe.stages.finders import RegexFinder
from tokenpipe.stages.models.bpe import BytePairs, SampledBytePairs, SampledCharacterPairs
from tokenpipe.stages.models.character_pairs import CharacterPairs
from tokenpipe.stages.models.characters import CharacterLookup
from tokenpipe.stages.models.identifiers import PiecesOrWhole
from tokenpipe.stages.models.kmers import KmerLookup
from tokenpipe.stages.models.ngrams import NgramLookup, NgramWriter
from tokenpipe.stages.models.sentencepiece_words import WordsWithFallback
from tokenpipe.stages.models.unigram import BestPath, SampledPath
from tokenpipe.stages.models.word_level import WordLookup
from tokenpipe.stages.models.wordpiece import LongestPieces
from tokenpipe.stages.normalizers.character_map import CharacterMap
from tokenpipe.stages.normalizers.forms import FormNormalizer
from tokenpipe.stages.normalizers.precompiled import ClusterRewriter, LongestRewriter
from tokenpipe.stages.normalizers.replace import MatchReplacer
from tokenpipe.stages.normalizers.strip import Stripper
from tokenpipe.stages.pre_tokenizers.byte_level import ByteAlphabet, PrefixSpace
from tokenpipe.stages.pre_tokenizers.classes import ClassSplitter
from tokenpipe.stages.pre_tokenizers.fixed_length import LengthSplitter
from tokenpipe.stages.pre_tokenizers.metaspace import CharacterSplitter
from tokenpipe.stages.pre_tokenizers.scripts import ScriptSplitter
from tokenpipe.stages.pre_tokenizers.split import MatchSplitter, Pattern
from tokenpipe.stages.segments import CloseGaps
from tokenpipe.tables.letters import build_letters
from tokenpipe.tables.lexicon import build_lexicon
from tokenpipe.tables.merges import low_ranks
from tokenpipe.tables.patterns import FAST_PATTERNS
from tokenpipe.tables.trie import build_trie


class Binding(NamedTuple):
    kernel: Kernel
    tables: Any = 0
    likely: Arrays | None = None  # for a model with a memo: the pieces to fill that with. It gets (tables, memo)
    dtype: type = np.int32  # of a model's ids
    draws: bool = False  # whether it is a model that gets (tables, the state of a random generator)


def _padded(string: list[int]) -> np.ndarray:
    return np.array(string + [0] * 16, np.uint8)


def _prefix(stage: Prefix) -> Binding:
    settings = len(stage.string), int(stage.unless_present), int(stage.needs_origins)
    return Binding(affixes.add_prefix, (_padded(stage.string), *settings))


def _character_splitter(stage: CharacterSplitter) -> Binding:
    tables = np.array(stage.string, np.int64), int(stage.before), int(stage.after)
    return Binding(metaspace.split_at_character, tables)


def _match_replacer(stage: MatchReplacer) -> Binding:
    return _with_finder(stage.finder, replace.replace_regex, replace.replace_string, byte_array(stage.content))


def _match_splitter(stage: MatchSplitter) -> Binding:
    rules = stage.cuts_before, stage.cuts_after, stage.cuts_between, stage.keeps_matches, stage.keeps_rest
    return _with_finder(stage.finder, split.split_regex, split.split_string, tuple(-rule for rule in rules))


def _with_finder(finder: Any, for_regex: Kernel, for_string: Kernel, settings: Any) -> Binding:
    if isinstance(finder, RegexFinder):
        return Binding(for_regex, (finder.regex, settings))
    return Binding(for_string, (np.array(finder.string, np.int64), settings))


def _replace_end(stage: ReplaceEnd) -> Binding:
    strings = _padded(stage.old), len(stage.old), _padded(stage.new), len(stage.new)
    return Binding(decoders.replace_end, (*strings, int(stage.at_start), int(stage.whole)))


def _word_lookup(model: WordLookup) -> Binding:
    lexicon = model.lookup.lexicon
    return Binding(word_level.tokenize_words, (lexicon, model.unknown_id), likely_pieces(lexicon))


def _words_with_fallback(model: WordsWithFallback) -> Binding:
    return Binding(sentencepiece_words.tokenize_words, (model.lookup.lexicon, model.unknown_id, model.byte_ids))


def _piece_tables(model: LongestPieces) -> wordpiece.Model:
    return model.first.prefixes, model.later.prefixes, model.most_characters, model.unknown_id


def _longest_pieces(model: LongestPieces) -> Binding:
    return Binding(wordpiece.tokenize_wordpieces, _piece_tables(model), likely_pieces(model.first.prefixes.lexicon))


def _pieces_or_whole(model: PiecesOrWhole) -> Binding:
    tables = (model.lookup.lexicon, model.unknown_id), _piece_tables(model.pieces)
    return Binding(identifiers.tokenize_identifiers, tables, likely_pieces(model.lookup.lexicon))


def _merging(kernel: Kernel, model: BytePairs | CharacterPairs, *own_tables: Any) -> Binding:
    merges = model.merges, low_ranks(model.listed.triples)
    trusted = model.whole if model.trusts_whole else build_lexicon({})
    return Binding(kernel, (merges, trusted, *own_tables), likely_pieces(model.whole))


def _character_pairs(model: CharacterPairs) -> Binding:
    return _merging(character_pairs.tokenize_character_pairs, model, model.letters, int(model.cuts))


def _dropping(kernel: Kernel, model: Any, alphabet: Any) -> Binding:
    return Binding(kernel, (model.merges, alphabet, np.array([model.dropout], np.float64)), draws=True)


def _best_path(model: BestPath) -> Binding:
    # Sums in float32 round too much for cuts, and a spelled unknown token is fused with its neighbours.
    cuts = not model.restarts and model.unknown_id not in model.ids.values()
    return Binding(unigram.tokenize_unigram, _unigram_tables(model, cuts), likely_pieces(model.whole))


def _sampled_path(model: SampledPath) -> Binding:
    return Binding(
        sampling.draw_paths, (_unigram_tables(model, False), np.array([model.alpha], np.float64)), draws=True
    )


def _ngram_lookup(model: NgramLookup) -> Binding:
    return Binding(ngrams.look_up, (model.lookup.lexicon, model.unknown_id, model.first_bucket, model.buckets))


def _unigram_tables(model: BestPath, cuts: bool) -> unigram.Model:
    trie, unknown_score = build_trie(model.ids, model.scores), model.scores[-1:].astype(np.float64)
    letters = build_letters(model.ids if cuts else {}, np.empty((3, 0), np.int64), "", "", False, UNKNOWN, True)
    margin = np.array([unigram.margin_for(model.scores) * cuts], np.float64)
    settings = model.byte_ids, model.unknown_id, int(model.restarts), model.longest, letters, margin
    return unigram.Model(trie, unknown_score, *settings)


def _character_lookup(model: CharacterLookup) -> Binding:
    # A byte for each id, where that is enough: a long sequence is bound by memory.
    dtype = np.int8 if model.vocab_size <= 128 else np.int32
    return Binding(characters.tokenize_characters, model.alphabet, dtype=dtype)


def _kmer_lookup(model: KmerLookup) -> Binding:
    if model.overlapping:
        return Binding(characters.tokenize_overlapping_kmers, (model.kmers, model.k, model.unknown_id))
    return Binding(characters.tokenize_kmers, (model.kmers, model.k, model.characters.alphabet.of_code))


KERNELS: dict[type, Callable[[Any], Binding]] = {
    AddedTokenMatcher: lambda stage: Binding(added_tokens.match, stage.literals),
    CloseGaps: lambda stage: Binding(segments.close_gaps),
    CharacterMap: lambda stage: Binding(character_map.normalize, stage.charmap),
    FormNormalizer: lambda stage: Binding(forms.normalize, stage.form),
    ClusterRewriter: lambda stage: Binding(precompiled.rewrite_clusters, (stage.finder.rules, stage.graphemes)),
    LongestRewriter: lambda stage: Binding(precompiled.rewrite_longest, (stage.finder.rules, stage.symbols.prefixes)),
    Stripper: lambda stage: Binding(strip.strip, (stage.kinds, int(stage.left), int(stage.right))),
    Prefix: _prefix,
    PrefixSpace: _prefix,
    ByteReplace: lambda stage: Binding(affixes.replace_byte, (stage.old, _padded(stage.new), len(stage.new))),
    MatchReplacer: _match_replacer,
    ByteAlphabet: lambda stage: Binding(byte_level.spell_bytes, stage.spellings),
    CharacterSplitter: _character_splitter,
    LengthSplitter: lambda stage: Binding(fixed_length.split_by_length, stage.length),
    ScriptSplitter: lambda stage: Binding(scripts.split_by_script, stage.scripts),
    ClassSplitter: lambda stage: Binding(classes.split, stage.classes),
    MatchSplitter: _match_splitter,
    Pattern: _match_splitter,
    WordLookup: _word_lookup,
    WordsWithFallback: _words_with_fallback,
    LongestPieces: _longest_pieces,
    PiecesOrWhole: _pieces_or_whole,
    BytePairs: lambda model: _merging(bpe.tokenize_bpe, model, model.byte_ids),
    CharacterPairs: _character_pairs,
    BestPath: _best_path,
    SampledBytePairs: lambda model: _dropping(sampling.drop_byte_merges, model, model.byte_ids),
    SampledCharacterPairs: lambda model: _dropping(sampling.drop_letter_merges, model, model.letters),
    SampledPath: _sampled_path,
    NgramWriter: lambda stage: Binding(ngrams.write_ngrams, stage.longest),
    NgramLookup: _ngram_lookup,
    CharacterLookup: _character_lookup,
    KmerLookup: _kmer_lookup,
    FuseTokens: lambda stage: Binding(decoders.fuse_tokens),
    JoinBytes: lambda stage: Binding(decoders.join_bytes, (stage.digits, int(stage.keeps_valid))),
    ReplaceEnd: _replace_end,
    StripOpening: lambda stage: Binding(decoders.strip_opening, int(stage.repeats)),
}


def bindings_of(stages: Sequence[Any]) -> list[Binding] | None:
    """None if a stage has no kernel. Splits by the patterns of well-known models take one pass, in a faster kernel."""
    if not all(type(stage) in KERNELS for stage in stages):
        return None
    followers = [*stages[1:], None]  # the kernel of a prefix closes gaps itself
    stages = [
        stage
        for stage, then in zip(stages, followers, strict=False)
        if (type(stage), type(then)) != (CloseGaps, Prefix)
    ]
    expressions = tuple(stage.isolated if isinstance(stage, MatchSplitter) else None for stage in stages)
    bindings: list[Binding] = []
    done = 0
    while done < len(stages):
        known = next((each for each in FAST_PATTERNS if expressions[done:][: len(each)] == each), None)
        stage = stages[done]
        bindings.append(Binding(pattern.split, FAST_PATTERNS[known]()) if known else KERNELS[type(stage)](stage))
        done += len(known) if known else 1
    return bindings
