"""Picks the learner for the settings."""

from streamreg.models.contract import Coefficients, Learner, Summary
from streamreg.models.lanes import LanesLearner
from streamreg.models.settings import ModelSettings

__all__ = ["Coefficients", "Learner", "Summary", "make_learner"]


def make_learner(settings: ModelSettings) -> Learner:
    return LanesLearner(settings)
