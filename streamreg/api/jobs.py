"""Whole jobs, as the command line runs them."""

import functools
import os
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any, NamedTuple, TypeVar

from streamreg.api.checkpoints import lineage_of
from streamreg.api.direct import DirectModel
from streamreg.api.estimators import Estimator
from streamreg.api.keywords import as_config, class_objects, in_keywords
from streamreg.api.kinds import estimator_of
from streamreg.api.sources import IterationError, ObjectSource, as_source
from streamreg.engine.feed import TICK
from streamreg.job.endpoints import checkpoint_path
from streamreg.job.fit_options import FIT_GROUPS
from streamreg.job.options import EVALUATE_GROUPS, RUN_GROUPS, Options, names
from streamreg.job.workers import job_for
from streamreg.models.model import Model
from streamreg.storage.folder import read
from streamreg_base.errors import UsageError
from streamreg_connectors.source import Source

T = TypeVar("T")
Origin = str | os.PathLike[str] | Source | Iterable[Any]


class Result(NamedTuple):
    summary: dict[str, Any]
    """What the command prints with `--json`."""
    model: Any
    """An estimator of the job's kind, ready to predict or to learn more."""


def run(source: Origin, *, stop: threading.Event | None = None, **options: Any) -> Result:
    """Predict, score and learn each event, until the source ends or `stop` is set.

    The source is what `streamreg run` takes, a `Source`, a data frame or any iterable of dicts. The options are that
    command's.
    """
    checked, location = _options(RUN_GROUPS, options), as_source(source, options.get("target"))
    snapshot = _until_stopped(job_for(checked), location, checked, stop)
    return Result(snapshot.summary(), _estimator(snapshot.model, location, checked, class_objects(options)))


def fit(source: Origin, *, stop: threading.Event | None = None, **options: Any) -> Result:
    """Solve for the best weights over all the events, as `streamreg fit` does. A `stop` raises `StreamregError`."""
    from streamreg.job.fit import fit_job

    checked, location = _options(FIT_GROUPS, options), as_source(source, options.get("target"))
    fitted = _until_stopped(fit_job, location, checked, stop)
    return Result(fitted.description(), _estimator(fitted.snapshot.model, location, checked, class_objects(options)))


def evaluate(model: Any, source: Origin, *, stop: threading.Event | None = None, **options: Any) -> dict[str, Any]:
    """What `streamreg evaluate --json` prints. The model is a checkpoint's path, or an estimator."""
    from streamreg.job.evaluate import evaluate_job
    from streamreg.job.predict import saved_model

    checked = _options(EVALUATE_GROUPS, options)
    if isinstance(model, str | os.PathLike):
        frozen = saved_model(os.fspath(model))
    elif isinstance(model, Estimator):
        frozen = model._direct.snapshot()[0]
        if not frozen.has_estimate:
            raise UsageError("the model has learned no label yet, so it has no estimate")
    else:
        raise UsageError(
            f"the model is of type {type(model).__name__}; give a streamreg estimator or a checkpoint's path"
        )
    location = as_source(source, options.get("target") or frozen.features.target)
    return _until_stopped(functools.partial(evaluate_job, frozen), location, checked, stop).summary


def _options(groups: Sequence[type], options: Mapping[str, Any]) -> Options:
    try:
        return Options(groups, as_config(options))
    except UsageError as error:
        raise in_keywords(error, names(groups)) from None


def _estimator(model: Model, location: str | Source, options: Options, classes: Sequence[Any]) -> Any:
    direct, path = DirectModel(model, {}), checkpoint_path(location, options)
    if model.labels:
        direct.name_classes([*classes, *(location.labels() if isinstance(location, ObjectSource) else ())])
    return estimator_of(direct, lineage_of(read(path)) if path else None)


def _until_stopped(job: Callable[..., T], location: str | Source, options: Options, stop: threading.Event | None) -> T:
    """Runs the job on a thread, so that Ctrl-C ends it as `stop` does. The caller's `stop` is never set."""
    if stop is not None and not hasattr(stop, "is_set"):
        raise UsageError(f"stop is of type {type(stop).__name__}, not a threading.Event")
    own = threading.Event()
    with ThreadPoolExecutor(1, "job") as pool:
        if stop and stop.is_set():
            own.set()
        running = pool.submit(job, location, options, own)
        try:
            while not wait([running], TICK).done and not (stop and stop.is_set()):
                pass
        finally:
            own.set()
        if isinstance(error := running.exception(), IterationError):
            raise error.original
        return running.result()
