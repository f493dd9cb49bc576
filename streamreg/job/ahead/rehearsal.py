"""`streamreg compile`: fills the cache of compiled code by running a stand-in for the job on made-up events.

The stand-in has the job's model, and a column of its own for each role that the job gives one. It lives in a temporary
folder. Its limits are small, so that it also evicts, expires and refits.
"""

import contextlib
import json
import logging
import tempfile
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from starlette.exceptions import HTTPException

from streamreg.engine.feed import Feed
from streamreg.engine.settings import AnswerSettings, CheckpointSettings, LabelSettings, OutputSettings, WatchSettings
from streamreg.features.encode.encoder import Encoder
from streamreg.features.settings import FeatureSettings
from streamreg.job.ahead import samples
from streamreg.job.ahead.loops import compiling_beside
from streamreg.job.endpoints import sink_endpoints, source_endpoints
from streamreg.job.options import PREDICT_GROUPS, RUN_GROUPS, Options
from streamreg.job.predict import predict_job, saved_model
from streamreg.job.run import run_job
from streamreg.learners.settings import ModelSettings
from streamreg.models.model import Model
from streamreg.server import predict
from streamreg.storage.folder import read
from streamreg_base.deferred import compile_deferred
from streamreg_base.options import as_values
from streamreg_connectors.endpoint import Endpoint
from streamreg_connectors.files.settings import FileSettings
from streamreg_connectors.files.source import FileSource

_STAND_INS: dict[str, Any] = {
    **{role: role for role in ("id", "time", "weight", "offset", "text")},
    "by": ["key", "code"],
    "categorical": "digit",
    "lag": ["y:1", "number:2"],
    "rolling": ["y:3", "number:5"],
    "missing": ["-200", "none"],
    "commas": "decimal",
    "cross": ["group:visitor", "number:group", "number:other"],
    "poly": "number",
    "bins": "number",
    "expand": True,
    "segment": "group",
    "baseline": "other",
    "tolerance": 1,
    "expired_label": "1",
    "unique": ["id", "time"],
}
"""What the stand-in has for each of these options that the job sets."""


def compile_job(location: str, options: Options, stop: threading.Event) -> None:
    """For `run` with these options. Nothing that they name is opened."""
    sources, wanted = source_endpoints(location, options).values(), options[FileSettings].format
    options.check_labels(any(own.has_timestamps for own in sources))
    formats = [name for name in samples.OTHER_FORMATS if wanted in ("auto", name)]
    _rehearse(options, [*sources, *sink_endpoints(options, None).values()], formats, stop)


def compile_checkpoint(path: Path, stop: threading.Event) -> None:
    """For `serve` and `predict`. The checkpoint is only read."""
    model = Model.with_settings_of(read(path)["model"])
    for learner in model.learners.values():
        options = Options(RUN_GROUPS, as_values(model.features) | as_values(learner.settings))
        _rehearse(options, [], list(samples.OTHER_FORMATS), stop)


def _rehearse(options: Options, endpoints: Sequence[Endpoint], formats: Sequence[str], stop: threading.Event) -> None:
    with tempfile.TemporaryDirectory() as name, _quiet(), compiling_beside(options):
        for _ in _steps(options, endpoints, formats, Path(name)):
            if stop.is_set():
                raise InterruptedError("stopped before all was compiled; what is done is kept")


def _steps(options: Options, endpoints: Sequence[Endpoint], formats: Sequence[str], folder: Path) -> Iterator[None]:
    """Yields wherever it can be stopped."""
    values, checkpoint = _stand_in(options, folder), str(folder / "state")
    classes = 2 if options[ModelSettings].task == "binary" else 3
    for endpoint in endpoints:
        endpoint.rehearse()
    for format in formats:
        _read(folder / f"other.{format}", format)
        yield
    for at, suffix in enumerate(("csv", "jsonl", "parquet")):  # Each after the first also resumes.
        events, late = samples.events(at * samples.COUNT, classes), {}
        if options[LabelSettings].labels:
            names = ("id", "y", "time") if at else ("id", "y")
            labels = [{name: own[name] for name in names} for own in events[:-200]]
            late = {"labels": samples.write(folder / f"labels.{suffix}", labels)}
            events = [own | {"y": None} for own in events]
        source = samples.write(folder / f"events.{suffix}", events)
        snapshot = run_job(source, Options(RUN_GROUPS, values | late | {"checkpoint": checkpoint}), threading.Event())
        snapshot.description(None)
        snapshot.model.encoder.vocabulary.slots_of(np.zeros(1, np.uint64))  # As a scrape does after an eviction.
        yield
        _answer(snapshot.model, events)
        written = {"predictions": str(folder / f"predicted.{suffix}.jsonl")}
        predict_job(checkpoint, source, Options(PREDICT_GROUPS, written), threading.Event())
        yield
    _answer(saved_model(checkpoint), events)
    if options[CheckpointSettings].init_from:
        run_job(
            source, Options(RUN_GROUPS, values | late | {"init_from": checkpoint, "overwrite": True}), threading.Event()
        )
    compile_deferred()


def _stand_in(options: Options, folder: Path) -> dict[str, Any]:
    values = {name: _STAND_INS[name] for name in options.changed(_STAND_INS)}
    for group in (ModelSettings, WatchSettings, AnswerSettings):
        values |= as_values(options[group])
    values |= {"target": "y", "sparse": "counts", "drift": True, "batch_size": 100, "max_categories": 200}
    values["predictions"] = str(folder / "predictions.jsonl")
    if options[OutputSettings].anomalies:
        values["anomalies"] = str(folder / "anomalies.jsonl")
    if options[FeatureSettings].expand:  # What it chooses depends on the events.
        values |= {name: _STAND_INS[name] for name in ("cross", "poly", "bins")}
    if options[FeatureSettings].by:
        values["max_keys"] = 16
    if options[FeatureSettings].id:
        values["hold_events"] = 100
    if options[FeatureSettings].classes:
        values["classes"] = ["0", "1"] if options[ModelSettings].task == "binary" else ["1", "2", "3"]
    if delay := options[LabelSettings].delay:
        values["label_delay"] = "5s" if delay[1] else "5"
    horizons = [own.parsed_horizon for own in (options[ModelSettings], *options.challengers().values())]
    if any(span and span[1] for span in (delay, *horizons)):
        values["time"] = "time"  # The job may go by its records' timestamps, which a file does not have.
    return values


def _read(path: Path, format: Any) -> None:
    """Decode a file, and read its cells."""
    path.write_text(samples.OTHER_FORMATS[format], encoding="utf-8")
    for cross in (), ("first:second",):
        encoder = Encoder(FeatureSettings(target="y", cross=cross), "regression")
        with (
            contextlib.closing(FileSource(str(path), FileSettings(format=format))) as source,
            Feed(source, {}, encoder.reading(100), encoder.read, threading.Event()) as feed,
        ):
            list(feed)


def _answer(model: Model, events: Sequence[dict[str, Any]]) -> None:
    """As `/predict` does. A model refuses some of the events, and some of what is asked."""
    predict.rehearse(model)
    for body in (events[:20], {"number": 1, "unknown": 2}, *events[-30:-22]):
        for explain, deviation in ((False, False), (True, False), (False, True)):
            with contextlib.suppress(HTTPException):
                predict.answer(model, json.dumps(body).encode(), explain, deviation=deviation)


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """What the stand-in logs of its events would be taken for news of the job."""
    with contextlib.ExitStack() as stack:
        for logger in map(logging.getLogger, ("streamreg", "streamreg_connectors")):
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.ERROR)
        yield
