"""Lags and rolling means against what pandas builds from what was known."""

import numpy as np
import pandas as pd
import pytest

import streamreg
from streamreg.features.history.history import History
from streamreg.storage.folder import read
from streamreg_base.errors import UsageError
from streamreg_base.options import flag
from tests.commands import as_json, daemon, read_lines
from tests.features.encoding import features, learn, make, predicted, same_state
from tests.streams import learned, run, write_csv, write_jsonl

DAY = 86_400
OPTIONS = {"by": "shop", "time": "t", "lag": "y:1,y:3,y:1d,y:7d,x:2,x:2d", "rolling": "y:5,y:6d,x:3,x:9d"}


def panel(days=45, shops=4, seed=0):
    """A fifth of the rows are gaps, and some values are missing."""
    rng = np.random.default_rng(seed)
    rows = [(f"s{shop}", day * DAY) for day in range(days) for shop in rng.permutation(shops) if rng.random() > 0.2]
    frame = pd.DataFrame(rows, columns=["shop", "t"])
    frame[["x", "z", "y"]] = rng.normal(size=(len(frame), 3)).round(3)
    frame.loc[rng.random(len(frame)) < 0.1, "x"] = np.nan
    return frame


def records(frame):
    return [{name: value for name, value in row.items() if value == value} for row in frame.to_dict("records")]


def built(frame, known_at=None):
    """Row by row, from the key's earlier rows. A target counts from the row `known_at` on."""
    spans, rows = make(**OPTIONS).settings.spans, []
    frame = frame.assign(known_at=0 if known_at is None else known_at)
    for _, own in frame.groupby("shop"):
        for place, number in enumerate(own.index):
            times = own.t.to_numpy()[:place]
            past = {"x": own.x.iloc[:place], "y": own.y.where(own.known_at <= number).iloc[:place]}
            rows.append({"number": number})
            for span in spans:
                ages = 1000 * (own.t[number] - times) if span.is_time else np.arange(place, 0, -1)
                chosen = ages == span.length if span.option == "lag" else (ages > 0) & (ages <= span.length)
                rows[-1][span.name] = past[span.column][chosen].mean()
    return pd.DataFrame(rows).set_index("number").sort_index()


@pytest.fixture
def given(monkeypatch):
    """Collects the features that the history gives to each event of a job."""
    found, add = [], History._add_features

    def spy(self, events, steps, swapped):
        add(self, events, steps, swapped)
        found.append(pd.DataFrame(events.numbers[steps.rows[steps.adds], : len(self.names)], columns=self.names))

    def take():
        frame = pd.concat(found, ignore_index=True)
        found.clear()
        return frame

    monkeypatch.setattr(History, "_add_features", spy)
    return take


def assert_equal(found, expected):
    np.testing.assert_allclose(found[expected.columns], expected, rtol=1e-12, atol=1e-12)


def in_pieces(folder, lines, write, cuts, **options):
    """A job that is stopped at each cut, and goes on from its checkpoint with another batch size."""
    for size, first, last in zip((7, 64, 3, 1000), (0, *cuts), (*cuts, len(lines)), strict=False):
        write(folder / "pieces", lines[first:last], "a" if first else "w")
        snapshot = run(folder / "pieces", checkpoint=folder / "state", batch_size=size, **options)
    return snapshot


def test_they_equal_those_of_pandas_across_restarts_and_batch_sizes(tmp_path, given):
    frame = panel()
    dated = frame.assign(t=pd.to_datetime(frame.t, unit="s"))
    shops, expected = dated.groupby("shop"), {}
    for span in make(**OPTIONS).settings.spans:
        length, column = pd.Timedelta(milliseconds=span.length) if span.is_time else int(span.length), span.column
        if span.option == "rolling":
            means = shops.rolling(length, min_periods=1, closed="left", on="t")[column].mean()
            expected[span.name] = means.loc[pd.MultiIndex.from_frame(dated[["shop", "t"]])].to_numpy()
        elif span.is_time:
            expected[span.name] = dated[["shop", "t"]].merge(dated.assign(t=dated.t + length), how="left")[column]
        else:
            expected[span.name] = shops[column].shift(length)
    whole = run(write_jsonl(tmp_path / "in", records(frame)), **OPTIONS)
    assert_equal(once := given(), pd.DataFrame(expected))
    assert learned(in_pieces(tmp_path, records(frame), write_jsonl, (30, 100, 110), **OPTIONS)) == learned(whole)
    assert given().equals(once)


def test_a_killed_job_goes_on_as_if_it_had_not_been(tmp_path):
    lines, state = records(panel()), tmp_path / "state"
    options = OPTIONS | {"target": "y", "label_delay": "2", "predictions": tmp_path / "out", "checkpoint": state}
    flags = [word for name, value in options.items() for word in (flag(name), value)]
    run(path := write_jsonl(tmp_path / "in", lines[:50]), **options)
    write_jsonl(path, lines[50:90], "a")
    with daemon(tmp_path, "run", path, *flags, "--follow", "--checkpoint-every", "1h", "--batch-size", 25) as job:
        job.wait_until_learned(88)
    assert read(state)["model"]["events"] < 88
    resumed = run(write_jsonl(path, lines[90:], "a"), **options)
    whole = run(path, **options | {"predictions": tmp_path / "whole", "checkpoint": None})
    assert learned(resumed) == learned(whole)
    assert read_lines(tmp_path / "out") == read_lines(tmp_path / "whole")


def test_fit_solves_for_the_same_lags(tmp_path):
    more = "--poly", "z"  # Every event is then encoded a second time.
    frame = panel(200, 1)[["z", "y"]]
    frame["y"] = frame.y.cumsum()
    lags = frame.assign(**{"lag_1(y)": frame.y.shift(1), "mean_4(y)": frame.y.shift(1).rolling(4, 1).mean()})
    frame.to_csv(tmp_path / "in.csv", index=False)
    lags.to_csv(tmp_path / "lags.csv", index=False)
    found = as_json("fit", tmp_path / "in.csv", "--target", "y", "--lag", "y:1", "--rolling", "y:4", *more)
    assert found["weights"] == pytest.approx(as_json("fit", tmp_path / "lags.csv", "--target", "y", *more)["weights"])


@pytest.mark.parametrize("expires", [False, True])
def test_a_late_label_counts_from_when_it_is_learned(tmp_path, given, expires):
    frame, rng = panel(30), np.random.default_rng(1)
    numbers = np.arange(len(frame))
    turns = np.where(rng.random(len(frame)) < 0.2, np.inf, numbers + rng.integers(1, 9, len(frame)))
    events = [
        own | {"id": n} | ({"new": 1} if n > 40 else {}) for n, own in enumerate(records(frame.drop(columns="y")))
    ]
    stream = list(enumerate(events)) + [(7.1, events[7])] * bool(turns[7] > 8)
    stream += [(turn - 0.5, {"id": n, "y": frame.y[n]}) for n, turn in enumerate(turns) if turn < np.inf]
    lines, options = [line for _, line in sorted(stream, key=lambda pair: pair[0])], OPTIONS | {"id": "id"}
    if expires:  # Each is learned once 12 more events have come.
        options |= {"expired_label": 0, "hold_events": 12}
        frame, turns = frame.assign(y=frame.y.where(turns < np.inf, 0)), numbers + 13
    whole = run(write_jsonl(tmp_path / "in", lines), **options)
    assert_equal(once := given(), built(frame, turns))
    assert learned(in_pieces(tmp_path, lines, write_jsonl, (31, 90, 101), **options)) == learned(whole)
    assert given().equals(once)


def test_a_second_source_of_labels_and_a_backtest_agree(tmp_path, given, caplog):
    frame = panel(30)
    expected = built(frame, np.searchsorted(frame.t, frame.t + 2 * DAY))
    in_pieces(tmp_path, records(frame), write_jsonl, (41,), label_delay="2d", **OPTIONS)
    assert_equal(given(), expected)
    assert {line.split('"')[1] for line in caplog.messages if "never been known" in line} >= {"y:1d"}
    labels = frame.assign(id=frame.index, t=frame.t + 2 * DAY - 1)[["id", "t", "y"]]
    events = write_jsonl(tmp_path / "events", records(frame.assign(id=frame.index).drop(columns="y")))
    caplog.clear()
    run(events, id="id", labels=str(write_csv(tmp_path / "labels.csv", records(labels))), batch_size=13, **OPTIONS)
    assert_equal(given(), expected)
    assert [line.split('"')[1] for line in caplog.messages if "never been known" in line] == ["y:1d"]


def test_an_event_out_of_order_sees_only_earlier_times(tmp_path, given):
    frame = panel(30)
    frame = frame.iloc[np.argsort(frame.t + np.random.default_rng(0).uniform(0, 8 * DAY, len(frame)))]
    frame = frame.reset_index(drop=True)
    frame.loc[20, "t"] = 9000 * DAY
    run(write_jsonl(tmp_path / "in", records(frame)), **OPTIONS)
    assert_equal(given(), built(frame))


@pytest.mark.parametrize("late", [{}, {"label_delay": "5"}, {"label_delay": "1d"}])
def test_noise_cannot_be_predicted_through_them(tmp_path, late):
    frame = panel(400)
    frame["t"] = frame.t // (2 * DAY) * DAY  # A key has two events at one time.
    assert run(write_jsonl(tmp_path / "in", records(frame)), **OPTIONS, **late).summary()["overall"]["r2"] < 0.01


def test_a_series_is_predicted_through_them_alike_in_a_job_and_in_python(tmp_path):
    frame = panel(60)[["shop", "t", "x", "y"]]
    frame["y"] = frame.groupby("shop").y.cumsum()
    state, lines = tmp_path / "state", records(frame)
    job = run(write_jsonl(tmp_path / "in", lines), checkpoint=state, predictions=tmp_path / "out", **OPTIONS)
    assert job.summary()["overall"]["r2"] > 0.7
    singly, at_once, found = streamreg.LinearRegression(**OPTIONS), streamreg.LinearRegression(**OPTIONS), []
    for line in lines:
        event = {name: value for name, value in line.items() if name != "y"}
        found.append(singly.predict_one(event))
        singly.learn_one(event, line["y"])
    assert found[1:] == [line["prediction"] for line in read_lines(tmp_path / "out")][1:]
    at_once.learn_many(frame.drop(columns="y"), frame.y)
    history = read(state)["model"]["encoder"]["history"]
    for model in (singly, at_once):
        model.save(tmp_path / "saved")
        assert same_state(read(tmp_path / "saved")["model"]["encoder"]["history"], history)
    with pytest.raises(UsageError, match="could mean the target or the column"):
        singly.predict_one(lines[0])


def test_predicting_needs_only_the_event_and_changes_nothing():
    encoder = make(by="k", time="t", lag="y:1,p:1d", ignore="p", cross="lag_1(y):c")
    learn(encoder, [{"k": "a", "t": 0, "p": 5, "y": 2, "c": "u"}, {"k": "b", "t": 0, "p": "n/k", "y": 3}])
    learn(encoder, [{"k": "d", "c": "u"}] * 2)
    events = [{"k": "a", "t": "1970-01-02", "c": "u"}, {"k": "b", "t": DAY}, {"k": "a"}, {"k": "c", "t": DAY}, {}]
    first, *others = predicted(encoder, events)
    assert (first["lag_1(y)"], first["lag_1d(p)"], len(first)) == (2, 5, 4)
    assert others == [{"lag_1(y)": 3}, {"lag_1(y)": 2}, {}, {}]


def test_they_come_after_shaping_and_repeats(tmp_path, given):
    events = [{"data": {"n": n, "x": n, "raw": 10 * n}} for n in (1, 2, 2, 3, 4, 5)]
    shaping = {"unwrap": "data", "where": "n != 3", "derive": ["square=x*x", "y=raw+1"], "unique": "n"}
    job = run(write_jsonl(tmp_path / "in", events), lag="square:1,raw:1,y:1", bins="lag_1(y)", **shaping)
    assert given()[1:].to_dict("list") == {
        "lag_1(raw)": [10, 20, 40],
        "lag_1(square)": [1, 4, 16],
        "lag_1(y)": [11, 21, 41],
    }
    assert "raw" not in job.description()["weights"]


@pytest.mark.parametrize(
    ("labels", "classes", "one"),
    [(("yes", "no"), (), "yes"), (("no", "yes"), (), "yes"), (("spam", "ham"), (), "ham"), ((2, 1), ("1", "2"), 2)],
)
def test_a_binary_target_is_1_for_the_class_that_first_seems_positive(labels, classes, one):
    encoder = make("binary", lag="y:1", rolling="y:2", classes=classes)
    found = learn(encoder, [{"y": labels[n]} for n in (0, 1, 1, 0)])[0][2:] + predicted(encoder, [{}])
    second = float(labels[1] == one)
    expected = [(second, 0.5), (second, second), (1 - second, 0.5)]
    assert [(own["lag_1(y)"], own["mean_2(y)"]) for own in found] == expected


def test_a_huge_value_leaves_no_trace_and_a_rejected_event_none():
    found, faults = learn(make(rolling="y:2"), [{"y": y} for y in (1e30, 1, "word", 2, 3)])
    assert (found[-1], len(faults)) == ({"mean_2(y)": 1.5}, 1)


def test_the_keys_idle_longest_make_room(caplog):
    events = [{"k": "busy" if n % 2 else n, "y": n} for n in range(3000)]
    whole, apart = (make(by="k", lag="y:1", max_history=1000) for _ in range(2))
    assert [own.get("lag_1(y)") for own in learn(whole, events)[0][3::2]] == list(range(1, 2998, 2))
    for first in range(0, 3000, 170):
        learn(apart, events[first : first + 170])
    assert same_state(whole.history.state(), apart.history.state())
    assert 75 <= len(whole.history.state()["events"]["rows"]) <= 100
    assert "Raise --max-history" in caplog.text


def test_a_span_that_is_not_kept_whole_is_missing(caplog):
    found = features([{"t": n, "y": n} for n in range(200)], time="t", rolling="y:10s,y:80s", max_history=100)
    assert found[-1] == {"mean_10s(y)": 193.5}
    assert "more events in a span than half of --max-history" in caplog.text


def test_a_key_whose_time_goes_back_for_good_starts_anew(caplog):
    times = [*range(1000, 1010), *range(30)]
    found = features([{"t": t, "y": t} for t in times], time="t", lag="y:1s")
    assert [own.get("lag_1s(y)") for own in found[10:]] == [None] * 16 + list(range(15, 29))
    assert "too far out of time order" in caplog.text


def test_another_job_takes_the_history_only_with_the_positions(tmp_path, given):
    frame = panel(12)
    path = write_jsonl(tmp_path / "in", records(frame)[:20])
    run(path, checkpoint=tmp_path / "old", label_delay="3", **OPTIONS)
    write_jsonl(path, records(frame)[20:], "a")
    expected = built(frame, np.arange(len(frame)) + 4)
    given()
    run(path, init_from=tmp_path / "old", label_delay="3", **OPTIONS)
    assert_equal(given(), expected)
    run(path, init_from=tmp_path / "old", keep_positions=True, **OPTIONS)
    assert_equal(given(), built(frame)[20:])
    weights = run(path, init_from=tmp_path / "old", lag="x:2").description()["weights"]
    assert [name for name in weights if "(" in name] == ["lag_2(x)"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lag": "y"}, "as NAME:N or NAME:TIME"),
        ({"lag": "y:0"}, "at least one event"),
        ({"rolling": "y:-1"}, "not a time such as"),
        ({"lag": "y:1d"}, "needs --time"),
        ({"lag": "y:9000000"}, "needs a --max-history of at least 18000000"),
        ({"lag": "y:1", "model": "softmax"}, "needs a number"),
        ({"rolling": "xx:1"}, 'no column "xx" for --rolling'),
        ({"derive": ["u=ln(y)"], "lag": "u:1", "label_delay": "3"}, "tied to the target"),
        ({"target": "u", "derive": ["u=ln(y)"], "lag": "y:1", "label_delay": "3"}, "tied to the target"),
        ({"max_history": 500}, "needs --lag or --rolling"),
    ],
)
def test_refusals(tmp_path, options, message):
    with pytest.raises(UsageError, match=message):
        run(write_csv(tmp_path / "in.csv", [{"x": 1, "y": 2}]), **options)
