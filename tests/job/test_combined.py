"""Options that were built apart, used together."""

import itertools

import numpy as np
import pytest

import streamreg
from streamreg.cli.report import report
from tests.commands import read_lines
from tests.streams import make_events, run, without_places, write_csv


def churning_events(count):
    """Users come and go, so terms are evicted; there are more keys than room; and a few labels are far off."""
    rng, events = np.random.default_rng(0), make_events(count)
    for number, event in enumerate(events):
        event |= {"user": f"u{number // 3 + rng.integers(30)}", "shop": f"s{rng.integers(24)}"}
        event["y"] += 100 * (number % 211 == 210)
    return events


def test_batches_and_restarts_change_nothing_with_every_option_on(tmp_path):
    events, results = churning_events(1000), []
    options = {
        "by": "shop", "max_keys": 16, "max_categories": 64, "label_delay": "24",
        "interval": 0.9, "segment": "city,user", "max_segments": 20, "baseline": "a",
        "challenger": ["boosted:trees=true"], "auto_promote": True,
    }  # fmt: skip
    for batch_size, cuts in ((1000, [0, 1000]), (97, [0, 140, 777, 1000])):
        (folder := tmp_path / str(batch_size)).mkdir()
        outputs = {name: folder / name for name in ("predictions", "anomalies")}
        for first, last in itertools.pairwise(cuts):
            part = write_csv(folder / f"{first}.csv", events[first:last])
            snapshot = run(part, checkpoint=folder / "state", batch_size=batch_size, **outputs, **options)
        lines = [without_places(read_lines(path)) for path in outputs.values()]
        results.append((lines, snapshot.scores, snapshot.segments))
        assert all(lines) and snapshot.counts["terms"]["evictions"] and snapshot.counts["keys"]["evictions"]
        assert snapshot.model.trees["boosted"].refits
    assert results[0] == results[1]


def test_an_event_that_was_predicted_without_an_interval_is_no_miss_of_one(tmp_path):
    events, first = make_events(700), 0
    for last, interval in ((300, 0.9), (600, None), (700, 0.9)):
        part, out = write_csv(tmp_path / f"{first}.csv", events[first:last]), tmp_path / f"{first}.jsonl"
        snapshot = run(part, checkpoint=tmp_path / "state", label_delay="24", interval=interval, predictions=out)
        first = last
    answers = zip(read_lines(out), events[600:], strict=True)
    held = [line["lower"] <= event["y"] <= line["upper"] for line, event in answers if line["lower"] is not None]
    assert snapshot.summary()["overall"]["coverage"] == pytest.approx(np.mean(held))


@pytest.mark.parametrize("new", [{"city": "Elsewhere"}, {"c": 1.5}])
def test_a_fits_standard_errors_end_when_a_held_event_adds_a_feature(new, tmp_path):
    events, state = make_events(200), tmp_path / "state"
    streamreg.fit(write_csv(tmp_path / "old.csv", events), target="y", checkpoint=state)
    unlabelled = events[-1] | {"y": None}
    same = run(write_csv(tmp_path / "same.csv", [unlabelled]), checkpoint=state, label_delay="5")
    assert same.description()["standard_errors"]["a"] > 0
    wider = run(write_csv(tmp_path / "new.csv", [unlabelled | new]), checkpoint=state, label_delay="5")
    assert wider.description()["standard_errors"] is None
    assert "standard error" not in report(wider, 20)
