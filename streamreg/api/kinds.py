"""An estimator for each kind of model. docs/models.md gives their formulas."""

import os
from collections.abc import Iterable
from typing import Any

from streamreg.api.checkpoints import Lineage
from streamreg.api.direct import DirectModel
from streamreg.api.estimators import BinaryClassifier, Estimator, MulticlassClassifier, Regressor


class LinearRegression(Regressor, model="linear"):
    """Predicts a number."""


class LogisticRegression(BinaryClassifier, model="logistic"):
    """Predicts one of two classes, with its probability."""


class SoftmaxRegression(MulticlassClassifier, model="softmax"):
    """Predicts one of many classes, which are discovered as they come."""


class RidgeRegression(Regressor, model="ridge"):
    """Linear regression with an L2 penalty, which shrinks the weights."""


class LassoRegression(Regressor, model="lasso"):
    """Linear regression with an L1 penalty, which makes some weights exactly zero."""


class ElasticNetRegression(Regressor, model="elastic-net"):
    """Linear regression with both an L1 and an L2 penalty."""


class LogLinearRegression(Regressor, model="log-linear"):
    """Linear regression on the logarithm of a positive target. It predicts in the target's units."""


class PoissonRegression(Regressor, model="poisson"):
    """Predicts the mean of a count."""


class GammaRegression(Regressor, model="gamma"):
    """Predicts the mean of a positive amount whose spread grows with it."""


class TweedieRegression(Regressor, model="tweedie"):
    """Predicts the mean of an amount that is often exactly zero."""


class LocalRegression(Regressor, model="local"):
    """Fits a line for each prediction, to the recent events that are most like it."""


def load(path: str | os.PathLike[str], labels: Iterable[Any] = ()) -> Any:
    """The estimator in a checkpoint or a folder of them, of whichever kind it is. See `Estimator.load`."""
    return Estimator.load(path, labels)


def estimator_of(direct: DirectModel, lineage: Lineage) -> Any:
    """Here, since importing this module is what registers the kinds."""
    return Estimator._around(direct, lineage)
