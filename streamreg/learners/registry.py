"""Picks the learner for the settings."""

import importlib

from streamreg.learners.online import OnlineLearner
from streamreg.learners.settings import ModelSettings


def make_learner(settings: ModelSettings) -> OnlineLearner:
    """The class is named after its folder, as `NewtonLearner` in `newton/learner.py`. Only that one is imported."""
    module = importlib.import_module(f"streamreg.learners.{settings.learner}.learner")
    learner: OnlineLearner = getattr(module, f"{settings.learner.title().replace('_', '')}Learner")(settings)
    return learner
