import gzip
import itertools

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.commands import read_lines
from tests.streams import learned, make_events, run, without_places, write_csv, write_jsonl

MODELS = ["linear", "logistic", "softmax"]


def messy_events(model, seed):
    events, rng = make_events(900, model, seed), np.random.default_rng(seed)
    for row in rng.choice(len(events), 30, replace=False).tolist():
        events[row] |= [{"y": None}, {"a": 1e300}, {"city": f"rare{row}"}][row % 3]
    return events


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("model", MODELS)
def test_batch_size_and_format_change_nothing(tmp_path, model, seed):
    events = messy_events(model, seed)
    paths = [write_csv(tmp_path / "e.csv", events), write_jsonl(tmp_path / "e.jsonl", events)]
    paths += [tmp_path / "e.parquet", tmp_path / "e.gz"]
    pq.write_table(pa.Table.from_pylist(events), paths[2], row_group_size=333)
    paths[3].write_bytes(gzip.compress(paths[0].read_bytes()))
    results = []
    sizes = [65_536, *np.random.default_rng(seed).integers(2, 200, 2).tolist()]
    for path, size in [*itertools.product(paths, sizes), (paths[seed], 1)]:
        snapshot = run(path, model=model, batch_size=size, window=100, predictions=tmp_path / "out", overwrite=True)
        results.append((learned(snapshot), without_places(read_lines(tmp_path / "out"))))
    assert results[0][0]["rejected"] > 0 < results[0][0]["unlabelled"]
    assert results[0][0]["events"] + results[0][0]["rejected"] + results[0][0]["unlabelled"] == len(events)
    assert all(result == results[0] for result in results)


@pytest.mark.parametrize("model", MODELS)
def test_restarts_change_nothing(tmp_path, model):
    events = messy_events(model, 0)
    whole = run(write_csv(tmp_path / "whole.csv", events), model=model, window=100, predictions=tmp_path / "whole")
    path = tmp_path / "growing.csv"
    for first, last in itertools.pairwise([0, 1, 2, 3, 50, 451, 452, 900]):
        write_csv(path, events[first:last], "a" if first else "w")
        parts = run(path, model=model, window=100, predictions=tmp_path / "parts", checkpoint=tmp_path / "state")
    assert learned(parts) == learned(whole)
    assert without_places(read_lines(tmp_path / "parts")) == without_places(read_lines(tmp_path / "whole"))
