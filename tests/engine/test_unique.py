import collections
import datetime
import io
import itertools
import json
import threading

import fastavro
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import streamreg
from streamreg.engine.unique.fingerprints import UniqueColumns
from streamreg.features.roles import roles_of
from streamreg.features.settings import FeatureSettings
from streamreg.job.options import PREDICT_GROUPS, RUN_GROUPS, Options
from streamreg.job.peek import peek_job
from streamreg.job.predict import predict_job
from streamreg_base.errors import UsageError
from streamreg_connectors.formats.avro import AvroFile
from streamreg_connectors.formats.schemas import SchemaDecoder
from streamreg_connectors.records import Records
from streamreg_connectors.source import Batch, Reading
from tests.commands import read_lines
from tests.streams import learned, make_events, run, write_csv, write_jsonl


def repeating(model, count=600):
    """Copies from near and far. Some lack the label or the id, and some have a label that is rejected."""
    rng, events = np.random.default_rng(1), make_events(count, model)
    bad = {"linear": "call us", "logistic": "maybe"}[model]
    records = []
    for number in range(count):
        for own in (number, *rng.integers(max(0, number - 80), number + 1, rng.integers(3)).tolist()):
            label = rng.choice([events[own]["y"], None, bad], p=[0.7, 0.15, 0.15] if number > 60 else [1, 0, 0])
            records.append(events[own] | {"id": f"e{own}" if rng.random() > 0.03 else None, "y": label})
    return records, bad


def without_repeats(records, bad, limit):
    labelled, kept = collections.OrderedDict(), []
    for record in records:
        key, has_label = record["id"], record["y"] is not None
        # A target that is no number is rejected as it is read, but a class only if it comes to be learned.
        if key in labelled and (labelled[key] or not has_label) and record["y"] != "call us":
            continue
        if key is not None and record["y"] != bad:
            labelled[key] = has_label
            if len(labelled) > limit:
                labelled.popitem(last=False)
        kept.append(record)
    return kept


def but_for_repeats(snapshot):
    return {key: value for key, value in learned(snapshot).items() if key not in ("repeats", "read", "lines")}


@pytest.mark.parametrize(("model", "limit"), [("linear", 10**6), ("linear", 1), ("linear", 32), ("logistic", 50)])
def test_the_result_is_that_of_the_file_without_its_repeats_whatever_the_batches_and_restarts(tmp_path, model, limit):
    records, bad = repeating(model)
    kept, options = without_repeats(records, bad, limit), {"model": model, "ignore": "id"}
    expected = run(write_jsonl(tmp_path / "clean", kept), **options)
    options |= {"unique": "id", "max_unique": limit}
    whole = run(write_jsonl(tmp_path / "whole", records), **options)
    assert but_for_repeats(whole) == but_for_repeats(expected)
    assert whole.counts["repeats"] == len(records) - len(kept) > 0
    for first, last in itertools.pairwise([0, 5, 6, 300, 700, len(records)]):
        path = write_jsonl(tmp_path / "growing", records[first:last], "a")
        parts = run(path, checkpoint=tmp_path / "state", batch_size=13, **options)
    assert learned(parts) == learned(whole)


@pytest.mark.parametrize("batch_size", [1, 1000])
def test_a_copy_is_judged_anew_while_its_class_is_refused(tmp_path, batch_size):
    """The third "no" takes the place of the stray class."""
    labels = [(0, "oops"), (1, "yes"), (2, "yes"), (3, "no"), (3, "no"), (3, "no"), (3, "no"), (0, "oops")]
    path = write_jsonl(tmp_path / "in", [{"id": key, "y": label} for key, label in labels])
    found = run(path, model="logistic", unique="id", batch_size=batch_size)
    assert (found.counts["events"], found.counts["rejected"], found.counts["repeats"]) == (4, 2, 2)
    assert found.model.labels == ("no", "yes")


def test_nightly_exports_that_overlap_teach_each_row_once(tmp_path):
    rows = [event | {"id": number} for number, event in enumerate(make_events(1000))]
    options = {"unique": "id", "ignore": "id", "replaced_files": "read", "checkpoint": tmp_path / "state"}
    for night in range(4):
        found = run(write_csv(tmp_path / "export.csv", rows[100 * night :][:700]), **options)
    assert (found.counts["events"], found.counts["repeats"]) == (1000, 1800)
    assert learned(found)["weights"] == learned(run(write_csv(tmp_path / "all", rows), ignore="id"))["weights"]


def test_a_value_is_the_same_in_every_format(tmp_path):
    noon = datetime.datetime(2024, 3, 10, 12, tzinfo=datetime.UTC)
    longs, nanoseconds = [10**19 + n for n in range(3)], [int(noon.timestamp()) * 10**9 + n for n in (0, 1, 5 * 10**8)]
    (folder := tmp_path / "in").mkdir()
    columns = {
        "long": pa.array(longs, pa.uint64()),
        "whole": [4e15] * 3,
        "at": pa.array(nanoseconds, pa.timestamp("ns", "Europe/Paris")),
        "day": [noon.date()] * 3,
        "y": [1, 2, 3],
    }
    pq.write_table(pa.table(columns), folder / "a.parquet")
    times = {
        write_csv: ["2024-03-10 12:00", "2024-03-10 12:00:00.000000001", "2024-03-10 12:00:00.500"],
        write_jsonl: ["2024-03-10T12:00:00Z", "2024-03-10T13:00:00.000000001+01:00", "2024-03-10T12:00:00.5Z"],
    }
    for write, own in times.items():
        same = {"whole": 4 * 10**15, "day": "2024-03-10", "y": 1}
        write(folder / write.__name__, [{"long": n, "AT": at} | same for n, at in zip(longs, own, strict=True)])
    for names in ("long", "at", "long,whole,at,day"):
        counts = run(folder, unique=names, features="whole").counts
        assert (counts["events"], counts["repeats"]) == (3, 6), names


def test_an_avro_record_has_the_fingerprint_of_its_text_which_never_changes(tmp_path):
    types = {"id": "long", "shop": ["null", "string"], "at": {"type": "long", "logicalType": "timestamp-millis"}}
    schema = {"type": "record", "name": "Sale", "fields": [{"name": name, "type": own} for name, own in types.items()]}
    (tmp_path / "schema").write_text(json.dumps(schema))
    fastavro.schemaless_writer(datum := io.BytesIO(), schema, {"id": 2**63 - 1, "shop": "Orl\xe9ans", "at": 86_400_250})
    decoder = SchemaDecoder(AvroFile(str(tmp_path / "schema")), Reading())
    avro = decoder(Records.of([b"\0\0\0\0\1" + datum.getvalue()])).columns
    text = pa.record_batch({"shop": ["Orle\u0301ans"], "id": [str(2**63 - 1)], "at": ["1970-01-02 00:00:00.25"]})
    unique = UniqueColumns(("id", "shop", "at"), roles_of(FeatureSettings(), False))
    for columns in (avro, text):
        assert unique.fingerprints(Batch(columns, {}, bytes)).tolist() == [[13363788615560532970, 17058607224382362763]]


def test_different_values_and_missing_ones_are_no_repeats(tmp_path, caplog):
    pairs = [("1", "23"), ("12", "3"), ("23", "1"), ("1.1", "x"), ("1.10", "x"), ("007", "x"), ("7", "x")]
    pairs += [("10-3-24", "x"), ("10-03-24", "x"), *[("", "x"), ("NA", "x"), ("-1", "x"), ("", "")] * 2]
    path = write_csv(tmp_path / "in.csv", [{"a": a, "b": b, "y": 1} for a, b in pairs])
    assert run(path, unique="a,b", missing="-1").counts["repeats"] == 0
    assert caplog.text.count("lack a value for --unique") == 1
    assert run(path, unique="a,b", missing="-1", categorical="a").counts["repeats"] == 1


@pytest.mark.parametrize("apart", [False, True])
def test_a_late_label_is_no_repeat_of_its_event(tmp_path, apart):
    events = [event | {"id": number} for number, event in enumerate(make_events(50))]
    labels = [{"id": event["id"], "y": event.pop("y")} for event in events]
    records, options = events * 2 + labels * 2 + events, {"id": "id", "unique": "id"}
    if apart:
        records, options["labels"] = events * 2, write_jsonl(tmp_path / "labels", labels)
    counts = run(write_jsonl(tmp_path / "in", records), **options).counts
    assert (counts["events"], counts["repeats"], counts["join"]["held_events"]) == (50, 50 if apart else 150, 0)


def test_it_may_be_added_to_a_job_but_not_changed_or_dropped(tmp_path, caplog):
    events, state = [event | {"id": n} for n, event in enumerate(make_events(30))], tmp_path / "state"
    path = write_jsonl(tmp_path / "in", events[:10])
    run(path, checkpoint=state)
    assert run(write_jsonl(path, events[10:] * 2, "a"), checkpoint=state, unique="id,a").counts["events"] == 30
    assert "knows none of the events that were read before" in caplog.text
    for other in ({}, {"unique": "id"}):
        with pytest.raises(UsageError, match='--unique was "a,id"'):
            run(path, checkpoint=state, **other)
    write_jsonl(path, events[10:], "a")
    assert run(path, init_from=state, keep_positions=True, unique="A,id").counts["repeats"] == 20
    assert run(path, checkpoint=state, unique="a,id", max_unique=20).counts["repeats"] == 40


def test_forgetting_is_logged_once(tmp_path, caplog):
    run(write_jsonl(tmp_path / "in", make_events(50)), unique="a", max_unique=10, batch_size=7)
    assert caplog.text.count("raise --max-unique") == 1


@pytest.mark.parametrize("write", [write_csv, write_jsonl])
def test_a_misspelt_column_stops_a_new_job(tmp_path, write):
    with pytest.raises(UsageError, match="--unique"):
        run(write(tmp_path / "in", make_events(20)), unique="order")


def test_fit_peek_predict_and_python_agree(tmp_path):
    events = [event | {"id": number} for number, event in enumerate(make_events(40))]
    path, options = write_jsonl(tmp_path / "in", events * 2), {"target": "y", "unique": "id", "ignore": "id"}
    fitted = streamreg.fit(path, checkpoint=tmp_path / "state", **options).summary
    assert fitted["weights"] == streamreg.fit(events, target="y", ignore="id").summary["weights"]
    assert streamreg.run(events * 2, **options).summary["repeats"] == fitted["repeats"] == 40
    write_jsonl(path, events, "a")
    assert run(path, checkpoint=tmp_path / "state", **options).counts["repeats"] == 80
    assert peek_job(str(path), Options(RUN_GROUPS, options), 50, 0, threading.Event())["repeats"] == 10
    own = Options(PREDICT_GROUPS, {"predictions": tmp_path / "out", "unique": "id"})
    assert predict_job(str(tmp_path / "state"), str(path), own, threading.Event()).repeats == 80
    assert [line["line"] for line in read_lines(tmp_path / "out")] == list(range(1, 41))
