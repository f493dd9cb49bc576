"""Picks the learner for the settings."""

from streamreg.models.contract import Coefficients, Learner, Summary
from streamreg.models.descent import DescentLearner
from streamreg.models.lanes import LanesLearner
from streamreg.models.local import LocalLearner
from streamreg.models.settings import ModelSettings

__all__ = ["Coefficients", "Learner", "Summary", "make_learner"]


def make_learner(settings: ModelSettings) -> Learner:
    if settings.model == "local":
        return LocalLearner(settings)
    return LanesLearner(settings) if settings.optimizer == "auto" else DescentLearner(settings)
