"""`python -m tests.checkpoints.kinds` stores a checkpoint and its predictions for each kind of job that lacks one."""

import json
import os
import tempfile
from pathlib import Path

from streamreg.storage import folder as storage
from streamreg.storage.format import VERSION
from tests.commands import read_lines, streamreg
from tests.streams import make_events, run, without_places, write_jsonl

FOLDER = Path(__file__).resolve().parent
REGRESSIONS = ("linear", "ridge", "lasso", "elastic-net", "log-linear", "poisson", "gamma", "tweedie")
KINDS = {
    **{model: {"model": model} for model in (*REGRESSIONS, "logistic", "softmax")},
    "local": {"model": "local", "neighbours": 30},
    "adam": {"optimizer": "adam"},
    "rls": {"optimizer": "rls"},
    "features": {"text": "city", "cross": "a:b", "bins": "a"},
    "expand": {"expand": True},
    "keys": {"by": "city"},
    "late-labels": {"id": "id", "challenger": ["other:optimizer=sgd"], "drift": True},
}
"""Those that format 1 had."""
LATER_KINDS = {
    "trees": {"trees": True},
    "intervals": {"interval": 0.9, "by": "city", "id": "id"},
    "segments": {"segment": "city", "baseline": "a"},
    "history": {"lag": "y:1"},
}


def events_for(options, count, seed):
    model = options.get("model")
    events = make_events(count, model if model in ("logistic", "softmax") else "linear", seed)
    for number, event in enumerate(events):
        if isinstance(event["y"], float):
            event["y"] = round(2 ** (event["y"] / 4), 5)
        if "id" in options:
            event |= {"id": f"{seed}-{number}", "y": event["y"] if number % 5 else None}
    return events


def write(folder, options):
    run(write_jsonl(Path("events.jsonl"), events_for(options, 200, 0)), checkpoint=folder.name, window=10, **options)
    folder.mkdir(parents=True)
    tree = storage.read(Path(folder.name))
    tree["progress"] = json.loads(json.dumps(tree["progress"]).replace(str(Path.cwd()), "/data"))
    storage.write(folder / f"00000001-20000101T000000Z-{tree['model']['events']}.safetensors", tree)
    events = events_for(options, 6, 1)
    lines = streamreg("predict", folder, write_jsonl(Path("new.jsonl"), events)).stdout.splitlines()
    expected = {"options": options, "events": events, "predictions": without_places(map(json.loads, lines))}
    whole, out = write_jsonl(Path("whole.jsonl"), events_for(options, 200, 0) + events), Path(f"{folder.name}.jsonl")
    run(whole, predictions=out, **options)
    expected["unstopped"] = read_lines(out)[200]["prediction"]
    (folder / "expected.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        for name, options in (KINDS | LATER_KINDS).items():
            if not (folder := FOLDER / f"v{VERSION}" / name).exists():
                write(folder, options)
