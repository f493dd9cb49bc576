"""A model that keeps its encoded events for the batch solvers, so that `fit` reads through the same loop as `run`."""

import dataclasses
import logging
import math
import pickle
from collections.abc import Callable, Iterator

import numpy as np

from streamreg.features.encode.acceptance import LabelCheck
from streamreg.features.encode.batch import EncodedBatch
from streamreg.features.encode.classes import Classes
from streamreg.features.encode.encoder import Encoder, Schedule
from streamreg.features.read.events import Events
from streamreg.features.settings import FeatureSettings
from streamreg.learners.batch.design import Design
from streamreg.learners.batch.matrix import Part
from streamreg.learners.batch.moments import Moments
from streamreg.learners.batch.spill import Spill, writing_temporary
from streamreg.learners.settings import ModelSettings
from streamreg.models.model import MAIN, Model
from streamreg.models.predictions import MemoStore, Predictions
from streamreg_base.errors import UsageError, listing, quoted
from streamreg_base.rows import Floats
from streamreg_connectors.source import Fault

log = logging.getLogger(__name__)


class Recorder(Model):
    def __init__(self, features: FeatureSettings, settings: ModelSettings, spill: Spill) -> None:
        super().__init__(features, settings)
        self._spill, self.may_evict = spill, False
        self._keeping = None if self.encoder.separable else _KeepingEncoder(features, settings, spill)
        self.encoder = self._keeping or self.encoder
        self.encoder.classes = self._classes = _RecordedClasses(settings.task == "binary", features.classes)

    def learn(
        self, batch: EncodedBatch, times: Floats | None = None, memos: MemoStore | None = None
    ) -> dict[str, Predictions]:
        self._follow_classes(batch.labels)
        self._spill.append(Part(batch.rows, batch.targets, batch.weights, batch.offsets))
        if self.features.id is not None:  # An event that is still held at the end is scored by this prediction later.
            return self.teach(batch, times, memos)
        self.events = self._spill.events
        outputs = len(batch.labels) if self.encoder.classifies else 1
        return {MAIN: Predictions.plain(np.zeros((len(batch.targets), outputs)))}

    def design(self) -> Design:
        """The design matrix of all that was recorded. Refuses labels that no finite weights fit."""
        self._encode_again()
        filled = self.encoder.filled_columns()
        self._spill.finish(np.array([math.nan if name in filled else 0.0 for name in self.encoder.columns]))
        moments = Moments(self._spill, self.encoder.shape, self.settings)
        if not moments.events:
            raise UsageError("there is nothing to fit: no event has a label and a weight above 0")
        present = [label for label, count in zip(self.labels, moments.class_counts, strict=True) if count]
        if self.encoder.classifies and len(present) < 2:
            raise UsageError(f"every label is {quoted(present[0])}, and a classifier needs events of two classes")
        if absent := [label for label in self.labels if label not in present]:
            raise UsageError(f"no event with a weight has the class {listing(absent)}, so it cannot be fitted")
        if self.settings.link == "log" and not moments.target_mean:
            raise UsageError(f"every label is 0, and --model {self.settings.model} needs some above 0")
        return Design(self._spill, moments, self.settings, self.sign(self.labels))

    def _encode_again(self) -> None:
        """Bins and crosses are chosen as events come, and the earlier events must have them too."""
        if not self._keeping:
            return
        if self.features.id is not None and (self._keeping.unlabelled or self._keeping.labelled != self._spill.events):
            if self.features.bins or self.features.expand:
                raise UsageError(
                    "with --id, `fit` takes --bins and --expand only if every event comes once and with its label; "
                    "join the labels first, or put the id column under --ignore"
                )
            return
        self._spill.clear()
        for part in self._keeping.again():
            self._spill.check_stop()
            self._spill.append(part)

    def _follow_classes(self, labels: tuple[str, ...]) -> None:
        """When a real class replaces a stray label, the stray's events must not count as that class's."""
        for index, label in enumerate(labels):
            if label != (earlier := self._classes.recorded[index]):
                log.warning("The events labelled %s so far are left out of the fit.", quoted(earlier))
                self._classes.recorded[index] = label
                self._spill.retire(index)


class _KeepingEncoder(Encoder):
    """Keeps the events as they were read, to encode them again once all their features are known."""

    def __init__(self, features: FeatureSettings, settings: ModelSettings, spill: Spill) -> None:
        super().__init__(features, settings.task, settings.link)
        self.labelled = self.unlabelled = self._batches = 0
        self._file = spill.new_file()

    def encode_lazily(
        self,
        events: Events,
        check: LabelCheck,
        admit_unlabelled: bool = False,
        schedule: Schedule | None = None,
        evict: Callable[[], object] | None = None,
    ) -> tuple[Iterator[EncodedBatch], list[Fault]]:
        lazy, faults = super().encode_lazily(events, check, admit_unlabelled, schedule)
        if batches := list(lazy):
            targets = np.concatenate([batch.targets for batch in batches])
            kept = dataclasses.replace(events, targets=targets, times=None, ids=None, model_keys=None, faults=faults)
            with writing_temporary():
                pickle.dump(kept, self._file, pickle.HIGHEST_PROTOCOL)
                self._file.flush()
            unlabelled = int(np.isnan(targets).sum())
            self._batches += 1
            self.labelled, self.unlabelled = self.labelled + len(targets) - unlabelled, self.unlabelled + unlabelled
        return iter(batches), faults

    def again(self) -> Iterator[Part]:
        """The accepted events as a prediction would see them now, with their targets and weights."""
        self._file.seek(0)
        for _ in range(self._batches):
            events = pickle.load(self._file)
            batch = self.encode_for_prediction(events)[0]
            yield Part(batch.rows, events.targets, batch.weights, batch.offsets)


class _RecordedClasses(Classes):
    """Notes the first label of each class index, which no batch shows if another label replaces it at once."""

    def __init__(self, binary: bool, fixed: tuple[str, ...]) -> None:
        super().__init__(binary, fixed)
        self.recorded = list(fixed)

    def _admit(self, label: str, key: int) -> int | None:
        index = super()._admit(label, key)
        self.recorded += self.labels[len(self.recorded) :]
        return index
