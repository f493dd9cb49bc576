"""Gives one numbering to the columns, terms and classes that workers met in a round, each in its own order."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from streamreg.features.encode.classes import FEW, Classes
from streamreg.features.encode.column_types import merged_types
from streamreg.features.encode.encoder import Encoder
from streamreg.features.expand.products import declared_products
from streamreg.features.read.columns import read_labels
from streamreg.features.settings import FeatureSettings
from streamreg.learners.contract import Places
from streamreg_base.arrays import strings
from streamreg_base.hashing import NAMED
from streamreg_base.rows import Integers

State = dict[str, Any]


def merge_encoders(encoder: Encoder, parts: Sequence[State]) -> list[Places]:
    """The parts went on from the encoder's state, so they agree on all that it knows. That keeps its numbers."""
    state = encoder.state()
    state["columns"], columns = _columns(state["columns"], [part["columns"] for part in parts], encoder.settings)
    state["vocabulary"], slots = _terms(state["vocabulary"], [p["vocabulary"] for p in parts], encoder.vocabulary.limit)
    state["events"] += sum(part["events"] - state["events"] for part in parts)
    state["spellings"] = list(dict.fromkeys(name for part in parts for name in part["spellings"]))
    state["types"] = merged_types([part["types"] for part in parts])
    width = len(state["columns"]["names"])
    state["health"] = {
        name: _added(counts, [part["health"][name] for part in parts], columns, width)
        for name, counts in state["health"].items()
    }
    encoder.restore(state)
    classes = _classes(encoder.classes, [part["classes"] for part in parts])
    return [Places(*own) for own in zip(columns, slots, classes, strict=True)]


def _added(before: Integers, parts: Sequence[Integers], places: Sequence[Integers], size: int) -> Integers:
    total = np.pad(before, (0, size - len(before)))
    for counts, own in zip(parts, places, strict=True):
        total[own[: len(counts)]] += counts
        total[: len(before)] -= before
    return total


def _columns(before: State, parts: Sequence[State], settings: FeatureSettings) -> tuple[State, list[Integers]]:
    names = list(dict.fromkeys(name for part in (before, *parts) for name in part["names"]))
    products = {product.name: product for part in (before, *parts) for product in part["products"]}
    inputs = [name for name in names if name not in products]
    # Two workers may each have met one side of a cross.
    for at in range(len(before["names"]) - len(before["products"]), len(inputs)) if settings.cross else ():
        for product in declared_products(settings, inputs[at], inputs[:at]):
            if product.name not in products:
                products[product.name] = product
                names.append(product.name)
    numbers = {name: number for number, name in enumerate(names)}
    places = [np.array([numbers[name] for name in part["names"]], np.int64) for part in parts]
    zeros = {int(own[column]) for part, own in zip(parts, places, strict=True) for column in part["zero_filled"]}
    own = {"names": names, "products": list(products.values()), "zero_filled": sorted(zeros)}
    return before | own | {"objects": _objects([part["objects"] for part in parts])}, places


def _objects(parts: Sequence[State]) -> State:
    found: dict[str, tuple[set[str], int]] = {}
    for prefix, keys, widest in (one for part in parts for one in part["objects"]):
        known, most = found.get(prefix, (set(), 0))
        found[prefix] = known.union(keys), max(most, widest)
    steady = [set(part["steady"]) for part in parts if part["steady"] is not None]
    return {
        "open": list(dict.fromkeys(prefix for part in parts for prefix in part["open"])),
        "steady": sorted(set.intersection(*steady)) if steady else None,
        "objects": [(prefix, sorted(keys), widest) for prefix, (keys, widest) in found.items()],
    }


def _terms(before: State, parts: Sequence[State], limit: int) -> tuple[State, list[Integers]]:
    """Past the limit on names, those that fewest workers met are left out; they are hashed when they come again."""
    known, end = len(before["keys"]), before["name_ends"][-1]
    tails = [part["keys"][known:] for part in parts]
    keys, firsts, which, workers = np.unique(np.concatenate(tails), True, True, True)
    named, (_, names_known, rows) = np.flatnonzero(keys >= NAMED), before["counts"]

    # A term does not tell which column it is from, so the terms that several workers met are shared out pro rata.
    gains = np.array([part["group_counts"] - before["group_counts"] for part in parts])
    distinct = np.maximum(gains.sum(axis=0) * len(named) // max(int(gains.sum()), 1), gains.max(axis=0))
    groups = np.minimum(before["group_counts"] + distinct, (limit + 1) // 2)
    room = min(limit - names_known, len(named) - int((before["group_counts"] + distinct - groups).sum()))
    kept = np.ones(len(keys), np.bool_)
    kept[named[np.lexsort((firsts[named], -workers[named]))[max(room, 0) :]]] = False

    taken = np.zeros(len(which), np.bool_)
    taken[firsts[kept]] = True
    slots = np.where(kept, known + np.cumsum(taken)[firsts] - 1, -1)[which]
    lengths = np.concatenate([np.diff(part["name_ends"][known:]) for part in parts])
    data = np.concatenate([part["name_data"][end:] for part in parts])[np.repeat(taken, lengths)]
    rows += sum(part["counts"][2] - rows for part in parts)
    state = {
        "keys": np.append(before["keys"], np.concatenate(tails)[taken]),
        "name_ends": np.append(before["name_ends"], end + np.cumsum(lengths[taken])),
        "name_data": np.append(before["name_data"], data),
        "counts": np.array([known + kept.sum(), names_known + kept[named].sum(), rows]),
        "group_counts": groups,
    }
    by_part = np.split(slots, np.cumsum([len(tail) for tail in tails[:-1]], dtype=np.int64))
    return before | state, [np.append(np.arange(known), own) for own in by_part]


def _classes(classes: Classes, parts: Sequence[State]) -> list[Integers]:
    """New labels are shown to `classes` as if they came in events, so its own rules decide on spellings and room."""
    before = classes.state()
    seats = {label: seat for seat, label in enumerate(classes.labels)}
    earlier, gains, waiting = (
        dict(zip(seats, before["counts"].tolist(), strict=True)),
        dict[str, int](),
        dict[str, int](),
    )
    for part in parts:
        for label, count in zip(part["labels"], part["counts"].tolist(), strict=True):
            gains[label] = gains.get(label, 0) + max(count - earlier.get(label, 0), 0)
        waiting |= {key: max(seen, waiting.get(key, 0)) for key, seen in part["waiting"]}
    longest = max(len(part["waiting"]) for part in parts)
    classes.restore(before | {"waiting": sorted(waiting.items(), key=lambda item: -item[1])[:longest]})
    classes.tally(np.array([gains.get(label, 0) for label in seats], np.int64))
    for label in sorted(sorted(gains.keys() - seats.keys()), key=lambda label: -gains[label]):
        shown = min(max(gains[label], 1), 2 * FEW + 1)
        seat = classes.assign(read_labels(strings([label] * shown), ()), np.ones(shown, np.bool_))[0][-1]
        seats[label] = -1 if np.isnan(seat) else int(seat)
        classes.tally((np.arange(len(classes.labels)) == seats[label]) * (gains[label] - shown))
    places = [[seats[label] for label in part["labels"]] for part in parts]
    if classes.binary:
        places = [[1, 0] if own[:1] == [1] or own[:2] == [-1, 0] else [0, 1] for own in places]
    return [np.array(own, np.int64) for own in places]
