"""Runs the compiled steps for one dict, and does the rare work that they hand back."""

import contextlib
import math
import operator
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numba import float64, int64

from streamreg.features.encode.encoder import Encoder
from streamreg.features.expand.crossing import MOST_CROSSES, Derivations
from streamreg.features.read.columns import Identifiers
from streamreg.features.read.times import reader_for
from streamreg.features.read.unicode import is_composed
from streamreg.features.read.words import character_table
from streamreg.features.single import state as at
from streamreg.features.single.assembly import walk_and_assemble
from streamreg.features.single.bag import encode_bag
from streamreg.features.single.chain import Chain
from streamreg.features.single.fields import FORMS, KEY_TYPES, MAX_FIELDS, DeclinedError, Fields
from streamreg.features.single.pinned import Pinned
from streamreg.features.single.sample_buffer import SampleBuffer
from streamreg.features.single.state import Buffers, State
from streamreg.features.single.walk import walk
from streamreg_base.arrays import Texts
from streamreg_base.cells import markers_of

_FIRST_ENTRIES, MAX_ENTRIES = 64, 4096
"""A larger event is declined: for it, a batch's fixed cost hardly matters."""
_NO_DERIVATIONS = Derivations(np.empty((0, 4), np.int64), np.empty(0), np.empty(0, np.uint64))


class SingleEncoder:
    """Encodes one dict as `Encoder` would in a batch, with the same changes to the encoder's state.

    It declines an event, which must then go as a batch, if that is rejected, adds a column, causes a warning, or holds
    one of the first values of a column, from which its type is told.

    Call `settle` before any other use of the encoder, and `resume` after one that may have changed it.
    """

    def __init__(self, encoder: Encoder, reserve: Callable[[int], None], on_buffers: Callable[[], None]) -> None:
        """`reserve` is told of more terms, and `on_buffers` is called when `buffers` may have been replaced."""
        self._encoder, self._reserve, self._on_buffers = encoder, reserve, on_buffers
        self._count_array = np.zeros(at.SIZE + 1, np.int64)
        self._counts: Any = self._count_array.data  # Quicker to index.
        self._kernel, self._entries = walk, _FIRST_ENTRIES
        self.chain = Chain()
        """It begins with the step that encodes an event into `buffers`."""
        self.spelled: Callable[[Any], dict[Any, Any] | None] | None = None
        """Once dates or decimals have come, it gives a copy of an event that the step can read, or None."""
        self._warned_at = len(encoder.vocabulary)
        self._types_revision = -1
        self._layout: tuple[object, ...] = ()
        self._arrays: tuple[object, ...] = ()
        self._sample_buffer = (
            SampleBuffer(encoder.expansion) if encoder.expansion and encoder.expansion.until_review else None
        )

    @property
    def model_keys(self) -> Identifiers:
        """The event's value of `by`."""
        return Identifiers(self.buffers.name_keys[1:], Texts(self.buffers.data, self.buffers.name_bounds[1]))

    def read(self, event: Any) -> bool:
        """Encode an event as for a prediction. False if it is declined."""
        return self.finish(self._step(event, math.nan), event, math.nan, math.nan)

    def finish(self, status: int, event: Any, weight: float, target: float) -> bool:
        """Go on from a step that was not DONE. False if the event is declined.

        Both numbers are NaN for an event that is only predicted.
        """
        copy, is_known = event, False
        if status == at.UNFAMILIAR and self._kernel is encode_bag:
            self._register_keys(event)
            status = self._step(event, weight)
        while status > at.NEEDS_FOLLOW_UP:
            if status != at.UNFAMILIAR:
                if not self._make_room(status):
                    return False
            elif is_known or (copy := self._register(event)) is None:
                return False
            else:
                is_known = True
            status = self._step(copy, weight)
        if status and self._sample_buffer and weight == weight:
            self._sample_buffer.add(self.buffers, target)
            if self._sample_buffer.is_full:
                self._flush()
            self._counts[at.SAMPLE_BUFFER_ROOM] = self._sample_buffer.room
        if status and (terms := len(self._encoder.vocabulary)) > self._counts[at.RESERVED]:
            self._reserve(terms)
            self._counts[at.RESERVED] = terms
            if 16 * terms > 17 * self._warned_at:  # It looks at every family, so not too often.
                groups = self._fields.families.groups[: len(self._fields.prefixes)]
                self._encoder.vocabulary.warn(self._fields.prefixes, groups, self._counts[at.LEARNED])
                self._encoder.units.observe_terms(self._encoder.vocabulary, self._encoder.types, self._encoder.columns)
                self._warned_at = terms
        return True

    def settle(self) -> int:
        """Tell the encoder of the events since the last call. Returns how many there were."""
        learned, self._counts[at.LEARNED] = self._counts[at.LEARNED], 0
        if learned:
            self._encoder.tally(learned)
            self._counts[at.CHECKED] -= learned
            self._flush()
        return int(learned)

    def resume(self) -> None:
        encoder = self._encoder
        encoder.health.widen(len(encoder.columns))  # Ctrl-C may have left a new column without its counts.
        tables = encoder.expansion and encoder.expansion.tables()
        layout = len(encoder.columns), encoder.dense.open_prefixes, id(tables)
        if layout != self._layout:
            self._layout, self._tables, self._fields = layout, tables, Fields(encoder)
            self.blank = np.full(len(encoder.columns), math.nan)
            """The numbers of an event that holds nothing."""
            self.blank[encoder.dense.zero_filled] = 0.0
            if self._kernel is encode_bag and encoder.columns:
                self._kernel = walk_and_assemble
            self._make_buffers()
        else:
            self._on_buffers()
        if self._types_revision != (revision := encoder.types.revision + encoder.units.revision):
            self._fields.update_types()
            self._types_revision = revision
        self._flush()
        self._counts[at.RESERVED] = len(encoder.vocabulary)
        self._counts[at.CHECKED] = 1 if encoder.types.counts_all_numbers else encoder.until_check
        self._pin()

    def forget(self) -> None:
        """Have `resume` make everything anew."""
        self._layout = ()

    def _step(self, event: Any, weight: float) -> int:
        return self._entry(self._pinned.address, id(event), weight)

    def _register(self, event: Any) -> dict[Any, Any] | None:
        if len(self._fields) == MAX_FIELDS:
            self._flush()
            self._fields = Fields(self._encoder)
        try:
            copy = self._fields.register(event) if isinstance(event, Mapping) else None
        except (DeclinedError, RecursionError):
            copy = None
        self._pin()
        return copy

    def _register_keys(self, event: Any) -> None:
        fields = self._fields
        table, families = fields.table, fields.families
        with contextlib.suppress(DeclinedError):  # `_register` then finds the same, or starts anew.
            fields.register_keys(event)
        if fields.table is not table or fields.families is not families:
            self._pin()

    def _make_room(self, status: int) -> bool:
        if status == at.NEEDS_ASSEMBLY:  # A stream of plain numbers never needs the second step compiled.
            self._kernel = encode_bag if self._kernel is walk and self._may_have_bags else walk_and_assemble
            self._arrays = ()
        elif status == at.VOCABULARY_FULL:
            terms = self.buffers.expanded if len(self.buffers.expanded.keys) else self.buffers.terms
            self._encoder.vocabulary.grow(terms.starts[1])
        elif status == at.BUFFERS_FULL and self._entries < MAX_ENTRIES:
            self._entries *= 4
            self._make_buffers()
        else:
            return False
        self._pin()
        return True

    @property
    def _may_have_bags(self) -> bool:
        encoder, settings = self._encoder, self._encoder.settings
        has_more = encoder.columns or encoder.expansion or settings.missing or settings.offset is not None
        return not has_more and self._fields.has_sparse_numbers

    def _flush(self) -> None:
        if self._sample_buffer:
            self._sample_buffer.flush(self._fields.prefixes)
        self._counts[at.SAMPLE_BUFFER_ROOM] = self._sample_buffer.room if self._sample_buffer else -1

    def _make_buffers(self) -> None:
        derived = len(self._tables.derivations.table) + MOST_CROSSES if self._tables else 0
        has_offset = self._encoder.settings.offset is not None
        self.buffers = Buffers.with_room(len(self._encoder.columns), self._entries, derived, has_offset)
        self._on_buffers()

    def _pin(self) -> None:
        encoder, fields, vocabulary = self._encoder, self._fields, self._encoder.vocabulary.arrays
        self._counts[at.ASSEMBLED] = -1
        self.spelled = fields.spelled if fields.keys_to_spell else None
        arrays = self.buffers, fields.table, fields.families, encoder.health.missing, *vocabulary[:-1]
        if self._arrays and all(map(operator.is_, arrays, self._arrays)):
            return
        state = State(
            self.buffers,
            self._count_array,
            id(fields.root),
            fields.table,
            fields.families,
            fields.sparse_families,
            np.array([(id(kind), form) for kind, form in FORMS.items()]),
            np.array([id(kind) for kind in KEY_TYPES]),
            markers_of(encoder.settings.missing, mark=encoder.settings.decimal_mark),
            markers_of(encoder.settings.missing, True),
            id(is_composed),
            id(True),
            self.blank,
            *encoder.dense.factor_arrays(),
            self._tables.derivations if self._tables else _NO_DERIVATIONS,
            *reader_for(encoder.settings.date_order),
            character_table() if encoder.settings.text else np.empty(0, np.int32),
            vocabulary,
            encoder.health.missing,
            encoder.health.strays,
        )
        pinned = Pinned(state)
        step = pinned.compile(self._kernel, int64, float64)
        self._entry: Callable[[int, int, float], int] = step.entry_point
        self.chain.set_step(step, pinned.address)
        # The state holds the addresses of the fields' dicts, so those must live as long.
        self._pinned, self._pinned_fields, self._arrays = pinned, fields, arrays
