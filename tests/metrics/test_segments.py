import json
import logging

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families
from sklearn import metrics

import streamreg
from streamreg.engine.snapshot import Snapshot
from streamreg.server.prometheus import Exporter
from streamreg.server.view import View
from streamreg.storage.folder import read
from streamreg_base.errors import UsageError
from tests.cluster.threads import Threads, deal, run_on, write_shares
from tests.commands import read_lines
from tests.streams import learned, make_events, run, without_places, write_csv, write_jsonl


def with_extras(events):
    """A weight, a column of codes, and another model's forecast, which some events lack."""
    random = np.random.default_rng(3)
    for number, event in enumerate(events):
        forecast = round(1 / (1 + np.exp(-event["a"])), 2) if isinstance(event["y"], str) else round(3 * event["a"], 1)
        event |= {"w": 1 + number % 3, "zip": f"00{random.integers(3)}", "old": forecast if number % 7 else None}
    return events


OPTIONS = {"segment": ["city", "zip"], "ignore": ["zip", "old"], "weight": "w", "baseline": "old", "window": 300}


@pytest.mark.parametrize("delay", [None, 17])
@pytest.mark.parametrize("model", ["linear", "logistic"])
def test_segments_and_the_baseline_are_scikit_learns_and_change_no_prediction(tmp_path, model, delay):
    events = with_extras(make_events(900, model))
    path, options = write_csv(tmp_path / "in.csv", events), OPTIONS | {"model": model, "label_delay": delay}
    summary = run(path, predictions=tmp_path / "a", batch_size=101, **options).summary()
    run(path, predictions=tmp_path / "b", **options | {"segment": [], "baseline": None})
    lines = read_lines(tmp_path / "a")
    assert lines == read_lines(tmp_path / "b")
    pairs = [(event, line) for event, line in zip(events, lines, strict=True) if not line.get("no_estimate")]
    assert set(summary["segments"]["zip"]) == {"000", "001", "002"}
    for column, segments in summary["segments"].items():
        assert sum(own["scored"] for own in segments.values()) == len(pairs)
        for value, own in segments.items():
            for span, part in (("overall", pairs), ("rolling", pairs[-300:])):
                chosen = [pair for pair in part if (pair[0][column] or "(missing)") == value]
                expected = expected_scores(chosen, span)
                assert {name: own[span][name] for name in expected} == pytest.approx(expected, rel=1e-9)
    expected = expected_scores(pairs, "overall")
    assert {name: summary["overall"][name] for name in expected} == pytest.approx(expected, rel=1e-9)


def expected_scores(pairs, span):
    y, w, old = (np.array([event[name] for event, _ in pairs]) for name in ("y", "w", "old"))
    old = old.astype(float)
    has, found = ~np.isnan(old), {}
    if y.dtype.kind == "f":
        said, name, loss = np.array([line["prediction"] for _, line in pairs]), "mse", metrics.mean_squared_error
        found["r2"] = metrics.r2_score(y, said, sample_weight=w)
    else:
        y, said, name = y == "yes", np.array([line["probabilities"].get("yes", 0) for _, line in pairs]), "log_loss"
        if span == "rolling":
            found["pr_auc"] = metrics.average_precision_score(y, said, sample_weight=w)

        def loss(y, said, sample_weight):
            return metrics.log_loss(y, said, sample_weight=sample_weight, labels=[False, True])

    of_column, of_model = (loss(y[has], own[has], sample_weight=w[has]) for own in (old, said))
    found |= {"calibration": w @ said / (w @ y), f"baseline_column_{name}": of_column}
    found["baseline_column_share"] = np.average(has, weights=w)
    if all("probabilities" not in line or len(line["probabilities"]) == 2 for _, line in pairs):
        found |= {name: loss(y, said, sample_weight=w), "baseline_column_skill": 1 - of_model / of_column}
    return found


@pytest.mark.parametrize(("model", "more"), [("linear", {"label_delay": 30}), ("logistic", {}), ("softmax", {})])
def test_batches_formats_and_restarts_change_no_bit(tmp_path, model, more):
    events = with_extras(make_events(700, model))
    options = OPTIONS | more | {"model": model, "max_segments": 4} | ({"baseline": None} if model == "softmax" else {})
    whole = run(write_csv(tmp_path / "in.csv", events), **options)
    for first, last in ((0, 3), (3, 350), (350, 700)):
        path = write_jsonl(tmp_path / "in.jsonl", events[first:last], "a")
        resumed = run(path, checkpoint=tmp_path / "state", batch_size=37, **options)
    assert json.dumps(learned(resumed)["segments"]) == json.dumps(learned(whole)["segments"])
    assert learned(resumed) == learned(whole)
    assert Snapshot.from_checkpoint(read(tmp_path / "state")).segments == whole.segments
    assert len(whole.segments["city"]) == 6


@pytest.mark.parametrize("apart", [False, True])
def test_a_late_label_is_scored_in_its_events_segment(tmp_path, apart):
    events = [event | {"id": number} for number, event in enumerate(with_extras(make_events(400)))]
    asked = [event | {"y": None} for event in events]
    labels = [{"id": event["id"], "y": event["y"], "zip": "of the label", "old": 1e6} for event in events]
    options = OPTIONS | {"id": "id", "predictions": tmp_path / "out", "batch_size": 64}
    if apart:
        summary = run(write_jsonl(tmp_path / "a", asked), labels=write_jsonl(tmp_path / "b", labels), **options)
    else:
        mixed = asked[:20] + [own for pair in zip(asked[20:], labels, strict=False) for own in pair] + labels[-20:]
        summary = run(write_jsonl(tmp_path / "a", mixed), **options)
    lines = without_places(read_lines(tmp_path / "out"))
    pairs = [(event, line) for event, line in zip(events, lines, strict=True) if not line.get("no_estimate")]
    assert set(summary.segments["zip"]) == {"000", "001", "002"}
    for value, own in summary.segments["zip"].items():
        expected = expected_scores([pair for pair in pairs if pair[0]["zip"] == value], "overall")
        assert {name: own["overall"][name] for name in expected} == pytest.approx(expected, rel=1e-9)


def test_a_job_resumes_with_other_segments_and_another_baseline(tmp_path):
    events, path = with_extras(make_events(400)), tmp_path / "in.jsonl"
    options = OPTIONS | {"checkpoint": tmp_path / "state"}
    run(write_jsonl(path, events[:300]), **options)
    found = run(write_jsonl(path, events[300:], "a"), **options | {"segment": ["w", "zip"], "baseline": "a"}).summary()
    scored = {column: sum(own["scored"] for own in values.values()) for column, values in found["segments"].items()}
    assert scored == {"w": 100, "zip": 399}
    y, a, w = (np.array([event[name] for event in events[300:]]) for name in "yaw")
    for span in ("overall", "rolling"):
        assert found[span]["baseline_column_mse"] == pytest.approx(metrics.mean_squared_error(y, a, sample_weight=w))


def test_a_lag_can_be_the_baseline(tmp_path):
    events = make_events(300)
    found = run(write_csv(tmp_path / "in.csv", events), lag="y:7", baseline="lag_7(y)").summary()["overall"]
    y = np.array([event["y"] for event in events])
    assert found["baseline_column_mse"] == pytest.approx(metrics.mean_squared_error(y[7:], y[:-7]))


def test_values_are_bounded_private_and_stay_text(tmp_path, caplog):
    odd = ['a"} 1\nstreamreg_ready 0', "back\\slash", "(other)", "x" * 300, "x" * 301]
    events = [event | {"who": odd[at % 5] if at < 50 else f"user{at}"} for at, event in enumerate(make_events(200))]
    view = View()
    with caplog.at_level(logging.WARNING):
        view.show(run(write_jsonl(tmp_path / "in", events), segment="who", ignore="who", max_segments=5, batch_size=9))
    assert caplog.text.count("--max-segments") == 1
    scored = {value: own["scored"] for value, own in view.snapshot.segments["who"].items()}
    long = "x" * 99 + "…"
    assert scored == {"(other)": 150, odd[0]: 9, odd[1]: 10, "(other) #3": 10, long: 10, f"{long} #5": 10}
    scraped = Exporter(lambda: view.measures(True), view.traffic).scrape().decode()
    families = {own.name: own for own in text_string_to_metric_families(scraped)}
    assert sorted(own.value for own in families["streamreg_segment_scored_events"].samples) == sorted(scored.values())
    assert [own.value for own in families["streamreg_ready"].samples] == [1]
    assert len(families["streamreg_segment_rolling_mse"].samples) == 6
    assert not [own for own in view.measures(personal=False) if own.name.startswith("segment")]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"segment": "cty"}, 'no column "cty" for --segment'),
        ({"baseline": "olde"}, 'no column "olde" for --baseline'),
        ({"baseline": "Y"}, "both --target and --baseline"),
        ({"baseline": "a", "model": "softmax"}, "softmax"),
        ({"max_segments": 5}, "needs --segment"),
    ],
)
def test_refusals(tmp_path, options, message):
    with pytest.raises(UsageError, match=message):
        run(write_csv(tmp_path / "in.csv", make_events(10)), **options)


def test_a_name_that_no_event_has_is_logged(tmp_path, caplog):
    run(write_jsonl(tmp_path / "in", make_events(10)), segment=["cty", "city"], baseline="city")
    assert [record.args[1:] for record in caplog.records if "so far" in record.msg] == [
        ('"cty"', "--segment"),
        ('"city"', "--baseline"),
    ]
    percents = [event | {"old": 35} for event in make_events(10, "logistic")]
    run(write_jsonl(tmp_path / "percents", percents), model="logistic", baseline="old")
    assert 'No event so far has a probability in "old"' in caplog.text


@pytest.mark.parametrize("model", ["linear", "logistic"])
def test_workers_segments_are_those_of_their_written_predictions(tmp_path, model, monkeypatch):
    """Each worker meets the values, and the classes, in its own order."""
    monkeypatch.setattr("streamreg.cluster.pace.TURN_EVENTS", 0)
    shares = deal(with_extras(make_events(900, model)), 3)
    for share, reverse in zip(shares, (False, True, False), strict=True):
        share[:9] = sorted(share[:9], key=lambda event: event["y"], reverse=reverse)
    options = OPTIONS | {"model": model, "window": 900, "predictions": tmp_path / "out", "max_segments": 4}
    segments = run_on(Threads, write_shares(tmp_path / "in", shares), **options).segments
    lines = [line for line in read_lines(tmp_path / "out") if not line.get("no_estimate")]
    pairs = [(shares[int(line["file"][-8:-6])][line["line"] - 1], line) for line in lines]
    assert sum(own["scored"] for own in segments["city"].values()) == len(pairs)
    assert (len(segments["city"]), len(segments["zip"])) == (6, 3)
    for value, own in segments["zip"].items():
        for span in ("overall", "rolling"):
            expected = expected_scores([pair for pair in pairs if pair[0]["zip"] == value], span)
            assert {name: own[span][name] for name in expected} == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("late", [False, True])
def test_a_fits_segments_are_those_of_evaluating_it(tmp_path, late):
    events = [event | {"id": number} for number, event in enumerate(with_extras(make_events(500)))]
    records = [event | {"y": None} for event in events] + [{"id": own["id"], "y": own["y"]} for own in events[::-1]]
    path, columns = (
        write_jsonl(tmp_path / "in", records if late else events),
        {"segment": ["zip", "city"], "baseline": "old"},
    )
    options = OPTIONS | {"target": "y", "id": "id", "checkpoint": tmp_path / "state", "batch_size": 77}
    fitted = streamreg.fit(path, **options).summary
    for column, segments in streamreg.evaluate(tmp_path / "state", events, **columns)["segments"].items():
        for value, expected in segments.items():
            found = fitted["segments"][column][value]["overall"]
            names = ("mse", "calibration", "baseline_column_skill")
            assert [found[name] for name in names] == pytest.approx([expected[name] for name in names])
    assert streamreg.run(path, **options).summary["segments"] == {"city": {}, "zip": {}}


def test_a_value_has_one_name_however_it_is_first_written(tmp_path):
    (tmp_path / "in.csv").write_text("n,y\n7.0,1\n 7 ,2\n7,3\n07,4\nNA,5\n,6\n")
    segments = run(tmp_path / "in.csv", segment="n").segments["n"]
    assert {value: own["scored"] for value, own in segments.items()} == {"7": 2, "07": 1, "NA": 1, "(missing)": 1}
