"""What collators, datasets and exports see of a tokenizer, whether its rows are texts or cells.

A module that users hold, such as a `Tokenizer`, has three things for them:

    input_kind         "text" or "cells", which decides the signature of `forward`
    output_device()    where its batches go
    row_encoder        a `RowEncoder`

A row encoder never changes. To set an option replaces it, so a call that takes it once cannot get a torn batch.
"""

from torch import Tensor, nn

from tokenpipe.core.forks import cached_property
from tokenpipe.core.ragged import Ragged
from tokenpipe.layout.batch import Rows
from tokenpipe.layout.layout import Layout
from tokenpipe.layout.options import Overrides
from tokenpipe.stages.decoders.table import DecodingTable
from tokenpipe.tokenizers.encoders.tables import Tables


class RowEncoder(nn.Module):
    """A subclass adds `read`, which turns its kind of input into `layout.batch.Rows`."""

    layout: Layout  # under the tokenizer's own options

    def __init__(self, layout: Layout, tables: Tables) -> None:
        super().__init__()
        self.layout, self.tables = layout, tables

    @cached_property
    def decoder(self) -> DecodingTable:
        """Many programs never need it, and it would double the time to open a tokenizer."""
        return self._modules.setdefault("decoder", self.tables.decoder)  # type: ignore[return-value]

    def __prepare_scriptable__(self) -> "RowEncoder":
        self._modules["decoder"] = self.decoder
        return self

    def __repr__(self) -> str:
        """Its parts are no concern of someone who prints a model."""
        return f"{type(self).__name__}()"

    def token_kinds(self, ids: Ragged) -> tuple[Tensor, Tensor]:
        """On the device of `ids`: the kind of each id of the vocabulary, and the ids that are not special."""
        return self.decoder.token_kinds(ids.offsets)

    def empty_row(self, given: Overrides, with_second: bool) -> Rows:
        """One row without tokens, which shows the keys and types of a batch."""
        raise NotImplementedError

    def load_kernels(self) -> None:
        raise NotImplementedError
