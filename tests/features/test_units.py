"""Units are dropped, so the log and `peek` name a column in which that may mislead."""

import json
import random
import threading

import pytest

import streamreg
from streamreg.job.options import RUN_GROUPS, Options
from streamreg.job.peek import peek_job
from tests.cluster.threads import Threads, run_on, write_shares
from tests.streams import run, write_jsonl

MIXED, UNREAD = "Units are dropped", "is not understood"


def as_table(folder, cells, delimiter=",", column="x", **options):
    names = ["x", "y"] if column == "x" else ["y", "x"]
    lines = [names, *([cell, str(at % 7)] for at, cell in enumerate(cells))]
    (folder / "a.csv").write_text("".join(delimiter.join(line) + "\n" for line in lines))
    return streamreg.run(folder / "a.csv", target="y", **options).model


def in_small_batches(folder, cells):
    return as_table(folder, cells, batch_size=10)


def as_target(folder, cells):
    return as_table(folder, cells, column="y", batch_size=10)


def as_nested(folder, cells):
    (folder / "a.jsonl").write_text("".join(json.dumps({"y": 1, "a": {"x": cell}}) + "\n" for cell in cells))
    return streamreg.run(folder / "a.jsonl", target="y").model


def as_calls(_, cells):
    model = streamreg.LinearRegression()
    for cell in cells:
        model.learn_one({"x": float(cell) if cell.replace(".", "").isdigit() else cell}, 1.0)
    return model


WAYS = [as_table, in_small_batches, as_target, as_nested, as_calls]


@pytest.mark.parametrize("column", ["x", "y"])
@pytest.mark.parametrize("start", ["checkpoint", "init_from"])
@pytest.mark.parametrize(
    ("first", "later", "named"),
    [
        ("$12.50", "€7", '"$" and "€7"'),
        ("32%", "0.32", '"%" and "0.32"'),
        ("0.32", "32%", 'plain numbers and "32%"'),
        ("32%", "7%", None),
        ("12", "$7", None),
    ],
)
def test_a_mixture_across_a_restart_is_named(tmp_path, caplog, column, start, first, later, named):
    for cell, option in ((first, "checkpoint"), (later, start)):
        path = write_jsonl(tmp_path / f"{cell}.jsonl", [{"x": at, "y": at} | {column: cell} for at in range(20)])
        run(path, **{option: tmp_path / "state"})
    assert caplog.text.count(MIXED) == bool(named) and (not named or f"has both {named}." in caplog.text)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    ("first", "later"), [("$12.50", "€7"), ("32%", "0.32"), ("0.32", "32%"), ("5 USD", "5 CAD"), ("$2k", "3%")]
)
def test_a_mixture_is_named_once(tmp_path, caplog, way, first, later):
    way(tmp_path, [first] * 30 + [later] * 10 + [first, later])
    assert caplog.text.count(MIXED) == 1 and f'has both "{first}" and "{later}"' in caplog.text


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("cells", ["$5|12|USD 7|($2k)|$3M", "32%|0|-1.5 %|NA", "1e3|true|-2.5|1.2k"])
def test_one_unit_is_not(tmp_path, caplog, way, cells):
    way(tmp_path, [cell for cell in cells.split("|") for _ in range(10)])
    assert MIXED not in caplog.text


@pytest.mark.parametrize(
    ("cells", "mean", "is_mixed"),
    [
        ("1.200,50 €|7,50 $", 604, True),
        ("32,5%|0,5", 16.5, True),
        ("32,5%|1.000,5", 516.5, True),
        ("32,5%|32%|1,125%|2,375 %", 17, False),
        ("2,5€|1,250£", 1.875, True),
        ("2,5 €|1,5e3 $", 751.25, True),
        ("2,5 €|1,5 Mio. $", 750_001.25, True),
        ("2,5 €|(1,250€)|1,125k€", 375.4, False),
    ],
)
def test_with_decimal_commas(tmp_path, caplog, cells, mean, is_mixed):
    assert as_table(tmp_path, cells.split("|") * 100, ";").fill["x"] == pytest.approx(mean, rel=0.05)
    assert (MIXED in caplog.text) == is_mixed


def test_a_mixture_across_workers_is_named(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr("streamreg.cluster.pace.TURN_EVENTS", 0)
    shares = [[{"x": f"{sign}{at + 1}", "y": at} for at in range(20)] for sign in "$€"]
    run_on(Threads, write_shares(tmp_path / "in", shares), workers=2)
    assert MIXED in caplog.text


OTHERS = ["unknown", "none", "ask", "later", "short", "long", "varies", "tbd"]


@pytest.mark.parametrize("way", [as_table, in_small_batches, as_calls])
@pytest.mark.parametrize(
    "cells",
    [
        ["RM12", "RM7.50"],
        ["RM12", "RM7"],
        ["Nu12", "Nu3", "Nu7.50"],
        [*["tbd"] * 8, "5m", "7m"],
        [*OTHERS, "5m", "7m", "2.5m"],
    ],
)
def test_numbers_with_an_unknown_unit_are_named_once(tmp_path, caplog, way, cells):
    way(tmp_path, cells * 3)
    assert caplog.text.count(UNREAD) == 1


def test_ids_and_declared_categories_are_not(tmp_path, caplog):
    rng = random.Random(0)
    as_table(
        tmp_path, [*OTHERS, *("".join(rng.choices("0123456789abcdefghijklmnopqrstuvwxyz", k=5)) for _ in range(300))]
    )
    as_table(tmp_path, [f"AB{number}" for number in range(50)])
    as_table(tmp_path, [*OTHERS, "5m", "7m", "9m", "$1", "€1"], categorical="x")
    assert UNREAD not in caplog.text and MIXED not in caplog.text


def test_peek_names_them(tmp_path):
    rows = zip(["$1"] * 11 + ["€2"], ["32%", "0.32"] * 6, ["RM12"] * 12, [*OTHERS, "5m", "7m", "9m", "5m"], strict=True)
    (tmp_path / "a.csv").write_text("a,b,c,d,y\n" + "".join(",".join(row) + ",1\n" for row in rows))
    report = peek_job(str(tmp_path / "a.csv"), Options(RUN_GROUPS, {"target": "y"}), 100, 2, threading.Event())
    notes = [column["note"] for column in report["columns"]]
    starts = ["mixes $1 and €2", "mixes 32% and 0.32", "RM12 is not understood", "5m is not understood"]
    assert [note[: len(start)] for note, start in zip(notes, starts, strict=False)] == starts
