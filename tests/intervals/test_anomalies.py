"""`--anomalies`, and shifts in level as drift."""

import numpy as np
import pyarrow as pa
import pytest

import streamreg
from streamreg.engine.held_places import HeldPlaces
from streamreg.engine.join.notes import Notes
from streamreg.metrics.baselines import Memos
from streamreg_base.errors import UsageError
from tests.cluster.threads import Threads, deal, run_on, write_shares
from tests.commands import read_lines
from tests.streams import run, write_jsonl

SPIKES = [300, 555, 880]


def meters(count, keys=1):
    """Readings with 4% of noise, from meters of different sizes."""
    rng = np.random.default_rng(0)
    x, noise = rng.normal(size=(2, count)).tolist()
    return [
        {"meter": f"m{n % keys}", "x": x[n], "y": (1 + n % keys) * (100 + 10 * x[n] + 4 * noise[n])}
        for n in range(count)
    ]


def spiked():
    return [event | {"y": event["y"] + 60 * (n in SPIKES)} for n, event in enumerate(meters(1000))]


def watched(tmp_path, source, interval=0.9, **options):
    sinks = {name: str(tmp_path / f"{name}.jsonl") for name in ("anomalies", "predictions")}
    snapshot = run(source, interval=interval, **sinks, **options)
    [drifts] = [own.value for own in snapshot.measures if own.name == "drifts_total"]
    found, predictions = map(read_lines, sinks.values())
    assert snapshot.counts["anomalies"] == len(found)
    return found, predictions, drifts


@pytest.mark.parametrize("delay", ["0", "24"])
def test_each_spike_is_written_once_with_what_was_served_and_its_place(tmp_path, delay):
    """A backtest that ends judges the second spike early, and again when it goes on. A torn record is in its file."""
    events, options = spiked(), {"label_delay": delay, "checkpoint": str(tmp_path / "state"), "batch_size": 64}
    for end in (560, 700, 1000):
        found, predictions, drifts = watched(tmp_path, write_jsonl(tmp_path / "in.jsonl", events[:end]), **options)
        with (tmp_path / "anomalies.jsonl").open("a") as file:
            file.write('{"label": 1')
    assert found == [{"label": events[n]["y"], **predictions[n]} for n in SPIKES]
    assert drifts == 0


@pytest.mark.parametrize("own_source", [False, True])
def test_a_late_label_names_its_event(tmp_path, own_source):
    """The ids grow to 200 bytes as events are held, and the key is longer than the directory of keys spells out."""
    names = [{"id": f"reading {n} " + "é" * (n // 10 + 1), "meter": "m" * 100, "t": n} for n in range(1000)]
    events = [event | own for event, own in zip(spiked(), names, strict=True)]
    labels = [{"id": event["id"], "t": event["t"] + 9.5, "y": event.pop("y")} for event in events]
    options = {"id": "id", "by": "meter", "time": "t", "batch_size": 50}
    if own_source:
        options["labels"] = str(write_jsonl(tmp_path / "labels.jsonl", labels))
    else:
        events = sorted(events + labels, key=lambda record: record["t"])
    found, predictions, _ = watched(tmp_path, write_jsonl(tmp_path / "in.jsonl", events), **options)
    assert found == [{"label": labels[n]["y"], **predictions[n]} for n in SPIKES]


@pytest.mark.parametrize(("keys", "delay"), [(1, "0"), (1, "24"), (40, "0"), (40, "100")])
def test_a_meter_that_reads_low_is_an_anomaly_and_a_drift(tmp_path, caplog, keys, delay):
    events, start = meters(400 * keys, keys), 300 * keys
    for event in events[start::keys]:
        event["y"] *= 0.6
    source, more = write_jsonl(tmp_path / "in.jsonl", events), {"by": "meter"} if keys > 1 else {}
    found, _, drifts = watched(tmp_path, source, label_delay=delay, **more)
    [shift] = [record for record in found if record.get("shift")]
    assert start < shift["line"] <= start + 5 * keys and shift.get("key", "m0") == "m0"
    assert start + 1 in [record["line"] for record in found]
    assert drifts >= 1 and "have shifted down" in caplog.text
    assert sum(record["line"] <= start for record in found) <= start / 200


@pytest.mark.parametrize("delay", ["0", "24"])
@pytest.mark.parametrize("interval", [0.2, 0.5])
def test_a_narrow_interval_makes_no_anomalies_of_noise(tmp_path, interval, delay):
    found, predictions, drifts = watched(
        tmp_path, write_jsonl(tmp_path / "in.jsonl", events := spiked()), interval, label_delay=delay
    )
    assert found == [{"label": events[n]["y"], **predictions[n]} for n in SPIKES] and drifts == 0


@pytest.mark.parametrize("model", ["linear", "poisson"])
def test_ordinary_counts_among_zeros_are_no_anomalies(tmp_path, model):
    rng = np.random.default_rng(0)
    events = [{"x": x, "y": int(rng.poisson(np.exp(x / 2 - 2.5)))} for x in rng.normal(size=4000).tolist()]
    events[3000]["y"] = 12
    found, _, _ = watched(tmp_path, write_jsonl(tmp_path / "in.jsonl", events), model=model)
    assert 3001 in [record["line"] for record in found] and len(found) < 5


@pytest.mark.parametrize("interval", [0.95, 0.5])
def test_evaluate_writes_a_saved_models_anomalies(tmp_path, interval):
    run(write_jsonl(tmp_path / "past.jsonl", meters(2000)), interval=0.5, checkpoint=str(tmp_path / "state"))
    source, sink = write_jsonl(tmp_path / "in.jsonl", spiked()), tmp_path / "anomalies.jsonl"
    summary = streamreg.evaluate(tmp_path / "state", source, interval=interval, anomalies=str(sink))
    assert [record["line"] - 1 for record in read_lines(sink)] == SPIKES and summary["anomalies"] == 3
    assert summary["overall"]["coverage"] == pytest.approx(interval, abs=0.02 if interval > 0.9 else 0.05)


def test_workers_write_anomalies(tmp_path):
    events = meters(9000)
    events[7000]["y"] = 500.0
    folder, sink = write_shares(tmp_path / "in", deal(events, 3)), tmp_path / "anomalies.jsonl"
    snapshot = run_on(Threads, folder, interval=0.9, anomalies=str(sink))
    assert [record["label"] for record in read_lines(sink)].count(500) == 1
    assert snapshot.counts["anomalies"] == len(read_lines(sink)) < 20


def test_workers_that_resume_know_the_places_of_held_events(tmp_path):
    events = [event | {"id": f"reading {n}"} for n, event in enumerate(meters(2000))]
    labels = [{"id": event["id"], "y": event.pop("y") + 60 * (n == 1998)} for n, event in enumerate(events)]
    shares = [[record for n in range(own, 1990, 2) for record in (events[n], labels[n])] for own in range(2)]
    folder, sink = write_shares(tmp_path / "in", [shares[0] + events[1990::2], shares[1]]), tmp_path / "far.jsonl"
    options = {"id": "id", "interval": 0.9, "anomalies": str(sink), "checkpoint": str(tmp_path / "state"), "workers": 2}
    run_on(Threads, folder, **options)
    write_jsonl(first := min(folder.iterdir()), labels[1990::2], "a")
    run_on(Threads, folder, **options)
    assert {"id": "reading 1998", "file": str(first), "line": 1995}.items() <= read_lines(sink)[-1].items()


def test_places_in_several_topics_are_held_and_old_names_are_forgotten():
    class Table(Notes):
        rows = np.full((2, 4), np.nan)

        def memos(self, name, size):
            return Memos(self.rows, np.arange(2))

    held, notes, both = HeldPlaces(), Table(), np.arange(2)
    for n in range(3000):
        origin = {"topic": pa.array(["a", f"b{n}"]), "partition": pa.array([0, 3]), "offset": pa.array([n, 2**40])}
        held.hold(notes, both, origin, both)
    assert held.recall(notes, both) == pa.table(origin).to_pylist()
    assert len(held.state()) < 1100


def test_anomalies_need_an_interval(tmp_path):
    with pytest.raises(UsageError, match="needs a regression with an --interval"):
        run(write_jsonl(tmp_path / "in.jsonl", meters(5)), anomalies=str(tmp_path / "anomalies.jsonl"))
    assert not (tmp_path / "anomalies.jsonl").exists()
