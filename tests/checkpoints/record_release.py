"""Wrote `v1-positions`. It runs in a checkout of the release that has format 1: `PYTHONPATH=. python THIS_FILE`."""

import json
import os
import shutil
import tempfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet
from stops import COMPARED, OPTIONS, STOPS, STORED, TOPIC, event, events_for_kind, fill_topic

from streamreg.storage import folder as storage
from streamreg.storage.format import VERSION
from streamreg_connectors.files.settings import FileSettings
from streamreg_connectors.files.source import FileSource
from tests.broker import Broker
from tests.commands import read_lines, streamreg
from tests.streams import run, without_places, write_jsonl


class Interrupted(FileSource):
    """Ends after so many rows. With one row more than a chunk ends on, it ends in the rows that are skipped next."""

    def __init__(self, location, follow, rows):
        super().__init__(str(location), FileSettings(follow=follow))
        self.rows = rows

    def chunks(self, position, reading, stop):
        chunks = super().chunks(position, reading, stop)
        self.endless = False
        for chunk in chunks:
            yield chunk
            size = len(chunk.decode())
            self.rows -= size
            if not self.rows or (self.rows == 1 and not size):
                return


def store(name, state):
    tree = storage.read(state)
    tree["progress"] = json.loads(json.dumps(tree["progress"]).replace(str(Path.cwd() / name), "/data"))
    storage.write(STORED / f"{name}.safetensors", tree)


def record(name, source, state, **options):
    out = Path(f"{name}.out")
    events = run(source, checkpoint=state, predictions=out, **options).counts["events"]
    expected = {"events": events, "predictions": without_places(read_lines(out))[:COMPARED]}
    assert len(expected["predictions"]) == COMPARED
    (STORED / "expected" / f"{name}.json").write_text(json.dumps(expected) + "\n")


def record_files(name, stop):
    folder, state = Path.cwd() / name, Path(f"{name}.state")
    for place in Path(f"{name}.count"), folder:
        place.mkdir()
    steps = len(list(stop.steps(Path(f"{name}.count"))))
    for step, rows in enumerate(stop.steps(folder), 1):
        if step < steps:
            run(Interrupted(folder / stop.source, stop.follow, rows), checkpoint=state, batch_size=50, **OPTIONS)
        else:
            store(name, state)
            source = Interrupted(folder / stop.source, True, rows) if stop.follow else folder
            record(name, source, state, **OPTIONS)


def record_topic():
    with Broker(Path.cwd() / "broker") as broker:
        for _ in fill_topic(broker):
            run(broker.url(TOPIC), checkpoint="kafka.state", until_end=True, **OPTIONS)
            store("kafka", Path("kafka.state"))
        record("kafka", broker.url(TOPIC), "kafka.state", until_end=True, **OPTIONS)


def record_kind(stored):
    options = json.loads((stored / "expected.json").read_text())["options"]
    events = write_jsonl(Path(f"{stored.name}.jsonl"), events_for_kind(options))
    record(stored.name, events, shutil.copytree(stored, stored.name), **options)
    predicted = without_places(map(json.loads, streamreg("predict", stored, events).stdout.splitlines()))
    (STORED / "expected" / f"{stored.name}-unchanged.json").write_text(json.dumps(predicted) + "\n")


if __name__ == "__main__":
    assert VERSION == 1
    (STORED / "expected").mkdir(parents=True)
    table = pa.Table.from_pylist([event(number) | {"note": ""} for number in range(400)])
    pyarrow.parquet.write_table(table, STORED / "events.parquet", row_group_size=200)
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        for name, stop in STOPS.items():
            record_files(name, stop)
        for stored in sorted(STORED.parent.glob("v1/*")):
            record_kind(stored)
        record_topic()
