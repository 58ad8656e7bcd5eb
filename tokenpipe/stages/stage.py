"""The two forms of a step: its settings, which are plain data, and the stages that are built from them."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from tokenpipe.stages.vocabulary import Vocabulary


class Stage(nn.Module):
    """A module whose `forward` is a definition, and whose tables follow its input to any device.

    The tables are not buffers: DDP would broadcast them at every step, and `.half()` would round them.
    """

    leaves_gaps = False  # whether bytes may lie between the segments that it returns
    needs_origins = False  # to tell the start of a row, once other stages have changed the text
    takes_gaps = True  # of a model
    reads_whole_rows = False  # so that it cannot take a row word by word

    def __init__(self, *tables: np.ndarray) -> None:
        super().__init__()
        # torch.export cannot save an empty tensor that points into NumPy's memory.
        tensors = [torch.from_numpy(table) if table.size else torch.from_numpy(table).clone() for table in tables]
        self._originals = tensors or [torch.empty(0, device="cpu")]
        self._copies = [torch.empty(0, device="cpu")]  # a stand-in that gives TorchScript the type

    def tables_on_device(self, values: Tensor) -> list[Tensor]:
        """The tables, on the device of `values`."""
        if self._originals[0].device == values.device:
            return self._originals
        copies = self._copies
        if copies[0].device != values.device or copies[0].is_floating_point():
            copies = [table.to(values.device) for table in self._originals]
            self._copies = copies
        return copies


@dataclass(frozen=True)
class Step:
    """A normalizer or a pre-tokenizer. Each of its stages maps `Segments` without gaps to `Segments`."""

    def stages(self) -> list[Stage]:
        raise NotImplementedError


@dataclass(frozen=True)
class Model:
    """Its stage maps `Segments` to `Tokens`. An empty segment gives no token."""

    def stage(self, vocabulary: Vocabulary) -> Stage:
        raise NotImplementedError

    def own_stages(self) -> list[Stage]:
        """Those that come between the pre-tokenizers and it. They take segments with gaps."""
        return []

    def sampler(self, stage: Any) -> Stage | None:
        """What takes the place of its `stage` in training, if it then draws its tokens at random."""
        return None

    def meets_unknown(self, vocabulary: Vocabulary) -> bool:
        """Whether some text has no tokens in this vocabulary."""
        return True

    @property
    def keeps_order(self) -> bool:
        """Whether its tokens follow the text from start to end."""
        return True

    @property
    def overlap(self) -> int:
        """How many of the tokens after one hold some of its text too."""
        return 0


class Tokens(NamedTuple):
    """The ids of each segment, or of each row. The last three are empty unless the origins were asked for."""

    ids: Tensor
    offsets: Tensor
    firsts: Tensor  # the position of each token's first byte
    lasts: Tensor  # and of its last
    opens_word: Tensor  # or in the end, how many words it is on from the token before


def only_ids(ids: Tensor, offsets: Tensor) -> Tokens:
    return Tokens(ids, offsets, ids[:0], ids[:0], ids[:0])
