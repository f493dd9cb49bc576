import subprocess
import sys

import pytest

from streamreg.learners.settings import ModelSettings
from streamreg_base.errors import UsageError


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"model": "forest"}, "--model"),
        ({"optimizer": "best"}, "--optimizer"),
        ({"loss": "hinge"}, "--loss"),
        ({"model": "poisson", "loss": "squared"}, "--model poisson"),
        ({"model": "lasso", "l1_ratio": 0.5}, "elastic-net"),
        ({"l1_ratio": 0.5}, "--penalty"),
        ({"penalty": float("nan")}, "--penalty"),
        ({"step_size": 0.1}, "--optimizer"),
        ({"standardise": False}, "--optimizer"),
        ({"optimizer": "sgd", "step_size": 0}, "--step-size"),
        ({"optimizer": "sgd", "forgetting": 0.99}, "--forgetting"),
        ({"model": "logistic", "optimizer": "rls"}, "newton"),
        ({"loss": "absolute", "optimizer": "newton"}, "curvature"),
        ({"model": "ridge", "optimizer": "rls"}, "--penalty"),
        ({"quantile": 0.9}, "--loss quantile"),
        ({"model": "tweedie", "power": 2}, "gamma"),
        ({"balance": True}, "--balance"),
        ({"model": "softmax", "threshold": 0.3}, "--threshold"),
        ({"model": "local", "optimizer": "sgd"}, "local"),
        ({"bandwidth": 2}, "--model local"),
    ],
)
def test_senseless_settings_are_refused_by_name(options, named):
    with pytest.raises(UsageError, match=named):
        ModelSettings(**options)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, (0, 0)),
        ({"model": "ridge"}, (0, 0.01)),
        ({"model": "lasso", "penalty": 2}, (2, 0)),
        ({"model": "elastic-net", "penalty": 2}, (1, 1)),
        ({"model": "softmax", "penalty": 2, "l1_ratio": 0.25}, (0.5, 1.5)),
    ],
)
def test_penalties(options, expected):
    assert ModelSettings(**options).penalties == expected


def test_settings_import_nothing_heavy():
    code = "import sys, streamreg.learners.settings; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
