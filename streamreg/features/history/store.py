"""The timelines of all keys, for the spans of one kind: those in events, or those in time."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamreg.features.history.spans import Lookback
from streamreg.features.history.timeline import (
    LINE,
    POSITION,
    SERIAL,
    VALUES,
    Line,
    add_up,
    at,
    copy_row,
    double,
    mean,
    seek,
)
from streamreg_base.compiled import compiled, jitable
from streamreg_base.hash_table import ABSENT, Table, fetch, find, index_at, likely_index, put, table_of
from streamreg_base.hashing import Keys
from streamreg_base.ragged import gather_runs
from streamreg_base.rows import Floats, Integers
from streamreg_base.vector import floats, pointer, prefetch

EVENTS_PER_KEY = 10
"""There are at most `--max-history` divided by this many keys."""
MAX_OVERTAKEN, RESTART_AFTER = 10_000, 16
"""An event that so many of its key's have overtaken is not kept. After so many in a row, the key's time starts anew."""
TICKET_WORDS = 4
"""A ticket finds a held event's row when its label comes: its key, its serial, and its position in either store."""
EVENTS, EVICTED, OUT_OF_ORDER, CUT, _KEYS, _TOP = range(6)
"""The places in `counts`. CUT counts rows dropped from a full key while in its span. _TOP is the pool's used part."""
DUE, KNOWN = range(2)
"""For each span: the events whose key's history reached back that far, and those that got a value."""
_DONE, _NEEDS_ROOM, _AT_LIMIT = range(3)
_FIRST_ROOM, _AHEAD = 4, 6
_SAVED = tuple(name for name in LINE.names or () if name not in ("start", "mask"))


class Steps(NamedTuple):
    """What happens to the history, in order. A step is an event that comes, or the label of a held one."""

    rows: Integers
    """The event's row in the batch, or -1 for a label."""
    adds: NDArray[np.bool_]
    """Whether the event is remembered, as well as given its features."""
    targets: Floats
    held: Integers
    """The row of `tickets` that the event writes, or that the label reads; -1 for none."""
    tickets: Integers

    @classmethod
    def plain(cls, rows: Integers, targets: Floats, adds: bool) -> "Steps":
        """Where no event waits for its label."""
        return cls(rows, np.full(len(rows), adds), targets, np.full(len(rows), -1), np.empty((0, TICKET_WORDS), int))


class _Rules(NamedTuple):
    is_time: bool
    lengths: Floats
    spans: Integers
    """For each: its value's place in a row, its node's or -1 for a lag, and its column among the features."""
    inputs: Integers
    """For each value, its column among the inputs, or -1 for the target."""
    nodes: Integers
    kept: float
    """How far back from its key's clock a row is kept."""
    most_rows: int
    """Of one key."""
    most_events: int
    most_keys: int


class HistoryStore:
    def __init__(self, spans: dict[int, Lookback], inputs: Sequence[int], most: int) -> None:
        """`spans` are by their column among the features, and `inputs` has the input of each of those, or -1."""
        self.spans, own = list(spans.values()), sorted({inputs[column] for column in spans})
        rolled = sorted({inputs[column] for column, span in spans.items() if span.option == "rolling"})
        nodes = {source: VALUES + len(own) + 2 * place for place, source in enumerate(rolled)}
        table = [
            (VALUES + own.index(inputs[column]), nodes[inputs[column]] if span.option == "rolling" else -1, column)
            for column, span in spans.items()
        ]
        lengths, is_time = np.array([span.length for span in self.spans]), self.spans[0].is_time
        self._rules = _Rules(
            is_time,
            lengths,
            np.array(table),
            np.array(own),
            np.array([nodes.get(source, -1) for source in own]),
            # Twice the span, so that an event up to one span out of order still finds all that it needs.
            2 * float(lengths.max()) if is_time else math.inf,
            most // 2 if is_time else int(lengths.max()),
            most,
            most // EVENTS_PER_KEY,
        )
        self.counts, self.tallies = np.zeros(_TOP + 1, np.int64), np.zeros((len(spans), 2), np.int64)
        self._lay_out(np.zeros(0, LINE), np.empty((0, VALUES + len(own) + 2 * len(rolled))))

    def run(self, steps: Steps, serials: Floats, keys: Keys, times: Floats, inputs: Floats, out: Floats) -> None:
        """Write the features to `out`. `serials` and `keys` are by step, and the other arrays by row."""
        done, tallies = 0, self.tallies if steps.adds.any() else self.tallies.copy()
        while True:
            own = self._table, self._lines, self._pool, self.counts, tallies, self._rules
            status, done = _run(*own, steps, serials, keys, times, inputs, out, done)
            if status == _DONE:
                return
            lines = self._lines[: self.counts[_KEYS]]
            lines = self._most_recent(lines) if status == _AT_LIMIT else lines
            self._lay_out(lines, self._pool.take(_places(lines), axis=0))

    def state(self) -> dict[str, Any]:
        lines = self._lines[: self.counts[_KEYS]]
        return {
            "lines": {name: lines[name].copy() for name in _SAVED},
            "rows": self._pool.take(_places(lines), axis=0),
            "counts": self.counts[:_KEYS].copy(),
            "tallies": self.tallies.copy(),
        }

    def restore(self, state: dict[str, Any]) -> None:
        lines = np.zeros(len(state["lines"]["key"]), LINE)
        for name, values in state["lines"].items():
            lines[name] = values
        self.counts[:_KEYS], self.tallies[:] = state["counts"], state["tallies"]
        self._lay_out(lines, state["rows"])
        if len(state["rows"]) > self._rules.most_events or len(lines) > self._rules.most_keys:  # From several workers.
            lines = self._most_recent(self._lines[: len(lines)])
            self._lay_out(lines, self._pool.take(_places(lines), axis=0))

    def _most_recent(self, lines: NDArray[Any]) -> NDArray[Any]:
        """Those that fill three quarters of each limit. Many go at once, so that no order of use need be kept."""
        order = np.argsort(-lines["used"])[: 3 * self._rules.most_keys // 4]
        order = order[np.cumsum((lines["end"] - lines["first"])[order]) <= 3 * self._rules.most_events // 4]
        self.counts[EVICTED] += len(lines) - len(order)
        return lines[np.sort(order)]

    def _lay_out(self, lines: NDArray[Any], rows: Floats) -> None:
        """Put the rings end to end in a new pool, with room for more keys and for any ring to double."""
        count, sizes = len(lines), np.maximum(lines["end"] - lines["first"], _FIRST_ROOM)
        rooms = np.left_shift(1, np.frexp(sizes - 1)[1], dtype=np.int64)
        self._lines = np.zeros(2 * count + 64, LINE)
        self._lines[:count] = lines
        lines, top = self._lines[:count], int(rooms.sum())
        lines["start"], lines["mask"] = np.cumsum(rooms) - rooms, rooms - 1
        self._pool = np.empty((3 * top + 1024, rows.shape[1]))
        self._pool[_places(lines)] = rows
        self._table = table_of(lines["key"], len(self._lines))
        self.counts[[EVENTS, _KEYS, _TOP]] = len(rows), count, top


def _places(lines: NDArray[Any]) -> Integers:
    """In the pool, of all the lines' rows in order."""
    sizes = lines["end"] - lines["first"]
    numbers = gather_runs(lines["first"], sizes)[1]
    return np.asarray(np.repeat(lines["start"], sizes) + (numbers & np.repeat(lines["mask"], sizes)))


@compiled
def _run(
    table: Table,
    lines: NDArray[Any],
    pool: Floats,
    counts: Integers,
    tallies: Integers,
    rules: _Rules,
    steps: Steps,
    serials: Floats,
    keys: Keys,
    times: Floats,
    inputs: Floats,
    out: Floats,
    done: int,
) -> tuple[int, int]:
    """A status, and the steps that are done. It stops before a step that needs more room, having changed nothing."""
    for step in range(done, len(keys)):
        _fetch_ahead(table, lines, pool, keys, step)
        row, key, held = steps.rows[step], keys[step], steps.held[step]
        if row < 0:
            _label(table, lines, pool, rules, steps.tickets, held, steps.targets[step])
            continue
        place = find(table, key)
        slot, adds = index_at(table, place), steps.adds[step]
        if key == 0 or (rules.is_time and math.isnan(times[row])) or (slot == ABSENT and not adds):
            continue
        status = _check_room(lines, pool, counts, rules, slot) if adds else _DONE
        if status != _DONE:
            return status, step
        if slot == ABSENT:
            slot, line = counts[_KEYS], lines[counts[_KEYS]]
            put(table, place, key, slot)
            line["key"], line["start"], line["mask"] = key, counts[_TOP], _FIRST_ROOM - 1
            line["first"] = line["end"] = 1
            line["last"] = line["clock"] = line["dropped"] = -math.inf
            counts[_KEYS], counts[_TOP] = slot + 1, counts[_TOP] + _FIRST_ROOM
        line = lines[slot]
        position = times[row] if rules.is_time else float(line["end"])
        _look_back(pool, line, rules, position, tallies, adds, out, row)
        number = _insert(pool, line, counts, rules, position, serials[step]) if adds else 0
        if number:
            for column, source in enumerate(rules.inputs):
                pool[at(line, number), VALUES + column] = steps.targets[step] if source < 0 else inputs[row, source]
            for later in range(number, line["end"]):
                add_up(pool, line, later, rules.nodes)
            if held >= 0:
                steps.tickets[held, 0], steps.tickets[held, 1] = key, serials[step]
                steps.tickets[held, 2 + rules.is_time] = position
    return _DONE, len(keys)


@jitable
def _fetch_ahead(table: Table, lines: NDArray[Any], pool: Floats, keys: Keys, step: int) -> None:
    """With many keys, each of a key's three places misses the cache, and each says where the next one is."""
    if step + 3 * _AHEAD < len(keys):
        fetch(table, keys[step + 3 * _AHEAD])
        prefetch(prefetch(floats(pointer(lines) + likely_index(table, keys[step + 2 * _AHEAD]))) + 8)
        line = lines[likely_index(table, keys[step + _AHEAD])]
        for number in (line["first"], line["end"] - 2, line["end"]):
            prefetch(pointer(pool) + np.int64(at(line, number)) * pool.shape[1])


@jitable
def _check_room(lines: NDArray[Any], pool: Floats, counts: Integers, rules: _Rules, slot: int) -> int:
    if counts[EVENTS] >= rules.most_events or (slot == ABSENT and counts[_KEYS] >= rules.most_keys):
        return _AT_LIMIT
    wanted = _FIRST_ROOM if slot == ABSENT else 2 * (lines[slot]["mask"] + 1)
    return _NEEDS_ROOM if counts[_TOP] + wanted > len(pool) or counts[_KEYS] == len(lines) else _DONE


@jitable
def _look_back(
    pool: Floats, line: Line, rules: _Rules, position: float, tallies: Integers, counted: bool, out: Floats, row: int
) -> None:
    if line["first"] == line["end"]:
        return
    oldest = -math.inf if line["dropped"] > -math.inf else pool[at(line, line["first"]), POSITION]
    for span in range(len(rules.lengths)):
        place, node, column = rules.spans[span, 0], rules.spans[span, 1], rules.spans[span, 2]
        since, value = position - rules.lengths[span], math.nan
        if node < 0:
            number = seek(pool, line, True, since, math.inf) - 1 if rules.is_time else int(since)
            if number >= line["first"] and pool[at(line, number), POSITION] == since:
                value = pool[at(line, number), place]
        elif since > line["dropped"]:  # Or it would be the mean of only a part of the span.
            low, high = seek(pool, line, rules.is_time, since, 0.0), seek(pool, line, rules.is_time, position, 0.0)
            value = mean(pool, line, low, high, place, node)
        out[row, column] = value
        tallies[span, DUE] += counted and since >= oldest
        tallies[span, KNOWN] += counted and not math.isnan(value)


@jitable
def _insert(pool: Floats, line: Line, counts: Integers, rules: _Rules, position: float, serial: float) -> int:
    """Drop what is no longer needed, and return the number of the event's new row; or 0 if it is not kept."""
    size, line["used"] = line["end"] - line["first"], serial
    is_overtaken = size > MAX_OVERTAKEN and pool[at(line, line["end"] - MAX_OVERTAKEN), POSITION] > position
    if is_overtaken or position < line["clock"] - rules.kept:
        line["behind"] += 1
        if line["behind"] < RESTART_AFTER:
            counts[OUT_OF_ORDER] += 1
            return 0
        counts[EVENTS], line["first"] = counts[EVENTS] - size, line["end"]
        line["last"] = line["clock"] = line["dropped"] = -math.inf
    line["clock"], line["last"], line["behind"] = max(line["clock"], min(line["last"], position)), position, 0
    while line["first"] < line["end"]:
        oldest = pool[at(line, line["first"]), POSITION]
        if oldest >= line["clock"] - rules.kept and line["end"] - line["first"] < rules.most_rows:
            break
        counts[CUT] += rules.is_time and oldest >= position - rules.kept / 2
        line["dropped"], line["first"] = max(line["dropped"], oldest), line["first"] + 1
        counts[EVENTS] -= 1
    if line["end"] - line["first"] > line["mask"]:
        double(pool, line, counts[_TOP])
        counts[_TOP] += line["mask"] + 1
    number = line["end"]
    while rules.is_time and number > line["first"] and pool[at(line, number - 1), POSITION] > position:
        copy_row(pool, at(line, number - 1), at(line, number))
        number -= 1
    pool[at(line, number), POSITION], pool[at(line, number), SERIAL] = position, serial
    line["end"], counts[EVENTS] = line["end"] + 1, counts[EVENTS] + 1
    return int(number)


@jitable
def _label(
    table: Table, lines: NDArray[Any], pool: Floats, rules: _Rules, tickets: Integers, held: int, target: float
) -> None:
    """Give a held event's row its target, if that row is still kept."""
    slot = index_at(table, find(table, np.uint64(tickets[held, 0])))
    if slot == ABSENT or rules.inputs[0] >= 0:
        return
    line, serial = lines[slot], float(tickets[held, 1])
    number = seek(pool, line, rules.is_time, float(tickets[held, 2 + rules.is_time]), serial)
    if number < line["end"] and pool[at(line, number), SERIAL] == serial:
        pool[at(line, number), VALUES] = target
        while number < line["end"]:
            add_up(pool, line, number, rules.nodes)
            number += number & -number
