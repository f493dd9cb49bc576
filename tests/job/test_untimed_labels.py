import pandas as pd
import pytest

import streamreg

EVENTS = pd.DataFrame({"id": range(200), "at": range(0, 12000, 60), "x": 1.5})
LABELS = pd.DataFrame({"id": EVENTS.id, "y": 1.0, "at": EVENTS["at"] + 60 + 1740 * (EVENTS.id % 2)}).sort_values("at")
"""Every second one is half an hour late."""


def joined(folder, labels, suffix="csv", **options):
    EVENTS.to_csv(folder / "events.csv", index=False)
    path = folder / f"labels.{suffix}"
    labels.to_csv(path, index=False) if suffix == "csv" else labels.to_json(path, orient="records", lines=True)
    options = {"target": "y", "id": "id", "time": "at", "hold_for": "10m", "batch_size": 50} | options
    return streamreg.run(folder / "events.csv", labels=path, **options).summary["join"]["joined"]


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
@pytest.mark.parametrize(
    "labels",
    [LABELS.rename(columns={"at": "seen"}), LABELS[["id", "y"]], LABELS.assign(at=LABELS["at"].where(LABELS.id < 150))],
)
def test_labels_without_the_time_are_named_once(tmp_path, caplog, labels, suffix):
    joined(tmp_path, labels, suffix)
    assert caplog.text.count('has no --time "at"') == 1 and "--labels-derive 'at=COLUMN'" in caplog.text


def test_the_advice_gives_the_result_of_labels_with_the_time(tmp_path, caplog):
    derived = joined(tmp_path, LABELS.rename(columns={"at": "seen"}), labels_derive=["at=seen"])
    assert 100 <= derived == joined(tmp_path, LABELS) < 105
    assert joined(tmp_path, LABELS[["id", "y"]], time=None) == 200
    assert "has no" not in caplog.text
