"""Follows the guide to demand per shop."""

import json
import re
import shlex

from tests.commands import as_json, daemon, streamreg, wait_for
from tests.docs.reference import ROOT


def test_the_guide(tmp_path, monkeypatch, capsys):
    text = (ROOT / "docs/guides/demand.md").read_text()
    make_data, use_model = re.findall(r"```python\n(.*?)```", text, re.DOTALL)
    peek, run, predict, serve, week = (shlex.split(line) for line in re.findall(r"^streamreg (.*)", text, re.MULTILINE))
    monkeypatch.chdir(tmp_path)
    exec(make_data, {})
    (tmp_path / "demand.toml").write_text(re.findall(r"```toml\n(.*?)```", text, re.DOTALL)[0])

    columns = {column["name"]: column for column in as_json(*peek)["columns"]}
    assert (columns["lag_1d(units)"]["read_as"], columns["mean_7d(units)"]["missing"]) == ("lag", 20)
    assert columns["lag_1d(units)"]["examples"] == columns["units"]["examples"]
    assert columns["day"]["note"] == "also gives its weekday"
    daily, weekly = as_json(*run)["overall"], as_json(*week)["overall"]
    assert daily["mse"] < weekly["mse"] < daily["baseline_last_mse"] / 4

    done = streamreg(*predict)
    assert "warning" not in done.stderr
    (tmp_path / "later.csv").write_text("day,shop,promo\n2032-01-01,shop0,0\n2032-01-03,shop0,0\n")
    assert "Of 2 events, the history had no lag_1d(units) for 1." in streamreg("predict", "demand", "later.csv").stderr
    forecast = json.loads(done.stdout.splitlines()[0])["prediction"]
    with daemon(tmp_path, *serve[:2]) as server:
        wait_for(lambda: server.request("/readyz")[0] == 200)
        answer = json.loads(server.request("/predict", json.loads(re.findall(r"-d '(.*)'", text)[0]))[1])
    assert answer == {"prediction": forecast, "key": "shop0"}
    exec(use_model, {})
    assert float(capsys.readouterr().out) == forecast
