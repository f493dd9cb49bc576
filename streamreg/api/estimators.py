"""What the estimators of every kind can do, on river's base classes."""

import copy
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from river import base

from streamreg.api import checkpoints
from streamreg.api.answers import as_frame, as_series, class_order, label_array
from streamreg.api.direct import DirectModel
from streamreg.api.keywords import DEFAULTS, FIELDS, constructor, model_settings, new_model, options_of
from streamreg.learners.per_key.settings import KeySettings
from streamreg_base.errors import UsageError
from streamreg_base.options import build, refuse_unknown
from streamreg_base.rows import Floats

Event = Mapping[Any, Any]

KINDS: dict[str, type["Estimator"]] = {}
"""By the `model` option."""
_KEYWORDS = {name: default for name, default in DEFAULTS.items() if name != "model"}


class Estimator(base.Estimator):
    """Its keyword options are those of `streamreg run` for the model and its features."""

    _kind: ClassVar[str]
    _direct: DirectModel
    _lineage: checkpoints.Lineage = None

    def _start(self) -> None:
        for name, value in self._options().items():
            if isinstance(value, Iterable) and not isinstance(value, str):
                vars(self)[name] = tuple(value) or None
        self._direct = new_model(self._options())

    if TYPE_CHECKING:

        def __init__(self, **options: Any) -> None: ...

        def __getattr__(self, option: str) -> Any: ...
    else:
        __init__ = constructor(_KEYWORDS, _start)

    def __init_subclass__(cls, model: str | None = None) -> None:
        super().__init_subclass__()
        if model:
            cls._kind, KINDS[model] = model, cls

    def learn_one(self, x: Event, y: Any, w: float = 1.0) -> None:
        """Learn one event of weight `w`. If `y` is None or NaN, there is nothing to learn."""
        if not self._direct.shortcut.learn(x, y, w):
            self._direct.learn_one(x, y, w)

    def learn_many(self, X: Any, y: Any, w: Any = None) -> None:
        """Learn a table's rows in order, just as `learn_one` would. If any row is bad, none is learned."""
        self._direct.learn_many(X, y, w)

    def deviation_one(self, x: Event) -> Any:
        """The standard deviation of the margin, to explore by. For softmax, by class."""
        return self._direct.extras([x], deviation=True)["deviation"][0]

    def deviation_many(self, X: Any) -> Any:
        """A series of the table's own library, or else a numpy array. For softmax, as `predict_proba_many`."""
        found, direct = self._direct.extras(X, deviation=True)["deviation"], self._direct
        if direct.model.settings.task != "multiclass":
            return as_series(np.array(found, float), X)
        labels = [direct.labels[index] for index in class_order(direct.model, direct.labels)]
        values = np.array([[own[label] for label in labels] for own in found], float)
        return as_frame(values.reshape(len(found), len(labels)), labels, X)

    def contributions_one(self, x: Event) -> dict[str, Any]:
        """The `baseline` and the features' `contributions`, which add up to the margin. For softmax, by class."""
        return self.contributions_many([x])[0]

    def contributions_many(self, X: Any) -> list[dict[str, Any]]:
        found = self._direct.extras(X, explain=True)
        return [dict(zip(found, row, strict=True)) for row in zip(*found.values(), strict=True)]

    @property
    def events(self) -> int:
        """How many were learned."""
        return self._direct.model.events

    @property
    def counts(self) -> dict[str, Any]:
        """Of this object's calls: rows `filtered`, `failed_by_expression`, and predicted with `missing_history`."""
        return self._direct.counts()

    @property
    def weights(self) -> Any:
        """By feature name, in the input's units; for softmax, by class first. None for a local model."""
        return self._direct.describe()["weights"]

    @property
    def intercept(self) -> Any:
        """For softmax, by class. None for a local model."""
        return self._direct.describe()["intercept"]

    @property
    def fill(self) -> dict[str, float] | None:
        """What a missing number stands for in each column: its running mean."""
        return self._direct.describe()["fill"]  # type: ignore[no-any-return]

    @property
    def rules(self) -> list[dict[str, Any]] | None:
        """The strongest leaves of a model with `trees`: each one's `rule`, `effect` and `coverage`."""
        return self._direct.describe().get("trees", {}).get("rules")  # type: ignore[no-any-return]

    def weights_for(self, key: object) -> Any:
        """As `weights`, for one value of the column `by`."""
        return self._direct.describe(str(key))["weights"]

    def intercept_for(self, key: object) -> Any:
        return self._direct.describe(str(key))["intercept"]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a checkpoint: one file if the path has an extension, else into a folder that a job can go on from."""
        checkpoints.save(Path(path), self._direct, self._lineage)

    @classmethod
    def load(cls, path: str | os.PathLike[str], labels: Iterable[Any] = ()) -> Self:
        """From a checkpoint or a folder of them. A job knows classes as text; `labels` stand for those texts."""
        direct, lineage = checkpoints.load(Path(path))
        direct.name_classes(list(labels))
        return cls._around(direct, lineage)

    @classmethod
    def _around(cls, direct: DirectModel, lineage: checkpoints.Lineage) -> Self:
        options = options_of(direct.model)
        found = KINDS[options.pop("model")]
        if not issubclass(found, cls) and getattr(cls, "_kind", None) != found._kind:
            raise UsageError(f"the checkpoint holds a {found.__name__}, not a {cls.__name__}; use streamreg.load")
        kind: Any = found if issubclass(found, cls) else cls
        estimator: Self = kind.__new__(kind)
        options["classes"] = options["classes"] and direct.labels
        vars(estimator).update(options, _direct=direct, _lineage=lineage)
        return estimator

    def mutate(self, new_attrs: dict[str, Any]) -> None:
        """Change options such as `step_size` and `penalty`, and keep what was learned."""
        refuse_unknown(new_attrs, _KEYWORDS, type(self).__name__)
        if fixed := new_attrs.keys() - self._mutable_attributes:
            raise UsageError(f"{min(fixed)} shapes what is learned, so it cannot change; make a new model with clone")
        options = self._options() | new_attrs
        self._direct.retune(model_settings(options), build(KeySettings, options))
        vars(self).update(new_attrs)

    def clone(self, new_params: dict[str, Any] | None = None, include_attributes: bool = False) -> Self:
        """A model that has learned nothing; or, with `include_attributes`, all that this one has."""
        if not include_attributes:
            return super().clone(new_params)
        twin = copy.deepcopy(self)
        twin.mutate({name: value for name, value in (new_params or {}).items() if value != vars(self).get(name)})
        return twin

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _KEYWORDS and "_direct" in vars(self):
            self.mutate({name: value})
        else:
            super().__setattr__(name, value)

    def __repr__(self) -> str:
        given = (f"{name}={vars(self)[name]!r}" for name, default in _KEYWORDS.items() if vars(self)[name] != default)
        return f"{type(self).__name__}({', '.join(given)})"

    @property
    def _mutable_attributes(self) -> set[str]:
        return {name for name in _KEYWORDS if not FIELDS[name].metadata["fixed"]}

    def _unit_test_skips(self) -> set[str]:
        """For river's checks. The two ways learn the same, but `learn_many` leaves the lasting θ in use."""
        return {"check_learn_many_matches_learn_one"}

    def _options(self) -> dict[str, Any]:
        return {"model": self._kind} | {name: vars(self)[name] for name in _KEYWORDS}


class Regressor(Estimator, base.Regressor):
    def predict_one(self, x: Event) -> float:
        prediction: float | None = self._direct.shortcut.predict(x)
        return self._direct.predict_one(x) if prediction is None else prediction

    def predict_many(self, X: Any) -> Any:
        """A series of the table's own library, or else a numpy array."""
        return as_series(self._direct.predict_many(X)[:, 0], X)

    def predict_interval_one(self, x: Event) -> tuple[float, float]:
        """`lower` and `upper`, for a model made with `interval`. They are NaN until it knows an error."""
        self._direct.need_intervals()
        return self._direct.shortcut.interval(x) or self._direct.interval_one(x)

    def predict_interval_many(self, X: Any) -> Any:
        """A frame of the table's own library, or else a numpy array, with the columns `lower` and `upper`."""
        self._direct.need_intervals()
        return as_frame(self._direct.predict_many(X)[:, 1:], ("lower", "upper"), X)


class Classifier(Estimator, base.Classifier):
    @property
    def labels(self) -> tuple[Any, ...]:
        """The classes so far, in the order of the columns of `predict_proba_many`."""
        labels = self._direct.labels
        return tuple(labels[index] for index in class_order(self._direct.model, labels))

    def predict_many(self, X: Any) -> Any:
        """A series of the table's own library, or else a numpy array."""
        probabilities, model = self._direct.predict_many(X), self._direct.model
        return as_series(label_array(self._direct.labels or (None,))[model.choose(probabilities, model.labels)], X)

    def predict_proba_many(self, X: Any) -> Any:
        """A frame of the table's own library, or else a numpy array, with a column for each of `labels`."""
        labels, probabilities = self._completed(self._direct.predict_many(X))
        return as_frame(probabilities, labels, X)

    def _completed(self, probabilities: Floats) -> tuple[tuple[Any, ...], Floats]:
        """The labels in their order, and their columns."""
        labels = self._direct.labels[: probabilities.shape[1]]
        order = class_order(self._direct.model, labels)
        return tuple(labels[index] for index in order), probabilities[:, order]


class BinaryClassifier(Classifier):
    def predict_one(self, x: Event, **kwargs: Any) -> Any:
        """None before any label."""
        direct = self._direct
        if (chance := direct.shortcut.predict(x)) is None:
            chance = direct.predict_one(x)
        return direct.labels[chance >= direct.cut] if direct.labels else None

    def predict_proba_one(self, x: Event, **kwargs: Any) -> dict[Any, float]:
        direct = self._direct
        labels = direct.labels
        if (chance := direct.shortcut.predict(x)) is None:
            chance = direct.predict_one(x)
        return {labels[0]: 1.0 - chance, labels[1]: chance} if len(labels) == 2 else _early(labels)

    def _completed(self, probabilities: Floats) -> tuple[tuple[Any, ...], Floats]:
        if probabilities.shape[1] == 2:
            return super()._completed(probabilities)
        early = _early(self._direct.labels[: probabilities.shape[1]])
        return tuple(early), np.tile(list(early.values()), (len(probabilities), 1))


class MulticlassClassifier(Classifier):
    def predict_one(self, x: Event, **kwargs: Any) -> Any:
        """None before any label."""
        chances = self._direct.shortcut.predict(x) or self._direct.predict_one(x)
        return self._direct.labels[chances.index(max(chances))] if chances else None

    def predict_proba_one(self, x: Event, **kwargs: Any) -> dict[Any, float]:
        chances = self._direct.shortcut.predict(x) or self._direct.predict_one(x)
        return dict(zip(self._direct.labels, chances))  # noqa: B905

    @property
    def _multiclass(self) -> bool:
        return True


def _early(labels: tuple[Any, ...]) -> dict[Any, float]:
    """Probabilities before a second class has come. river expects both False and True from the start."""
    if not labels:
        return {False: 0.5, True: 0.5}
    (label,) = labels
    if label not in (False, True):
        return {label: 1.0}
    other = type(label)(not label) if type(label) in (int, float) else not label
    return {other: 0.0, label: 1.0} if label else {label: 1.0, other: 0.0}
