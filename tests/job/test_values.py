"""Values are read alike from one format to the next, by whole jobs."""

import os
import threading

import numpy as np
import pandas as pd
import pytest

import streamreg
from streamreg.engine.settings import OutputSettings
from streamreg.job.options import RUN_GROUPS, SOURCE_GROUPS, Options
from streamreg.job.peek import peek_job
from streamreg.job.predict import predict_job
from streamreg_base.errors import UsageError
from tests.commands import read_lines
from tests.streams import learned, run, write_jsonl

SHOPS = np.random.default_rng(0).integers(100, 120, 400)
FRAME = pd.DataFrame({"shop": SHOPS, "y": SHOPS * 7 % 11})


def notes(path):
    report = peek_job(str(path), Options(RUN_GROUPS, {"target": "y"}), 1000, 2, threading.Event())
    return {column["name"]: (column["read_as"], column["note"]) for column in report["columns"]}


def test_a_parquet_categorical_holds_for_a_table_that_is_predicted(tmp_path):
    FRAME.astype({"shop": str}).astype({"shop": "category"}).to_parquet(tmp_path / "typed.parquet")
    FRAME.to_csv(tmp_path / "plain.csv", index=False)
    run(tmp_path / "typed.parquet", checkpoint=tmp_path / "state")
    options = Options((OutputSettings, *SOURCE_GROUPS), {"predictions": tmp_path / "out"})
    predict_job(str(tmp_path / "state"), str(tmp_path / "plain.csv"), options, threading.Event())
    assert [line["prediction"] for line in read_lines(tmp_path / "out")] == pytest.approx(FRAME.y.tolist(), abs=1)
    assert notes(tmp_path / "typed.parquet")["shop"] == ("category", None)
    assert notes(tmp_path / "plain.csv")["shop"] == ("number", "these look like codes; see --categorical")


def test_amounts_teach_what_plain_numbers_do_in_every_format(tmp_path):
    plain = pd.DataFrame({"cost": SHOPS * 100.25 - 11000, "y": SHOPS + 0.5})
    spelled = pd.DataFrame({"cost": [f"${v:,.2f}" if v > 0 else f"(${-v:,.2f})" for v in plain.cost]})
    spelled["y"] = [f"{v}%" for v in plain.y]
    plain.to_csv(tmp_path / "plain.csv", index=False)
    spelled.to_csv(tmp_path / "a.csv", index=False)
    spelled.to_parquet(tmp_path / "a.parquet")
    write_jsonl(tmp_path / "a.jsonl", spelled.to_dict("records"))
    for name in ("a.csv", "a.parquet", "a.jsonl"):
        assert learned(run(tmp_path / name))["weights"] == learned(run(tmp_path / "plain.csv"))["weights"]


def test_na_is_an_id_and_a_key_and_a_held_word_is_no_infinity(tmp_path):
    (tmp_path / "events.csv").write_text("id,area,make\na,EU,Kia\nNA,NA,Ford\ncafe\u0301,NA,Infinity\n")
    (tmp_path / "labels.csv").write_text("id,y\na,1\nNA,2\ncaf\u00e9,3\n")
    summary, model = streamreg.run(
        tmp_path / "events.csv", target="y", id="id", by="area", labels=tmp_path / "labels.csv"
    )
    assert (summary["events"], summary["rejected"]) == (3, 0)
    assert "make=Infinity" in model.weights_for("NA")


def test_a_no_break_space_is_a_space_in_batches_and_single_calls(tmp_path):
    cities = ["New York", "New\xa0York", "à\xa0la\xa0mer\xa0", "a\u0300 la\xa0mer", "£ zone"] * 8
    costs = ["1\xa0200,50\xa0€", "-\xa0€"] * 20
    rows = "".join(f"{city};{cost};{n % 3}\n" for n, (city, cost) in enumerate(zip(cities, costs, strict=True)))
    (tmp_path / "a.csv").write_text("home\xa0town;cost;y\n" + rows)
    _, model = streamreg.run(str(tmp_path / "a.csv"), target="y", features=["home town", "cost"])
    names = {"cost", "home town=New York", "home town=à la mer", "home town=£ zone"}
    assert (set(model.weights), model.fill["cost"]) == (names, pytest.approx(600.25, rel=0.05))
    for city in cities:
        model.learn_one({"home\xa0town": city}, 1)
    assert set(model.weights) == names


@pytest.mark.parametrize(
    ("change", "advice"),
    [({"offset": "shop"}, "learn anew"), ({"model": "poisson"}, "learn anew"), ({"poly": "shop"}, "--init-from")],
)
def test_init_from_is_advised_only_if_it_would_work(tmp_path, change, advice):
    streamreg.run(FRAME, target="y", checkpoint=tmp_path)
    with pytest.raises(UsageError, match=advice):
        streamreg.run(FRAME, target="y", checkpoint=tmp_path, **change)


def test_a_file_that_is_written_again_with_the_same_bytes_is_logged(tmp_path, caplog):
    for written in (1000, 1000, 2000):
        (tmp_path / "a.csv").write_text("x,y\n1,2\n")
        os.utime(tmp_path / "a.csv", (written, written))
        summary, _ = streamreg.run(str(tmp_path / "a.csv"), target="y", checkpoint=tmp_path / "state")
        assert (summary["events"], "with the same bytes" in caplog.text) == (1, written == 2000)
