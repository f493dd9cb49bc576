"""Merges learners that went on from one state over different events.

The result is their mean, optimizer state included. Each weight counts by the events that had its feature since they
parted, so a feature that only one of them met is taken whole from that one. Counts and variances are means too: step
sizes stay those of a typical worker, which makes up for the averaging of the steps.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from streamreg.kernels import descent
from streamreg.kernels import layout as at
from streamreg.kernels.rows import Floats, Integers
from streamreg.kernels.scaling import scale_of
from streamreg.kernels.vector import WIDTH
from streamreg.models.contract import Learner
from streamreg_base.compiled import compiled

Arrays = dict[str, Floats]
_WHOLE = [at.EVENTS, at.TERMS_SEEN]
"""Counts that the loop keeps time by."""


class Places(NamedTuple):
    """The merged model's number for each of a worker's columns, slots and classes; -1 for one that it has no room for.

    A binary model's classes are [0, 1], or [1, 0] if they are the other way round.
    """

    columns: Integers
    slots: Integers
    classes: Integers


class Update(NamedTuple):
    """A learner's state, with just the terms that it has met since it parted from the others."""

    arrays: Arrays
    slots: Integers
    position_evidence: Floats
    """The events since then that had each column; first, for the intercept, all of them."""
    term_evidence: Floats
    slopes: Floats | None
    """Under a penalty, outputs by columns: the weights, which the cells then do not hold."""
    resets: int

    @property
    def events(self) -> float:
        return float(self.position_evidence[0])


def update_since(learner: Learner, base: dict[str, Arrays]) -> Update:
    """`base` is the state that the learner was restored from."""
    arrays, before = dict(learner.state()["arrays"]), base["arrays"]
    events = arrays["header"][at.EVENTS] - before["header"][at.EVENTS]
    by_position = _growth(arrays["statistics"][at.COUNT], before["statistics"][at.COUNT])
    by_position[by_position < 0] = by_position[0] = events  # A count falls when its column starts afresh.
    by_term = _growth(arrays["term_statistics"][:, at.TERM_COUNT], before["term_statistics"][:, at.TERM_COUNT])
    slots = np.flatnonzero(by_term > 0)
    arrays = {name: array[slots] if name.startswith("term_") else array.copy() for name, array in arrays.items()}
    theta = learner.coefficients() if any(learner.settings.penalties) else None
    return Update(arrays, slots, by_position, by_term[slots], theta and theta.columns.T, learner.resets)


def merge_learners(learner: Learner, updates: Sequence[Update], places: Sequence[Places]) -> None:
    """`learner` holds the state that they went on from, and has room for all that they met."""
    parts = [_Part(learner, update, own) for update, own in zip(updates, places, strict=True) if update.events > 0]
    if not parts:
        return
    parts.sort(key=lambda part: -part.update.events)
    shares = np.array([part.update.events for part in parts]) / sum(part.update.events for part in parts)
    state = learner.state()
    merged = state["arrays"]
    # Counted from one of them, so that what all agree on stays the same to the bit.
    first = parts[0].arrays["header"]
    merged["header"][:] = first + shares @ np.array([part.arrays["header"] - first for part in parts])
    merged["header"][at.OFFSET] = first[at.OFFSET]
    merged["header"][_WHOLE] = np.ceil(merged["header"][_WHOLE])
    merged["matrix"][:] = sum(share * part.matrix(merged["matrix"]) for share, part in zip(shares, parts, strict=True))
    merged["class_counts"][:] = 0.0
    for share, part in zip(shares, parts, strict=True):
        known = np.flatnonzero(part.classes >= 0)
        merged["class_counts"][part.classes[known]] += share * part.arrays["class_counts"][known]
    _merge_statistics(merged["statistics"], parts)
    _merge_columns(merged, parts, learner.settings.standardise)
    _merge_terms(merged, parts, shares)
    learner.restore(state | {"resets": learner.resets + sum(update.resets - learner.resets for update in updates)})


class _Part:
    """An update, and where it goes in the merged arrays."""

    def __init__(self, learner: Learner, update: Update, places: Places) -> None:
        self.update, self.arrays, self.classes = update, update.arrays, places.classes
        slots = np.where(places.slots < learner.terms, places.slots, -1)
        self.positions, self.slots = np.append(0, places.columns + 1), slots[update.slots]
        self.outputs = places.classes if learner.settings.task == "multiclass" else np.zeros(1, np.int64)
        self.sign = -1.0 if learner.settings.task == "binary" and places.classes[0] == 1 else 1.0
        origin = at.COVERED_TERMS if learner.settings.second_order else 0
        slots = np.append(slots, np.full(origin, -1))[:origin][::-1]
        self._rows = np.append(np.where(slots < 0, -1, origin - 1 - slots), origin + self.positions)
        """The merged row for each row of its covariance, or a negative number."""
        lanes = learner.settings.optimizer == "auto"
        self.lanes = WIDTH if lanes else 1
        self.signs = np.ones(self.arrays["term_weights"].shape[-1])
        """A weight changes sign with the classes, and its variance does not."""
        self.signs[slice(WIDTH) if lanes else [descent.FREE, descent.FIRST, descent.PENDING]] = self.sign

    def matrix(self, base: Floats) -> Floats:
        """Its covariance in the merged order. Features that it lacks are new, so `base` has their prior."""
        own, result = self.arrays["matrix"], base.copy()
        rows = self._rows[: len(own)]
        covered = np.flatnonzero((rows >= 0) & (rows < len(base)))
        result[np.ix_(rows[covered], rows[covered])] = own[np.ix_(covered, covered)]
        return result

    def columns_about(self, means: Floats | None, offset: float) -> Floats:
        """Its cells, with the intercept moved to these means and this offset, so that its margins stay the same."""
        cells = self.arrays["weights"] * self.signs[: self.arrays["weights"].shape[-1]]
        cells[:, 0, : self.lanes] += self.arrays["header"][at.OFFSET] - offset
        if means is not None:
            moved = (means[self.positions] - self.arrays["statistics"][at.MEAN]) * (self.update.position_evidence > 0)
            slopes = self.update.slopes
            theta = cells[:, 1:, : self.lanes] if slopes is None else self.sign * slopes[..., None]
            cells[:, 0, : self.lanes] += np.einsum("kjl,j->kl", theta, moved[1:])
        return np.asarray(cells)


def _growth(now: Floats, before: Floats) -> Floats:
    return np.asarray(now - np.append(before, np.zeros(len(now)))[: len(now)])


def _merge_statistics(merged: Floats, parts: Sequence[_Part]) -> None:
    stacked, evidence = np.zeros((len(parts), *merged.shape)), np.zeros((len(parts), merged.shape[1]))
    for own, weights, part in zip(stacked, evidence, parts, strict=True):
        own[:, part.positions], weights[part.positions] = part.arrays["statistics"], part.update.position_evidence
        merged[:, weights > 0] = own[:, weights > 0]
    met = np.flatnonzero(np.count_nonzero(evidence, axis=0) > 1)
    rows, shares = stacked[..., met].transpose(1, 0, 2), evidence[:, met] / evidence[:, met].sum(axis=0)
    result = rows[:, shares.argmax(axis=0), np.arange(len(met))]
    for row in (at.COUNT, at.MEAN, at.CHANGES, at.DUE, at.STRIKES):
        result[row] += (shares * (rows[row] - result[row])).sum(axis=0)
    # A column may be constant in each partition, and vary between them.
    apart = np.abs(rows[at.MEAN] - result[at.MEAN]) * (shares > 0)
    result[at.VARIANCE] = (shares * (rows[at.VARIANCE] + apart**2)).sum(axis=0)
    result[at.REACH] = np.maximum(rows[at.REACH] * (shares > 0), apart).max(axis=0)
    result[at.DEVIATION] = np.sqrt(result[at.VARIANCE]) * (result[at.REACH] > 0)
    scales = scale_of(result[at.DEVIATION], result[at.REACH])
    result[at.INVERSE] = np.divide(1, scales, out=np.zeros(len(met)), where=scales > 0)
    result[[at.MATRIX_MEAN, at.MATRIX_INVERSE]] = result[[at.MEAN, at.INVERSE]]
    for row in (at.WIDEST, at.REVIEWED, at.PEAK):
        result[row] = (rows[row] * (shares > 0)).max(axis=0)
    result[at.LOW] = rows[at.LOW].min(axis=0, where=shares > 0, initial=np.inf)
    result[at.HIGH] = rows[at.HIGH].max(axis=0, where=shares > 0, initial=-np.inf)
    merged[:, met] = result


class _Mean:
    """A weighted mean of cells, each of which stays as it is if it gets no weight."""

    def __init__(self, cells: Floats) -> None:
        self._cells, self._sums, self._weights = cells, np.zeros_like(cells), np.zeros((*cells.shape[:-1], 1))

    def add(self, where: Any, cells: Floats, weights: Floats | float) -> None:
        self._sums[where] += cells * weights
        self._weights[where] += weights

    def write(self) -> None:
        np.divide(self._sums, self._weights, out=self._cells, where=self._weights > 0)


def _merge_columns(merged: Arrays, parts: Sequence[_Part], centred: bool) -> None:
    means = weights, variances, intercepts = [_Mean(merged[n]) for n in ("weights", "variances", "intercept_variances")]
    for part in parts:
        cells = part.columns_about(merged["statistics"][at.MEAN] if centred else None, merged["header"][at.OFFSET])
        known, evidence = part.outputs >= 0, part.update.position_evidence[:, None]
        weights.add(np.ix_(part.outputs[known], part.positions), cells[known], evidence)
        variances.add(part.positions, part.arrays["variances"], evidence)
        intercepts.add(part.outputs[known], part.arrays["intercept_variances"][known], part.update.events)
    for mean in means:
        mean.write()


def _merge_terms(merged: Arrays, parts: Sequence[_Part], shares: Floats) -> None:
    cells, statistics = merged["term_weights"], merged["term_statistics"]
    evidence = np.zeros(cells.shape[:2])
    for part in parts:
        statistics[part.slots[part.slots >= 0], at.TERM_SCALE] = 0.0
    for share, part in zip(shares, parts, strict=True):
        counts, kept = part.update.term_evidence, part.slots >= 0
        _add_terms(cells, evidence, part.arrays["term_weights"], counts, part.slots, part.outputs, part.signs)
        slots, scales = part.slots[kept], part.arrays["term_statistics"][kept, at.TERM_SCALE]
        statistics[slots, at.TERM_COUNT] += share * counts[kept]
        statistics[slots, at.TERM_SCALE] = np.maximum(statistics[slots, at.TERM_SCALE], scales)


@compiled
def _add_terms(
    means: Floats, evidence: Floats, cells: Floats, counts: Floats, slots: Integers, outputs: Integers, signs: Floats
) -> None:
    """Take a worker's cells into running means. Compiled, since there may be millions while all the workers wait."""
    for term in range(len(slots)):
        for own in range(len(outputs)):
            slot, output, begun = slots[term], outputs[own], False
            for j in range(len(signs)):
                begun |= cells[term, own, j] != 0
            if begun and slot >= 0 and output >= 0:
                evidence[slot, output] += counts[term]
                share = counts[term] / evidence[slot, output]
                for j in range(len(signs)):
                    cell = signs[j] * cells[term, own, j]
                    means[slot, output, j] = (1 - share) * means[slot, output, j] + share * cell
