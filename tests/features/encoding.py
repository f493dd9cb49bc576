"""Shows what an encoder makes of events, by name."""

import copy
import itertools

import numpy as np
import pyarrow as pa

from streamreg.features.encode.encoder import Encoder
from streamreg.features.settings import FeatureSettings
from streamreg_base.options import build
from streamreg_connectors.formats.json_events import decode_events
from streamreg_connectors.source import NESTED, Batch
from tests.storage.in_memory import parse, serialise


def make(task="regression", **options):
    return Encoder(build(FeatureSettings, {"target": "y"} | options), task)


def restarted(encoder, task="regression"):
    fresh = Encoder(encoder.settings, task)
    fresh.restore(parse(serialise(encoder.state()), "state"))
    return fresh


def anything(targets):
    return np.zeros(len(targets), bool), "any number"


def batch(columns, **more):
    return Batch(pa.record_batch(columns) if isinstance(columns, dict) else columns, {}, lambda _: b"", **more)


def as_json(events, encoder):
    columns, faults, _ = decode_events(events, encoder.roles.reading(1 << 16))
    return batch(columns, faults=faults)


def flat(event, prefix=""):
    for key, value in event.items():
        yield from flat(value, f"{prefix}{key}.") if isinstance(value, dict) else [(prefix + key, value)]


def as_table(events, encoder):
    """As from a CSV file, whose columns are in reverse order. A list stays a list."""
    rows = [dict(flat(event)) for event in events]
    columns = {}
    for name in sorted({name for row in rows for name in row}, reverse=True):
        cells = [row.get(name) for row in rows]
        if any(isinstance(cell, list) for cell in cells):
            columns[name] = pa.array(cells, pa.list_(pa.string()))
        else:
            columns[name] = pa.array(["" if cell is None else str(cell) for cell in cells])
    return batch(columns, has_header=True)


def as_maps(events, encoder):
    """All that the options don't give a role lies in NESTED maps, but for each third row of `a`."""
    rows = [dict(flat(event)) for event in events]
    special = {name: [row.pop(name, None) for row in rows] for name in encoder.settings.roles.values()}
    special["a"] = [None if at % 3 else row.pop("a", None) for at, row in enumerate(rows)]
    fields = [pa.field(name, pa.string()) for name in special]
    arrays = [
        pa.array([None if cell is None else str(cell) for cell in cells], pa.string()) for cells in special.values()
    ]
    for name, kinds, kind in (
        ("", int | float, pa.float64()),
        (".", str, pa.string()),
        ("..", list, pa.list_(pa.string())),
    ):
        entries = [[(key, value) for key, value in reversed(row.items()) if isinstance(value, kinds)] for row in rows]
        arrays.append(pa.array(entries, pa.map_(pa.string(), kind)))
        fields.append(pa.field(name, arrays[-1].type, metadata=NESTED))
    return batch(pa.RecordBatch.from_arrays(arrays, schema=pa.schema(fields)))


def named(encoder, encoded):
    """For each event, its (name, value) pairs in the learner's order."""
    columns, terms = list(encoder.columns), encoder.vocabulary.names()
    numbers, starts, slots, values = encoded.rows
    return [
        [(name, value) for name, value in zip(columns, own.tolist(), strict=False) if value == value]
        + [(terms[slots[at]], values[at]) for at in range(first, last)]
        for own, (first, last) in zip(numbers, itertools.pairwise(starts), strict=True)
    ]


def summed(pairs):
    features = {}
    for name, value in pairs:
        features[name] = features.get(name, 0) + value
    return features


def learn(encoder, source):
    """Each accepted event's features, and the faults. Dicts are given a label if they have none."""
    if not isinstance(source, Batch):
        source = as_json([{"y": 1} | event for event in source], encoder)
    batches, faults = encode_all(encoder, encoder.read(source), anything)
    return [summed(pairs) for encoded in batches for pairs in named(encoder, encoded)], faults


def features(events, **options):
    found, faults = learn(make(**options), events)
    assert not faults
    return found


def predicted(encoder, events):
    """The features for a prediction, which must change nothing."""
    before = serialise(copy.deepcopy(encoder.state()))
    encoded, _ = encoder.encode_for_prediction(encoder.read_unlabelled(as_json(events, encoder)))
    assert same_state(parse(before, "state"), encoder.state())
    return [summed(pairs) for pairs in named(encoder, encoded)]


def same_state(first, second):
    def plain(tree):
        if isinstance(tree, dict):
            return {key: plain(value) for key, value in tree.items()}
        if isinstance(tree, np.ndarray):
            return tree.shape, tree.tobytes()
        return [plain(item) for item in tree] if isinstance(tree, list | tuple) else tree

    return plain(first) == plain(second)


def encode_all(encoder, events, check, admit_unlabelled=False):
    batches, faults = encoder.encode_lazily(events, check, admit_unlabelled)
    return list(batches), faults
