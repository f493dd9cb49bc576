"""Discovers class labels as they come, and numbers them by arrival.

Which of a binary model's classes is the positive one is a guess until both have come, and a stray label can mislead
even then. So nothing that is stored may depend on it. State goes by the classes' numbers, and is turned to face the
positive class only when it is shown. A column that is about the positive class (`--offset`, `--baseline`) is taken in
under both readings.
"""

import functools
import logging
import math
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamreg.features.read.columns import Identifiers, read_labels
from streamreg_base.arrays import strings
from streamreg_base.compiled import compiled
from streamreg_base.errors import UsageError, quoted
from streamreg_base.rows import Floats, Integers
from streamreg_connectors.source import Fault

log = logging.getLogger(__name__)

MAX_CLASSES = 1000
FEW = 10
"""Once there is no room for another class, a label seen at most this often gives way to one seen twice as often."""
_MAX_WAITING = 64
_TRUTH = {"yes": 1, "true": 1, "no": 0, "false": 0}


class Change(NamedTuple):
    """The label of this row changed the classes."""

    row: int
    labels: tuple[str, ...]


class Classes:
    def __init__(self, binary: bool, fixed: tuple[str, ...]) -> None:
        self.binary, self.fixed = binary, bool(fixed)
        self.limit = len(fixed) or (2 if binary else MAX_CLASSES)
        self.labels = fixed
        """By class number, spelled as first seen."""
        self.lagged = 1
        """The number of the class that is 1 in `--lag` and `--rolling` of a binary target.

        It is the class that seems positive at the first label. Later labels may show the other to be, but this stays,
        so that those features never change their meaning.
        """
        self._counts = np.zeros(self.limit, np.int64)
        self._waiting: dict[str, int] = {}
        """By key, how often each label has come that found no room."""
        self._reindex()
        if fixed and (len(self._index_of) < len(fixed) or 0 in self._index_of):
            raise UsageError("--classes names a class twice, or an empty one")
        if fixed and not 2 <= len(fixed) <= (2 if binary else MAX_CLASSES):
            expected = "two, negative then positive" if binary else f"2 to {MAX_CLASSES}"
            raise UsageError(f"--classes names {len(fixed)} labels, but this model takes {expected}")

    @property
    def positive(self) -> int:
        """The number of a binary model's positive class, though it may not have come yet."""
        return self.positive_of(self.labels)

    @property
    def positive_label(self) -> str | None:
        return self.labels[self.positive] if self.positive < len(self.labels) else None

    def positive_of(self, labels: tuple[str, ...]) -> int:
        return 1 if self.fixed or not labels else _positive(labels[:2])

    def assign(self, labels: Identifiers, accepted: NDArray[np.bool_]) -> tuple[Floats, list[Change], list[Fault]]:
        """Each accepted row's class number, or NaN."""
        targets = np.full(len(labels.keys), math.nan)
        keys = np.where(accepted, labels.keys, np.uint64(0))
        changes, faults, row = [], [], 0
        while (row := _number_known(keys, row, self._keys, self._numbers, self._counts, targets)) < len(keys):
            before, label = self.labels, labels.spelling(row)
            index = self._admit(label, int(keys[row]))
            if index is None:
                faults.append(Fault(row, "unknown_class", self._refusal(label)))
            else:
                targets[row] = index
                self._counts[index] += 1
            if self.labels != before:
                changes.append(Change(row, self.labels))
            row += 1
        return targets, changes, faults

    def pin(self, label: str) -> int | None:
        """The number of a label that an option names, which then never gives way; None if there is no room for it."""
        key = keys_of((label,))[0]
        if key and key not in self._index_of and len(self.labels) < self.limit:
            self._admit(label, key)
        index = self._index_of.get(key)
        if index is not None:
            self._counts[index] = max(self._counts[index], FEW + 1)
        return index

    def tally(self, counts: Integers) -> None:
        self._counts[: len(counts)] += counts

    def state(self) -> dict[str, Any]:
        counts, waiting = self._counts[: len(self.labels)], [*self._waiting.items()]
        return {"labels": self.labels, "counts": counts, "waiting": waiting, "lagged": self.lagged}

    def restore(self, state: dict[str, Any]) -> None:
        self.labels, self._waiting, self.lagged = tuple(state["labels"]), dict(state["waiting"]), state["lagged"]
        self._counts[: len(self.labels)] = state["counts"]
        self._reindex()

    def merge(self, states: Sequence[dict[str, Any]]) -> list[Integers]:
        """Take in the labels that workers met. Returns the index here of each of a worker's classes, or -1.

        New labels are assigned as if they came in events, so the usual rules decide on spellings and room.
        """
        if len(states) == 1:
            self.restore(states[0])
            return [np.arange(2 if self.binary else len(self.labels))]
        indices = {label: index for index, label in enumerate(self.labels)}
        earlier = dict(zip(indices, self._counts.tolist(), strict=False))
        gains, waiting = Counter[str](), Counter[str]()
        for state in states:
            for label, count in zip(state["labels"], state["counts"].tolist(), strict=True):
                gains[label] += max(count - earlier.get(label, 0), 0)
            for key, seen in state["waiting"]:
                waiting[key] = max(waiting[key], seen)
        self._waiting = dict(waiting.most_common(max(len(state["waiting"]) for state in states)))
        self._reindex()
        self.tally(np.array([gains[label] for label in indices], np.int64))
        for label in sorted(gains.keys() - indices.keys(), key=lambda label: (-gains[label], label)):
            shown = min(max(gains[label], 1), 2 * FEW + 1)  # Enough to displace a rare label.
            index = self.assign(read_labels(strings([label] * shown), ()), np.ones(shown, np.bool_))[0][-1]
            indices[label] = -1 if np.isnan(index) else int(index)
            self.tally((np.arange(len(self.labels)) == indices[label]) * (gains[label] - shown))
        places = [[indices[label] for label in state["labels"]] for state in states]
        if self.binary:
            places = [[1, 0] if are_swapped(own) else [0, 1] for own in places]
            chosen = (own[state["lagged"]] for state, own in zip(states, places, strict=True) if state["labels"])
            self.lagged = next(chosen, self.lagged)
        return [np.array(own, np.int64) for own in places]

    def warm_start(self, source: "Classes", has_lags: bool) -> list[int]:
        """Take on another's classes, unless these are fixed. Returns the source's number for each, or -1.

        `has_lags` is whether the source has weights for lags of the target, whose meaning must then stay.
        """
        if not self.fixed:
            self.restore(source.state())
        numbers = [source._index_of.get(key, -1) for key in keys_of(self.labels)]
        self.lagged = source.lagged ^ are_swapped(numbers) if has_lags else self.positive
        return numbers

    def _admit(self, label: str, key: int) -> int | None:
        twins = [index for index, known in enumerate(self.labels) if self._same_word(known, label)]
        if twins:
            self._index_of[key] = twins[0]
            self._sort()
            return twins[0]
        index = len(self.labels)
        if index == self.limit:
            index = int(self._counts.argmin())
            if self.fixed or self._counts[index] > FEW:
                return None
            seen = self._waiting.pop(str(key), 0)
            if seen < 2 * self._counts[index]:
                self._wait(key, seen + 1)
                return None
            log.warning(
                "Label %s keeps coming, so it takes the place of %s, which came %d times. "
                "To prevent this, name the labels with --classes.",
                *(quoted(label), quoted(self.labels[index]), self._counts[index]),
            )
            self._wait(int(keys_of(self.labels)[index]), int(self._counts[index]))
            self._counts[index] = seen
        if not self.labels:
            self.lagged = self.positive_of((label,))
        self.labels = (*self.labels[:index], label, *self.labels[index + 1 :])
        self._reindex()
        return index

    def _same_word(self, known: str, label: str) -> bool:
        """Case is ignored in yes and no, and in a binary model's labels unless they are single letters."""
        folded = label.casefold()
        return known.casefold() == folded and (folded in ("yes", "no") or (self.binary and len(label) > 1))

    def _wait(self, key: int, seen: int) -> None:
        if len(self._waiting) >= _MAX_WAITING:
            del self._waiting[min(self._waiting, key=self._waiting.__getitem__)]
        self._waiting[str(key)] = seen

    def _refusal(self, label: str) -> str:
        if not self.fixed and not self.binary:
            return f"label {quoted(label)} is past the limit of {MAX_CLASSES} classes"
        hint = "" if self.fixed else "; for more than two classes use --model softmax"
        return f"label {quoted(label)} is not one of {', '.join(map(quoted, self.labels[:10]))}{hint}"

    def _reindex(self) -> None:
        self._index_of = {key: index for index, key in enumerate(keys_of(self.labels))}
        self._sort()

    def _sort(self) -> None:
        self._keys = np.array(sorted(self._index_of), np.uint64)
        self._numbers = np.array([self._index_of[key] for key in self._keys.tolist()], np.int64)


def are_swapped(numbers: list[int]) -> bool:
    """Whether two binary models number their classes in opposite orders. These are one's numbers for the other's."""
    return numbers[:1] == [1] or numbers[1:] == [0]


@functools.lru_cache(maxsize=16)
def _positive(labels: tuple[str, ...]) -> int:
    """The true, yes or larger one, else the later in sort order."""
    values = list(map(_value_of, labels))
    if len(values) == 1:
        return 0 if values[0] == 1 else 1
    if np.isnan(values).any() or values[0] == values[1]:
        return int((labels[1].casefold(), labels[1]) > (labels[0].casefold(), labels[0]))
    return int(values[1] > values[0])


def _value_of(label: str) -> float:
    try:
        return float(_TRUTH.get(label.casefold(), label.replace("\N{MINUS SIGN}", "-")))
    except ValueError:
        return math.nan


def keys_of(labels: Sequence[str]) -> list[int]:
    """The keys that `read_labels` gives these labels."""
    return read_labels(strings(labels), ()).keys.tolist() if labels else []


@compiled
def _number_known(
    keys: NDArray[np.uint64],
    first: int,
    known: NDArray[np.uint64],
    numbers: Integers,
    counts: Integers,
    targets: Floats,
) -> int:
    """Returns the first row whose label is not among the sorted `known` keys."""
    for row in range(first, len(keys)):
        if keys[row] == 0:
            continue
        low, size = 0, len(known)
        while size > 1:
            low += (known[low + size // 2] <= keys[row]) * (size // 2)
            size -= size // 2
        if size == 0 or known[low] != keys[row]:
            return row
        targets[row] = numbers[low]
        counts[numbers[low]] += 1
    return len(keys)
