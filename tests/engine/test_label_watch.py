import numpy as np
import pytest

from streamreg.engine.join.watch import TIMES_MEAN, Runs
from tests.streams import run, write_jsonl


def alarms(tmp_path, caplog, label_of, **options):
    """`label_of(n, clicked)` is the label that the producer sends for view n, if any."""
    records, clicks = [], np.random.default_rng(0).random(6000) < 0.05
    for n, clicked in enumerate(clicks.tolist()):
        records.append({"id": n, "a": n % 7})
        records += [] if (label := label_of(n, clicked)) is None else [{"id": n, "y": label}]
    options = {"model": "logistic", "id": "id", "hold_events": 500, "expired_label": 0} | options
    for part in (records[:-100], records[-100:]):
        snapshot = run(write_jsonl(tmp_path / "in", part, "a"), checkpoint=tmp_path / "state", **options)
    raised = {dict(m.labels)["cause"] for m in snapshot.measures if m.name == "label_alarm" and m.value}
    assert raised == {cause for cause in ("stopped", "alike") if any(cause in text for text in caplog.messages)}
    return raised


@pytest.mark.parametrize(
    ("label_of", "expected"),
    [
        (lambda n, clicked: 1 if clicked else None, set()),
        (lambda n, clicked: int(clicked), set()),
        (lambda n, clicked: 1 if clicked and n < 5300 else None, {"stopped"}),
        (lambda n, clicked: 1 if clicked and n < 3000 else None, {"stopped", "alike"}),
        (lambda n, clicked: int(clicked and n < 4000), {"stopped", "alike"}),
        (lambda n, clicked: 1 if clicked or n > 4000 else None, {"alike"}),
    ],
    ids=["clicks", "both", "stopped within the hold", "stopped for long", "all 0", "all clicked"],
)
def test_the_log_and_a_metric_tell_of_broken_labels(tmp_path, caplog, label_of, expected):
    assert alarms(tmp_path, caplog, label_of) == expected


@pytest.mark.parametrize("rate", [0.1, 0.01, 0.0005])
def test_rare_labels_raise_no_alarm(rate):
    clicks = np.random.default_rng(1).random(3_000_000) < rate * (1.5 + np.sin(np.arange(3_000_000) / 50_000))
    assert not Runs(TIMES_MEAN).extend(~clicks, clicks)
    assert not Runs(2 * TIMES_MEAN).extend_alike(clicks.astype(float))


def test_labels_in_batches_become_usual_and_one_outage_does_not():
    batch, runs = np.arange(10_100) >= 10_000, Runs(TIMES_MEAN)
    assert [runs.extend(~batch, batch) for _ in range(5)] == [False] * 5
    steady, runs = np.arange(1000) % 2 == 0, Runs(TIMES_MEAN)
    runs.extend(~steady, steady)
    assert [runs.extend(~batch, batch) for _ in range(4)] == [True, True, False, False]
