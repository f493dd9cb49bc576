import itertools
import json
import math

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from starlette.exceptions import HTTPException

import streamreg
from streamreg.models.model import Model
from streamreg.models.weights import describe
from streamreg.server.predict import answer
from streamreg.storage.folder import read
from streamreg_base.errors import UsageError
from tests.learners.batch import fitting

ROLES = {"target": "y", "offset": "o"}


def events(model, count=600, seed=0):
    """The exposures vary a thousandfold, and go with `a`, so a model that overlooked them would weigh `a` wrongly."""
    random = np.random.default_rng(seed)
    a, b = random.uniform(-1, 1, (2, count))
    offsets = math.log(1000) * (0.25 * a + random.uniform(-0.25, 0.25, count))
    margins = offsets + 0.5 * a - 0.3 * b + 0.2
    labels = {
        "poisson": lambda: random.poisson(np.exp(margins)),
        "gamma": lambda: random.gamma(4, np.exp(margins) / 4),
        "linear": lambda: margins + random.normal(0, 0.3, count),
        "log-linear": lambda: np.exp(margins + random.normal(0, 0.3, count)),
        "logistic": lambda: (random.random(count) < 1 / (1 + np.exp(-margins))) * 1,
    }[model]()
    return pd.DataFrame({"a": a, "b": b, "o": offsets, "y": labels})


def starting_with(label, table):
    return table[(table.y == label).cummax()].reset_index(drop=True)


def write(path, records, mode="w"):
    with path.open(mode) as file:
        file.writelines(json.dumps(record) + "\n" for record in records)
    return path


def theta(model):
    return [model.intercept, model.weights["a"], model.weights["b"]]


@pytest.mark.parametrize("first", [0, 1])
def test_a_prediction_can_be_reproduced_by_hand_whichever_class_came_first(tmp_path, first):
    table = starting_with(first, events("logistic"))
    model = streamreg.run(table, model="logistic", checkpoint=tmp_path, **ROLES).model
    assert model.weights.keys() == {"a", "b"}
    event, margin = {"a": 0.5, "b": -1.0, "o": 2.0}, np.dot(theta(model), [1, 0.5, -1]) + 2
    chance = pytest.approx(1 / (1 + math.exp(-margin)))
    assert model.predict_proba_one(event)[1] == chance and model.predict_proba_one(event)[1] == chance
    assert model.predict_proba_many(pd.DataFrame([event]))[1][0] == chance
    served = Model.from_state(read(tmp_path)["model"])
    served.set_age(math.inf)
    assert describe(served)["offset"] == "o"
    found = json.loads(answer(served, json.dumps(event).encode(), explain=True))
    assert found["probabilities"]["1"] == chance and found["contributions"]["o"] == 2
    assert found["baseline"] + sum(found["contributions"].values()) == pytest.approx(margin)
    with pytest.raises(HTTPException, match='offset "o" is missing'):
        answer(served, b'{"a": 1}', explain=False)


def relabelled(classes, first):
    """The first 40 events have one class."""
    table = events("logistic").assign(key=lambda own: own.index % 3)
    table = pd.concat([table[table.y == first][:40], table], ignore_index=True)
    return table.assign(y=np.take(classes, table.y))


@pytest.mark.parametrize("options", [{}, {"by": "key"}])
@pytest.mark.parametrize("first", [0, 1])
@pytest.mark.parametrize("classes", [(1, 2), ("cat", "dog"), (0, 1), (-1, 0)])
def test_what_is_learned_before_the_second_class_is_as_with_the_classes_named(tmp_path, classes, first, options):
    table, options = relabelled(classes, first), {"model": "logistic", **ROLES, **options}
    named = streamreg.run(table, classes=list(map(str, classes)), **options).model
    whole = streamreg.run(table, **options).model
    assert theta(whole) == pytest.approx(theta(named), rel=1e-6)
    for part in (table[:20], table[20:]):
        path = write(tmp_path / "events.jsonl", part.to_dict("records"), "a")
        resumed = streamreg.run(path, checkpoint=tmp_path / "state", batch_size=7, **options).model
    assert theta(resumed) == theta(whole) and read(tmp_path / "state")["model"]["mirror"] is None


def test_a_stray_first_label_does_not_decide_whose_offset_it_is():
    table = relabelled(("cat", "dog"), 1)
    one, other = (
        streamreg.run(pd.concat([table[:1].assign(y=stray), table]), model="logistic", **ROLES).model
        for stray in ("ant", "yak")  # One sorts before `dog`, and one after.
    )
    assert theta(one) == theta(other)


def test_workers_need_the_classes(tmp_path):
    path = write(tmp_path / "events.jsonl", events("logistic").to_dict("records"))
    with pytest.raises(UsageError, match="needs --classes"):
        streamreg.run(path, model="logistic", workers=2, **ROLES)


@pytest.mark.parametrize("options", [{}, {"by": "key"}, {"expand": True}])
def test_single_calls_equal_a_batch(options):
    table = starting_with(1, events("logistic", 300)).assign(key=lambda own: own.index % 3)
    one, many = (streamreg.LogisticRegression(offset="o", **options) for _ in range(2))
    for event in table.to_dict("records"):
        label = event.pop("y")
        one.learn_one(event, label)
    many.learn_many(table[:-1].drop(columns="y"), table.y[:-1])
    many.learn_one(event, label)  # So that it too has its live θ.
    assert one.weights == many.weights
    assert one.predict_proba_one(event)[1] == many.predict_proba_many(pd.DataFrame([event]))[1][0]


@pytest.mark.parametrize("options", [{}, {"by": "key"}])
def test_a_held_event_keeps_its_offset_across_a_restart(tmp_path, options):
    records = events("poisson", 200).assign(id=range(200), key=[0, 1] * 100).to_dict("records")
    options = {"model": "poisson", **ROLES, **options}
    at_once = streamreg.run(write(tmp_path / "whole.jsonl", records), ignore="id", **options).model
    labels = [{"id": record["id"], "y": record.pop("y")} for record in records]
    options |= {"id": "id", "checkpoint": tmp_path / "state", "batch_size": 7}
    streamreg.run(write(tmp_path / "late.jsonl", records + labels[:50]), **options)
    summary, late = streamreg.run(write(tmp_path / "late.jsonl", labels[50:], "a"), **options)
    assert (summary["events"], summary["rejected"]) == (200, 0)
    assert theta(late) == pytest.approx(theta(at_once), abs=0.01)


def test_labels_of_another_source_need_no_offset(tmp_path):
    table = events("poisson", 200).assign(id=range(200))
    table.drop(columns="y").to_csv(tmp_path / "events.csv", index=False)
    table[["id", "y"]].assign(o="unknown").to_csv(tmp_path / "labels.csv", index=False)
    options = {"model": "poisson", **ROLES}
    late = streamreg.run(tmp_path / "events.csv", id="id", labels=tmp_path / "labels.csv", **options).model
    assert theta(late) == pytest.approx(theta(streamreg.run(table, ignore="id", **options).model))


@pytest.mark.parametrize(
    ("value", "reason"), [(None, "missing_offset"), ("much", "offset_not_a_number"), (-1e300, "out_of_range")]
)
def test_an_event_without_a_usable_offset_is_rejected(tmp_path, value, reason):
    records = events("poisson", 200).to_dict("records")
    records[150]["o"] = value
    path = write(tmp_path / "events.jsonl", [record | {"id": at} for at, record in enumerate(records)])
    summary, model = streamreg.run(path, model="poisson", id="id", **ROLES)
    assert (summary["events"], summary["rejected_by_reason"]) == (199, {reason: 1})
    for call in (model.predict_one, lambda event: model.learn_one(event, 1)):
        call({"a": 1, "b": 1, "o": 1})
        for event in ({"a": 1, "b": 1, "o": value}, {"a": 1, "b": 1}, {"a": 1, "b": 1, "o": -math.inf}):
            with pytest.raises(UsageError, match='offset "o"'):
                call(event)


def test_softmax_is_refused():
    with pytest.raises(UsageError, match="softmax"):
        streamreg.run(events("logistic"), model="softmax", **ROLES)


FAMILIES = {
    "poisson": sm.families.Poisson(),
    "logistic": sm.families.Binomial(),
    "gamma": sm.families.Gamma(sm.families.links.Log()),
    "linear": sm.families.Gaussian(),
    "log-linear": sm.families.Gaussian(),
}


def reference(model, table):
    base = {"exposure": np.exp(table.o)} if model == "poisson" else {"offset": table.o}
    labels = np.log(table.y) if model == "log-linear" else table.y
    return sm.GLM(labels, sm.add_constant(table[["a", "b"]]), FAMILIES[model], **base).fit(tol=1e-13)


@pytest.mark.parametrize("shift", [0, 12])
@pytest.mark.parametrize("model", FAMILIES)
def test_fit_equals_statsmodels(model, shift):
    table = starting_with(1, events(model)) if model == "logistic" else events(model)
    expected = reference(model, table)
    summary, fitted = streamreg.fit(table.assign(o=table.o + shift), model=model, **ROLES)
    assert np.add(theta(fitted), [shift, 0, 0]) == pytest.approx(expected.params.to_numpy(), abs=1e-7)
    assert fitting.errors(summary, ["a", "b"]) == pytest.approx(expected.bse.to_numpy(), rel=1e-6)
    if model == "logistic":
        assert summary["overall"]["log_loss"] == pytest.approx(-expected.llf / len(table))
    else:
        labels = expected.model.endog
        assert summary["r2"] == pytest.approx(1 - np.mean((labels - expected.mu) ** 2) / labels.var())
        assert model == "log-linear" or summary["overall"]["r2"] == pytest.approx(summary["r2"])


@pytest.mark.parametrize(
    "options",
    [
        *({"solver": solver} for solver in ("lbfgs", "gd", "sgd")),
        {"solver": "coordinate", "penalty": 1e-9, "l1_ratio": 1},
        {"poly": "none*", "batch_size": 7},
    ],
)
def test_every_solver_takes_the_offset(options):
    table = events("poisson")
    fitted = streamreg.fit(table, model="poisson", **ROLES, **options).model
    assert theta(fitted) == pytest.approx(reference("poisson", table).params.to_numpy(), abs=1e-5)


@pytest.mark.parametrize("shift", [-12, 0, 12])
@pytest.mark.parametrize("model", ["poisson", "gamma", "linear", "logistic"])
def test_the_online_learner_nears_the_batch_answer(model, shift):
    table = events(model, 20_000)
    expected = reference(model, table)
    learned = streamreg.run(table.assign(o=table.o + shift), model=model, **ROLES).model
    assert (np.abs(np.add(theta(learned), [shift, 0, 0]) - expected.params) < 4 * expected.bse).all()


def test_a_run_goes_on_from_a_fit_and_batches_change_nothing(tmp_path):
    table, found = events("poisson", 3000), []
    records, options = table.assign(o=table.o + 12).to_dict("records"), {"model": "poisson", **ROLES}
    for size, ends in ((4096, [2000, 3000]), (37, [2000, 2100, 3000])):
        path, options["checkpoint"] = tmp_path / f"{size}.jsonl", tmp_path / f"{size}"
        streamreg.fit(write(path, records[:2000]), batch_size=size, **options)
        for first, last in itertools.pairwise(ends):
            model = streamreg.run(write(path, records[first:last], "a"), batch_size=size, **options).model
        found.append(theta(model))
    expected = reference("poisson", table)
    assert found[0] == found[1]
    assert (np.abs(np.add(found[0], [12, 0, 0]) - expected.params) < 3 * expected.bse).all()


@pytest.mark.parametrize("model", ["linear", "logistic", "log-linear"])
def test_expand_seeks_only_what_the_offset_leaves(model):
    """The offset is a curve in `c`, which has no other effect. The product of `a` and `b` is real."""
    random = np.random.default_rng(1)
    a, b, c = random.uniform(-1, 1, (3, 5000))
    margins = (offsets := 2 * np.cos(4 * c)) + 2 * a * b
    noisy = margins + random.logistic(size=len(a))
    labels = {"linear": noisy, "logistic": (noisy > 0) * 1, "log-linear": np.exp(noisy)}[model]
    table = pd.DataFrame({"a": a, "b": b, "c": c, "o": offsets, "y": labels})
    names = streamreg.run(table, model=model, expand=True, **ROLES).model.weights.keys() - {"a", "b", "c"}
    assert any("(a," in name and "(b," in name for name in names) and not any("c=" in name for name in names)


def test_init_from_needs_an_offset_on_both_sides(tmp_path):
    table = events("poisson")
    first = streamreg.run(table, model="poisson", checkpoint=tmp_path, **ROLES).model
    second = streamreg.run(table[:1], model="poisson", init_from=tmp_path, **ROLES).model
    assert theta(second) == pytest.approx(theta(first), abs=0.05)
    with pytest.raises(UsageError, match="offset"):
        streamreg.run(table, model="poisson", init_from=tmp_path, target="y")
