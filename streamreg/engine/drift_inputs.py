"""Scores how far each input has moved from its recent past.

A number's score is a Kolmogorov–Smirnov distance: the largest change in the share of events at or below any of a few
edges, which are values that the column once had. A category's is the change in the share of events that have it. So
every score lies between 0 and 1, has no unit, and moves by at most 1 / SAMPLES for any one event.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamreg_base.compiled import compiled, jitable
from streamreg_base.rows import Floats, Integers, Rows

STRIDE, SAMPLES = 5, 400
"""One event in STRIDE is looked at, and a window is SAMPLES of those."""
MEMORY = 32
"""About how many windows the past spans."""
SHIFTED, SETTLED = 0.25, 0.125
"""A feature has shifted when its score reaches the first, and can do so again once it is back under the second."""
EDGES = 8
"""The last is infinity, which counts the events that have a number at all."""
CELLS = 2048
"""Terms share this many counters, so that a window costs the same however many there are."""

_RENEW_EVERY = 8
_EDGE, _NEXT_EDGE, _COUNT, _USUAL, _AGE = range(5)
_CELL_COUNT, _CELL_USUAL, _LAST_SAMPLE, _LEADER, _LEAD, _OWNER = range(6)
_SCORE, _PHASE = range(2)
_CALM, _JUST_SHIFTED, _STILL_SHIFTED = range(3)
_EVENTS, _SAMPLED = range(2)


class Shift(NamedTuple):
    is_term: bool
    number: int
    """The column or the slot."""
    score: float


class InputWatch:
    def __init__(self) -> None:
        self._columns = np.empty((0, _AGE + 1, EDGES))
        self._cells = np.zeros((CELLS, _OWNER + 1))
        self._scores = np.zeros((CELLS, 2))
        """The cells', then the columns'."""
        self._clock = np.zeros(2, np.int64)

    def shifts(self, rows: Rows, columns: int) -> list[list[Shift]]:
        """For each window in which features shifted, which they were."""
        if (more := columns - len(self._columns)) > 0:
            born = np.zeros((more, _AGE + 1, EDGES))
            born[:, :_COUNT] = np.nan
            self._columns = np.concatenate([self._columns, born])
            self._scores = np.concatenate([self._scores, np.zeros((more, 2))])
        found, done = [], 0
        while done := _watch(*rows[:3], done, self._columns, self._cells, self._scores, self._clock):
            found.append(self._ranked(np.flatnonzero(self._scores[:, _PHASE] == _JUST_SHIFTED)))
        return found

    def highest(self, count: int) -> list[Shift]:
        """That many columns and that many terms. Columns can be shown where the terms' names are withheld."""
        scores = self._scores[:, _SCORE]
        terms = np.flatnonzero(scores[:CELLS])
        columns = CELLS + np.flatnonzero(scores[CELLS:])
        return self._ranked(columns, count) + self._ranked(terms, count)

    def renumber_terms(self, places: Integers) -> None:
        """A common term takes its cell's counts along, or its move to another cell would pass for a shift."""
        cells, named = self._cells, [_LEADER, _OWNER]
        cells[:, named] = np.append(places, -1)[np.minimum(cells[:, named].astype(np.int64), len(places))]
        is_rising = cells[:, _CELL_COUNT] > SAMPLES * cells[:, _CELL_USUAL]
        slots = np.where(is_rising, cells[:, _LEADER], cells[:, _OWNER]).astype(np.int64)
        is_common = np.maximum(cells[:, _CELL_USUAL], cells[:, _CELL_COUNT] / SAMPLES) > SETTLED / 2
        sources = np.flatnonzero(is_common & (slots >= 0) & (slots % CELLS != np.arange(CELLS)))
        moved, scores, targets = cells[sources], self._scores[sources], slots[sources] % CELLS
        cells[sources, :_LAST_SAMPLE] = self._scores[sources] = 0
        np.add.at(cells[:, :_LAST_SAMPLE], targets, moved[:, :_LAST_SAMPLE])
        cells[targets, _LAST_SAMPLE:], self._scores[targets] = moved[:, _LAST_SAMPLE:], scores

    def state(self) -> dict[str, Any]:
        return {"columns": self._columns, "cells": self._cells, "scores": self._scores, "clock": self._clock}

    def restore(self, state: dict[str, Any]) -> None:
        self._columns, self._cells = state["columns"].copy(), state["cells"].copy()
        self._scores, self._clock = state["scores"].copy(), state["clock"].copy()

    def _ranked(self, places: Integers, count: int | None = None) -> list[Shift]:
        scores = self._scores[:, _SCORE]
        return [
            Shift(at < CELLS, int(self._cells[at, _OWNER]) if at < CELLS else at - CELLS, float(scores[at]))
            for at in places[np.argsort(-scores[places], kind="stable")[:count]].tolist()
        ]


@compiled
def _watch(
    numbers: Floats,
    starts: Integers,
    slots: NDArray[np.int32],
    done: int,
    columns: Floats,
    cells: Floats,
    scores: Floats,
    clock: Integers,
) -> int:
    """Goes on from row `done`. Returns the next row as soon as a feature shifts, and 0 at the end."""
    for row in range(done, len(numbers)):
        clock[_EVENTS] += 1
        # Steps of the golden ratio keep time with no cycle in the stream, as every fifth event would.
        if (clock[_EVENTS] & 0xFFFFFFF) * 0x9E3779B9 & 0xFFFFFFFF >= (1 << 32) // STRIDE:
            continue
        clock[_SAMPLED] += 1
        sample = clock[_SAMPLED]
        for column in range(numbers.shape[1]):
            value = numbers[row, column]
            for edge in range(EDGES):
                columns[column, _COUNT, edge] += 1.0 if value <= columns[column, _EDGE, edge] else 0.0
        for term in range(starts[row], starts[row + 1]):
            _count_term(cells, slots[term], sample)
        if sample % (SAMPLES // EDGES) == 0:
            edge = sample // (SAMPLES // EDGES) % EDGES
            for column in range(numbers.shape[1]):
                # Every other edge lies just under its value, so that a constant is seen to fall as well as to rise.
                value = np.nextafter(numbers[row, column], -np.inf) if edge % 2 else numbers[row, column]
                columns[column, _NEXT_EDGE, edge] = np.inf if edge == EDGES - 1 else value
        if sample % SAMPLES == 0:
            window = sample // SAMPLES
            if _close_columns(columns, scores, window) + _close_cells(cells, scores, window):
                return row + 1
    return 0


@jitable
def _count_term(cells: Floats, slot: int, sample: int) -> None:
    cell = slot & (CELLS - 1)
    cells[cell, _CELL_COUNT] += cells[cell, _LAST_SAMPLE] != sample
    cells[cell, _LAST_SAMPLE] = sample
    # Boyer and Moore's vote finds the term that makes up most of a cell.
    if cells[cell, _LEAD] == 0:
        cells[cell, _LEADER] = slot
    cells[cell, _LEAD] += 1 if cells[cell, _LEADER] == slot else -1


@jitable
def _close_cells(cells: Floats, scores: Floats, window: int) -> int:
    shifted, rate = 0, 1 / (SAMPLES * min(window, MEMORY))
    for cell in range(CELLS):
        if cells[cell, _LAST_SAMPLE] == 0:
            continue
        change = cells[cell, _CELL_COUNT] - SAMPLES * cells[cell, _CELL_USUAL]
        if change >= 0:  # A fall is the doing of the term that led before.
            cells[cell, _OWNER] = cells[cell, _LEADER]
        cells[cell, _CELL_USUAL] += change * rate
        cells[cell, _CELL_COUNT] = cells[cell, _LEAD] = 0
        shifted += _set_score(scores, cell, abs(change) / SAMPLES if window > 1 else 0.0)
    return shifted


@jitable
def _close_columns(columns: Floats, scores: Floats, window: int) -> int:
    shifted = 0
    # Edges take turns to be renewed, so that they follow a column that has moved for good.
    renewed = window // _RENEW_EVERY % (EDGES - 1) if window % _RENEW_EVERY == 0 else -1
    for column in range(len(columns)):
        score = 0.0
        for edge in range(EDGES):
            change = columns[column, _COUNT, edge] / SAMPLES - columns[column, _USUAL, edge]
            if columns[column, _AGE, edge]:
                score = max(score, abs(change))
            columns[column, _AGE, edge] = min(columns[column, _AGE, edge] + 1, MEMORY)
            columns[column, _USUAL, edge] += change / columns[column, _AGE, edge]
            columns[column, _COUNT, edge] = 0
            if edge == renewed or np.isnan(columns[column, _EDGE, edge]):
                columns[column, _EDGE, edge] = columns[column, _NEXT_EDGE, edge]
                columns[column, _AGE, edge] = 0
        shifted += _set_score(scores, CELLS + column, score)
    return shifted


@jitable
def _set_score(scores: Floats, place: int, score: float) -> int:
    scores[place, _SCORE] = score
    if scores[place, _PHASE] == _CALM:
        scores[place, _PHASE] = _JUST_SHIFTED if score >= SHIFTED else _CALM
    else:
        scores[place, _PHASE] = _STILL_SHIFTED if score >= SETTLED else _CALM
    return 1 if scores[place, _PHASE] == _JUST_SHIFTED else 0
