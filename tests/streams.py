"""Small generated streams, and jobs run on them in this process."""

import csv
import json
import threading

import numpy as np

from streamreg.job.options import RUN_GROUPS, Options
from streamreg.job.run import run_job

CITIES = ["Paris", "Lyon", "São Paulo", "東京", 'the "old" town, east']


def make_events(count, model="linear", seed=0):
    """Numbers on different scales, a category, missing values, and a column that comes late."""
    rng = np.random.default_rng(seed)
    events = []
    for number in range(count):
        a, b, late = rng.normal(size=3).round(5).tolist()
        city = int(rng.integers(len(CITIES)))
        margin = 3 * a - 2 * b + 0.5 * city - 1 + late * (number > count // 2)
        noisy = float(margin + 0.3 * rng.normal() if model == "linear" else margin + rng.logistic())
        label = {"linear": round(noisy, 5), "logistic": "yes" if noisy > 0 else "no"}.get(model)
        events.append({
            "a": a,
            "b": round(1000 * b + 5000, 2) if rng.random() > 0.02 else None,
            "city": CITIES[city] if rng.random() > 0.02 else None,
            "late": late if number > count // 2 else None,
            "y": f"class{int(np.digitize(noisy, [-3, 0, 3, 9]))}" if label is None else label,
        })  # fmt: skip
    return events


def write_csv(path, events, mode="w"):
    with path.open(mode, newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(events[0]))
        if mode == "w":
            writer.writeheader()
        writer.writerows(events)
    return path


def write_jsonl(path, events, mode="w"):
    with path.open(mode) as file:
        file.writelines(json.dumps({k: v for k, v in event.items() if v is not None}) + "\n" for event in events)
    return path


def run(source, **options):
    """The final snapshot."""
    location = source if hasattr(source, "chunks") else str(source)
    return run_job(location, Options(RUN_GROUPS, {"target": "y"} | options), threading.Event())


def learned(snapshot):
    """All that must not depend on batches, formats or restarts."""
    return {
        key: value
        for key, value in snapshot.description().items()
        if key not in ("positions", "lines", "skipped", "encoding")
    }


def without_places(lines):
    return [{key: value for key, value in line.items() if key not in ("file", "line", "row")} for line in lines]


def accounted(counts):
    """The sum that the docs give for `lines`."""
    join = counts.get("join", {"labels": 0, "learned_late": 0})
    records = sum(counts[name] for name in ("events", "unlabelled", "rejected", "filtered", "repeats"))
    return records + join["labels"] - join["learned_late"] + sum(counts["skipped"].values())
