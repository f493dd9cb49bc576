"""Wires up a batch fit: reads a source as `run` does, solves, and leaves a checkpoint that `run` goes on from."""

import logging
import threading
import uuid
from pathlib import Path

from streamreg.engine.commit import Committer, Progress
from streamreg.engine.housekeeping import Housekeeping
from streamreg.engine.loop import run_loop
from streamreg.engine.settings import CheckpointSettings, LabelSettings, UniqueSettings
from streamreg.engine.snapshot import Snapshot
from streamreg.engine.trainer import Trainer
from streamreg.engine.unique import repeat_filter
from streamreg.features.settings import FeatureSettings
from streamreg.job.fit_options import ONLINE, RUN_ONLY
from streamreg.job.fitted import Fitted
from streamreg.job.in_sample import KeptColumns, calibrate, score_in_sample
from streamreg.job.options import Options
from streamreg.job.wiring import Wiring
from streamreg.learners.batch.settings import FitSettings
from streamreg.learners.batch.solve import check_solver, solve
from streamreg.learners.batch.spill import Spill
from streamreg.learners.settings import ModelSettings
from streamreg.metrics.settings import MetricSettings
from streamreg.models.model import Model
from streamreg.models.recorder import Recorder
from streamreg.storage.folder import kept
from streamreg_base.errors import UsageError, printable
from streamreg_base.options import flag
from streamreg_connectors.source import Source

log = logging.getLogger(__name__)


def fit_job(location: str | Source, options: Options, stop: threading.Event) -> Fitted:
    """`options` are of `FIT_GROUPS`. A `stop` raises `StoppedError` and writes no state. It is set on return."""
    _check(options)
    checkpoint = options[CheckpointSettings].checkpoint
    with Wiring(location, options, stop, Path(checkpoint) if checkpoint else None) as wiring:
        if wiring.endless:
            option = wiring.events.how_to_end
            raise UsageError("`fit` needs a source that ends" + (f"; add {option}" if option else ""))
        folder, path = wiring.folder(), wiring.path
        if path and kept(path):
            raise UsageError(
                f"--checkpoint {printable(str(path))} already holds a job, which `fit` would replace; "
                "name a new folder, or move that one away"
            )
        spill = Spill(stop, wiring)
        recorder = Recorder(options[FeatureSettings], options[ModelSettings], spill)
        reader, progress = _trainer(recorder, options, None), Progress(uuid.uuid4().hex[:12])
        columns = KeptColumns(spill)
        reader.scores.keep_beside = columns.append
        sources, outputs = wiring.sources(progress), wiring.outputs()
        interval = options[CheckpointSettings].interval
        unsaved = Committer(reader, progress, sources, outputs, None, interval)
        wiring.open_sinks(unsaved)
        run_loop(Housekeeping(unsaved, ()), *wiring.feeds(unsaved))
        spill.check_stop()
        solution = solve(recorder.design(), options[FitSettings])

        model = Model.from_state(recorder.state() | {"intervals": {}})
        assert model.linear, "`check_solver` refuses the others"
        model.linear.load_coefficients(solution.summary)
        model.reserve()
        model.fit = {"events": model.events, "standard_errors": solution.errors}
        if model.intervals:
            calibrate(model, spill, solution)
        scored = _trainer(model, options, reader)
        score_in_sample(scored, spill, columns)
        fitted = Fitted(Snapshot.of(scored, progress.positions), solution)
        fitted.log_findings()
        if folder:
            # The run's scores are of events that were predicted before they were learned, so they start empty.
            Committer(_trainer(model, options, reader), progress, sources, outputs, folder, interval).commit(True)
            log.info("The checkpoint is in %s; `streamreg run` with the same options goes on from it.", path)
        return fitted


def _check(options: Options) -> None:
    for name in options.changed(RUN_ONLY):
        raise UsageError(f"{flag(name)} means nothing to `fit`: {RUN_ONLY[name]}")
    check_solver(options[ModelSettings], options[FitSettings])
    if options[FeatureSettings].by is not None:
        raise UsageError("--by means nothing to `fit`, which fits one model; make the column --categorical instead")
    if online := ", ".join(map(flag, options.changed(ONLINE))):
        if not options[CheckpointSettings].checkpoint:
            raise UsageError(
                f"{online}: this steers only a `run` that goes on from `fit --checkpoint DIR`. "
                "The fit's own method is chosen with --solver"
            )
        log.info("%s: this is stored for the run that follows. The fit's own method is chosen with --solver.", online)


def _trainer(model: Model, options: Options, earlier: Trainer | None) -> Trainer:
    """It takes over the counts and held events of an earlier one, and none of its scores."""
    unique = repeat_filter(options[UniqueSettings], model)
    trainer = Trainer(model, options[MetricSettings], options[LabelSettings], unique=unique)
    trainer.start(earlier.state() | {"scoreboards": earlier.scores.state_without_scores()} if earlier else None)
    return trainer
