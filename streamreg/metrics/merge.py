"""Adds up the scores that workers kept apart for a round."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from streamreg.metrics import classification as c
from streamreg.metrics import regression as r
from streamreg.metrics.curve import BLOCKS, Curve
from streamreg.metrics.scoreboard import Scoreboard
from streamreg_base.rows import Floats, Integers

State = dict[str, Any]


def round_start(board: Scoreboard) -> State:
    """The state that each worker's scoreboard starts a round with: empty, but for what the baselines go on from."""
    state = board.state()
    kept = [c.TARGET, c.CHOSEN, c.EVENTS, c.REPEATS] if "by_class" in state else [r.WEIGHT, r.TARGET, r.MEAN]
    start = {"totals": _only(state["totals"], kept), "window": state["window"][:0], "curve": Curve().table}
    return start | ({"by_class": _only(state["by_class"], [c.COUNT])} if "by_class" in state else {})


def merge_scores(board: Scoreboard, parts: Sequence[State], classes: Sequence[Integers]) -> None:
    """`parts` began as `round_start(board)`. `classes` holds the board's number for each class of each, or -1."""
    scored = [(part, own) for part, own in zip(parts, classes, strict=True) if Curve(part["curve"]).events]
    if not scored:
        return
    parts, state = [part for part, _ in scored], board.state()
    if "by_class" in state:
        count = max(len(state["by_class"]), *(int(own.max()) + 1 for _, own in scored))
        windows = [_renumbered(part["window"], own, count) for part, own in scored]
        state |= _classification(state, scored, count)
    else:
        windows, state["totals"] = [part["window"] for part in parts], _regression(state["totals"], parts)
    events = [Curve(part["curve"]).events for part in parts]
    board.curve.add_evenly(sum(events), np.sum([part["curve"][:BLOCKS] for part in parts], axis=(0, 1)))
    # Each worker's events are taken to be evenly spread over the round, so the window holds its share of them.
    ages = np.concatenate([np.arange(len(rows))[::-1] / count for rows, count in zip(windows, events, strict=True)])
    state["window"] = np.concatenate(windows)[np.argsort(-ages, kind="stable")]
    if len(state["window"]):
        target = c.TARGET if "by_class" in state else r.TARGET
        state["totals"][target] = state["window"][-1, target]
    board.restore(state)  # This adds to the window.


def _only(values: Floats, columns: list[int]) -> Floats:
    kept = np.zeros_like(values)
    kept[..., columns] = values[..., columns]
    return kept


def _regression(before: Floats, parts: Sequence[State]) -> Floats:
    """Each part's weight and mean include the earlier events, which must count only once."""
    own = np.array([part["totals"] for part in parts])
    totals = before + own.sum(axis=0)
    weights = np.append(own[:, r.WEIGHT], (1 - len(parts)) * before[r.WEIGHT])
    means, totals[r.WEIGHT] = np.append(own[:, r.MEAN], before[r.MEAN]), weights.sum()
    totals[r.MEAN] = means[0] + weights @ (means - means[0]) / (totals[r.WEIGHT] or 1.0)
    totals[r.TSS] = max(totals[r.TSS] + weights @ (means - totals[r.MEAN]) ** 2, 0.0)
    return np.asarray(totals)


def _classification(before: State, scored: Sequence[tuple[State, Integers]], count: int) -> State:
    totals, by_class = (
        before["totals"].copy(),
        np.pad(before["by_class"], ((0, count - len(before["by_class"])), (0, 0))),
    )
    for part, classes in scored:
        totals += part["totals"] - _only(before["totals"], [c.EVENTS, c.REPEATS])
        gained = part["by_class"].copy()
        gained[: len(before["by_class"]), c.COUNT] -= before["by_class"][:, c.COUNT]
        known = np.flatnonzero(classes[: len(gained)] >= 0)
        np.add.at(by_class, classes[known], gained[known])
    totals[[c.TARGET, c.CHOSEN]] = before["totals"][c.TARGET], by_class[:, c.COUNT].argmax()
    return {"totals": totals, "by_class": by_class}


def _renumbered(window: Floats, classes: Integers, count: int) -> Floats:
    records, probabilities = window[:, : c.CHOSEN + 1].copy(), window[:, c.CHOSEN + 1 :]
    numbers = np.append(classes, c.NO_CLASS)  # Which is -1, so it stands for itself.
    records[:, [c.TARGET, c.CHOSEN]] = numbers[records[:, [c.TARGET, c.CHOSEN]].astype(np.int64)]
    moved, known = np.zeros((len(window), count)), np.flatnonzero(classes[: probabilities.shape[1]] >= 0)
    moved[:, classes[known]] = probabilities[:, known]
    return np.asarray(np.hstack([records, moved])[records[:, c.TARGET] >= 0])
