import math
import re

import numpy as np
import pytest

from streamreg.features.expand.crossing import MAX_FACTORS
from streamreg.features.settings import FeatureSettings
from streamreg.learners.settings import ModelSettings
from streamreg.models.model import Model
from streamreg.models.transfer import start_from
from streamreg.models.weights import describe
from streamreg_base.options import build
from tests.features.encoding import anything, as_json, batch, encode_all, features, make, restarted, same_state

ROWS = 6000


def model_with(kind="linear", **options):
    return Model(build(FeatureSettings, {"target": "y"} | options), build(ModelSettings, {"model": kind}))


def loss_of(model, columns, first=0):
    batches, _ = encode_all(model.encoder, model.encoder.read(batch(columns)), anything)
    errors = []
    for encoded in batches:
        predictions = model.learn(encoded)["main"].values
        if not model.encoder.classifies:
            errors.append((predictions[:, 0] - encoded.targets) ** 2)
        elif len(encoded.labels) == encoded.shape.classes:
            errors.append(-np.log(predictions[np.arange(len(predictions)), encoded.targets.astype(int)] + 1e-6))
    return np.concatenate(errors)[first:].mean()


def predict(model, events):
    encoder = model.encoder
    return model.predict(encoder.encode_for_prediction(encoder.read_unlabelled(as_json(events, encoder)))[0])[:, 0]


def value_of(name, event):
    """A feature's value from its name alone, as the manual tells it. NaN is missing."""
    if " × " in name:
        return math.prod(value_of(factor, event) for factor in name.split(" × "))
    if found := re.fullmatch(r"(.+)\^(\d)", name):
        return value_of(found[1], event) ** int(found[2])
    if found := re.fullmatch(r"\((.+) ([-+]) (\S+)\)", name):
        return value_of(found[1], event) + float(found[2] + found[3])
    if found := re.fullmatch(r"clip\((\w+), (\S+), (\S+)\)", name):
        return np.clip(value_of(found[1], event), float(found[2]), float(found[3]))
    if found := re.fullmatch(r"(\w+)=\[(\S+), (\S+)\)", name):
        return float(found[2]) <= value_of(found[1], event) < float(found[3])
    column, is_category, category = name.partition("=")
    return str(event.get(column)) == category if is_category else event.get(name, math.nan)


def by_hand(theta, event):
    values = {name: value_of(name, event) for name in theta["weights"]}
    filled = {name: theta["fill"].get(name, 0) if math.isnan(value) else value for name, value in values.items()}
    return theta["intercept"] + sum(weight * filled[name] for name, weight in theta["weights"].items())


@pytest.fixture(scope="module")
def curved():
    chance = np.random.default_rng(0)
    a, b, c = chance.normal(size=(3, ROWS))
    hr, work, count = chance.integers(0, 12, ROWS), chance.integers(0, 2, ROWS), chance.poisson(1.5, ROWS)
    y = a * b + np.sin(3 * c) + 4 * (hr == 8) * work + (hr % 3) * a + (count == 2) + chance.normal(0, 0.3, ROWS)
    return {"a": a + 1000, "b": b, "c": c, "hr": hr, "work": work, "count": count, "y": y}


def some_events(columns):
    events = [{name: values[at].item() for name, values in columns.items()} for at in range(40)]
    gaps = [{name: value for name, value in events[0].items() if name != gone} for gone in columns]
    return [*events, *gaps, events[0] | {"a": -5000, "c": 99, "hr": 77}]


def test_crosses_of_each_kind():
    event = {"hr": 8, "work": 1, "city": "Oslo", "tags": ["a", "b"], "x": 2, "z": 3, "at": "2024-03-10"}
    options = {"categorical": "hr", "cross": "hr:work,city:tags,z:x,at:city,x:x"}
    crosses = {name: value for name, value in features([event], **options)[0].items() if "×" in name or "^" in name}
    assert crosses == {
        "hr=8 × work": 1,
        "city=Oslo × tags=a": 1,
        "city=Oslo × tags=b": 1,
        "z × x": 6,
        "x^2": 4,
        "at.weekday=Sun × city=Oslo": 1,
        "at.month=Mar × city=Oslo": 1,
    }


def test_overlapping_crosses_count_once():
    found = features([{"a": "x", "b": "y", "m": 2, "n": 3}], cross="*:*,a:b,b:a,n:m")[0]
    assert sorted(found.values()) == [1, 1, 1, 2, 2, 2, 3, 3, 3, 6]


def test_an_events_crosses_are_bounded(caplog):
    found = features([{"tags": [f"t{at}" for at in range(2000)]}], cross="tags:tags")[0]
    assert len(found) == 2000 + math.comb(MAX_FACTORS, 2)
    assert caplog.text.count("more than 256 terms") == 1


def test_powers_are_missing_with_their_column_and_never_overflow():
    found = features([{"x": -2}, {}, {"x": -1e99}], poly="x", degree=3)
    assert found == [{"x": -2, "x^2": 4, "x^3": -8}, {}, {"x": -1e99, "x^2": 1e100, "x^3": -1e100}]


def test_declared_terms_find_the_true_weights():
    a, b = np.random.default_rng(1).normal(2, 1, size=(2, ROWS))
    model = model_with(cross="a:b", poly="a", degree=3)
    loss_of(
        model, {"a": a, "b": b, "y": 2 * a * b - a**2 + 0.5 * a**3 + np.random.default_rng(2).normal(0, 0.05, ROWS)}
    )
    assert describe(model)["weights"] == pytest.approx({"a": 0, "b": 0, "a^2": -1, "a^3": 0.5, "a × b": 2}, abs=0.1)


@pytest.mark.parametrize("scale", [1e-9, 1e9])
def test_bins_need_no_known_range(scale):
    x = np.random.default_rng(2).uniform(-3, 3, ROWS)
    columns = {"x": (x + 1000) * scale, "y": np.abs(x)}
    assert loss_of(model_with(bins="x"), columns) < 0.1 * loss_of(model_with(), columns)


@pytest.mark.parametrize(
    "options",
    [
        {"expand": True},
        {"bins": "c,count", "cross": "hr:work,a:b,c:count,c:hr", "poly": "b"},
        {"expand": True, "bins": "*", "cross": "hr:work"},
    ],
)
def test_the_weights_reproduce_predictions_by_hand(curved, options):
    model = model_with(categorical="hr", **options)
    loss_of(model, curved)
    theta, events = describe(model), some_events(curved)
    assert "hr=8 × work" in theta["weights"]
    expected = np.clip([by_hand(theta, event) for event in events], *theta["bounds"].values())
    assert predict(model, events) == pytest.approx(expected, abs=1e-6)


def test_expand_finds_what_is_there(curved):
    model = model_with(categorical="hr", expand=True)
    assert loss_of(model, curved) < 0.2 * loss_of(model_with(categorical="hr"), curved)


def test_expand_finds_one_product_among_many_columns():
    x = np.random.default_rng(3).normal(size=(60, ROWS))
    columns = {f"x{at}": own for at, own in enumerate(x[:-1])} | {"y": (x[37] * x[52] + x[-1] / 10 > 0) * 1}
    assert loss_of(model_with("logistic", expand=True), columns) < 0.5 * math.log(2)


def test_expand_crosses_sparse_features():
    a, b, noise = np.random.default_rng(4).normal(size=(3, ROWS))
    assert loss_of(model_with(sparse="*", expand=True), {"a": a, "b": b, "y": a * b + 0.3 * noise}) < 0.2


@pytest.mark.parametrize("kind", ["steady", "drifting", "noise", "wild"])
def test_expand_is_never_much_worse(kind):
    chance = np.random.default_rng(5)
    x = chance.normal(size=(10, ROWS))
    weights = np.cumsum(chance.normal(0, 0.02, x.shape), axis=1) if kind == "drifting" else kind != "noise"
    y = (x * weights).sum(axis=0) + chance.normal(0, 0.3, ROWS)
    if kind == "wild":
        y += x[0] * x[1]
        x[:2, 5000] = 1000
    columns = {f"x{at}": own for at, own in enumerate(x)} | {"key": [f"k{at}" for at in range(ROWS)], "y": y}
    first = 5001 if kind == "wild" else 0  # The wild event's own error is that of the bounds.
    assert loss_of(model_with(expand=True), columns, first) < 1.05 * loss_of(model_with(), columns, first)


def test_expand_takes_no_spell_of_a_drifting_weight_for_a_cross():
    chance = np.random.default_rng(6)
    x, noise = chance.normal(size=(2, ROWS))
    season, slope = (np.cumsum(chance.normal(0, 0.02, ROWS)) for _ in range(2))
    columns = {"x": x, "season": season, "y": slope * x + 0.3 * noise}
    assert loss_of(model_with(expand=True), columns) < 1.01 * loss_of(model_with(), columns)


def test_only_what_expand_made_is_marked_as_derived(curved):
    model = model_with(categorical="hr", expand=True)
    loss_of(model, curved)
    names, marks = model.encoder.vocabulary.names(), model.learner.state()["arrays"]["is_derived"]
    assert {name for name, mark in zip(names, marks, strict=True) if not mark} == {f"hr={n}" for n in set(curved["hr"])}
    assert marks.any()


@pytest.mark.parametrize(("lag", "task"), [(50, "regression"), (-50, "regression"), (50, "binary")])
def test_expand_chooses_by_labels_that_come_apart(lag, task):
    a, b, c = np.random.default_rng(6).integers(0, 2, size=(3, 600)).tolist()
    records = [(at, {"id": at, "a": f"v{a[at]}", "b": f"v{b[at]}", "c": f"v{c[at]}"}) for at in range(600)]
    # A classifier is told only of its clicks.
    records += [
        (at + lag, {"id": at, "y": a[at] ^ b[at]}) for at in range(600) if a[at] ^ b[at] or task == "regression"
    ]
    records = [record for _, record in sorted(records, key=lambda item: item[0])]
    whole, pieces = make(task, expand=True, id="id"), make(task, expand=True, id="id")
    encode_all(whole, whole.read(as_json(records, whole)), anything, admit_unlabelled=True)
    assert sorted(name for name in whole.vocabulary.names() if "×" in name) == [
        f"a=v{first} × b=v{second}" for first in (0, 1) for second in (0, 1)
    ]
    for first in range(0, len(records), 17):
        encode_all(pieces, pieces.read(as_json(records[first : first + 17], pieces)), anything, admit_unlabelled=True)
        pieces = restarted(pieces, task)
    assert same_state(pieces.state(), whole.state())


def test_a_new_model_keeps_the_features_that_its_options_allow(curved):
    source, events = model_with(categorical="hr", expand=True, cross="hr:count"), some_events(curved)
    loss_of(source, curved)
    same = model_with(categorical="hr", expand=True, cross="hr:count", poly="c")
    start_from(same, source)
    assert np.clip(predict(same, events), *source.learner.bounds()) == pytest.approx(predict(source, events))
    for options in ({"cross": "hr:count"}, {"expand": True, "ignore": "a,c"}, {}):
        fewer = model_with(categorical="hr", **options)
        start_from(fewer, source)
        theta = describe(fewer)
        assert ("hr=8 × count" in theta["weights"]) == ("cross" in options)
        assert predict(fewer, events) == pytest.approx([by_hand(theta, event) for event in events], abs=1e-6)
    assert loss_of(same, curved) < 0.3


def test_a_model_can_predict_after_any_event(curved):
    model, events = model_with(categorical="hr", expand=True), some_events(curved)
    for first in range(0, 1024, 32):
        loss_of(model, {name: values[first : first + 32] for name, values in curved.items()})
        assert np.isfinite(predict(model, events)).all()
    assert len(model.encoder.columns) > 5
