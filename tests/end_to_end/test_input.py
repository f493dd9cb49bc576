"""Files as people have them, through the command line."""

import csv
import gzip
import json
import math
import random
import re
import subprocess

import pytest

from streamreg.storage.folder import read
from tests.commands import COMMAND, as_json, read_lines, streamreg

LOGISTIC = ("--model", "logistic")


def write_lines(path, events):
    path.write_text("".join(json.dumps(event) + "\n" for event in events))
    return path


@pytest.mark.parametrize(
    ("name", "options", "rows", "learned", "columns", "weights"),
    [
        ("AirQualityUCI.csv", ("--target", "CO(GT)", "--missing", "-200"), 300, 286, 15, ["C6H6(GT)", "Time.hour=18"]),
        ("winequality-red.csv", ("--target", "quality"), 300, 300, 12, ["fixed acidity"]),
        ("adult.test", ("--target", "15", *LOGISTIC), 300, 300, 15, ["1", "2=Private"]),
        ("bank_bom.csv", ("--target", "y", *LOGISTIC), 300, 300, 17, ["age", "job=unknown", "month=may"]),
        ("GLB.Ts+dSST.csv", ("--target", "J-D", "--missing", "***"), 143, 142, 19, ["Year", "D-N"]),
        ("horse-colic.data", ("--target", "24", *LOGISTIC), 300, 300, 28, ["4", "28"]),
        ("pollution.csv", ("--target", "pm2.5"), 300, 276, 13, ["DEWP", "cbwd=NW"]),
        ("heart_scale", LOGISTIC, 270, 270, 14, ["1", "13"]),
        ("vw_0002.dat", (), 250, 250, None, ["f^t1", "T^PFF"]),
        ("restaurant.json", ("--target", "rating"), 220, 215, 9, ["address line 2=London"]),
    ],
)
def test_awkward_real_files(shared, tmp_path, name, options, rows, learned, columns, weights):
    path = shared / "streams" / "raw" / name
    summary = as_json("run", path, *options, "--checkpoint", tmp_path)
    assert (summary["read"], summary["events"]) == (rows, learned)
    assert summary["rejected"] == (5 if name == "restaurant.json" else 0)
    found = as_json("inspect", tmp_path)["weights"]
    assert found.keys() >= set(weights)
    report = as_json("peek", path, *options)
    assert (report["events"], report["rejected"]) == (rows, summary["rejected"])
    assert columns in (None, len(report["columns"]))
    numeric = {column["name"] for column in report["columns"] if column["read_as"] == "number"}
    assert not [weight for weight in found if "=" in weight and weight.partition("=")[0] in numeric]


def test_text_beats_rivers_bag_of_words(shared):
    from river import feature_extraction, linear_model

    path = shared / "streams" / "sms_spam.csv.gz"
    words, peer, losses = feature_extraction.BagOfWords(), linear_model.LogisticRegression(), []
    with gzip.open(path, "rt", encoding="utf-8") as file:
        for row in csv.DictReader(file):
            x, y = words.transform_one(row["text"]), row["label"] == "spam"
            losses.append(-math.log(max(peer.predict_proba_one(x)[y], 1e-6)))
            peer.learn_one(x, y)
    own = as_json("run", path, "--target", "label", "--text", "text", *LOGISTIC)["overall"]["log_loss"]
    assert own < 0.5 * sum(losses) / len(losses)


def test_stray_words_do_no_harm(tmp_path):
    chance, scores = random.Random(0), []
    rows = [(chance.gauss(50, 1), chance.gauss(0, 1)) for _ in range(3000)]
    rows = [(a, b, 3 * a - 2 * b + chance.gauss(0, 0.3)) for a, b in rows]
    for stray in ("", "***"):
        lines = [f"{stray if at % 300 == 0 else a},{b},{y}\n" for at, (a, b, y) in enumerate(rows)]
        (tmp_path / "a.csv").write_text("a,b,y\n" + "".join(lines))
        done = streamreg("run", tmp_path / "a.csv", "--target", "y", "--json")
        scores.append(json.loads(done.stdout)["rolling"]["r2"])
    assert scores[1] == pytest.approx(scores[0], abs=0.002)
    assert done.stderr.count('Column "a" has the word "***"') == 1


def sparse_events(count):
    chance = random.Random(1)
    for at in range(count):
        keys = {int(chance.paretovariate(0.3)) % 5000 for _ in range(6)}
        yield {"id": at, "words": {f"k{key}": 1 for key in keys}, "y": 3 * (1 in keys) - 2 * (50 in keys)}


def test_open_ended_keys_are_learned_with_no_option(tmp_path):
    events = list(sparse_events(8000))
    path, state = write_lines(tmp_path / "a.jsonl", events), tmp_path / "state"
    assert as_json("run", path, "--target", "y", "--ignore", "id", "--checkpoint", state)["rolling"]["r2"] > 0.97
    theta = as_json("inspect", state)
    assert theta["fill"] == {}
    lines = streamreg("predict", state, write_lines(tmp_path / "b.jsonl", events[:20])).stdout.splitlines()
    by_hand = [theta["intercept"] + sum(theta["weights"][f"words.{key}"] for key in e["words"]) for e in events[:20]]
    assert [json.loads(line)["prediction"] for line in lines] == pytest.approx(by_hand, abs=1e-9)


def test_late_labels_find_their_sparse_events(tmp_path):
    records = [
        part for event in sparse_events(3000) for part in (event | {"y": None}, {"id": event["id"], "y": event["y"]})
    ]
    summary = as_json("run", write_lines(tmp_path / "a.jsonl", records), "--target", "y", "--id", "id")
    assert (summary["events"], summary["join"]["held_events"]) == (3000, 0)
    assert summary["rolling"]["r2"] > 0.95


def test_every_expansion_survives_a_resume_and_another_format(tmp_path):
    chance = random.Random(2)
    events = [
        {
            "a": (a := round(chance.gauss(0, 1), 3)),
            "b": (b := round(chance.gauss(0, 1), 3)),
            "at": f"2024-03-{1 + at % 28:02} {at % 24}:00",
            "note": chance.choice(["good day", "bad day"]),
            "y": round(a * b + abs(a) * (at % 24 < 12), 3),
        }
        for at in range(1500)
    ]
    options = ("--target", "y", "--text", "note", "--expand", "--poly", "b", "--cross", "at.weekday:a")
    with (tmp_path / "all.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, list(events[0]))
        writer.writeheader()
        writer.writerows(events)
    streamreg("run", tmp_path / "all.csv", *options, "--predictions", tmp_path / "whole")
    for name, part in (("1.jsonl", events[:512]), ("2.jsonl", events[512:])):
        more = ("--checkpoint", tmp_path / "state", "--predictions", tmp_path / "parts", "--batch-size", 100)
        streamreg("run", write_lines(tmp_path / name, part), *options, *more)
    whole, parts = ([line["prediction"] for line in read_lines(tmp_path / name)] for name in ("whole", "parts"))
    assert whole == parts


def test_a_time_column_that_cannot_be_read_stops_the_job(tmp_path):
    (tmp_path / "a.csv").write_text("t,a,y\n10/03/2004,1,2\n25/03/2004,2,3\n")
    assert "--date-order" in streamreg("run", tmp_path / "a.csv", "--target", "y", "--time", "t", status=2).stderr
    assert as_json("run", tmp_path / "a.csv", "--target", "y", "--time", "t", "--date-order", "dmy")["events"] == 2


def test_peek_says_how_each_column_is_read_and_writes_nothing(tmp_path):
    event = {"n": 1, "city": "Os\x1blo", "at": "2024-03-10", "tags": ["a"], "note": "hi", "secret": 1, "gap": "NA"}
    events = [event | {"key": f"k{at}", "words": {f"w{at}": 1}, "y": at or "oops"} for at in range(400)]
    events[7]["n"] = "***"
    path = write_lines(tmp_path / "a.jsonl", events)
    options = ("--target", "y", "--text", "note", "--ignore", "secret", "--events", 300)
    report = as_json("peek", path, *options, cwd=tmp_path)
    columns = {column["name"]: column for column in report["columns"]}
    expected = {"n": "number", "city": "category", "at": "timestamp", "tags": "set", "note": "text", "y": "target"}
    expected |= {"secret": "ignored", "gap": "empty", "words.w1": "sparse", "words.w299": "sparse"}
    assert {name: columns[name]["read_as"] for name in expected} == expected
    assert (columns["n"]["numbers"], columns["n"]["words"], columns["n"]["examples"]) == (299, 1, ["1", "***"])
    assert "--id" in columns["key"]["note"]
    assert (report["events"], report["rejected_by_reason"]) == (300, {"target_not_a_number": 1})
    text = streamreg("peek", path, *options, cwd=tmp_path).stdout
    assert 'line 1: target "y" is "oops"' in text
    assert "\x1b" not in text
    assert list(tmp_path.iterdir()) == [path]


def test_peek_shows_the_columns_beside_a_wrong_target(tmp_path):
    (tmp_path / "a.csv").write_text("a,price\n1,2\n3\n")
    report = as_json("peek", tmp_path / "a.csv", "--target", "prise")
    assert 'did you mean "price"' in report["problems"][0]
    assert ([column["name"] for column in report["columns"]], report["rejected"]) == (["a", "price"], 1)


def test_peek_returns_from_a_source_that_never_ends(tmp_path):
    with subprocess.Popen([*COMMAND, "peek", "-", "--json"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdin.write(b'{"a": 1}\n')
        process.stdin.flush()
        assert process.wait(120) == 0
        assert json.loads(process.stdout.read())["events"] == 1
    path = write_lines(tmp_path / "a.jsonl", [{"a": 1}] * 3)
    assert as_json("peek", path, "--follow", "--wait", 1, cwd=tmp_path)["events"] == 3
    assert list(tmp_path.iterdir()) == [path]


def test_a_later_file_may_write_its_header_in_another_case(tmp_path):
    rows = "".join(f"{i % 7},{'ab'[i % 2]},{i % 3},{i % 5},{2 * (i % 7) + i % 2}\n" for i in range(60))
    found = []
    for name, later in (("same", "price,shop,x,X,y"), ("other", " Price,SHOP,x,X,Y")):
        (folder := tmp_path / name).mkdir()
        state = tmp_path / f"{name}-state"
        for day, header in enumerate(("price,shop,x,X,y", later)):
            (folder / f"{day}.csv").write_text(f"{header}\n{day},a,0,0,0\n{rows}")
            streamreg("run", folder, "--target", "y", "--checkpoint", state)
        lines = map(json.loads, streamreg("predict", state, folder / "1.csv").stdout.splitlines())
        found.append((as_json("inspect", state)["weights"], [line["prediction"] for line in lines]))
    assert found[0] == found[1]
    assert found[1][0].keys() == {"price", "shop=a", "shop=b", "x", "X"}


def test_a_name_that_no_event_has_is_logged(tmp_path):
    path = write_lines(tmp_path / "in.jsonl", [{"a": i, "leak": i, "user": {"id": "u"}, "y": i} for i in range(150)])
    log = streamreg("run", path, "--target", "y", "--ignore", "leek,user,b*", "--categorical", "A").stderr
    assert [line.partition("None of")[2] for line in log.splitlines() if "None of" in line] == [
        ' the first 100 events has "leek", which --ignore names; did you mean "leak"?'
    ]


def test_late_labels_are_not_counted_as_events_with_gaps(tmp_path):
    events = [{"id": i, "a": i % 5 or None, "b": 1} | ({"c": 1} if i >= 150 else {}) for i in range(200)]
    records = [record for event in events for record in (event, {"id": event["id"], "y": 1})]
    path = write_lines(tmp_path / "in.jsonl", records)
    log = streamreg("run", path, "--target", "y", "--id", "id", "--checkpoint", tmp_path / "state").stderr
    assert 'New column "c" at event 151' in log
    encoder = read(tmp_path / "state")["model"]["encoder"]
    assert dict(zip(encoder["columns"]["names"], encoder["health"]["missing"], strict=True)) == {
        "a": 39,
        "b": 0,
        "c": 0,
    }


@pytest.mark.parametrize(
    ("line", "lacking"), [("{}|a x:{}", ["label"]), ("{} |x:{}", ["feature"]), ("{} | x:{}", []), ("{} |a w{}", [])]
)
def test_a_missing_space_that_hides_every_label_or_feature_is_named(tmp_path, line, lacking):
    (tmp_path / "in").write_text("".join(line.format(2 * x, x) + "\n" for x in range(1, 30)))
    assert re.findall(r"No line so far has a (\w+)", streamreg("run", tmp_path / "in").stderr) == lacking
