"""`--interval` in jobs and in Python."""

import copy
import math
import pickle
import threading
from pathlib import Path

import msgspec
import numpy as np
import pytest

import streamreg
from streamreg.engine.snapshot import Snapshot
from streamreg.job.fit import fit_job
from streamreg.job.fit_options import FIT_GROUPS
from streamreg.job.options import Options
from streamreg.server.predict import answer
from streamreg.storage.folder import read
from streamreg_base.errors import UsageError
from tests.cluster.threads import Threads, deal, run_on, write_shares
from tests.commands import read_lines
from tests.streams import make_events, run, without_places, write_jsonl

EVENTS = make_events(3000)


def coverage(lines, events):
    pairs = zip(lines, events, strict=True)
    return np.mean([line["lower"] <= event["y"] <= line["upper"] for line, event in pairs if line["lower"] is not None])


def written(tmp_path, events, name="all", **options):
    path = tmp_path / f"{name}-predictions.jsonl"
    run(write_jsonl(tmp_path / f"{name}.jsonl", events), predictions=str(path), **options)
    return without_places(read_lines(path))


def features(event):
    return {name: value for name, value in event.items() if name != "y" and value is not None}


@pytest.mark.parametrize(
    "more", [{}, {"label_delay": "24"}, {"by": "city", "max_keys": 3, "label_delay": "5"}], ids=str
)
def test_intervals_cover_and_no_bit_depends_on_batches_or_restarts(tmp_path, more):
    lines = written(tmp_path, EVENTS, interval=0.9, **more)
    assert coverage(lines, EVENTS) == pytest.approx(0.9, abs=0.015)
    assert all(line["lower"] <= line["prediction"] <= line["upper"] for line in lines[30:])
    assert [line["prediction"] for line in written(tmp_path, EVENTS, "plain", **more)] == [
        line["prediction"] for line in lines
    ]
    options = {"interval": 0.9, "checkpoint": str(tmp_path / "state"), "batch_size": 97, **more}
    for end in (1, 40, 1700, 3000):
        parts = written(tmp_path, EVENTS[:end], "parts", **options)
    assert parts == lines


def test_no_interval_knows_a_label_that_has_not_come(tmp_path):
    changed = [event | {"y": event["y"] + 50 * (number >= 500)} for number, event in enumerate(EVENTS[:600])]
    lines = [
        written(tmp_path, own, name, interval=0.9, label_delay="24")
        for name, own in (("a", EVENTS[:600]), ("b", changed))
    ]
    assert lines[0][:525] == lines[1][:525] and lines[0][525] != lines[1][525]


@pytest.mark.parametrize("more", [{}, {"by": "city"}], ids=str)
def test_single_python_calls_give_a_jobs_intervals_and_a_tables_state(tmp_path, more):
    events, model = EVENTS[:700], streamreg.LinearRegression(interval=0.8, **more)
    found = []
    for event in events:
        found.append(model.predict_interval_one(features(event)))
        model.learn_one(features(event), event["y"])
    assert found[2:] == [(line["lower"], line["upper"]) for line in written(tmp_path, events, interval=0.8, **more)[2:]]
    assert all(map(math.isnan, found[0]))
    table, whole = [features(event) for event in events], streamreg.LinearRegression(interval=0.8, **more)
    whole.learn_many(table, [event["y"] for event in events])
    np.testing.assert_equal(*(own._direct.model.intervals["main"].state()["arrays"]["reach"] for own in (model, whole)))
    whole.save(tmp_path / "model.streamreg")
    for twin in (streamreg.load(tmp_path / "model.streamreg"), copy.deepcopy(whole), pickle.loads(pickle.dumps(whole))):
        assert twin.predict_interval_many(table[:9]).tolist() == [
            list(whole.predict_interval_one(x)) for x in table[:9]
        ]


def test_a_saved_model_has_the_errors_of_its_lasting_theta(tmp_path):
    """The level wanders, which a model that goes on learning follows."""
    rng = np.random.default_rng(1)
    level = np.convolve(rng.normal(size=9000), 0.9 ** np.arange(100), "valid")
    events = [{"x": x, "y": x + own} for x, own in zip(rng.normal(size=8901).tolist(), level.tolist(), strict=True)]
    live = written(tmp_path, events[:6000], interval=0.9, checkpoint=str(tmp_path / "state"))[-500:]
    saved = streamreg.load(tmp_path / "state")
    lines = msgspec.json.decode(answer(saved._direct.model, msgspec.json.encode(events[6000:]), False))
    assert coverage(lines, events[6000:]) == pytest.approx(0.9, abs=0.04)
    assert (lines[0]["lower"], lines[0]["upper"]) == saved.predict_interval_one(features(events[6000]))
    widths = [np.mean([line["upper"] - line["lower"] for line in own]) for own in (live, lines)]
    assert widths[1] > 1.5 * widths[0]


def test_a_fit_covers_new_events_although_its_own_errors_are_smaller(tmp_path):
    """Those alone would cover 78%."""
    rng, rows = np.random.default_rng(2), 480
    x = rng.normal(size=(rows + 1500, 120))
    y, table = x[:, 0] + rng.normal(size=len(x)), [{f"x{j}": v for j, v in enumerate(row)} for row in x.tolist()]
    path = write_jsonl(tmp_path / "in.jsonl", [table[i] | {"y": y[i]} for i in range(rows)])
    options = {"target": "y", "interval": 0.9, "checkpoint": str(tmp_path / "state")}
    fit_job(str(path), Options(FIT_GROUPS, options), threading.Event())
    lower, upper = streamreg.load(tmp_path / "state").predict_interval_many(table[rows:]).T
    assert np.mean((lower <= y[rows:]) & (y[rows:] <= upper)) == pytest.approx(0.9, abs=0.05)


def test_a_fit_to_a_sorted_table_covers_all_of_it(tmp_path):
    rng = np.random.default_rng(0)
    events = [{"x": rng.normal(), "y": rng.normal() * (1 if n < 3000 else 4)} for n in range(6000)]
    options = Options(FIT_GROUPS, {"target": "y", "interval": 0.9})
    found = fit_job(str(write_jsonl(tmp_path / "in.jsonl", events)), options, threading.Event()).description()
    assert found["overall"]["coverage"] == pytest.approx(0.9, abs=0.02)


def test_a_key_that_was_never_seen_gets_a_range_like_that_of_the_keys(tmp_path):
    rng, model = np.random.default_rng(0), streamreg.LinearRegression(interval=0.9, by="shop")
    model.learn_many([{"shop": f"s{n % 5}"} for n in range(2000)], np.arange(2000) % 5 * 100 + rng.normal(size=2000))
    lower, upper = model.predict_interval_one({"shop": "new"})
    assert -1000 < lower < 20 and 380 < upper < 1000


def test_workers_merge_their_errors(tmp_path):
    events = make_events(12_000)
    np.random.default_rng(0).shuffle(events)
    folder = write_shares(tmp_path / "in", deal(events[:9000], 3))
    run_on(Threads, folder, interval=0.9, checkpoint=str(tmp_path / "state"))
    lower, upper = streamreg.load(tmp_path / "state").predict_interval_many(list(map(features, events[9000:]))).T
    labels = np.array([event["y"] for event in events[9000:]])
    assert np.mean((lower <= labels) & (labels <= upper)) == pytest.approx(0.9, abs=0.04)


def test_the_option_may_be_added_changed_and_dropped_on_resuming(tmp_path):
    options = {"checkpoint": str(tmp_path / "state"), "label_delay": "10"}
    for end, interval in ((200, {}), (1500, {"interval": 0.9}), (2900, {"interval": 0.5}), (3000, {})):
        lines = written(tmp_path, EVENTS[:end], **options, **interval)
    assert coverage(lines[200:1500], EVENTS[200:1500]) == pytest.approx(0.9, abs=0.03)
    assert coverage(lines[1500:2900], EVENTS[1500:2900]) == pytest.approx(0.5, abs=0.03)
    assert "lower" not in lines[199] and "lower" not in lines[2900]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"interval": 90}, "between 0 and 1, such as 0.9"),
        ({"interval": 0.9, "model": "logistic"}, "needs a regression model"),
        ({"interval": 0.9, "challenger": ["c:interval=0.5"]}, "has the job's --interval"),
    ],
)
def test_refusals(tmp_path, options, message):
    with pytest.raises(UsageError, match=message):
        written(tmp_path, EVENTS[:5], **options)


def test_a_model_of_format_1_has_no_errors_until_it_learns_with_the_option():
    tree = read(Path(__file__).parents[1] / "checkpoints" / "v1" / "linear")
    assert (tree["model"]["intervals"], tree["trainer"]["anomalies"], tree["trainer"]["counts"]["anomalies"]) == (
        {},
        None,
        0,
    )
    assert Snapshot.from_checkpoint(tree).standard_errors is None
    tree["model"]["learners"]["main"]["settings"]["interval"] = 0.9
    assert not Snapshot.from_checkpoint(tree).model.intervals["main"].state()["arrays"]["labels"]
