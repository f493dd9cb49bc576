"""Goes over a fit's events once more with the fitted model, for its scores and its intervals."""

from collections.abc import Mapping

import numpy as np

from streamreg.engine.trainer import Trainer
from streamreg.features.encode.batch import EncodedBatch
from streamreg.learners.batch.solve import Solution
from streamreg.learners.batch.spill import Spill, writing_temporary
from streamreg.learners.contract import Context
from streamreg.models.model import Model
from streamreg.models.predictions import Predictions
from streamreg_base.rows import Floats

_MOST_ERRORS = 100_000


def calibrate(model: Model, spill: Spill, solution: Solution) -> None:
    """Give the intervals the fit's errors, widened to what new events would have.

    With k weights fitted to n events, that is by n / (n − k), as in generalised cross-validation.
    The errors are shuffled, since the events' order means nothing to a fit.
    """
    intervals, count = model.intervals[model.serving], solution.summary.evidence
    free = min(1 + model.encoder.shape.columns + model.encoder.shape.terms, count / 2)
    random, sample = np.random.default_rng(0), []
    for rows, targets, weights, offsets in spill:
        draws = random.random(len(targets))
        found = np.column_stack([draws, model.learner.predict(rows, Context(offsets)), targets, weights])
        sample.append(found[draws * model.events < _MOST_ERRORS])
    found = np.concatenate(sample)
    _, fitted, targets, weights = found[np.argsort(found[:, 0])].T
    intervals.learn_fitted(fitted, targets, weights, count / (count - free))


class KeptColumns:
    """The segments and the baseline of each event of a spill, in a temporary file of their own."""

    def __init__(self, spill: Spill) -> None:
        self._file, self._names, self._read = spill.new_file(), list[str](), 0

    def append(self, columns: Mapping[str, Floats]) -> None:
        self._names = list(columns)
        with writing_temporary():
            self._file.write(np.column_stack([*columns.values()]).tobytes())
            self._file.flush()

    def next(self, events: int) -> dict[str, Floats]:
        self._file.seek(self._read)
        values = np.frombuffer(self._file.read(8 * events * len(self._names))).reshape(events, len(self._names))
        self._read += values.nbytes
        return dict(zip(self._names, values.T, strict=True))


def score_in_sample(trainer: Trainer, spill: Spill, columns: KeptColumns) -> None:
    """With the predictions of the online learner, so the scores are those of the model that is handed on."""
    model, shape = trainer.model, trainer.model.encoder.shape
    for rows, targets, weights, offsets in spill:
        encoded = EncodedBatch(np.arange(len(targets)), rows, targets, weights, shape, model.labels, offsets)
        said = {model.serving: Predictions.plain(model.predict(encoded))}
        trainer.scores.score(encoded, said, beside=columns.next(len(targets)))
