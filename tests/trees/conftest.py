import pytest

from streamreg.learners.trees import growing


@pytest.fixture(autouse=True)
def few_trees(monkeypatch):
    """Small forests keep these tests quick."""
    monkeypatch.setattr(growing, "ROUNDS", ((10, 0.4), (4, 0.4)))
