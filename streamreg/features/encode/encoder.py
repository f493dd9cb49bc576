"""Gives features and classes their numbers, in the order of the events, whatever the batches."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from streamreg.features.encode.acceptance import LabelCheck, accept, first_faults
from streamreg.features.encode.batch import EncodedBatch, assign_slots, encoded_batch
from streamreg.features.encode.classes import Change, Classes
from streamreg.features.encode.codes import MOST_ROWS, CodeFinder
from streamreg.features.encode.column_types import ColumnTypes
from streamreg.features.encode.cuts import periods, runs_of_one_shape
from streamreg.features.encode.dense import DenseColumns
from streamreg.features.encode.health import Health
from streamreg.features.encode.spellings import Spellings
from streamreg.features.encode.stages import STAGES, Stage
from streamreg.features.encode.units import UnitWatch
from streamreg.features.encode.vocabulary import Vocabulary
from streamreg.features.read.columns import Identifiers
from streamreg.features.read.events import Accepted, Events, has_label, read_events
from streamreg.features.read.terms import merge
from streamreg.features.roles import roles_of
from streamreg.features.settings import FeatureSettings
from streamreg.features.shape.settings import Shaping
from streamreg_base.errors import UsageError
from streamreg_base.measures import Measure
from streamreg_base.rows import Integers, Rows, Shape
from streamreg_base.unicode import compose
from streamreg_connectors.source import Batch, Fault, Reading

if TYPE_CHECKING:
    from streamreg.features.history.store import Steps
    from streamreg.features.shape.shaper import Shaper

_MAX_CELLS = 1 << 22
"""The most numbers in an encoded batch."""

_CHECKED_AT = 100
"""After so many events, the columns that the options name should have come."""

Schedule = Callable[[Events, Accepted], "Steps"]
"""Tells the history in what order events come and held events get their labels."""

_Piece = tuple[Accepted, Rows, Integers | None, Integers]
"""Some rows of a batch, their features, their `unknown_terms`, and the number of columns at each."""


class Encoder:
    def __init__(self, settings: FeatureSettings, task: str, link: str = "identity") -> None:
        self.settings, self.classifies = settings, task != "regression"
        if settings.classes and not self.classifies:
            raise UsageError("--classes needs a classifier: add --model logistic or --model softmax")
        if settings.offset is not None and task == "multiclass":
            raise UsageError("--offset does not go with --model softmax: added to every class's margin, it cancels")
        self.roles = roles_of(settings, self.classifies)
        self.classes = Classes(task == "binary", settings.classes)
        # Softmax keeps a weight per class for each term.
        limit = settings.max_categories or (1 << 15 if task == "multiclass" else 1 << 18)
        self.vocabulary = Vocabulary(limit, self.roles)
        self.health, self.units = Health(), UnitWatch(self.roles)
        self.dense = DenseColumns(self.roles)
        self.stages = {name: stage for name, make in STAGES.items() if (stage := make(self.roles))}
        self.code_finder = None if settings.expand or settings.bins else CodeFinder()
        self.expansion = None
        if settings.expand or settings.cross or settings.bins:
            from streamreg.features.expand.expansion import Expansion

            self.expansion = Expansion(self.roles, self.dense, link)
        self.history = None
        if settings.lag or settings.rolling:
            from streamreg.features.history.history import History

            self.history = History(self.roles, task)
            self.dense.add_made(self.history.names)
            self.health.widen(len(self.columns))
        self.spellings = Spellings()
        self._events = 0
        self.shaper()  # Making it refuses a wrong expression.

    def shaper(self, learning: bool = True, shaping: Shaping | None = None) -> "Shaper | None":
        """What must shape a source's batches before they are read, if anything. By default, that of the events."""
        if not (shaping := self.settings.shaping if shaping is None else shaping):
            return None
        from streamreg.features.shape.shaper import shaper_of

        return shaper_of(shaping, self.roles, learning)

    @property
    def columns(self) -> dict[str, int]:
        """Each numeric column's number. Powers and products are columns too."""
        return self.dense.places

    @property
    def numeric_names(self) -> list[str]:
        """The events' columns that are known to hold numbers, with a regression's target."""
        return [*self.dense.given, *[self.settings.target or "y"] * (self._events > 0 and not self.classifies)]

    @property
    def types(self) -> ColumnTypes:
        return cast(ColumnTypes, self.stages["types"])

    @property
    def shape(self) -> Shape:
        return Shape(len(self.columns), len(self.vocabulary), len(self.classes.labels))

    @property
    def most_rows(self) -> int:
        """In one encoded batch."""
        return _MAX_CELLS // max(len(self.columns), 1)

    @property
    def separable(self) -> bool:
        """Whether each feature comes from one value alone: there are no crosses, bins or powers."""
        return not (self.expansion or self.settings.poly)

    @property
    def revision(self) -> int:
        """Rises when an object proves open-ended, since an absent key of it then means zero instead of missing."""
        return self.dense.revision

    @property
    def until_check(self) -> int:
        """How many more events until the log names the options' columns that have not come. Below 1 once it has."""
        return _CHECKED_AT - self._events

    def tally(self, events: int) -> None:
        """Count events that were encoded singly."""
        self._count(events)
        self.vocabulary.tally(events)

    def read(self, batch: Batch, joins: bool = True) -> Events:
        """Safe on any thread, beside `encode_lazily`."""
        return read_events(batch, self.roles, joins=joins)

    def resolve(self, events: Events, admit_unlabelled: bool = False, stages: dict[str, Stage] | None = None) -> None:
        """Take events that are to be learned through the stages, once. Encoding does it, if need be.

        To try them without changing the encoder, give copies of its `stages`.
        """
        if events.raw is None:
            return
        stages, teaches = stages or self.stages, has_label(events.targets)
        if admit_unlabelled:
            rows = np.arange(len(events))
            teaches = ~events.featureless(rows) if self.types.counts_all_numbers else np.ones_like(teaches)
        for stage in stages.values():
            stage.resolve(events, teaches if events.repeats is None else teaches & ~events.repeats)

    def resolve_for_prediction(self, events: Events) -> None:
        for stage in self.stages.values() if events.raw is not None else ():
            stage.resolve(events, None)
        if self.history and events.lagged is not None:
            self.history.look_up(events, self.classes)

    def encode_lazily(
        self,
        events: Events,
        check: LabelCheck,
        admit_unlabelled: bool = False,
        schedule: Schedule | None = None,
        evict: Callable[[], object] | None = None,
    ) -> tuple[Iterator[EncodedBatch], list[Fault]]:
        """Encoded batches for a learner, and one fault for each rejected event. Only labelled events add features.

        Take them all before any other use of the encoder. They come one by one, since all at once could be huge.
        Between two of them `evict` is called when a sweep of the vocabulary is due. Without it no term makes way.
        """
        labels = self.classes.labels
        self.resolve(events, admit_unlabelled)
        accepted, changes, faults = self._accept(events, check, admit_unlabelled)
        if self.history:
            steps = schedule(events, accepted) if schedule else None
            self.history.learn(events, accepted, steps, self.classes)
        self.health.note_unsettled(events.unsettled)
        return self._encoded_batches(events, self._pieces(events, accepted, evict), labels, changes), faults

    def rejections(self, events: Events, check: LabelCheck) -> list[Fault]:
        """The faults that `encode_lazily` would give. It takes in the labels' classes, but no feature."""
        return self._accept(events, check, False)[2]

    def encode_for_prediction(self, events: Events) -> tuple[EncodedBatch, list[Fault]]:
        """Changes nothing. Read the events with `read_unlabelled`, so that a bad target rejects none."""
        self.resolve_for_prediction(events)
        faults, accepted = first_faults(events.faults, events)
        index = np.flatnonzero(accepted)
        unlabelled, none = np.full(len(index), math.nan), np.zeros(len(index), np.bool_)
        chosen = Accepted(index, unlabelled, none, none)
        placed = self.dense.place(events, chosen, self._events)
        terms = merge([events.terms, *placed.sparse], len(events))
        rows, unknown, _ = assign_slots(self.vocabulary, self.expansion, terms, placed.numbers(0, len(index)), chosen)
        return encoded_batch(events, index, rows, unlabelled, self.shape, self.classes.labels, unknown), faults

    def reading(self, batch_size: int) -> Reading:
        reading = self.roles.reading(batch_size)
        if self.types.categorical:
            verbatim = functools.partial(_is_verbatim, reading.verbatim, self.types.categorical)
            reading = dataclasses.replace(reading, verbatim=verbatim)
        return dataclasses.replace(reading, respell=self.spellings.respell)

    def call_reading(self, batch_size: int) -> Reading:
        """For Python's calls and for requests. It follows the columns that are declared later."""
        return dataclasses.replace(self.roles.reading(batch_size), verbatim=self._is_verbatim_now)

    def _is_verbatim_now(self, name: str) -> bool:
        return _is_verbatim(self.roles.is_verbatim, self.types.categorical, name)

    def reading_for_prediction(self, batch_size: int) -> Reading:
        """A file to be scored may lack the target, so the model's columns help to find its header."""
        reading = self.reading(min(batch_size, self.most_rows))
        spellings = Spellings([*self.spellings.names, *self.dense.given])
        expected = (*reading.expected, *self.dense.given[:100])
        return dataclasses.replace(reading, expected=expected, respell=spellings.respell)

    def filled_columns(self) -> dict[str, int]:
        """The columns in which a missing number stands for the mean. In the others it is zero."""
        zeros = set(self.dense.zero_filled)
        return {name: column for name, column in self.columns.items() if column not in zeros}

    def is_sparse(self, name: str) -> bool:
        """Whether an absent number of this name is zero, as things stand."""
        column = self.columns.get(name)
        return self.dense.is_sparse(name) if column is None else column in self.dense.zero_filled

    def read_unlabelled(self, batch: Batch) -> Events:
        return read_events(batch, self.roles, labelled=False)

    def measures(self) -> list[Measure]:
        return [
            Measure("columns", "Numeric columns in the model.", len(self.columns)),
            Measure("terms", "Categories, words and sparse features in the model.", len(self.vocabulary)),
            Measure("term_evictions_total", "Idle terms that made way for new ones.", self.vocabulary.evictions),
            *self.health.measures(self.columns, self.dense.inputs),
            *(self.history.measures() if self.history else ()),
        ]

    def state(self) -> dict[str, Any]:
        return self.shared_state() | ({"history": self.history.state()} if self.history else {})

    def shared_state(self) -> dict[str, Any]:
        """Without the history, which belongs to the keys."""
        return {
            "columns": self.dense.state(),
            **{name: stage.state() for name, stage in self.stages.items()},
            "health": self.health.state(),
            "units": self.units.state(),
            "events": self._events,
            "full_calendar": self.roles.full_calendar,
            "spellings": self.spellings.names,
            "vocabulary": self.vocabulary.state(),
            "classes": self.classes.state(),
            "expansion": self.expansion and self.expansion.state(),
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.restore_shared(state)
        if self.history:
            self.history.restore(state["history"])

    def restore_shared(self, state: dict[str, Any]) -> None:
        self._events, self.spellings.names = state["events"], tuple(state["spellings"])
        self.roles = roles_of(self.settings, self.classifies, state["full_calendar"])
        self.dense.restore(state["columns"])
        for name, stage in self.stages.items():
            stage.restore(state[name])
        self.code_finder = self.code_finder if self._events < MOST_ROWS else None
        self.health.restore(state["health"])
        self.units.restore(state["units"], self.numeric_names)
        self.vocabulary.restore(state["vocabulary"])
        self.classes.restore(state["classes"])
        if self.expansion:
            self.expansion.restore(state["expansion"])

    def merge(self, states: Sequence[dict[str, Any]]) -> list[tuple[Integers, Integers, Integers]]:
        """Take in what workers met, each in its own order, after they went on from this state. Its numbers stay.

        Returns, for each worker, the number here of each of its columns, slots and classes, or -1.
        """
        parts = {name: [state[name] for state in states] for name in states[0]}
        columns, classes = self.dense.merge(parts["columns"]), self.classes.merge(parts["classes"])
        if self.expansion:
            self.expansion.merge(parts["expansion"], columns, classes)
        for name, stage in self.stages.items():
            stage.merge(parts[name])
        self.health.merge(parts["health"], columns, len(self.columns))
        self.units.merge(parts["units"])
        self._events += sum(events - self._events for events in parts["events"])
        self.code_finder = self.code_finder if self._events < MOST_ROWS else None
        self.spellings.names = tuple(dict.fromkeys(itertools.chain(*parts["spellings"])))
        return list(zip(columns, self.vocabulary.merge(parts["vocabulary"]), classes, strict=True))

    def _accept(self, events: Events, check: LabelCheck, joins: bool) -> tuple[Accepted, list[Change], list[Fault]]:
        self.units.observe(events)
        if isinstance(events.targets, Identifiers) and not self.classes.fixed:
            self.health.note_missing_labels(events.targets, self.settings.missing)
        return accept(events, self.classes, check, self.settings.target, joins)

    def _count(self, events: int) -> None:
        if 0 < self.until_check <= events:
            self.roles.warn_of_absent(_CHECKED_AT)
        self._events += events

    def _encoded_batches(
        self, events: Events, pieces: Iterator[_Piece], labels: tuple[str, ...], changes: list[Change]
    ) -> Iterator[EncodedBatch]:
        relabelled = {change.row: change.labels for change in changes}
        for (index, targets, _, late), rows, unknown, widths in pieces:
            for first, last in runs_of_one_shape(index, widths, list(relabelled)):
                part, after = rows.between(first, last), relabelled.get(index[first], labels)
                shape = Shape(int(widths[first]), len(self.vocabulary), len(after))
                part = part._replace(numbers=np.ascontiguousarray(part.numbers[:, : shape.columns]))
                self.health.count_missing(part.numbers, int(np.count_nonzero(late[first:last])))
                if self.code_finder:
                    outcomes = np.minimum(targets[first:last], 1) if self.classifies else targets[first:last]
                    self.code_finder.observe(part.numbers, outcomes, self.columns, self.dense.given)
                known = labels if len(after) > len(labels) else after
                left_out = None if unknown is None else unknown[first:last]
                batch = encoded_batch(events, index[first:last], part, targets[first:last], shape, known, left_out)
                yield batch if known is after else dataclasses.replace(batch, new_label=after[-1])
                labels = after

    def _pieces(self, events: Events, accepted: Accepted, evict: Callable[[], object] | None) -> Iterator[_Piece]:
        for start, stop in periods(accepted.admits, self.expansion):
            if self.expansion:
                self.expansion.review()
            period, width = accepted.between(start, stop), len(self.columns)
            placed = self.dense.place(events, period, self._events)
            terms = merge([events.terms, *placed.sparse], len(events))
            self._count(stop - start - int(np.count_nonzero(period.late)))
            self.health.widen(len(self.columns))
            self.health.count_strays(events, period.rows, self.columns, placed.births)
            if placed.births:  # A column's words may have come before its first number.
                for name, known in self.types.first_values.items():
                    if self.columns.get(name, -1) >= width:
                        self.health.note_stray(name, known.words[0])
            first = 0
            while first < stop - start:
                piece = period.between(first, first + self.most_rows)
                numbers = placed.numbers(first, first + len(piece.rows))
                rows, unknown, is_due = assign_slots(
                    self.vocabulary, self.expansion, terms, numbers, piece, bool(evict)
                )
                piece = piece.between(0, len(rows.numbers))
                self.units.observe_terms(self.vocabulary, self.types, self.columns)
                if self.expansion:
                    self.expansion.observe(terms, rows.numbers, piece, events.ids, events.offsets)
                widths = np.full(len(piece.rows), width)
                if placed.births:
                    widths += np.searchsorted(placed.births, first + np.arange(len(widths)), side="right")
                yield piece, rows, unknown, widths
                first += len(piece.rows)
                if evict and is_due:
                    evict()


def _is_verbatim(by_options: Callable[[str], bool], categorical: frozenset[str], name: str) -> bool:
    return by_options(name) or compose(name) in categorical
