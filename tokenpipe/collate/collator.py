"""The collator: read -> objective -> pack or pad -> deliver. An objective is a subclass that overrides one method."""

import operator
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, Optional, TypeVar, cast

import torch
from torch import Tensor

from tokenpipe.cells.matrices import GENE_IDS
from tokenpipe.collate import cells
from tokenpipe.collate.attention import Attention, with_attention
from tokenpipe.collate.kept import kept_fields, kept_values, refuse_token_values, with_kept_tokens
from tokenpipe.collate.model_probe import attention_for
from tokenpipe.collate.padding import bags, padded, scored_once
from tokenpipe.collate.stored_ids import check_origins, refuse_learnt_masks, without_stored_padding
from tokenpipe.core.checks import check_choice, check_names
from tokenpipe.core.ragged import Ragged
from tokenpipe.core.transfer import CPU
from tokenpipe.engines.choice import forced_engine
from tokenpipe.inputs.columns import Columns, Field
from tokenpipe.inputs.ids import read_ids, read_values
from tokenpipe.inputs.kinds import IDS
from tokenpipe.layout.batch import Matrices, PerToken, Rows, assembled, batch_matrices, finished
from tokenpipe.layout.draws import DrawingModule
from tokenpipe.layout.layout import Layout, read_padding, read_truncation, with_overrides
from tokenpipe.layout.options import CallOptions, Overrides, refuse_windows
from tokenpipe.layout.packing import check_pairs_fit, pack, packed_length
from tokenpipe.layout.ragged_ops import storage
from tokenpipe.layout.repeats import without_ends
from tokenpipe.tokenizers.base import Tokenizer
from tokenpipe.tokenizers.device import deliver

Self = TypeVar("Self", bound="Collator")


class Collator(DrawingModule):
    """The base of all collators, and of your own. Override `objective`, and set `causal` if it predicts the next token.

    `field` names the text, or the two texts of a pair, in rows that have fields. `keep` names other fields to pass on.
    `pack` puts many documents in each row of `max_length`. The batch then needs `model`, a transformers model or its
    config, or else a `return_attention_mask`. Any other option that is None is the tokenizer's.
    """

    causal = False  # whether each token is learnt from those before it, so that a document's first is never learnt
    packs = True  # whether `pack` means something
    makes_windows = True  # whether `overlap` does
    makes_bags = False  # whether `padding="none"` does
    takes_ngrams = False  # whether the tokens may be out of the text's order, as words and then n-grams are
    needs_pairs = False  # whether each row must be a pair
    scripts = True  # whether TorchScript can read the rows
    input_kind = "text"
    __constants__: ClassVar[list[str]] = ["causal", "makes_windows", "makes_bags", "needs_pairs"]
    __jit_ignored_attributes__: ClassVar[list[str]] = ["field", "keep", "_shortcut"]
    _shortcut = cast(Any, (None, None, None))  # the row encoder and the engine of the last call, and their fused plan

    def __init__(
        self,
        tokenizer: Any,
        *,
        field: str | tuple[str, str] | None = None,
        keep: str | Iterable[str] | Mapping[str, str] = (),
        ignore_index: int = -100,
        max_length: int | None = None,
        padding: str | bool | None = None,
        pad_to_multiple_of: int | None = None,
        padding_side: str | None = None,
        truncation: str | bool | None = None,
        overlap: int | None = None,
        dtype: torch.dtype | None = None,
        return_tensors: str | None = None,
        pack: str | None = None,
        model: Any = None,
        return_attention_mask: bool | str | None = None,
        mask_dtype: torch.dtype | None = None,
        **cell_options: Any,
    ) -> None:
        super().__init__()
        given = Overrides(max_length, padding, pad_to_multiple_of, padding_side, truncation, dtype, overlap=overlap)
        self.field, self.keep, self.pack = field, kept_fields(keep), pack
        if getattr(tokenizer, "input_kind", None) == "cells":
            tokenizer, given = cells.adopt(self, tokenizer, given, cell_options), Overrides()
        check_names(cell_options, _OPTIONS)
        self.tokenizer = check_tokenizer(self, tokenizer)
        self.ignore_index = operator.index(ignore_index)
        self.truncation, length = read_truncation(given.truncation, given.max_length, tokenizer.row_encoder.layout)
        checked = with_overrides(tokenizer.row_encoder.layout, given._replace(return_tensors=return_tensors)).options
        self.max_length = None if length is None else checked.max_length
        self.pad_to_multiple_of = None if given.pad_to_multiple_of is None else checked.pad_to_multiple_of
        self.overlap = None if given.overlap is None else checked.overlap
        self.padding, self.padding_side, self.dtype = read_padding(given.padding), given.padding_side, given.dtype
        self._check_options()  # a wrong one fails here, not in a worker
        length = packed_length(self.layout()) if pack else None
        attention = attention_for(model, return_attention_mask, mask_dtype, length, self.causal)
        attention = attention._replace(first_position=self.layout().first_position) if model is None else attention
        # As a plain tuple, so that a pickle names no class of ours.
        self.attention: Any = tuple(attention)

    # What an objective may override.

    def objective(self, rows: Rows) -> dict[str, Rows]:
        """From the ids that were read to what a model takes, by key. `labelled` makes one such entry.

        A key that ends in "input_ids" gets an attention mask. Any other is a target, padded with `ignore_index`.
        """
        return {"input_ids": rows}

    def examples(self, columns: Columns) -> dict[str, Rows]:
        """Read the columns, and give them to `objective`. Override this if a row is more than one text or pair."""
        return self.objective(self.read_field(columns, *columns.texts(self.text_field(columns), self.needs_pairs)))

    def text_field(self, columns: Columns) -> Field:
        """Which of these columns `examples` reads. None means the only one, or else "text", or else "input_ids"."""
        if GENE_IDS in columns.names and "text" not in columns.names:
            raise TypeError(
                "These rows are cells. In the place of the tokenizer, pass tok.for_genes(dataset.gene_ids)."
            )
        return self.field

    def per_row(self, columns: Columns) -> dict[str, Tensor]:
        """Tensors with one entry for each row, such as a class. Each window of a row gets that row's entry."""
        return {}

    def finish(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        """The last change to the padded or packed batch."""
        return batch

    def ends(self, layout: Layout) -> tuple[list[int], list[int]]:
        """The ids that `objective` puts before and after a document. A row that has them already loses them first."""
        nothing: list[int] = []
        return nothing, nothing

    def overrides(self) -> Overrides:
        """The options under which rows are read and padded."""
        return self.own_overrides(False)

    def own_overrides(self, return_offsets: bool) -> Overrides:
        truncation, overlap = self.truncation, self.overlap
        if self.pack is not None and truncation is None and overlap is None:  # packing drops no token
            truncation, overlap = ("none", overlap) if self.causal else ("right", 0)
        return Overrides(
            self.max_length,
            self.padding,
            self.pad_to_multiple_of,
            self.padding_side,
            truncation,
            self.dtype,
            return_offsets=return_offsets,
            overlap=overlap,
        )

    # What an objective may call.

    def read(self, texts: list[str], pairs: Optional[list[str]] = None, given: Optional[Overrides] = None) -> Rows:
        """The ids of these texts, with no special token added. `given` replaces the collator's `overrides`."""
        return self._for_objective(
            self.encode(texts, pairs, self.overrides() if given is None else given), texts, pairs
        )

    def encode(self, texts: list[str], pairs: Optional[list[str]], given: Overrides) -> Rows:
        """The step of `read` that calls the tokenizer."""
        device = self.tokenizer.output_device()
        return self.tokenizer.row_encoder.read(texts, pairs, given, device, True, self.samples())

    def samples(self) -> bool:
        """Whether the tokenizer is to sample its subwords, if it can."""
        return self.training and self.tokenizer.training

    def read_field(self, columns: Columns, texts: Any, pairs: Any = None) -> Rows:
        """`read` for texts from `columns`, with the fields that hold a value for each of their tokens."""
        for column in [texts] if pairs is None else [texts, pairs]:
            check_origins(column, self)
        if "token" in self.keep.values():  # the values are for the whole text, so all of it is read
            rows = self.encode(texts, pairs, self.overrides()._replace(truncation="none", overlap=None))
            rows = with_kept_tokens(rows._replace(layout=self.layout()), columns, self.keep)
        else:
            rows = self.encode(texts, pairs, self.overrides())
        if texts.kind == IDS or (pairs is not None and pairs.kind == IDS):
            if self.causal:
                refuse_learnt_masks(columns, self)
            rows = without_stored_padding(rows, columns, texts, pairs, self.tokenizer)
        return self._for_objective(rows, texts, pairs)

    def labelled(
        self, rows: Rows, values: dict[str, Ragged], ids: Optional[Ragged] = None, whole: bool = False
    ) -> Rows:
        """The rows with a value for each token, by key. Integers are padded with `ignore_index`, and floats with 0.

        `ids` replace those of the rows, and get no special tokens. With `whole`, packing never splits a row.
        In eager mode, each `Ragged` may also be a list of lists.
        """
        if ids is not None:
            if rows.second is not None and not self.needs_pairs:
                raise TypeError("This objective takes one text a row. If it reads rows.second, set needs_pairs = True.")
            if not torch.jit.is_scripting():  # noqa: SIM102
                if not isinstance(ids, Ragged):
                    ids = self._checked_ids(ids)
            rows = Rows(ids, None, finished(rows.layout), rows.per_token[:0], rows.per_row, None)
        per_token = rows.per_token.copy()
        for key, each in values.items():
            if not torch.jit.is_scripting():
                each = read_values(each, rows.first, key)
            flat = storage(each) if self.pack is None and not whole else each.values  # those may be joined
            if flat.is_floating_point():
                per_token.append(PerToken(key, flat, 0))
            else:
                per_token.append(PerToken(key, flat.long(), self.ignore_index))
        is_whole = rows.first.lengths() >= 0 if whole else rows.whole
        return Rows(rows.first, rows.second, rows.layout, per_token, rows.per_row, is_whole)

    def layout(self) -> Layout:
        """The options, the templates and the special ids that `read` gives its rows."""
        return with_overrides(self._own_layout(), self.overrides())

    # The way from rows to a batch.

    def forward(self, rows: list[str], pairs: Optional[list[str]] = None) -> dict[str, Tensor]:
        """The batch of these rows. In eager mode they may come in any container, and be texts, words, ids or dicts."""
        if not torch.jit.is_scripting():
            return self.collate(Columns(rows, pairs))
        return self.delivered(self.finish(self.laid_out(self.objective(self.read(rows, pairs)))))

    def collate(self, columns: Columns) -> dict[str, Tensor]:
        if (batch := self._in_one_step(columns)) is not None:  # so it is padded, and on the right device
            return self.finish(self._with_row_values(batch, columns))
        batch = self.laid_out(self.examples(columns))
        return self.delivered(self.finish(self._with_row_values(batch, columns)))

    def documents(self, examples: dict[str, Rows]) -> Rows:
        """The examples as the packer takes them: cut or in windows, and with their special tokens."""
        if list(examples.keys()) != ["input_ids"]:
            raise ValueError('pack= needs an objective that makes only "input_ids", and values for its tokens.')
        rows = examples["input_ids"]
        rows = assembled(scored_once(rows, self.ignore_index) if self.causal else rows)
        for key in rows.per_row:
            if key != "row_index":
                raise ValueError(f"A packed row holds many documents, so it has no one value for {key}.")
        is_whole = rows.whole if self.causal and "row_index" not in rows.per_row else rows.first.lengths() >= 0
        return Rows(rows.first, None, rows.layout, rows.per_token, rows.per_row, is_whole)

    def laid_out(self, examples: dict[str, Rows]) -> dict[str, Tensor]:
        for rows in examples.values():  # the tokenizer's own options may have changed
            self._check_windows(rows.layout.options)
        method = self.pack
        if method is not None:
            return padded("input_ids", pack(self.documents(examples), method), self.ignore_index, self.causal)
        batch: dict[str, Tensor] = {}
        for key, rows in examples.items():
            rows = scored_once(rows, self.ignore_index) if self.causal else rows
            is_bag = self.makes_bags and rows.layout.options.padding == "none"
            batch.update(bags(rows) if is_bag else padded(key, rows, self.ignore_index, self.causal))
        return batch

    def delivered(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        """On the tokenizer's device, with the mask that the model needs. That can be large, so it is made last."""
        batch = deliver(batch, self.tokenizer.output_device())
        return batch if self.pack is None else with_attention(batch, Attention(*self.attention), self.causal)

    @staticmethod
    def matrices(layout: Layout, ignore_index: int) -> Matrices | None:
        """The padded batch of single texts, if it is only their ids in templates. The CPU makes that in one step."""
        return batch_matrices(layout)

    def __init_subclass__(cls) -> None:
        """A subclass that reads or learns in another way does not inherit the shortcuts."""
        own = vars(cls).keys()
        if "matrices" not in own and own & {"objective", "examples", "read", "encode"}:
            cls.matrices = None  # type: ignore[method-assign, assignment]
        if "examples" in own and not own & {"objective", "scripts"}:
            cls.scripts = False

    def _in_one_step(self, columns: Columns) -> dict[str, Tensor] | None:
        tokenizer: Any = self._modules["tokenizer"]  # which is quicker than the attribute
        encoder, engine, plan = self._shortcut
        if encoder is not tokenizer.row_encoder or engine != forced_engine():
            encoder, plan = tokenizer.row_encoder, None
            if self.matrices is not None and self.pack is None and "token" not in self.keep.values():
                plan = encoder.fused(self.overrides(), self.matrices, True, self.ignore_index)
            self._shortcut = encoder, forced_engine(), plan
        if plan is None or tokenizer.output_device() is not CPU or (encoder.sampling is not None and self.samples()):
            return None
        texts = columns.plain_texts(self.text_field(columns))
        return None if texts is None else plan(texts)

    def _with_row_values(self, batch: dict[str, Any], columns: Columns, count: int | None = None) -> dict[str, Tensor]:
        values: dict[str, Any] = self.per_row(columns)
        for name, kind in self.keep.items():
            if kind == "token":
                if name not in batch:
                    raise ValueError(f"{type(self).__name__} changes the tokens, so it cannot keep {name!r} for each.")
            elif name in batch or name in values:
                raise ValueError(f"keep= names {name!r}, which the collator makes itself. Rename that field.")
            else:
                values |= self._kept(name, columns.field(name, "keep"), batch)
                if kind is None:
                    refuse_token_values(name, values[name], batch, columns, self)
        rows, count = batch.get("row_index"), len(columns) if values and count is None else count
        for key, each in values.items():
            if self.pack is not None:
                raise ValueError(f"A packed row holds many documents, so it has no one value for {key}.")
            if len(each) != count:
                raise ValueError(f"There are {count} rows but {len(each)} {key}.")
            batch[key] = each if rows is None else for_each_window(each, rows)
        return batch

    def _kept(self, name: str, values: list[Any], batch: dict[str, Tensor]) -> dict[str, Any]:
        return {name: kept_values(name, values)}

    def _for_objective(self, rows: Rows, texts: list[str], pairs: Optional[list[str]]) -> Rows:
        """Without the special tokens that are going to be added."""
        encoder = self.tokenizer.row_encoder
        if encoder.may_hold_special(texts, pairs):
            if rows.layout.options.add_special_tokens:
                rows = without_ends(rows, encoder.opening, encoder.closing, True)
            opening, closing = self.ends(rows.layout)
            rows = without_ends(rows, opening, closing, False)
        if self.pack is not None and self.truncation is None and self.overlap is None and not self.causal:
            check_pairs_fit(rows)
        return rows

    def _checked_ids(self, rows: Any) -> Ragged:
        ids = read_ids(rows)
        self.tokenizer.row_encoder.decoder.check(ids)
        return ids

    def _check_options(self) -> None:
        if self.pack is not None:
            if not self.packs:
                raise TypeError(f"{type(self).__name__} takes no pack=, since each row of its batch is one example.")
            check_choice("pack", self.pack, ["concat", "best_fit"])
            packed_length(with_overrides(self._own_layout(), Overrides(self.max_length)))
            if set(self.keep.values()) - {"token"}:
                raise ValueError("A packed row holds many documents, so keep= has no one row to take a field from.")
            if self.padding_side == "left" or self.padding == "longest":
                raise ValueError("Packed rows are filled up to max_length, on the right. Leave out padding options.")
        options = self.layout().options
        if options.padding == "none" and (self.pack is not None or not self.makes_bags):
            raise ValueError('This collator always pads. Pass padding="longest" or "max_length".')
        if options.padding == "none" and (self.padding_side or self.pad_to_multiple_of):
            raise ValueError('With padding="none", padding_side and pad_to_multiple_of have no effect. Leave them out.')
        self._check_windows(options)

    def _check_windows(self, options: CallOptions) -> None:
        if not self.makes_windows or (self.causal and options.truncation != "right"):
            refuse_windows(options)

    def _own_layout(self) -> Layout:
        return self.tokenizer.row_encoder.layout

    def __prepare_scriptable__(self) -> DrawingModule:
        if not self.scripts:
            raise TypeError(
                f"{type(self).__name__} reads its rows in a way that only Python can. Export its tokenizer."
            )
        return super().__prepare_scriptable__()

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        if torch.compiler.is_dynamo_compiling():
            from tokenpipe.tokenizers.adapters.compiled import outside_graph

            return outside_graph(super().__call__, *arguments, **options)
        return super().__call__(*arguments, **options)

    def train(self: Self, mode: bool = True) -> Self:
        self.training = mode  # and not the tokenizer's, which others may share
        return self

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "pack" and (vars(self).get(name, value) is None) != (value is None):
            raise AttributeError("pack decides which mask a batch needs, so make a new collator to change it.")
        vars(self).pop("_shortcut", None)
        super().__setattr__(name, value)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_shortcut"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(_upgraded(state))
        if "cells" in self._modules:
            cells.specialize(self)


_OPTIONS = Collator.__init__.__kwdefaults__ or {}


def _upgraded(state: dict[str, Any]) -> dict[str, Any]:
    """The attributes of a collator that an earlier release pickled."""
    if "attention" in state:
        return state
    has_mask, dtype = state.pop("return_attention_mask", True), state.pop("mask_dtype", None)
    attention = tuple(Attention("additive", dtype) if dtype else Attention("padding" if has_mask else "none"))
    return {"overlap": None, "pack": None} | state | {"keep": kept_fields(state["keep"]), "attention": attention}


def check_tokenizer(collator: Collator, tokenizer: Any) -> Tokenizer:
    if not isinstance(tokenizer, Tokenizer):
        raise TypeError(f"{type(collator).__name__} takes a tokenpipe tokenizer, not {type(tokenizer).__name__}.")
    if not collator.takes_ngrams:
        refuse_ngrams(tokenizer, type(collator).__name__)
    return tokenizer


def samples_subwords(collator: Collator) -> bool:
    return collator.samples() and collator.tokenizer.row_encoder.sampling is not None


def refuse_ngrams(tokenizer: Tokenizer, purpose: str) -> None:
    if not tokenizer.row_encoder.tables.steps.model.keeps_order:
        raise ValueError(
            f"{purpose} needs the tokens in the order of the text, and n-grams repeat its words. Use a tokenizer "
            "without ngrams=. Collate takes n-grams, and so do Classification and Regression for whole rows."
        )


def refuse_ignore_index(name: str, options: dict[str, Any]) -> None:
    if "ignore_index" in options:
        raise TypeError(f"{name} has no labels to ignore, so it takes no ignore_index.")


def for_each_window(values: Tensor, rows: Tensor) -> Tensor:
    """`rows` has the row of each window. In eager mode, `values` may be a list."""
    if not torch.jit.is_scripting():  # noqa: SIM102
        if isinstance(values, list):
            return [values[row] for row in rows.tolist()]
    return values[rows.to(values.device)]


def exported_texts(collator: Collator, examples: Any) -> tuple[Any, bool]:
    """For an export: the texts in a batch of example rows, if there is one, and whether each row is a pair."""
    collator.__prepare_scriptable__()
    if collator.keep:
        raise ValueError(f"A file takes only texts, so it has no fields for keep={[*collator.keep]}. Leave that out.")
    if examples is not None:
        columns = Columns(examples)
        if hasattr(collator, "label_names"):
            collator(examples)  # refuses the second text of a pair in the place of a label
            columns.take_labels()
        firsts, seconds = columns.texts(collator.text_field(columns))
        examples = firsts.tolist() if seconds is None else list(zip(firsts.tolist(), seconds.tolist(), strict=True))
    return examples, collator.needs_pairs or isinstance(collator.field, tuple | list)
