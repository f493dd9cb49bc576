"""Picks the learner for the settings."""

import importlib

from streamreg.learners.online import OnlineLearner
from streamreg.learners.settings import ModelSettings

LEARNERS = {
    "experts": "ExpertsLearner",
    "descent": "DescentLearner",
    "newton": "NewtonLearner",
    "local": "LocalLearner",
}
"""The class in each folder's `learner.py`, by `ModelSettings.learner`. Only the one that is used is imported."""


def make_learner(settings: ModelSettings) -> OnlineLearner:
    module = importlib.import_module(f"streamreg.learners.{settings.learner}.learner")
    learner: OnlineLearner = getattr(module, LEARNERS[settings.learner])(settings)
    return learner
