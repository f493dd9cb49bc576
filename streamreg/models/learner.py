"""Picks the learner for the settings."""

from streamreg.models.contract import Learner
from streamreg.models.descent import DescentLearner
from streamreg.models.lanes import LanesLearner
from streamreg.models.local import LocalLearner
from streamreg.models.settings import ModelSettings


def make_learner(settings: ModelSettings) -> Learner:
    if settings.model == "local":
        return LocalLearner(settings)
    return LanesLearner(settings) if settings.optimizer == "auto" else DescentLearner(settings)
