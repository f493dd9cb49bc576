"""scikit-learn estimators over the same learners. They need the `sklearn` extra."""

from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamreg.api.direct import DirectModel
from streamreg.api.keywords import DEFAULTS, constructor, model_settings, new_model
from streamreg.api.labels import is_categorical_type
from streamreg_base.arrays import to_arrow
from streamreg_base.errors import UsageError
from streamreg_base.rows import Floats

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.utils.multiclass import check_classification_targets, unique_labels
    from sklearn.utils.validation import check_is_fitted, validate_data
except ModuleNotFoundError as error:
    raise ModuleNotFoundError("streamreg.sklearn needs scikit-learn: pip install 'streamreg[sklearn]'") from error

__all__ = ["StreamClassifier", "StreamRegressor"]

_KEYWORDS = {name: default for name, default in DEFAULTS.items() if name not in ("target", "weight", "classes")}
_INPUT = {"accept_sparse": "csr", "ensure_all_finite": "allow-nan"}


def _categorical_columns(X: Any) -> list[bool]:
    return [is_categorical_type(kind) for kind in X.dtypes] if hasattr(X, "columns") and hasattr(X, "dtypes") else []


class _StreamEstimator(BaseEstimator):  # type: ignore[misc]
    _direct: DirectModel

    if TYPE_CHECKING:

        def __init__(self, **options: Any) -> None: ...

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return "_direct" in vars(self)

    @property
    def coef_(self) -> Floats:
        """In the input's units: by column for a regressor, and by class and column for a classifier."""
        weights = [own | {self.offset: 1.0} for own in self._described("weights")]
        names = getattr(self, "feature_names_in_", map(str, range(self.n_features_in_)))
        return self._shaped(np.array([[own.get(name, 0.0) for own in weights] for name in names]).T)  # type: ignore[no-any-return]

    @property
    def intercept_(self) -> Any:
        return self._shaped(np.array(self._described("intercept")))

    def _shaped(self, by_output: Floats) -> Any:
        return by_output

    def _described(self, key: str) -> list[Any]:
        check_is_fitted(self)
        model = self._direct.model
        if (found := self._direct.describe()[key]) is None:
            raise AttributeError("a local model has no single set of weights")
        return list(found.values()) if model.settings.task == "multiclass" else [found]

    def _learn(self, X: Any, y: Any, sample_weight: Any, options: dict[str, Any], categorical: list[bool]) -> Self:
        direct = vars(self).get("_direct") or new_model(options)
        if direct.model.settings != (settings := model_settings(options)):
            direct.retune(settings)
        direct.learn_many(self._named(X, categorical), y, sample_weight)
        self._direct = direct
        return self

    def _predict(self, X: Any) -> Floats:
        check_is_fitted(self)
        return self._direct.predict_many(self._named(validate_data(self, X, reset=False, **_INPUT), []))

    def _named(self, X: Any, categorical: list[bool]) -> Any:
        """Validation takes away a frame's names, which options need, and which of its columns are `categorical`."""
        if not (hasattr(self, "feature_names_in_") or any(categorical)):
            return X
        columns = (X if isinstance(X, np.ndarray) else X.toarray()).astype(np.float64, copy=False).T
        arrays = list(map(to_arrow, columns))
        for place in np.flatnonzero(categorical).tolist():
            arrays[place] = arrays[place].dictionary_encode()
        return pa.table(arrays, list(getattr(self, "feature_names_in_", map(str, range(len(arrays))))))

    def _restart(self, sample_weight: Any) -> None:
        if sample_weight is not None and not np.asarray(sample_weight).any():
            raise UsageError("every sample weight is zero, so there is nothing to learn")
        if self.__sklearn_is_fitted__():
            del self._direct


class StreamRegressor(RegressorMixin, _StreamEstimator):  # type: ignore[misc]
    """Any regression `model`. The keyword options are those of `streamreg.LinearRegression`."""

    if not TYPE_CHECKING:
        __init__ = constructor(_KEYWORDS)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Start anew, and make one pass over the rows in order."""
        self._restart(sample_weight)
        return self.partial_fit(X, y, sample_weight)

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        if model_settings(self.get_params()).task != "regression":
            raise UsageError(f"model {self.model} predicts a class; use StreamClassifier")
        categorical = _categorical_columns(X)
        X, y = validate_data(self, X, y, reset=not self.__sklearn_is_fitted__(), y_numeric=True, **_INPUT)
        return self._learn(X, y, sample_weight, self.get_params(), categorical)

    def predict(self, X: Any) -> Floats:
        return self._predict(X)[:, 0]

    def predict_interval(self, X: Any) -> Floats:
        """Rows of `lower` and `upper`, for an estimator made with `interval`."""
        answers = self._predict(X)
        self._direct.need_intervals()
        return answers[:, 1:]

    def _shaped(self, by_output: Floats) -> Any:
        return by_output[0]


class StreamClassifier(ClassifierMixin, _StreamEstimator):  # type: ignore[misc]
    """Logistic regression for two classes and softmax for more, unless `model` says which."""

    if not TYPE_CHECKING:
        __init__ = constructor(_KEYWORDS | {"model": None})

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Start anew, and make one pass over the rows in order."""
        self._restart(sample_weight)
        return self.partial_fit(X, y, sample_weight=sample_weight)

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """The first call fixes the classes: those that it is given, or else those in its `y`."""
        fitted = self.__sklearn_is_fitted__()
        categorical = _categorical_columns(X)
        X, y = validate_data(self, X, y, reset=not fitted, **_INPUT)
        check_classification_targets(y)
        if not fitted:
            self.classes_ = unique_labels(y if classes is None else classes)
        elif classes is not None and not np.array_equal(unique_labels(classes), self.classes_):
            raise UsageError(f"classes is {classes}, and was {self.classes_} at the first call")
        if len(self.classes_) < 2:
            raise UsageError("y has only one class; give all the classes to the first call of partial_fit")
        if not (known := np.isin(y, self.classes_)).all():
            raise UsageError(f"y has {y[~known][0]}, which is not among the classes {self.classes_}")
        model = self.model or ("logistic" if len(self.classes_) == 2 else "softmax")
        options = self.get_params() | {"model": model, "classes": range(len(self.classes_))}
        return self._learn(X, np.searchsorted(self.classes_, y), sample_weight, options, categorical)

    def predict(self, X: Any) -> NDArray[Any]:
        probabilities = self._predict(X)
        model = self._direct.model
        return self.classes_[model.choose(probabilities, model.labels)]  # type: ignore[no-any-return]

    def predict_proba(self, X: Any) -> Floats:
        return self._predict(X)
