"""From ids back to bytes, by a table of each token's spellings."""

from collections.abc import Mapping, Sequence

import numpy as np
from torch import Tensor

from tokenpipe.core.indexing import expand, fails, first_set, keep, marks
from tokenpipe.core.ragged import Ragged, join_bytes
from tokenpipe.core.utf8 import row_of
from tokenpipe.stages.decoders.steps import Decoder, Spellings
from tokenpipe.stages.stage import Stage
from tokenpipe.stages.vocabulary import Vocabulary
from tokenpipe.tables import token_kinds


def spellings_of(decoders: Sequence[Decoder], vocabulary: Vocabulary, respelled: Mapping[str, str]) -> Spellings:
    """`respelled` has the normalized forms of added tokens, which is how the reference decodes those."""
    tokens = [(token or "").encode() for token in vocabulary.tokens]
    for token, spelling in respelled.items():
        tokens[vocabulary.vocab[token]] = spelling.encode()
    spellings = Spellings(tokens, tokens if decoders else [b" " + token for token in tokens])
    for decoder in decoders:
        spellings = decoder.spell(spellings, vocabulary)
    return spellings


class DecodingTable(Stage):
    def __init__(self, spellings: Spellings, vocabulary: Vocabulary) -> None:
        first, later = spellings
        both = first if later is first else [*first, *later]
        (pool, offsets), later_start = join_bytes(both), len(both) - len(first)
        used = np.array([*(token is not None for token in vocabulary.tokens), False])
        special = np.array([token in vocabulary.special_ids for token in vocabulary.tokens], bool)
        kinds = token_kinds.build_kinds(pool, offsets[later_start:], special)
        ordinary = np.flatnonzero(used[:-1] & ~special).astype(np.int32)
        super().__init__(pool, offsets, used, kinds, ordinary if len(ordinary) else np.zeros(1, np.int32))
        self.later_start = later_start

    def forward(self, ids: Ragged, skip_special_tokens: bool) -> Ragged:
        pool, offsets = self.tables_on_device(ids.values)[:2]
        self.check(ids)
        if skip_special_tokens:
            ids = keep(ids, self.token_kinds(ids.values)[0][ids.values.long()] != token_kinds.SPECIAL)
        spellings = ids.values + self.later_start * ~marks(ids.offsets, ids.values.size(0) + 1)[:-1]
        starts = offsets[spellings]
        tokens, ranks, token_offsets = expand(offsets[spellings + 1] - starts)
        return Ragged(pool[starts[tokens] + ranks], token_offsets[ids.offsets])

    def token_kinds(self, beside: Tensor) -> tuple[Tensor, Tensor]:
        """The kind of each id, and the ids that are not special."""
        tables = self.tables_on_device(beside)
        return tables[3], tables[4]

    def check(self, ids: Ragged) -> None:
        """Refuse an id that has no token."""
        used = self.tables_on_device(ids.values)[2]
        size = used.size(0) - 1
        wrong = ~used[ids.values.clamp(-1, size)]
        if fails(wrong):
            position = first_set(wrong)
            value = int(ids.values[position])
            hint = " Leave out ignored positions first: ids[ids >= 0]." if value < 0 else ""
            raise ValueError(
                f"Row {row_of(position, ids.offsets)} has the id {value}, which no token has "
                f"(the vocabulary's size is {size}).{hint}"
            )
