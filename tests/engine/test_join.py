import collections
import itertools
import threading
from unittest import mock

import numpy as np
import pytest

from streamreg.engine.join.index import OUTCOMES
from streamreg.engine.ring import Ring
from streamreg.engine.snapshot import Snapshot
from streamreg.job.options import RUN_GROUPS, Options
from streamreg.job.run import Watcher, run_job
from streamreg.storage.folder import read
from streamreg_base.errors import UsageError
from tests.commands import read_lines
from tests.streams import accounted, learned, make_events, run, without_places, write_csv, write_jsonl


def tangled(model, seed):
    """Events and labels, with labels that come first, twice, late or never, and events that come twice."""
    rng, timed = np.random.default_rng(seed), []
    for number, event in enumerate(make_events(600, model, seed)):
        label = {"id": f"e{number}", "y": event.pop("y")}
        copies = [event | {"id": f"e{number}"}] * (2 if rng.random() < 0.03 else 1)
        copies += [label] * int(rng.choice(3, p=[0.1, 0.8, 0.1]))
        timed += [(number + (rng.uniform(-10, 90) if "y" in one else rng.random()), one) for one in copies]
    return [record | {"t": at} for at, record in sorted(timed, key=lambda pair: pair[0])]


def by_hand(records, most, age, expired):
    """The stream with the labels joined, as the docs define it; for each record, whose prediction it is scored on."""
    queue, latest, steps, counts, times = collections.deque(), {}, [], collections.Counter(), []
    for record in records:
        entry, is_label = latest.get(record["id"]), "y" in record
        waiting = entry and not entry["joined"] and ("y" in entry["record"]) != is_label
        if waiting:
            entry["joined"] = True
            counts["joined" if is_label else "joined_early"] += 1
            if expired is None:
                steps.append((entry["record"] | record, entry["step"] if is_label else len(steps)))
            elif is_label:
                entry["label"] = record["y"]
            else:
                latest[record["id"]] = {
                    "record": record,
                    "joined": True,
                    "step": len(steps),
                    "label": entry["record"]["y"],
                }
                queue.append(latest[record["id"]])
                steps.append((record, len(steps)))
        elif entry and (is_label or not entry["joined"] or "label" in entry):
            counts["repeated_label" if is_label else "repeated_event"] += 1
            steps += [] if is_label else [(record, len(steps))]
        else:
            latest[record["id"]] = {"record": record, "joined": False, "step": len(steps)}
            queue.append(latest[record["id"]])
            steps += [] if is_label else [(record, len(steps))]
        times.append(record["t"])
        while len(queue) > most or (queue and len(times) > 1 and queue[0]["record"]["t"] < times[-2] - age):
            old = queue.popleft()
            if latest[old["record"]["id"]] is old:
                del latest[old["record"]["id"]]
            if "label" in old:
                steps.append((old["record"] | {"y": old["label"]}, old["step"]))
            elif not old["joined"]:
                counts["expired_label" if "y" in old["record"] else "expired_event"] += 1
                if expired is not None and "y" not in old["record"]:
                    steps.append((old["record"] | {"y": expired}, old["step"]))
    return steps, counts


@pytest.mark.parametrize(("most", "age", "expired"), [(10_000, 1e6, None), (40, 1e6, 0), (10_000, 50, 0), (1, 5, None)])
def test_the_join_agrees_with_one_done_by_hand(tmp_path, most, age, expired):
    records = tangled("linear", most)
    steps, counts = by_hand(records, most, age, expired)
    options = {"id": "id", "time": "t", "hold_events": most, "hold_for": age, "expired_label": expired}
    late = run(write_jsonl(tmp_path / "late", records), predictions=tmp_path / "late.out", batch_size=97, **options)
    plain_file = write_jsonl(tmp_path / "plain", [record for record, _ in steps])
    plain = run(plain_file, ignore="id,t", predictions=tmp_path / "plain.out")

    found, expected = late.description(), plain.description()
    assert {name: count for name, count in found["join"].items() if count and name in OUTCOMES} == counts
    assert accounted(late.counts) == len(records)
    assert found["events"] == expected["events"]
    assert {name: found["weights"][name] for name in expected["weights"]} == pytest.approx(
        expected["weights"], abs=0.05
    )
    # Each event is scored on the prediction made when it came.
    written = iter(read_lines(tmp_path / "late.out"))
    first = {step: next(written) for step, (_, origin) in enumerate(steps) if origin == step}
    assert next(written, None) is None
    assert [line["id"] for line in first.values()] == [steps[step][0]["id"] for step in first]
    errors = [
        record["y"] - first[origin]["prediction"]
        for record, origin in steps
        if "y" in record and "no_estimate" not in first[origin]
    ]
    assert found["overall"]["mse"] == pytest.approx(np.mean(np.square(errors)), rel=1e-12)


@pytest.mark.parametrize("model", ["linear", "logistic", "softmax"])
def test_batches_and_restarts_change_nothing(tmp_path, model):
    records = tangled(model, 0)[:1000]
    expired = {"linear": 0, "logistic": "no", "softmax": "class0"}[model]
    options = {"model": model, "id": "id", "time": "t", "hold_for": 60, "expired_label": expired}
    options["challenger"] = ["plain:optimizer=sgd"]
    whole = run(write_jsonl(tmp_path / "whole", records), predictions=tmp_path / "whole.out", **options)
    for first, last in itertools.pairwise([0, 1, 2, 30, 31, 500, 700, len(records)]):
        path = write_jsonl(tmp_path / "growing", records[first:last], "a")
        parts = run(path, predictions=tmp_path / "parts.out", checkpoint=tmp_path / "state", batch_size=13, **options)
    assert whole.counts["join"]["held_events"] > 0
    assert learned(parts) == learned(whole)
    assert without_places(read_lines(tmp_path / "parts.out")) == without_places(read_lines(tmp_path / "whole.out"))


@pytest.mark.parametrize("batch_size", [7, 65_536])
def test_a_source_of_labels_is_merged_by_time(tmp_path, batch_size):
    events = [event | {"id": n, "t": n} for n, event in enumerate(make_events(3000, "logistic"))]
    clicks = [{"id": e["id"], "y": "yes", "t": e["t"] + 20.5} for e in events if e.pop("y") == "yes"]
    options = {"model": "logistic", "id": "id", "time": "t", "hold_for": 30, "expired_label": "no"}
    one = run(write_jsonl(tmp_path / "both", sorted(events + clicks, key=lambda record: record["t"])), **options)
    labels = write_csv(tmp_path / "clicks", [click | {"page": "thanks"} for click in clicks])
    two = run(write_csv(tmp_path / "views", events), labels=labels, batch_size=batch_size, **options)
    assert two.counts["join"]["joined"] == len(clicks)
    assert learned(two) == learned(one)


def test_one_wild_time_expires_nothing_and_blocks_nothing(tmp_path):
    events = [{"id": n, "t": 1e12 if n == 5 else n, "a": n % 3} for n in range(100)]
    found = run(write_jsonl(tmp_path / "in", events), id="id", time="t", hold_for=50, expired_label=0)
    assert found.counts["join"]["expired_event"] == 48


def test_late_label_options_need_an_id(tmp_path):
    with pytest.raises(UsageError, match="--id"):
        run(write_csv(tmp_path / "in", make_events(3)), expired_label=0)


def test_a_ring_keeps_its_rows_as_it_wraps_and_grows():
    ring, rng = Ring(np.int64), np.random.default_rng(0)
    for step in range(300):
        ring.extend(np.arange(ring.end, ring.end + rng.integers(500)))
        ring.first = max(ring.first, ring.end - int(rng.integers(20 * step + 1)))
        numbers = np.arange(ring.first, ring.end)
        assert ring[numbers].tolist() == np.concatenate(ring.parts()).tolist() == numbers.tolist()
    assert len(ring.array) <= 8192


def two_sources(model):
    """Events, and their labels 20 s later. The last class first comes late."""
    events = [event | {"id": n, "t": n} for n, event in enumerate(make_events(2500, model))]
    labels = [{"id": event["id"], "y": event.pop("y"), "t": event["t"] + 20.5} for event in events]
    for event, label in zip(events, labels, strict=True):
        if model == "linear":
            label["y"] += 3 * abs(event["a"])
        elif model == "softmax" and event["id"] > 1500 and event["a"] > 1:
            label["y"] = "newcomer"
    return events, labels


@pytest.mark.parametrize(
    "options",
    [{"model": "linear", "expand": True}, {"model": "softmax"}, {"model": "logistic", "by": "city"}],
    ids=lambda options: options["model"],
)
def test_nothing_depends_on_how_far_the_labels_were_read_ahead(tmp_path, options):
    events, labels = two_sources(options["model"])
    options = options | {"id": "id", "time": "t", "overwrite": True, "predictions": tmp_path / "out"}

    def outcome(snapshot):
        return learned(snapshot), without_places(read_lines(tmp_path / "out"))

    one = outcome(run(write_jsonl(tmp_path / "both", sorted(events + labels, key=lambda r: r["t"])), **options))
    options["labels"] = write_jsonl(tmp_path / "labels", labels)
    for batch_size in (37, 65_536):
        assert outcome(run(write_jsonl(tmp_path / "events", events), batch_size=batch_size, **options)) == one
    if options.get("expand"):
        assert any(name.startswith("a=[") for name in one[0]["weights"])

    stop, options = threading.Event(), options | {"checkpoint": tmp_path / "state", "batch_size": 100}
    halfway = Watcher(lambda snapshot, _: snapshot.counts["events"] > 300 and stop.set(), 0)
    with mock.patch("streamreg.engine.publisher._MAX_DUTY", 1):
        stopped = run_job(str(tmp_path / "events"), Options(RUN_GROUPS, {"target": "y"} | options), stop, [halfway])
    assert stopped.counts["events"] < len(events) and stopped.counts["join"]["held_labels"] > 0
    assert Snapshot.from_checkpoint(read(tmp_path / "state")).counts == stopped.counts
    assert outcome(run(tmp_path / "events", **options)) == one


@pytest.mark.parametrize("patience", [1000, 0])
def test_events_wait_a_while_for_a_live_source_of_labels_whose_producer_lags(tmp_path, monkeypatch, patience):
    monkeypatch.setattr("streamreg.engine.labels.PATIENCE", patience)
    monkeypatch.setattr("streamreg.engine.publisher._MAX_DUTY", 1)
    events, labels = two_sources("linear")
    path, stop, seen = write_jsonl(tmp_path / "labels", labels[:10]), threading.Event(), []

    def watch(snapshot, _):
        seen.append(snapshot.counts["read"])
        if seen[-1] == 10 and seen.count(10) == 1:
            write_jsonl(tmp_path / "events", events, "a")
        elif seen[-1] == 10 + len(events) and seen.count(seen[-1]) == 1:
            write_jsonl(path, labels[10:], "a")
        elif seen[-1] == 2 * len(events):
            stop.set()

    options = {"target": "y", "id": "id", "time": "t", "hold_for": 60, "labels": path, "follow": True}
    options |= {"drift": False, "listen": "off", "checkpoint": tmp_path / "state"}
    events_path = str(write_jsonl(tmp_path / "events", []))
    counts = run_job(events_path, Options(RUN_GROUPS, options), stop, [Watcher(watch, 0)]).counts
    assert (counts["join"]["expired_event"] == 0) == (counts["events"] == len(events)) == (patience > 0)


def test_labels_that_keep_coming_too_late_are_logged(tmp_path, caplog):
    events, labels = two_sources("linear")
    path = write_jsonl(tmp_path / "both", sorted(events + labels, key=lambda record: record["t"]))
    run(path, id="id", time="t", hold_for=30)
    assert "met no event" not in caplog.text
    run(path, id="id", time="t", hold_for=10, batch_size=100)
    assert caplog.text.count("raise --hold-for (10 s)") == 1


def test_a_label_that_the_model_cannot_take_is_rejected_once(tmp_path):
    """One is a stray among the labels. The other is not, but the events have brought two classes of their own."""
    events = [{"id": n, "a": n % 2, "y": ("no", "yes")[n % 2] if n < 40 else None} for n in range(100)]
    labels = [{"id": n, "y": {50: "odd", 99: "maybe"}.get(n, "no")} for n in range(40, 100)]
    labels += [{"id": 1000 + n, "y": "odd"} for n in range(20)]
    options = {"model": "logistic", "id": "id", "dead_letter": tmp_path / "dead"}
    counts = run(write_jsonl(tmp_path / "in", events), labels=write_jsonl(tmp_path / "l", labels), **options).counts
    assert (counts["events"], counts["rejected_by_reason"]) == (98, {"unknown_class": 2})
    stray, misfit = read_lines(tmp_path / "dead")
    assert (stray["line"], stray["event"]) == (60, '{"id": 99, "y": "maybe"}')
    assert '"odd"' in misfit["detail"]
    assert (misfit["file"], misfit["line"], misfit["event"]) == (str(tmp_path / "l"), 11, '{"id": 50, "y": "odd"}')


@pytest.mark.parametrize("batch_size", [100, 65_536])
def test_labels_without_times_follow_their_events_however_few_may_be_held(tmp_path, batch_size):
    events = [event | {"id": n} for n, event in enumerate(make_events(3000))]
    expected = run(write_csv(tmp_path / "plain", events), ignore="id").description()
    labels = write_csv(tmp_path / "labels", [{"id": e["id"], "y": e.pop("y")} for e in events][::-1])
    found = run(write_csv(tmp_path / "events", events), labels=labels, id="id", hold_events=10, batch_size=batch_size)
    assert (found.counts["events"], found.description()["weights"]) == (3000, expected["weights"])


def test_labels_wait_for_the_events_of_a_later_run(tmp_path):
    events = [event | {"id": n, "t": n} for n, event in enumerate(make_events(2000))]
    labels = write_csv(tmp_path / "labels", [{"id": e["id"], "y": e.pop("y"), "t": e["t"] + 5} for e in events])
    options = {"labels": labels, "id": "id", "time": "t", "hold_for": 60, "checkpoint": tmp_path / "state"}
    assert run(write_csv(tmp_path / "first", events[:1000]), **options).counts["events"] == 1000
    assert run(write_csv(tmp_path / "second", events[1000:]), **options).counts["events"] == 2000


def test_a_source_of_nothing_but_bad_labels_is_a_wrong_job(tmp_path):
    events = write_csv(tmp_path / "events", [{"id": n, "a": n} for n in range(10)])
    with pytest.raises(UsageError, match="10 labels were rejected"):
        run(events, id="id", labels=write_jsonl(tmp_path / "labels", [{"id": n, "label": 1} for n in range(10)]))


def test_click_probabilities_are_calibrated_from_the_first_that_is_learned(tmp_path):
    clicked = np.random.default_rng(0).random(3000) < 0.13
    views = write_csv(tmp_path / "views", [{"id": n, "t": n, "page": f"p{n % 3}"} for n in range(3000)])
    clicks = write_csv(tmp_path / "clicks", [{"id": n, "t": n + 5, "y": 1} for n in np.flatnonzero(clicked)])
    options = {"model": "logistic", "id": "id", "time": "t", "hold_for": 1000, "expired_label": 0}
    run(views, labels=clicks, predictions=tmp_path / "out", **options)
    early = [line["probabilities"]["1"] for line in read_lines(tmp_path / "out")[1100:1400]]
    assert np.mean(early) == pytest.approx(0.13, abs=0.05)


@pytest.mark.parametrize("batch_size", [1, 65_536])
def test_a_queued_label_keeps_its_place_and_bytes_over_a_restart(tmp_path, batch_size):
    labels = write_jsonl(tmp_path / "labels", [{"id": n, "y": "odd" if n == 150 else "no"} for n in range(100, 200)])
    events = [{"id": n, "a": n % 2, "y": ("no", "yes")[n % 2] if n < 100 else None} for n in range(200)]
    options = {"model": "logistic", "id": "id", "labels": labels, "checkpoint": tmp_path / "state"}
    run(write_jsonl(tmp_path / "in", events[:1]), batch_size=batch_size, **options)
    counts = run(write_jsonl(tmp_path / "in", events[1:], "a"), **options).counts
    (dead,) = read_lines(tmp_path / "state" / "rejected.jsonl")
    assert (dead["file"], dead["line"], dead["event"]) == (str(labels), 51, '{"id": 150, "y": "odd"}')
    assert (counts["events"], accounted(counts)) == (199, 300)


@pytest.mark.parametrize("label", [None, 1])
def test_a_new_job_whose_events_lack_the_id_stops(tmp_path, label):
    path = write_jsonl(tmp_path / "in", [{"view": n, "a": n, "y": label} for n in range(20)])
    with pytest.raises(UsageError, match=r'none of the first 20 events has the --id "id".*"view"'):
        run(path, id="id", expired_label=0)


def test_records_without_the_id_are_counted_and_named(tmp_path, caplog):
    records = [{"id": 1, "a": 1}, {"a": 2}, {"a": 3}, {"y": 5}, {"id": 1, "y": 4}]
    counts = run(write_jsonl(tmp_path / "in", records), id="id").counts
    assert (counts["events"], counts["join"]["no_id"], counts["rejected_by_reason"]) == (1, 2, {"incomplete_label": 1})
    assert caplog.text.count('have no --id "id"') == 1


@pytest.mark.parametrize("apart", [False, True])
@pytest.mark.parametrize("count", [30, 300])
def test_a_new_job_whose_labels_are_all_rejected_stops_though_events_expire(tmp_path, apart, count):
    events = [{"id": n, "t": n, "a": n % 3} for n in range(count)]
    labels = [{"id": n, "t": n + 0.5, "y": "click"} for n in range(10, count)]
    options = {"model": "logistic", "id": "id", "time": "t", "hold_for": 2, "expired_label": 0, "batch_size": 5}
    options |= {"checkpoint": tmp_path / "state", "checkpoint_every": 5}
    if apart:
        options["labels"] = write_jsonl(tmp_path / "labels", labels)
    path = write_jsonl(tmp_path / "in", events if apart else sorted(events + labels, key=lambda record: record["t"]))
    with pytest.raises(UsageError, match=r'no label was accepted.*"click"'):
        run(path, classes="0,1", **options)
    assert run(path, classes="0,click", **options).counts["join"]["labels"] == len(labels)


@pytest.mark.parametrize("way", ["after", "before", "apart", "expiring", "tables"])
def test_a_label_s_weight_counts_and_else_its_event_s(tmp_path, way):
    pairs = [(None, None), (None, 3), (2, None), (2, 3), (2, 1), (None, 0)] * 10
    events = [{"id": n, "a": n % 7, "w": None if way == "tables" else own} for n, (own, _) in enumerate(pairs)]
    labels = [{"id": n, "y": n % 5, "w": own} for n, (_, own) in enumerate(pairs)]
    whole = [e | {key: v for key, v in label.items() if v is not None} for e, label in zip(events, labels, strict=True)]
    expected = learned(run(write_jsonl(tmp_path / "whole", whole), ignore="id", weight="w", window=50))
    options = {"id": "id", "weight": "w", "window": 50}
    if way == "tables":
        path = write_csv(tmp_path / "in", [{"id": event["id"], "a": event["a"]} for event in events])
        options["labels"] = write_csv(tmp_path / "labels", labels)
    elif way == "apart":
        path, options["labels"] = write_jsonl(tmp_path / "in", events), write_jsonl(tmp_path / "labels", labels)
    else:
        both = zip(labels, events, strict=True) if way == "before" else zip(events, labels, strict=True)
        last = [{"id": "last", "a": 0}] if way == "expiring" else []
        path = write_jsonl(tmp_path / "in", [*itertools.chain(*both), *last])
        options |= {"expired_label": 0, "hold_events": 1} if last else {}
    found = learned(run(path, **options))
    assert found["weights"]["a"] == pytest.approx(expected["weights"]["a"], rel=1e-9)
    assert found["rolling"]["tss"] == pytest.approx(expected["rolling"]["tss"], rel=1e-9)


@pytest.mark.parametrize("expired", [None, 0])
def test_a_second_label_that_has_features_is_not_learned_as_an_event(tmp_path, caplog, expired):
    label = {"id": 1, "y": 4, "page": "thanks"}
    path = write_jsonl(tmp_path / "in", [{"id": 1, "a": 1}, label, label, {"id": 2, "a": 1, "y": 3}])
    counts = run(path, id="id", expired_label=expired).counts
    assert (counts["events"], counts["join"]["repeated_label"], accounted(counts)) == (1 + (expired is None), 1, 4)
    assert ("The last 1 events are not learned" in caplog.text) == (expired is not None)


def test_answered_events_are_learned_after_a_job_resumes_without_its_expired_label(tmp_path):
    """Thousands of them expire at one record."""
    records = [own for n in range(3000) for own in ({"id": n, "t": n, "x": n % 7}, {"id": n, "t": n, "y": n % 7})]
    options = {"id": "id", "time": "t", "hold_for": "1h"}
    run(write_jsonl(tmp_path / "in", records), expired_label=0, checkpoint=tmp_path / "state", **options)
    source = write_jsonl(tmp_path / "in", records + [{"id": n, "t": n, "x": 1} for n in range(10**5, 10**5 + 3)])
    resumed = run(source, checkpoint=tmp_path / "state", **options)
    assert (resumed.counts["events"], resumed.counts["join"]["held_events"]) == (3000, 3)
    assert learned(resumed) == learned(run(source, expired_label=0, **options))
