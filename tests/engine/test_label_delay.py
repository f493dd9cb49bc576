import itertools
import random

import numpy as np
import pytest

import streamreg
from streamreg.engine.snapshot import Snapshot
from streamreg.storage.folder import read
from streamreg_base.errors import UsageError
from tests.commands import read_lines
from tests.streams import accounted, learned, make_events, run, without_places, write_csv, write_jsonl

DAY = 86_400


def apart(events, turn_of):
    """The stream with real late labels. A label comes at `turn_of(number)`, and an event at its number."""
    records = [
        ((n, 0), {k: v for k, v in event.items() if k != "y"} | {"id": f"e{n}"}) for n, event in enumerate(events)
    ]
    records += [(turn_of(n), {"id": f"e{n}", "y": event["y"]}) for n, event in enumerate(events)]
    return [record for _, record in sorted(records, key=lambda pair: pair[0])]


def outcome(snapshot, path):
    lines = [{k: v for k, v in line.items() if k != "id"} for line in without_places(read_lines(path))]
    found = learned(snapshot)
    return lines, {name: found[name] for name in found.keys() - {"join", "read", "unlabelled"}}


def panel(days, shops=7, model="linear"):
    """Within a day, the shops come in any order, and at any hour."""
    events, rng = make_events(days * shops, model), random.Random(0)
    return [event | {"t": n // shops * DAY + rng.randrange(9, 18) * 3600} for n, event in enumerate(events)]


@pytest.mark.parametrize(
    "options",
    [
        {"model": "linear"},
        {"model": "logistic", "challenger": ["plain:optimizer=sgd"]},
        {"model": "softmax"},
        {"model": "linear", "by": "city"},
        {"model": "linear", "expand": True},
    ],
    ids=str,
)
def test_the_result_is_that_of_real_late_labels(tmp_path, options):
    events, delay = (
        make_events(3000 if "expand" in options else 600, options["model"]),
        300 if "expand" in options else 24,
    )
    real = write_jsonl(tmp_path / "real", apart(events, lambda n: (n + delay, 1)))
    expected = run(real, id="id", predictions=tmp_path / "real.out", **options)
    plain = write_jsonl(tmp_path / "plain", events)
    found = run(plain, label_delay=delay, predictions=tmp_path / "out", batch_size=97, **options)
    assert outcome(found, tmp_path / "out") == outcome(expected, tmp_path / "real.out")
    assert (found.counts["events"], found.counts["unlabelled"], accounted(found.counts)) == (
        len(events),
        0,
        len(events),
    )
    assert found.counts["no_estimate"] == delay + 1 == len(events) - found.summary()["scored"]


@pytest.mark.parametrize("batch_size", [1, 10, 1000])
def test_a_label_comes_before_the_first_event_that_is_so_much_later(tmp_path, batch_size):
    events = panel(20)

    def turn_of(n):
        later = (m for m in range(n + 1, len(events)) if events[m]["t"] >= events[n]["t"] + DAY)
        return next(later, len(events)) - 0.5, events[n]["t"]

    real = write_jsonl(tmp_path / "real", apart(events, turn_of))
    expected = run(real, id="id", time="t", predictions=tmp_path / "real.out")
    options = {"time": "t", "label_delay": "1d", "batch_size": batch_size}
    found = run(write_jsonl(tmp_path / "plain", events), predictions=tmp_path / "out", **options)
    assert outcome(found, tmp_path / "out") == outcome(expected, tmp_path / "real.out")


@pytest.mark.parametrize("delay", ["1d", "1h", "0s"])
def test_no_event_sees_a_label_of_its_own_day_and_each_sees_the_day_before(tmp_path, delay):
    def predictions(jump):
        days = itertools.product(range(1, 21), range(5))
        rows = [{"day": f"2024-03-{d:02}", "shop": f"s{s}", "y": d % 3 + s + jump * (d == 15)} for d, s in days]
        path = write_csv(tmp_path / f"{jump}.csv", rows)
        run(path, time="day", by="shop", label_delay=delay, predictions=tmp_path / f"{jump}.out")
        return np.array([line["prediction"] for line in read_lines(tmp_path / f"{jump}.out")]).reshape(20, 5)

    moved = predictions(0) != predictions(3)
    assert not moved[:15].any()
    assert moved[15].all()


def test_an_event_that_would_see_the_future_or_has_no_time_is_rejected(tmp_path):
    rows = [{"t": day * DAY, "a": shop, "y": day} for shop in range(2) for day in range(10)] + [{"a": 1, "y": 1}]
    counts = run(write_jsonl(tmp_path / "in", rows), time="t", label_delay="1d").counts
    assert (counts["events"], counts["rejected_by_reason"]) == (11, {"out_of_order": 9, "missing_time": 1})
    assert accounted(counts) == len(rows)


@pytest.mark.parametrize("delay", [24, "2d"])
def test_a_finished_backtest_has_learned_all_and_yet_goes_on_as_if_unbroken(tmp_path, delay):
    events, state = panel(40, model="logistic"), tmp_path / "state"
    events[50] |= {"y": "maybe"}
    events[60] |= {"y": None}
    options = {"model": "logistic", "time": "t", "label_delay": delay}
    whole = run(write_jsonl(tmp_path / "whole", events), predictions=tmp_path / "whole.out", **options)
    assert (whole.counts["rejected"], whole.counts["unlabelled"], accounted(whole.counts)) == (1, 1, len(events))
    for first, last in itertools.pairwise([0, 3, 55, 100, 100, 101, len(events)]):
        path = write_jsonl(tmp_path / "growing", events[first:last], "a")
        parts = run(path, predictions=tmp_path / "parts.out", checkpoint=state, batch_size=13, **options)
        assert streamreg.load(state).events == parts.counts["events"] == last - (last > 50) - (last > 60)
    assert learned(parts) == learned(whole) == learned(Snapshot.from_checkpoint(read(state)))
    assert without_places(read_lines(tmp_path / "parts.out")) == without_places(read_lines(tmp_path / "whole.out"))


def test_a_finished_backtest_can_go_live(tmp_path):
    path, state = write_jsonl(tmp_path / "in", make_events(100)), tmp_path / "state"
    run(path, label_delay=24, checkpoint=state)
    live = run(write_jsonl(path, make_events(50, seed=1), "a"), checkpoint=state).counts
    assert live["events"] == accounted(live) == 150


def test_no_more_wait_than_the_hold_allows(tmp_path):
    path = write_jsonl(tmp_path / "in", [{"t": n // 50 * DAY, "a": n % 7, "y": n % 5} for n in range(200)])
    few, many = (run(path, time="t", label_delay="1d", hold_events=20, batch_size=size) for size in (7, 1000))
    assert (few.counts["events"], few.counts["join"]["expired_label"], accounted(few.counts)) == (80, 120, 200)
    assert learned(few) == learned(many)


def test_ids_and_repeats_mean_what_they_do_without_it(tmp_path):
    events = [event | {"id": f"e{n}"} for n, event in enumerate(make_events(100))]
    path = write_jsonl(tmp_path / "in", events + events[:30])
    counts = run(path, id="id", unique="id", label_delay=5, predictions=tmp_path / "out").counts
    assert (counts["events"], counts["repeats"], accounted(counts)) == (100, 30, 130)
    assert [line["id"] for line in read_lines(tmp_path / "out")] == [event["id"] for event in events]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"label_delay": "1d"}, "--label-delay is a time.*--time"),
        ({"horizon": "1d"}, "--horizon is a time.*--time"),
        ({"label_delay": "soon"}, "not a time"),
        ({"label_delay": -1}, "not a time"),
        ({"label_delay": 10, "hold_events": 10}, "--hold-events must be more"),
        ({"label_delay": 1, "expired_label": 0}, "--expired-label .* does not go with --label-delay"),
        ({"label_delay": 1, "target": "z"}, '--target "z"'),
    ],
)
def test_what_cannot_work_is_refused_by_name(tmp_path, options, message):
    with pytest.raises(UsageError, match=message):
        run(write_jsonl(tmp_path / "in", make_events(5)), **options)


@pytest.mark.parametrize("labels", [("won", "lost"), ("won", "lost", "NA")])
def test_a_class_that_is_held_back_is_not_said_to_be_missing(labels, tmp_path, caplog):
    events = [{"a": n % 5, "y": labels[n % len(labels)]} for n in range(30)]
    run(write_jsonl(tmp_path / "in", events), model="logistic", label_delay=4)
    warnings = {message.split(",")[0] for message in caplog.messages if "is read as missing" in message}
    assert warnings == ({'The label "NA" is read as missing'} if "NA" in labels else set())
