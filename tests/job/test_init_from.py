import numpy as np
import pytest

from streamreg_base.errors import UsageError
from tests.commands import read_lines
from tests.streams import accounted, learned, make_events, run, write_csv, write_jsonl


@pytest.mark.parametrize(("before", "after", "message"), [(8, 100, "--max-categories 8,"), (100, 10, "has 20 categ")])
def test_a_limit_that_would_lose_weights_is_refused(tmp_path, before, after, message):
    path = write_csv(tmp_path / "in", [{"shop": f"s{n % 20}", "y": n % 20} for n in range(100)])
    run(path, max_categories=before, checkpoint=tmp_path / "old")
    with pytest.raises(UsageError, match=message):
        run(path, max_categories=after, init_from=tmp_path / "old")


def test_another_limit_keeps_every_named_weight(tmp_path):
    path = write_csv(tmp_path / "in", [{"shop": f"s{n % 20}", "y": n % 20} for n in range(100)])
    old = learned(run(path, max_categories=100, checkpoint=tmp_path / "old"))
    new = learned(run(path, max_categories=1000, init_from=tmp_path / "old", keep_positions=True))
    assert new["weights"] == pytest.approx(old["weights"])


@pytest.mark.parametrize("write", [write_csv, write_jsonl])
def test_a_model_with_no_name_in_common_is_refused(tmp_path, write):
    events = [{"a": n, "city": f"c{n % 3}", "y": n} for n in range(30)]
    run(write(tmp_path / "in", events), checkpoint=tmp_path / "old")
    with pytest.raises(UsageError, match="leave out every feature"):
        run(tmp_path / "in", ignore="a,city", init_from=tmp_path / "old")
    with pytest.raises(UsageError, match="any feature of the --init-from model"):
        run(write(tmp_path / "other", [{"b": 1, "town": "c1", "y": 2}]), init_from=tmp_path / "old")
    assert run(write(tmp_path / "some", [{"city": "c1", "y": 2}]), init_from=tmp_path / "old").counts["events"] == 1


@pytest.mark.parametrize("model", ["linear", "logistic"])
def test_held_events_go_on_waiting_with_the_features_that_are_left(tmp_path, caplog, model):
    events = [e | {"id": n, "colour": f"c{n % 4}"} for n, e in enumerate(make_events(200, model))]
    labels = [{"id": event["id"], "y": event.pop("y")} for event in events[100:]]
    path, options = write_jsonl(tmp_path / "in", [*events, labels[0] | {"id": "early"}]), {"id": "id", "model": model}
    run(path, checkpoint=tmp_path / "old", **options)
    options |= {"init_from": tmp_path / "old", "ignore": "a,city"}
    with pytest.raises(UsageError, match=r"holds 100 events and 1 labels.*--by"):
        run(path, keep_positions=True, by="colour", **options)

    late = run(write_jsonl(path, labels, "a"), keep_positions=True, **options)
    assert (late.counts["events"], late.counts["join"]["held_labels"]) == (100, 1)
    assert accounted(late.counts) == late.counts["lines"] == 201
    whole = [event | label for event, label in zip(events[100:], labels, strict=True)]
    expected = run(write_jsonl(tmp_path / "whole", whole), **options)
    assert learned(late)["weights"] == pytest.approx(learned(expected)["weights"])
    assert "They are left behind" in caplog.text


def test_held_events_keep_their_segments_baseline_and_interval(tmp_path):
    events = [event | {"id": n, "zip": n % 2} for n, event in enumerate(make_events(400))]
    labels = [{"id": event["id"], "y": event.pop("y")} for event in events[300:]]
    options = {"id": "id", "segment": "zip", "baseline": "a", "interval": 0.9, "window": 100}
    run(path := write_jsonl(tmp_path / "in", events), checkpoint=tmp_path / "old", **options)
    new = run(write_jsonl(path, labels, "a"), init_from=tmp_path / "old", keep_positions=True, **options).summary()
    resumed = run(path, checkpoint=tmp_path / "old", **options).summary()
    assert {value: own["scored"] for value, own in new["segments"]["zip"].items()} == {"0": 50, "1": 50}
    assert new["segments"]["zip"]["1"]["rolling"] == resumed["segments"]["zip"]["1"]["rolling"]
    assert new["overall"]["baseline_column_share"] == 1


@pytest.mark.parametrize(("drift", "more"), [(0, {}), (0, {"by": "shop"}), (0.3, {})])
def test_intervals_go_on_unless_a_feature_is_left_out_or_changed(tmp_path, drift, more):
    """Labels are late, so the first 600 answers rest on the errors that were carried."""
    random = np.random.default_rng(0)
    x, noise, steps = random.normal(size=(3, 9000))
    y = 3 * x + noise + 10 * drift * np.sin(np.arange(9000) / 100)
    events = [{"x": x[n], "z": steps[n], "shop": f"s{n % 3}", "y": y[n]} for n in range(9000)]
    options = {"interval": 0.9, **more}
    run(write_jsonl(tmp_path / "a", events[:6000]), checkpoint=tmp_path / "old", **options)
    options |= {"init_from": tmp_path / "old"}
    first = run(write_jsonl(tmp_path / "b", events[6000:6600]), label_delay=600, predictions=tmp_path / "p", **options)
    assert read_lines(tmp_path / "p")[0]["lower"] is not None
    assert 0.85 < first.summary()["overall"]["coverage"] < 0.97
    assert 0.88 < run(write_jsonl(tmp_path / "c", events[6000:]), **options).summary()["overall"]["coverage"] < 0.93
    for name, value in (("ignore", "x"), ("derive", ["y=100*y"])):
        run(tmp_path / "b", predictions=tmp_path / name, **options, **{name: value})
        assert read_lines(tmp_path / name)[0]["lower"] is None


def test_a_sparse_feature_that_becomes_a_column_has_one_weight(tmp_path):
    path = write_jsonl(tmp_path / "in", [{"a": n % 7, "b": n % 5, "y": 2 * (n % 7) + n % 5} for n in range(2000)])
    run(path, sparse="a", checkpoint=tmp_path / "old")
    assert learned(run(path, init_from=tmp_path / "old"))["weights"] == pytest.approx({"a": 2, "b": 1}, abs=0.05)
