"""Events as the arrays that a learner takes."""

import dataclasses
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from streamreg.features.encode.vocabulary import Vocabulary
from streamreg.features.read.events import Accepted, Events
from streamreg.features.read.terms import Terms
from streamreg_base.rows import Floats, Integers, Rows, Shape

if TYPE_CHECKING:
    from streamreg.features.expand.expansion import Expansion


@dataclass(frozen=True)
class EncodedBatch:
    """A run of accepted events during which no column or class is added."""

    index: Integers
    """Their rows in the batch."""
    rows: Rows
    targets: Floats
    """NaN for an event that is only predicted."""
    weights: Floats
    shape: Shape
    """What a learner must have room for."""
    labels: tuple[str, ...]
    """The classes known when they are predicted. An event that brings a new class is a batch of its own."""
    offsets: Floats | None
    """None without `--offset`."""
    unknown_terms: Integers | None = dataclasses.field(default=None, kw_only=True)
    """How many of each event's terms were left out, as it could not add them to the vocabulary. None if all could."""
    new_label: str | None = dataclasses.field(default=None, kw_only=True)
    """Of the class that its event brings, if any."""


class Assigned(NamedTuple):
    rows: Rows
    unknown_terms: Integers | None
    """As in an `EncodedBatch`."""
    is_sweep_due: bool
    """If so, the rows may be only the first few of those given."""


def encoded_batch(
    events: Events,
    index: Integers,
    rows: Rows,
    targets: Floats,
    shape: Shape,
    labels: tuple[str, ...],
    unknown: Integers | None,
) -> EncodedBatch:
    offsets = None if events.offsets is None else events.offsets[index]
    return EncodedBatch(index, rows, targets, events.weights[index], shape, labels, offsets, unknown_terms=unknown)


def assign_slots(
    vocabulary: Vocabulary,
    expansion: "Expansion | None",
    terms: Terms,
    numbers: Floats,
    accepted: Accepted,
    sweeps: bool = False,
) -> Assigned:
    """The accepted events' rows, with any bins and crosses. With `sweeps` it stops where a sweep is due."""
    all_admit = (accepted.admits | accepted.late).all()
    if not expansion or not len(numbers):
        starts, slots, values, is_due = vocabulary.assign(terms, accepted.rows, accepted.admits, sweeps)
        unknown = None if all_admit else _counts(terms)[accepted.rows[: len(starts) - 1]] - np.diff(starts)
        return Assigned(Rows(numbers[: len(starts) - 1], starts, slots, values), unknown, is_due)
    pieces, done = [], 0
    for piece in expansion.expand(terms, numbers, accepted.rows):
        count = len(piece.starts) - 1
        admits = accepted.admits[done:][:count]
        starts, slots, values, is_due = vocabulary.assign(piece, np.arange(count), admits, sweeps)
        sizes = np.diff(starts)
        pieces.append((sizes if all_admit else _counts(piece)[: len(sizes)], sizes, slots, values))
        done += len(starts) - 1
        if is_due:
            break
    given, sizes, slots, values = map(np.concatenate, zip(*pieces, strict=True)) if len(pieces) > 1 else pieces[0]
    rows = Rows(numbers[:done], np.append(0, np.cumsum(sizes)), slots, values)
    return Assigned(rows, None if all_admit else given - sizes, is_due)


def _counts(terms: Terms) -> Integers:
    """How many each row has. A key of 0 only keeps a place."""
    blanks = np.flatnonzero(terms.keys == 0)
    return np.diff(terms.starts - np.searchsorted(blanks, terms.starts) if len(blanks) else terms.starts)
