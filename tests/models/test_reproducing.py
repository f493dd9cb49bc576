"""A program that knows only `inspect --json` and the docs predicts as the product does."""

import json
import threading
from pathlib import Path

import numpy as np
import pytest

from streamreg.engine.snapshot import Snapshot
from streamreg.job.options import PREDICT_GROUPS, Options
from streamreg.job.predict import predict_job
from streamreg.storage.folder import read
from tests.commands import read_lines
from tests.models import scorer
from tests.streams import run, write_jsonl


def events(count, seed, model):
    """Ids turn over every 500 events, and a seed above 0 brings new ones and wild numbers."""
    rng = np.random.default_rng(seed)
    for number in range(count):
        a, b, city, shop = (
            *rng.normal(size=2).round(3).tolist(),
            int(rng.integers(3 + seed)),
            int(rng.integers(3 + seed)),
        )
        signal = a * b + 3 * a * (city == 1) + 2 * abs(b) + shop * a / 3 + rng.normal() / 5
        labels = {"linear": signal, "logistic": "yes" if signal > 1 else "no", "softmax": f"c{number % 40}"}
        yield {
            "a": a * 1000 if seed and number % 9 == 0 else a,
            "b": [b, None, "NA", -200][int(rng.choice(4, p=[0.85, 0.05, 0.05, 0.05]))],
            "city": ["Oslo", "東京", "long " * 50 + "name", "Lima"][city],
            "user": {"id": f"u{rng.integers(150) + 100 * (number // 500 + 2 * seed)}", "zip": float(rng.integers(4))},
            "tags": [f"t{tag}" for tag in rng.integers(0, 5, rng.integers(3))],
            "note": " ".join(rng.choice(["Free", "ENTRY!", "größe", "now,"], 3)).replace("ß", "ss"),
            "counts": {f"w{word}": float(rng.integers(3)) for word in rng.integers(0, 60 + 9 * seed, 2)},
            "at": f"2024-0{rng.integers(1, 4)}-1{rng.integers(9)}" + f"T0{rng.integers(4)}:05+09:00" * (number % 5 > 0),
            "shop": f"s{shop}",
            "base": round(float(rng.normal()) / 4, 3),
            "y": labels.get(model, float(np.exp(signal / 6))),
        }


USUAL = {"missing": ["-200"], "text": ["note"], "categorical": ["user.zip"]}
CROSSES = {"cross": ["city:user*", "tags:tags", "a:at.hour", "b:city", "counts:shop", "a:base"], "bins": ["b"]}
CASES = {
    "linear": {"offset": "base", "poly": ["a"], "degree": 3, "max_categories": 200},
    "logistic": {**CROSSES, "max_categories": 280},
    "logistic by time": {"offset": "base", "time": "at", "categorical": ["user.zip", "at.*"], "sparse": ["a"]},
    "linear expanded": {"expand": True, "ignore": ["user.id", "counts"]},
    "linear keyed": {"by": "shop", "cross": ["a:city"], "max_categories": 200},
    "poisson": {"offset": "base"},
    "log-linear": {"max_categories": 100},
    "softmax": {"term_memory": 1, "max_categories": 250},
}


@pytest.mark.parametrize("case", CASES)
def test_the_scorer_predicts_as_the_product_does(tmp_path, case):
    model, state = case.split()[0], tmp_path / "state"
    run(write_jsonl(tmp_path / "taught", events(1500, 0, model)), model=model, checkpoint=state, **USUAL | CASES[case])
    new = list(events(100, 1, model))
    options = Options(PREDICT_GROUPS, {"predictions": tmp_path / "out"})
    predict_job(str(state), str(write_jsonl(tmp_path / "new", new)), options, threading.Event())
    snapshot, keys = Snapshot.from_checkpoint(read(state)), ["s0", "s1", "s2"] * ("by" in CASES[case])
    described = {key: json.loads(json.dumps(snapshot.description(key))) for key in (None, *keys)}
    lines, whole = read_lines(tmp_path / "out"), described[None]
    for event, line in zip(new, lines, strict=True):
        expected = line["prediction"] if "bounds" in whole else line["probabilities"]
        expected = expected[whole["positive"]] if "positive" in whole else expected
        assert scorer.predict(described.get(event["shop"], whole), event) == pytest.approx(expected, rel=1e-9, abs=1e-9)

    # Each case has what it is there for.
    encoding = whole["encoding"]
    assert bool(encoding["full_groups"]) == ("max_categories" in CASES[case]) == (whole["terms"]["evictions"] > 0)
    assert bool(encoding["unweighted"]) == (model == "softmax")
    if case == "linear expanded":
        assert all(encoding[part] for part in ("bins", "crosses", "factors"))
        assert any(factor["low"] is not None for own in encoding["products"] for factor in own["factors"])
    elif "bounds" in whole:
        assert any(line.get("bounded") for line in lines)


def test_the_scorer_imports_nothing_of_the_product():
    assert "streamreg" not in Path(scorer.__file__).read_text()
