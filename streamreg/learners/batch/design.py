"""The standardised design matrix, a block at a time.

Solvers work on θ of `size` by `outputs`: the intercept, the centred and scaled columns, and the scaled terms.
"""

import functools
import operator
from collections.abc import Callable

import numpy as np

from streamreg.learners.batch.matrix import Part, mirror, standardise
from streamreg.learners.batch.moments import Moments, inverse, labels_of
from streamreg.learners.batch.spill import Spill
from streamreg.learners.settings import ModelSettings
from streamreg_base.rows import Floats, Rows

CACHE_BYTES = 192 << 20
_PASSES_UNCACHED = 12
"""Filling the cache costs as much as reading the blocks several times, so it waits for a solver of many passes."""


class Design:
    def __init__(self, spill: Spill, moments: Moments, settings: ModelSettings, sign: float) -> None:
        """`sign` is -1 if the offsets are log-odds of class 0, as margins are those of class 1."""
        self.spill, self.moments, self.settings, self.sign = spill, moments, settings, sign
        self.outputs = len(moments.class_counts) if settings.task == "multiclass" else 1
        self._in_labels = in_labels = settings.link in ("identity", "log-label")
        self.origin = moments.target_mean if in_labels else 0.0
        """Where margins are in the labels' units, this and the offsets are taken off the labels, to keep digits."""
        self.typical_offset = 0.0 if in_labels else sign * moments.typical_offset
        self.unit = (moments.target_deviation or 1.0) if in_labels else 1.0
        """The size of a typical margin."""
        self.basis: Floats | None = None
        """If the columns are nearly collinear, a matrix that maps them to orthogonal combinations."""
        self.sample: Design | None = None
        """The same design for a few of the events, if one was drawn."""
        self.passes = 0
        self._inverses, self._term_inverses = inverse(moments.deviations), inverse(moments.term_scales)
        self._cache: dict[int, Part] = {}
        self._cached_bytes = 0

    @property
    def dense(self) -> int:
        return 1 + (len(self._inverses) if self.basis is None else self.basis.shape[1])

    @property
    def size(self) -> int:
        return self.dense + len(self._term_inverses)

    @property
    def has_unit_weights(self) -> bool:
        return not (self.moments.weighted or self.settings.balance)

    def use_basis(self, basis: Floats) -> None:
        """Its columns must be orthogonal, so that the L2 penalty stays a sum of squares."""
        self.basis, self._cache, self._cached_bytes = basis, {}, 0
        if self.sample:
            self.sample.use_basis(basis)

    def draw_sample(self, events: int) -> None:
        self.sample = Design(self.spill.sample(events / self.moments.events), self.moments, self.settings, self.sign)

    def penalty_sizes(self) -> Floats:
        """A penalty applies to θ times this."""
        sizes = np.concatenate([[0.0], self._inverses, self._term_inverses])
        if self.settings.standardise:
            sizes[1:] = 1.0
        if self.basis is None:
            return sizes
        return np.concatenate([[0.0], np.linalg.norm(self.basis, axis=0), sizes[1 + len(self.basis) :]])

    def by_feature(self, theta: Floats) -> Floats:
        """θ with a row for each column, in place of those for the basis."""
        if self.basis is None:
            return theta
        return np.vstack([theta[:1], self.basis @ theta[1 : self.dense], theta[self.dense :]])

    def in_input_units(self, theta: Floats) -> Floats:
        """The intercept, columns and terms. It is linear in θ, so the intercept still lacks the `origin`."""
        inverses = np.concatenate([[1.0], self._inverses, self._term_inverses])
        weights: Floats = self.by_feature(theta) * inverses[:, None]
        weights[0] -= self.moments.means @ weights[1 : 1 + len(self._inverses)]
        return weights

    def part(self, index: int) -> Part:
        self.spill.check_stop()
        if (part := self._cache.get(index)) is None:
            part = self._standardised(index)
            if self._cached_bytes < CACHE_BYTES and (self.passes > _PASSES_UNCACHED or self.basis is not None):
                self._cache[index] = part
                self._cached_bytes += sum(array.nbytes for array in (*part.rows, part.labels, part.weights))
        return part

    def total(self, add: Callable[..., object], *shapes: tuple[int, ...]) -> list[Floats]:
        """One pass: sums of these shapes, to which `add(part, *sums)` has added each part's share."""
        self.passes += 1
        self.spill.note_progress(self.passes)

        def add_up(indexes: range) -> list[Floats]:
            sums = [np.zeros(shape) for shape in shapes]
            with np.errstate(all="ignore"):  # A trial step may overflow, and is then not taken.
                for index in indexes:
                    add(self.part(index), *sums)
            return sums

        with np.errstate(all="ignore"):
            return [functools.reduce(operator.iadd, own) for own in zip(*self.spill.striped(add_up), strict=True)]

    def gram(self) -> Floats:
        """XᵀX / n over the events that have weight. Categories are counted exactly, so its rank can be trusted."""
        unit, shape = self.has_unit_weights, (self.size, self.size)
        (gram,) = self.total(lambda part, sums: part.add_gram(None if unit else np.sign(part.weights), sums), shape)
        mirror(gram, self.dense)
        return np.asarray(gram / gram[0, 0])

    def mean_squares(self) -> Floats:
        """The diagonal of the weighted Gram matrix, `size` by 1."""
        sums = self.total(lambda part, own: part.mapped(np.square).add_sums(part.weights[:, None], own), (self.size, 1))
        return sums[0] / self.moments.events

    def _standardised(self, index: int) -> Part:
        """Its weights have a mean of 1 over the whole stream."""
        (rows, targets, weights, offsets), moments = self.spill.read(index), self.moments
        numbers = np.empty((len(targets), 1 + len(self._inverses)))
        standardise(rows.numbers, moments.means, self._inverses, numbers)
        if self.basis is not None:
            numbers = np.hstack([numbers[:, :1], numbers[:, 1:] @ self.basis])
        if self.settings.balance:
            weights = weights / (len(moments.class_weights) * moments.class_weights[targets.astype(np.int64)])
            weights *= moments.events
        elif moments.weighted:
            weights = weights / moments.weight * moments.events
        slots, values = rows.slots + np.int32(self.dense), rows.values * self._term_inverses[rows.slots]
        labels = labels_of(targets, self.settings)
        if offsets is not None:
            labels, offsets = (labels - offsets, None) if self._in_labels else (labels, self.sign * offsets)
        return Part(Rows(numbers, rows.starts, slots, values), labels - self.origin, weights, offsets)
