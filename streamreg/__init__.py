"""Streaming online learning of linear models. docs/python.md is the manual for these names.

Each is imported at its first use, so that the command line starts without numpy, river or scikit-learn.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from streamreg.api.checking import EventError as EventError
    from streamreg.api.jobs import Result as Result
    from streamreg.api.jobs import evaluate as evaluate
    from streamreg.api.jobs import fit as fit
    from streamreg.api.jobs import run as run
    from streamreg.api.kinds import ElasticNetRegression as ElasticNetRegression
    from streamreg.api.kinds import GammaRegression as GammaRegression
    from streamreg.api.kinds import LassoRegression as LassoRegression
    from streamreg.api.kinds import LinearRegression as LinearRegression
    from streamreg.api.kinds import LocalRegression as LocalRegression
    from streamreg.api.kinds import LogisticRegression as LogisticRegression
    from streamreg.api.kinds import LogLinearRegression as LogLinearRegression
    from streamreg.api.kinds import PoissonRegression as PoissonRegression
    from streamreg.api.kinds import RidgeRegression as RidgeRegression
    from streamreg.api.kinds import SoftmaxRegression as SoftmaxRegression
    from streamreg.api.kinds import TweedieRegression as TweedieRegression
    from streamreg.api.kinds import load as load
    from streamreg.api.sources import chunk_of as chunk_of
    from streamreg_base.errors import StreamregError as StreamregError
    from streamreg_base.errors import UsageError as UsageError
    from streamreg_connectors.source import Batch as Batch
    from streamreg_connectors.source import Chunk as Chunk
    from streamreg_connectors.source import Position as Position
    from streamreg_connectors.source import Reading as Reading
    from streamreg_connectors.source import Source as Source
    from streamreg_connectors.source import Status as Status
else:
    _NAMES = {
        "streamreg.api.checking": ["EventError"],
        "streamreg.api.jobs": ["Result", "evaluate", "fit", "run"],
        "streamreg.api.kinds": [
            "ElasticNetRegression",
            "GammaRegression",
            "LassoRegression",
            "LinearRegression",
            "LocalRegression",
            "LogisticRegression",
            "LogLinearRegression",
            "PoissonRegression",
            "RidgeRegression",
            "SoftmaxRegression",
            "TweedieRegression",
            "load",
        ],
        "streamreg.api.sources": ["chunk_of"],
        "streamreg_base.errors": ["StreamregError", "UsageError"],
        "streamreg_connectors.source": ["Batch", "Chunk", "Position", "Reading", "Source", "Status"],
    }
    _HOMES = {name: module for module, names in _NAMES.items() for name in names}
    __all__ = sorted(_HOMES)

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module 'streamreg' has no attribute {name!r}")
        return getattr(importlib.import_module(_HOMES[name]), name)

    def __dir__():
        return [*globals(), *__all__]
