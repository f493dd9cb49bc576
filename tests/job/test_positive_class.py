"""Without --classes, which class is positive is a guess until both have come. Nothing may be the worse for it."""

import numpy as np
import pytest

import streamreg
from streamreg.storage.folder import read
from tests.api.events import assert_same_tree
from tests.cluster.threads import Threads, deal, run_on, write_shares
from tests.commands import read_lines
from tests.streams import learned, run, write_jsonl

PAIRS = [("cat", "dog"), ("1", "2"), ("0", "1"), ("no", "yes"), ("-1", "0")]
"""Negative, then positive."""
OPTIONS = [
    {"lag": "y:1,y:2", "rolling": "y:5", "baseline": "old"},
    {"lag": "y:1", "rolling": "y:9", "baseline": "mean_9(y)", "by": "shop"},
    {"lag": "y:8", "rolling": "y:20", "label_delay": 6, "baseline": "old"},
    {"offset": "o", "label_delay": 25, "threshold": 0.3},
    {"offset": "o", "lag": "y:30", "label_delay": 25, "by": "shop"},
    {"lag": "y:1", "baseline": "old", "loss": "hinge", "challenger": ["other:optimizer=sgd"]},
]
OF_BASELINE = ("baseline_column_log_loss", "baseline_column_hinge_loss", "baseline_column_share")


def make_events(random, classes, first, count=400):
    """A label tends to repeat the last one. The stream begins with up to 60 of the class `first`."""
    events, label, alike = [], first, random.integers(30, 60)
    for number in range(count):
        x, offset = random.normal(size=2).round(4).tolist()
        label = first if number < alike else int(x + offset + 2 * label - 1 + random.logistic() > 0)
        forecast = round(1 / (1 + np.exp(-x - offset)), 3)
        events.append({"x": x, "o": offset, "old": forecast, "shop": f"s{number % 3}", "y": classes[label]})
    return events


def chances(path, label):
    return [line["probabilities"].get(label) for line in read_lines(path)]


def baseline_scores(snapshot):
    summary = snapshot.summary()
    spans = [summary, *summary["segments"]["shop"].values()]
    scores = [own[span] for own in spans for span in ("overall", "rolling")]
    return [own[name] for own in scores for name in OF_BASELINE if name in own]


@pytest.mark.parametrize("seed", range(4 * len(OPTIONS)))
def test_a_job_is_as_with_the_classes_named(tmp_path, seed):
    random = np.random.default_rng(seed)
    classes, first = PAIRS[random.integers(2 if seed < 2 * len(OPTIONS) else len(PAIRS))], seed // len(OPTIONS) % 2
    events = make_events(random, classes, first)
    options = OPTIONS[seed % len(OPTIONS)] | {"model": "logistic", "segment": "shop", "ignore": "old"}
    named = run(write_jsonl(tmp_path / "a", events), classes=classes, predictions=tmp_path / "named", **options)
    for part in np.split(events, np.sort(random.integers(1, 100, 2))):
        path, more = write_jsonl(tmp_path / "b", part, "a"), {"batch_size": int(random.integers(1, 50))}
        found = run(path, checkpoint=tmp_path / "state", predictions=tmp_path / "found", **options, **more)

    expected, said = (chances(tmp_path / name, classes[1 - first]) for name in ("named", "found"))
    both = next(at for at, chance in enumerate(said) if chance is not None)
    assert both < 150 and said[both:] == pytest.approx(expected[both:], abs=1e-6)
    assert baseline_scores(found) == pytest.approx(baseline_scores(named), rel=1e-9)
    ours, theirs = learned(found), learned(named)
    sign = 1 if ours.get("lagged_class", classes[1]) == classes[1] else -1
    turned = {name: weight * (sign if name.endswith("(y)") else 1) for name, weight in ours["weights"].items()}
    assert turned == pytest.approx(theirs["weights"], abs=1e-6)
    if join := read(tmp_path / "state")["trainer"]["join"]:
        assert sum(name.startswith("main") for name in join["predictions"]) == 1, "one reading's memos are left"


@pytest.mark.parametrize("first", [0, 1])
@pytest.mark.parametrize("stray", ["ant", "yak", "1"])
def test_a_stray_first_label_turns_nothing_round(tmp_path, stray, first):
    """It keeps the second class out for two events, and is then counted as that class."""
    classes = ("cat", "dog")
    events = make_events(np.random.default_rng(first), classes, first)
    options = OPTIONS[0] | {"model": "logistic", "segment": "shop", "ignore": "old", "offset": "o"}
    found = run(write_jsonl(tmp_path / "a", [events[0] | {"y": stray}, *events]), **options)
    refused = [at for at, event in enumerate(events) if event["y"] != classes[first]][:2]
    kept = [events[0] | {"y": classes[1 - first]}, *(own for at, own in enumerate(events) if at not in refused)]
    named = run(write_jsonl(tmp_path / "b", kept), classes=classes, **options)
    assert found.counts["rejected"] == 2
    assert baseline_scores(found) == pytest.approx(baseline_scores(named), rel=1e-9)
    sizes = [{name: abs(weight) for name, weight in learned(own)["weights"].items()} for own in (found, named)]
    assert sizes[0] == pytest.approx(sizes[1], abs=1e-6)


def test_the_label_that_will_displace_a_stray_one_is_not_foreseen_within_a_batch(tmp_path):
    events = make_events(np.random.default_rng(0), PAIRS[2], 1)
    path = write_jsonl(tmp_path / "in", [events[0], events[0] | {"y": "2"}, *events])
    for size in (1, 1000):
        run(path, model="logistic", offset="o", by="shop", batch_size=size, checkpoint=tmp_path / str(size))
    assert_same_tree(read(tmp_path / "1")["model"], read(tmp_path / "1000")["model"])


@pytest.mark.parametrize(
    ("classes", "first", "lagged"), [(PAIRS[0], 1, "cat"), (PAIRS[0], 0, "dog"), (PAIRS[2], 1, "1")]
)
def test_the_class_that_lags_count_is_told_and_outlasts_init_from(tmp_path, caplog, classes, first, lagged):
    events, options = make_events(np.random.default_rng(0), classes, first), {"model": "logistic", "lag": "y:1"}
    path = write_jsonl(tmp_path / "in", events)
    old = learned(run(path, checkpoint=tmp_path / "old", **options))
    assert old["lagged_class"] == lagged
    assert (old["weights"]["lag_1(y)"] > 0) == (lagged == classes[1]) == (f'count "{lagged}" as 1' not in caplog.text)
    for named in ((), classes):
        new = learned(run(path, init_from=tmp_path / "old", keep_positions=True, classes=named, **options))
        assert (new["lagged_class"], new["weights"]) == (lagged, pytest.approx(old["weights"]))


@pytest.mark.parametrize("first", [0, 1])
def test_a_fit_is_as_with_the_classes_named(tmp_path, first):
    path = write_jsonl(tmp_path / "in", make_events(np.random.default_rng(0), PAIRS[0], first))
    options = OPTIONS[0] | {"target": "y", "model": "logistic", "offset": "o"}
    found, named = (streamreg.fit(path, classes=own, **options).summary["overall"] for own in ((), PAIRS[0]))
    assert found == pytest.approx(named, rel=1e-6)


def test_workers_that_meet_the_classes_in_either_order_score_one_baseline(tmp_path, monkeypatch):
    monkeypatch.setattr("streamreg.cluster.pace.TURN_EVENTS", 0)
    shares = deal(make_events(np.random.default_rng(0), PAIRS[0], 1, 900)[60:], 2)
    for share, reverse in zip(shares, (False, True), strict=True):
        share[:30] = sorted(share[:30], key=lambda event: event["y"], reverse=reverse)
    options = {"model": "logistic", "baseline": "old", "window": 900, "predictions": tmp_path / "out"}
    summary = run_on(Threads, write_shares(tmp_path / "in", shares), **options).summary()
    lines = [line for line in read_lines(tmp_path / "out") if not line.get("no_estimate")]
    scored = [shares[int(line["file"][-8:-6])][line["line"] - 1] for line in lines]
    expected = -np.mean(np.log([own["old"] if own["y"] == "dog" else 1 - own["old"] for own in scored]))
    assert [summary[span]["baseline_column_log_loss"] for span in ("overall", "rolling")] == pytest.approx(
        [expected] * 2
    )
