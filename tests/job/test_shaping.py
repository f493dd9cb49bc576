import json
import math
import re
import threading
import tomllib

import numpy as np
import pandas as pd
import pytest

import streamreg
from streamreg.cli.peek import _as_text
from streamreg.engine.settings import LabelSettings
from streamreg.features.encode.encoder import Encoder
from streamreg.features.settings import FeatureSettings
from streamreg.job.options import PREDICT_GROUPS, RUN_GROUPS, Options
from streamreg.job.peek import peek_job
from streamreg.job.predict import predict_job
from streamreg.models.model import Model
from streamreg.server.predict import answer
from streamreg.storage.folder import read
from streamreg_base.errors import UsageError
from tests.cluster.threads import Threads, deal, run_on, write_shares
from tests.docs.reference import ROOT
from tests.streams import accounted

SHAPING = {"unwrap": "data", "where": "type = 'sale'", "derive": ["size=ln(area)"], "target": "price"}


def sales(count=200, seed=0):
    rng = np.random.default_rng(seed)
    rows = zip(rng.integers(20, 200, count).tolist(), rng.choice(["Lyon", "Oslo"], count).tolist(), strict=True)
    return [{"area": area, "city": city, "price": round(9 * math.log(area) + rng.normal(), 2)} for area, city in rows]


def clean(events):
    return [event | {"size": math.log(event["area"])} for event in events]


def wrapped(events):
    """Each sale is followed by a record of another type, or by one with no event."""
    others = [{"type": "visit", "data": {"area": 0, "page": 3}}, {"type": "ping"}]
    pairs = (({"type": "sale", "sent": at, "data": event}, others[at % 2]) for at, event in enumerate(events))
    return [record for pair in pairs for record in pair]


def write(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def theta(model):
    return {"": model.intercept, **model.weights}


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet", "a.csv"])
def test_enveloped_records_give_the_model_of_the_clean_file(tmp_path, name):
    records, path = wrapped(sales()), tmp_path / name
    match path.suffix:
        case ".jsonl":
            write(path, records)
        case ".parquet":
            pd.DataFrame(records).to_parquet(path)
        case ".csv":
            pd.json_normalize(records).to_csv(path, index=False)
    expected = theta(streamreg.run(write(tmp_path / "clean.jsonl", clean(sales())), target="price").model)
    for size in (37, 1000):
        summary, model = streamreg.run(path, batch_size=size, **SHAPING)
        assert theta(model) == expected
        assert [summary[count] for count in ("events", "filtered", "rejected", "read")] == [200, 200, 0, 400]
        assert (
            accounted(summary) == summary["lines"] == 400 + (name == "a.csv") and summary["failed_by_expression"] == {}
        )
    fitted = streamreg.fit(tmp_path / "clean.jsonl", target="price").model
    assert theta(streamreg.fit(path, **SHAPING).model) == pytest.approx(theta(fitted))


def test_failures_and_rejections_keep_their_places(tmp_path, caplog):
    records = wrapped(sales())
    records[10]["data"]["area"], records[20]["data"] = "large", None
    options = {"checkpoint": tmp_path / "state", "predictions": tmp_path / "out"}
    for _ in range(2):  # The counts are stored.
        summary, _ = streamreg.run(write(tmp_path / "a.jsonl", records), **SHAPING, **options)
        assert summary["failed_by_expression"] == {"derive size": 1} and summary["events"] == 199
    assert 'size=ln(area)" fails on' in caplog.text and "a.jsonl line 11" in caplog.text
    (letter,) = map(json.loads, (tmp_path / "state/rejected.jsonl").read_text().splitlines())
    assert (letter["reason"], letter["line"], json.loads(letter["event"])) == ("nothing_to_unwrap", 21, records[20])
    lines = [json.loads(line)["line"] for line in (tmp_path / "out").read_text().splitlines()]
    assert lines == [line for line in range(1, 400, 2) if line != 21]


def test_predict_http_and_python_agree_on_wrapped_and_bare_events(tmp_path, caplog):
    state, new = tmp_path / "state", [{"area": event["area"], "city": event["city"]} for event in sales(4, 1)]
    model = streamreg.run(write(tmp_path / "a.jsonl", wrapped(sales())), checkpoint=state, **SHAPING).model
    plain = streamreg.run(write(tmp_path / "clean.jsonl", clean(sales())), target="price").model
    expected, served = list(plain.predict_many(clean(new))), Model.from_state(read(state)["model"])
    served.set_age(math.inf)

    def predicted(records, **overrides):
        options = Options(PREDICT_GROUPS, {"predictions": tmp_path / "out", "overwrite": True} | overrides)
        source = str(write(tmp_path / "new.jsonl", records))
        counts = predict_job(str(state), source, options, threading.Event())
        return [json.loads(line)["prediction"] for line in (tmp_path / "out").read_text().splitlines()], counts.filtered

    assert predicted(wrapped(new)) == (expected, 4) and predicted(new) == (expected, 0)
    assert "None of the first" not in caplog.text
    assert predicted(wrapped(new), where="type = 'sale' AND sent > 1") == (expected[2:], 6)
    mixed = [*wrapped(new)[:4:2], *new[2:]]
    assert [own["prediction"] for own in json.loads(answer(served, json.dumps(mixed).encode(), False))] == expected
    assert list(model.predict_many(mixed)) == list(model.predict_many(pd.DataFrame(new))) == expected
    assert [model.predict_one(event) for event in mixed] == expected
    odd = json.loads(answer(served, b'[{"type": "visit", "data": {"area": 5}}, {"area": -1}]', False))
    assert odd[0]["filtered"] and odd[1]["failed"] == ["derive size"] and "filtered" not in odd[1]


def test_python_calls_learn_as_a_job_does(tmp_path):
    options = {"target": "price", "derive": ["price=ln(price)", "w=if(price > 3.7, 10, 1)"], "weight": "w"}
    options["where"] = "area < 150"
    events, one, many = sales(40), streamreg.LinearRegression(**options), streamreg.LinearRegression(**options)
    kept = [event | {"price": math.log(event["price"])} for event in events if event["area"] < 150]
    kept = [event | {"w": 10 if event["price"] > 3.7 else 1} for event in kept]
    expected = theta(streamreg.run(kept, target="price", weight="w").model)
    assert theta(streamreg.run(events, **options).model) == expected
    table = pd.DataFrame(events)
    many.learn_many(table.drop(columns="price"), table.price)
    assert theta(many) == expected
    plain = streamreg.LinearRegression(weight="w")
    for model, own in ((one, events), (plain, kept)):
        for event in own:
            model.learn_one({name: value for name, value in event.items() if name != "price"}, event["price"])
    assert theta(one) == theta(plain)
    with pytest.raises(UsageError, match='no column "area"'):
        streamreg.LinearRegression(**options).learn_many(table[["city"]], table.price)


def test_what_the_target_is_derived_from_is_no_feature_unless_named():
    options = {"target": "rate", "derive": ["total=price", "rate=total/area"]}
    assert streamreg.run(sales(), **options).model.weights.keys() == {"city=Lyon", "city=Oslo"}
    assert streamreg.run(sales(), features="area", **options).model.weights.keys() == {"area"}


def test_the_envelope_gives_roles_and_features_only_when_named(tmp_path):
    path = write(tmp_path / "a.jsonl", wrapped(sales()) * 2)
    summary, model = streamreg.run(path, unique="sent", **SHAPING)
    assert summary["repeats"] == 200 and model.weights.keys() == {"area", "size", "city=Lyon", "city=Oslo"}
    for name in ("sent", "_envelope.sent"):
        assert streamreg.run(path, features=["size", name], **SHAPING).model.weights.keys() == {"size", name}


@pytest.mark.parametrize(
    ("wrong", "cause"),
    [
        ({"unwrap": "dta"}, 'has an event at -*unwrap "dta"'),
        ({"where": "typ = 'sale'"}, 'none of the first 400 records has "typ"'),
        ({"where": "type = 'Sale'"}, "holds for no record"),
        ({"derive": "size"}, "NAME=EXPRESSION"),
        ({"labels_where": "x > 1", "id": "sent"}, "need labels"),
    ],
)
def test_a_wrong_job_is_refused_and_its_correction_loses_nothing(tmp_path, wrong, cause):
    path, options = write(tmp_path / "a.jsonl", wrapped(sales())), SHAPING | {"checkpoint": tmp_path / "state"}
    with pytest.raises(UsageError, match=cause):
        streamreg.run(path, checkpoint_every=50, **options | wrong)
    assert streamreg.run(path, **options).summary["events"] == 200


def test_a_name_with_a_dash_is_said_to_need_quotes(tmp_path, caplog):
    events, advice = [{"floor-area": n, "price": n} for n in range(1, 5)], 'the column "floor-area", put it in double'
    streamreg.run(write(tmp_path / "a.jsonl", events), target="price", derive="size=ln(floor-area)")
    assert advice in caplog.text
    pd.DataFrame(events).to_csv(tmp_path / "a.csv", index=False)
    with pytest.raises(UsageError, match=advice):
        streamreg.run(tmp_path / "a.csv", target="price", derive="size=ln(floor-area)")


def test_a_header_must_have_the_columns(tmp_path):
    pd.DataFrame(sales()).to_csv(tmp_path / "a.csv", index=False)
    with pytest.raises(UsageError, match=r'no column "aera" for -*derive .* did you mean "area"'):
        streamreg.run(tmp_path / "a.csv", target="price", derive="size=ln(aera)")
    with pytest.raises(UsageError, match="if its events are flat"):
        streamreg.run(tmp_path / "a.csv", **SHAPING)


def test_a_resumed_job_may_change_its_records_shape_but_no_columns_meaning(tmp_path):
    state, events = {"checkpoint": tmp_path / "state"}, sales(400)
    streamreg.run(write(tmp_path / "flat.jsonl", clean(events[:200])), target="price", **state)
    path = write(tmp_path / "a.jsonl", wrapped(events[200:]))
    with pytest.raises(UsageError, match='has "typ"'):
        streamreg.run(path, **SHAPING | state | {"where": "typ = 'sale'"})
    streamreg.run(path, **SHAPING | state | {"where": "type = 'Sale'", "checkpoint_every": "1"})
    model = streamreg.run(path, **SHAPING, **state).model
    assert theta(model) == theta(streamreg.run(clean(events), target="price").model)
    streamreg.run(path, **SHAPING | state | {"derive": "size = LN( area )"})
    for derive in (["size=log2(area)"], [], ["size=ln(area)", "price=price/1000"]):
        with pytest.raises(UsageError, match=r"other options: .*derive"):
            streamreg.run(path, **SHAPING | state | {"derive": derive})


def test_a_mistaken_filter_of_a_resumed_jobs_labels_loses_none(tmp_path):
    events, labels = tmp_path / "events", tmp_path / "labels"
    job = {"target": "y", "id": "id", "labels": str(labels), "checkpoint": tmp_path / "state"}

    def run_on(part, where):
        ids = range(50 * part, 50 * part + 50)
        for folder, records in (
            (events, [{"id": n, "x": n % 7} for n in ids]),
            (labels, [{"id": n, "kind": "sale", "y": n % 7 * 2} for n in ids]),
        ):
            folder.mkdir(exist_ok=True)
            if not (path := folder / f"{part}.jsonl").exists():
                write(path, records)
        return streamreg.run(str(events), **job, labels_where=where).model.events

    assert run_on(0, "kind = 'sale'") == 50
    assert run_on(1, "kind = 'Sale'") == 50
    assert run_on(1, "kind = 'sale'") == 100
    assert run_on(2, "kind <> 'view'") == 150
    assert streamreg.load(tmp_path / "state").events == 150


def test_peek_shows_each_stage(tmp_path):
    records = wrapped([{"area": 1, "price": 2}, {"area": "large", "price": 3}, None])
    path = str(write(tmp_path / "a.jsonl", records))
    report = peek_job(path, Options(RUN_GROUPS, SHAPING), 5, 0, threading.Event())
    assert (report["events"], report["filtered"], report["rejected"], report["problems"]) == (5, 2, 1, [])
    assert report["unwrap"] == {"path": "data", "without_event": 1}
    (size,) = report["derived"]
    assert size["examples"] == [{"value": "0", "from": {"area": "1"}}, {"value": None, "from": {"area": "large"}}]
    assert json.loads(size["failures"][0]["record"]) == records[2]
    assert [json.loads(own["record"]) for own in report["where"]["examples"]] == [records[1], records[3]]
    readings = {column["name"]: column["read_as"] for column in report["columns"]}
    assert (readings["size"], readings["_envelope.type"]) == ("number", "ignored")
    assert "filters 2, fails on 0" in _as_text(report) and "missing  from area = large" in _as_text(report)


def test_peek_shows_the_labels_too_and_lets_the_events_lack_the_target(tmp_path):
    (events := tmp_path / "events.csv").write_text("id,x\n1,2\n2,3\n")
    (labels := tmp_path / "labels.csv").write_text("ref,y,type\n1,2,sale\n2,many,sale\n3,4,test\n")
    options = {"target": "y", "id": "id", "labels": str(labels), "labels_where": "type = 'sale'", "lag": ["y:1"]}

    def peek(**more):
        return peek_job(str(events), Options(RUN_GROUPS, options | more), 5, 0, threading.Event())

    report = peek(labels_derive=["id=ref"])
    own = report["labels"]
    assert report["problems"] == own["problems"] == []
    assert (own["events"], own["filtered"], own["rejected_by_reason"]) == (3, 1, {"target_not_a_number": 1})
    readings = {column["name"]: column["read_as"] for column in own["columns"]}
    assert readings == {"ref": "ignored", "y": "target", "type": "ignored", "id": "id"}
    assert """--labels-where "type = 'sale'": filters 1""" in _as_text(report)
    assert 'no column "id" for --id' in peek()["labels"]["problems"][0]
    assert "syntax error" in peek(labels_derive=["id=ref +"])["problems"][0]
    assert "name its column with --id" in peek(id=None)["problems"][-1]


def test_workers_shape_their_shares_even_if_one_has_no_event(tmp_path):
    records = wrapped(sales(600))
    records[0]["data"]["area"] = "large"
    folder = write_shares(tmp_path / "shares", [*deal(records[::2], 2), records[1::2]])
    merged, alone = run_on(Threads, folder, **SHAPING), streamreg.run(folder, **SHAPING)
    for name in ("events", "filtered", "lines", "failed_by_expression"):
        assert merged.counts[name] == alone.summary[name] != 0
    assert merged.description()["weights"].keys() == alone.model.weights.keys()


def test_lags_are_of_derived_columns_and_pass_over_filtered_records(tmp_path):
    model = streamreg.run(write(tmp_path / "a.jsonl", wrapped(sales())), lag="size:1", **SHAPING).model
    assert theta(model) == theta(streamreg.run(clean(sales()), target="price", lag="size:1").model)


def test_an_expression_reads_a_tables_decimal_commas(tmp_path):
    table = pd.DataFrame(sales()).assign(area=lambda own: own.area + 0.5)
    table.to_csv(tmp_path / "a.csv", index=False, sep=";", decimal=",")
    options = {"target": "price", "features": ["size", "copy"], "derive": ["size=ln(area)", "copy=area"]}
    assert theta(streamreg.run(tmp_path / "a.csv", **options).model) == theta(streamreg.run(table, **options).model)


def test_the_recipes_in_the_docs_are_accepted():
    text = (ROOT / "docs/shaping.md").read_text()
    recipes = re.findall(r'`(\w+ = [\["].*?)`', text) + re.findall(r"```toml\n(.*?)```", text, re.DOTALL)
    assert len(recipes) >= 10
    for recipe in recipes:
        options = Options(
            RUN_GROUPS, {k: v for k, v in tomllib.loads(recipe).items() if k != "source"} | {"labels": "-"}
        )
        Encoder(options[FeatureSettings], "regression").shaper(shaping=options[LabelSettings].shaping)


def test_python_calls_and_requests_report_what_they_pass_over(caplog):
    model = streamreg.LinearRegression(where="area > 1", derive="size=ln(depth)", by="shop", lag="y:1")
    rows = [{"shop": "a", "area": area, "depth": depth} for area, depth in [(5, 2), (0, 2), (5, "deep"), ("big", 3)]]
    model.learn_many(rows, [1, 2, 3, 4])
    model.learn_one(rows[1], 2)
    with pytest.raises(streamreg.EventError):
        model.learn_many(rows, ["many"] * 4)
    asked = [rows[0], rows[0] | {"shop": "new"}]
    model.predict_many(asked)
    failed = {"derive size": 1, "where": 1}
    assert model.counts == {"filtered": 3, "failed_by_expression": failed, "missing_history": {"lag_1(y)": 1}}
    assert (model.events, caplog.text.count("`counts`")) == (2, 4)
    answers = json.loads(answer(model._direct.model, json.dumps(asked).encode(), explain=False))
    assert [own.get("missing_history") for own in answers] == [None, ["lag_1(y)"]]
