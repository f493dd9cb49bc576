"""The inputs of the jobs that the release was stopped in. This module must also run under the release."""

import gzip
import json
import random
import shutil
from pathlib import Path
from typing import NamedTuple

STORED = Path(__file__).resolve().parent / "v1-positions"
CITIES = ["Paris", "Lyon", "São Paulo", "東京"]
COMPARED = 100
"""So many predictions after resuming are stored."""


def event(number):
    """Only `random()` is used, as its sequence is the same in every version of Python."""
    a, b, city, noise = (random.Random(4 * number + part).random() for part in range(4))
    a, b, city = 4 * a - 2, 4 * b - 2, int(city * len(CITIES))
    y = 3 * a - 2 * b + 0.5 * city - 1 + noise
    return {"a": round(a, 5), "b": round(1000 * b + 5000, 2), "city": CITIES[city], "y": round(y, 5)}


def events_for_kind(options):
    """What each kind of model in `v1` is resumed with."""
    events = [event(number) | {"late": number % 7 / 7} for number in range(COMPARED)]
    for number, one in enumerate(events):
        classes = {"logistic": "yes" if one["y"] > 0 else "no", "softmax": f"class{min(int(abs(one['y'])) // 2, 3)}"}
        one["y"] = classes.get(options.get("model"), round(2 ** (one["y"] / 4), 5))
        if "id" in options:
            one |= {"id": f"new-{number}", "y": one["y"] if number % 5 else None}
    return events


def csv(numbers, header=True, note=""):
    rows = (",".join([*map(str, event(number).values()), note]) for number in numbers)
    return ("a,b,city,y,note\n" * header + "".join(f"{row}\n" for row in rows)).encode()


def jsonl(numbers):
    return "".join(f"{json.dumps(event(number))}\n" for number in numbers).encode()


def _append(path, data):
    with path.open("ab") as file:
        file.write(data)


class Stop(NamedTuple):
    """`steps(folder)` changes the files, and yields how many rows a job then reads. The last is the resumed job."""

    steps: object
    source: str = ""
    follow: bool = False


def _text(folder):
    """Longer than the bytes that the release kept checksums of."""
    (folder / "a.csv").write_bytes(csv(range(100), note="-" * 11_000))
    (folder / "b.csv").write_bytes(csv(range(100, 400), note="-" * 11_000))
    yield 250
    (folder / "a.csv").rename(folder / "c.csv")
    yield 150


def _parquet(folder):
    shutil.copy(STORED / "events.parquet", folder)
    yield 150
    yield 250


def _revision(folder, stop_after):
    (folder / "day.csv").write_bytes(csv(range(100, 300)))
    yield 200
    (folder / "day fixed.csv").write_bytes(csv(range(420)).replace(b",\n", b",checked\n", 102))
    yield stop_after
    yield 220 - min(stop_after, 100)


def _copy(folder):
    (folder / "a.jsonl").write_bytes(jsonl(range(100)))
    (folder / "b.jsonl").write_bytes(jsonl(range(100)))
    (folder / "c.jsonl").write_bytes(jsonl(range(300)))
    yield 150
    yield 150


def _rotated(folder):
    log, first, second = folder / "app.csv", folder / "app.csv.1", folder / "app.csv.2.gz"
    log.write_bytes(csv(range(50)))
    yield 50
    _append(log, csv(range(50, 150), header=False))
    log.rename(first)
    log.write_bytes(csv(range(150, 200)))
    yield 50
    second.write_bytes(gzip.compress(first.read_bytes()))
    shutil.copystat(first, second)
    log.replace(first)
    log.write_bytes(csv(range(200, 260)))
    yield 160


STOPS = {
    "text": Stop(_text),
    "parquet": Stop(_parquet),
    "before-revised-rows": Stop(lambda folder: _revision(folder, 50)),
    "among-revised-rows": Stop(lambda folder: _revision(folder, 101)),
    "copy": Stop(_copy),
    "rotated": Stop(_rotated, "app.csv", follow=True),
}
OPTIONS = {"target": "y", "ignore": "note", "window": 10}
OPTIONS |= {"optimizer": "adagrad", "standardise": False, "step_size": 1e-4}
"""A rule that is fixed by its formula, so that the predictions show exactly which events were learned."""
TOPIC = "stopped-under-the-release"


def fill_topic(broker):
    """Yields once when the job is to be stopped. Only one partition goes on, so that the order is certain."""
    broker.topic(2, TOPIC)
    broker.produce(TOPIC, [event(number) for number in range(200)])
    yield
    broker.produce(TOPIC, [event(number) for number in range(200, 320)], partition=1)
