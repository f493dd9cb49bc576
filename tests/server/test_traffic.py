import math
from types import SimpleNamespace

import pytest
from prometheus_client.parser import text_string_to_metric_families
from starlette.testclient import TestClient

from streamreg.server import app
from streamreg.server.settings import ServerSettings
from streamreg.server.view import View
from tests.streams import make_events, run, write_csv


@pytest.mark.parametrize("replica", [False, True])
def test_every_request_is_counted_by_its_code_and_answers_are_timed(tmp_path, monkeypatch, replica):
    view = View(replica)
    client = TestClient(app.make_app(view, ServerSettings(), "127.0.0.1"), "http://localhost", False)
    assert client.post("/predict", json={}).status_code == 503
    view.show(run(write_csv(tmp_path / "in.csv", make_events(50))))
    client.post("/predict", content="{")
    client.post("/predict", json={}, headers={"Host": "other.example"})
    with monkeypatch.context() as patch:
        patch.setattr(app, "time", SimpleNamespace(perf_counter=iter([0, 0.001, 0, 0.02, 0, 60]).__next__))
        for body in ({"a": 1}, [{"a": 1}] * 100, {}):
            client.post("/predict", json=body)
    monkeypatch.setattr(app, "answer", lambda *_: 1 / 0)
    assert client.post("/predict", json={}).status_code == 500

    families = {family.name: family for family in text_string_to_metric_families(client.get("/metrics").text)}
    codes = {sample.labels["code"]: sample.value for sample in families["streamreg_predict_requests"].samples}
    assert codes == {"200": 3, "400": 1, "403": 1, "500": 1, "503": 1}
    *buckets, count, total = families["streamreg_predict_duration_seconds"].samples
    within = {float(sample.labels["le"]): sample.value for sample in buckets}
    assert [within[bound] for bound in (0.0005, 0.001, 0.01, 0.025, 10, math.inf)] == [0, 1, 1, 2, 2, 3]
    assert (count.value, total.value) == (3, pytest.approx(60.021))
