import pytest

from streamreg_connectors.files import departures, following


@pytest.fixture
def quick(monkeypatch):
    monkeypatch.setattr(following, "POLL_SECONDS", 0.005)
    monkeypatch.setattr(following, "COPY_SECONDS", 0.1)
    monkeypatch.setattr(departures, "GRACE_SECONDS", 0.05)
    monkeypatch.setattr("streamreg_connectors.files.watcher._SWEEP_SHARE", 0.2)
