"""Deviations of margins, contributions, and standard errors."""

import json
import threading

import numpy as np
import pytest
import statsmodels.api as sm
from starlette.exceptions import HTTPException

import streamreg
from benchmarks.exploration import POLICIES, regret
from streamreg.cli.report import weights_table
from streamreg.engine.snapshot import Snapshot
from streamreg.job.options import PREDICT_GROUPS, Options
from streamreg.job.predict import predict_job
from streamreg.server.predict import answer
from streamreg.storage.folder import read
from streamreg_base.errors import UsageError
from tests.commands import read_lines
from tests.streams import make_events, run, write_jsonl

NAMES = ("a", "b", "c")


def correlated(model, count=4000):
    """Events with correlated columns of different scales, and statsmodels' fit."""
    rng = np.random.default_rng(0)
    z = rng.normal(size=(count, 3)) @ [[1, 0.8, 0], [0, 0.6, 0.5], [0, 0, 1]]
    x, margin = z * [1, 100, 0.01] + [2, 500, 0], z @ [1, -0.5, 0.3]
    y = 3 * (margin + rng.normal(size=count)) if model == "linear" else 1.0 * (margin + rng.logistic(size=count) > 0)
    family = sm.families.Gaussian() if model == "linear" else sm.families.Binomial()
    events = [dict(zip((*NAMES, "y"), row, strict=True)) for row in np.column_stack([x, y]).tolist()]
    return events, sm.GLM(y, sm.add_constant(x), family).fit()


def inspected(folder):
    return Snapshot.from_checkpoint(read(folder))


def predict(state, source, **options):
    predict_job(str(state), str(source), Options(PREDICT_GROUPS, options), threading.Event())


def errors_in(snapshot):
    found = snapshot.description()
    return found["standard_errors"] and [found["intercept_standard_error"], *map(found["standard_errors"].get, NAMES)]


@pytest.mark.parametrize(("model", "optimizer"), [("linear", "auto"), ("linear", "rls"), ("logistic", "auto")])
def test_standard_errors_and_deviations_are_near_statsmodels(tmp_path, model, optimizer):
    events, fit = correlated(model)
    run(
        write_jsonl(tmp_path / "in.jsonl", events), model=model, optimizer=optimizer, checkpoint=str(tmp_path / "state")
    )
    snapshot = inspected(tmp_path / "state")
    assert errors_in(snapshot) == pytest.approx(fit.bse, rel=0.08)
    assert "standard error" in weights_table(snapshot, 10)
    x = np.array([[1, 2, 500, 0], [1, 5, 300, 0.02], [1, -4, 900, 0]])
    found = streamreg.load(tmp_path / "state").deviation_many([dict(zip(NAMES, row[1:], strict=True)) for row in x])
    assert found == pytest.approx(np.sqrt(np.diag(x @ fit.cov_params() @ x.T)), rel=0.2)


def test_the_deviations_of_rare_and_common_categories_are_near_statsmodels_for_clicks():
    rng, count = np.random.default_rng(0), 6000
    items, x = rng.choice(6, count, p=[0.4, 0.25, 0.15, 0.1, 0.06, 0.04]), rng.normal(size=count)
    clicks = rng.normal(0, 0.6, 6)[items] + 0.3 * x - 2 + rng.logistic(size=count) > 0
    fit = sm.Logit(clicks, np.column_stack([np.eye(6)[items], x])).fit(disp=False)
    model = streamreg.LogisticRegression(classes=[False, True])
    model.learn_many([{"item": f"item {n}", "x": own} for n, own in zip(items, x.tolist(), strict=True)], clicks)
    found = model.deviation_many([{"item": f"item {n}", "x": 0.0} for n in range(6)])
    assert found == pytest.approx(fit.bse[:6], rel=0.25)


@pytest.mark.parametrize("optimizer", ["auto", "rls"])
def test_deviations_and_standard_errors_hold_along_a_heavy_tailed_column(tmp_path, optimizer):
    """The labels do not depend on it, so its whole part in a prediction is an error."""
    ratios = []
    for seed in range(10):
        rng = np.random.default_rng(seed)
        tail, y = rng.lognormal(0, 2, 2000), rng.normal(size=2000)
        events = [{"a": a, "y": label} for a, label in zip(tail.tolist(), y.tolist(), strict=True)]
        state, far = tmp_path / str(seed), {"a": tail.max()}
        found = run(write_jsonl(tmp_path / "in.jsonl", events), optimizer=optimizer, checkpoint=str(state))
        model, weights = streamreg.load(state), inspected(state).description()
        ratios.append(
            (model.predict_one(far) / model.deviation_one(far), weights["weights"]["a"] / errors_in(found)[1])
        )
    assert np.sqrt(np.mean(np.square(ratios), axis=0)) == pytest.approx([1, 1], abs=0.6)


def test_a_fits_standard_errors_are_exact_and_last_until_it_learns_more(tmp_path):
    events, fit = correlated("linear", 500)
    streamreg.fit(write_jsonl(tmp_path / "in.jsonl", events), target="y", checkpoint=tmp_path / "state")
    assert errors_in(inspected(tmp_path / "state")) == pytest.approx(fit.bse, rel=1e-6)
    assert errors_in(run(write_jsonl(tmp_path / "more.jsonl", events[:9]), checkpoint=str(tmp_path / "state"))) is None


def test_no_standard_errors_where_they_would_be_wrong(tmp_path):
    events = correlated("linear", 1000)[0]
    assert errors_in(run(write_jsonl(tmp_path / "few.jsonl", events[:30]))) is None
    assert errors_in(run(write_jsonl(tmp_path / "words.jsonl", make_events(1000)))) is None
    assert errors_in(run(write_jsonl(tmp_path / "in.jsonl", events), optimizer="rls", forgetting=0.99)) is None
    twins = errors_in(
        run(write_jsonl(tmp_path / "twins.jsonl", [event | {"twin": 2 * event["a"]} for event in events]))
    )
    assert [error is None for error in twins] == [True, True, False, False]


@pytest.mark.parametrize(
    "options", [{}, {"by": "city"}, {"model": "softmax"}, {"optimizer": "rls", "cross": ["city:a"]}], ids=str
)
def test_a_job_tells_the_deviations_that_python_does_and_learns_the_same(tmp_path, options):
    events, kind = make_events(300, options.get("model", "linear")), options.get("model")
    events[200] |= {"y": None, "city": "new"}
    source, found = write_jsonl(tmp_path / "in.jsonl", events), []
    for number, more in enumerate([{}, {"deviation": True}, {"deviation": True, "batch_size": 7}]):
        run(source, predictions=str(tmp_path / f"{number}.jsonl"), **options, **more)
        found.append(read_lines(tmp_path / f"{number}.jsonl"))
    assert found[1] == found[2]
    deviations = [line.pop("deviation") for line in found[1]]
    assert found[0] == found[1]
    keywords = {name: value for name, value in options.items() if name != "model"}
    model = (streamreg.SoftmaxRegression if kind else streamreg.LinearRegression)(**keywords)
    for number, event in enumerate(events[:202]):
        x = {name: value for name, value in event.items() if name != "y" and value is not None}
        if number >= 199:
            assert model.deviation_one(x) == deviations[number]
        model.learn_one(x, event["y"])
    if not kind:
        assert deviations[200] > 2 * deviations[199], "nothing is known of a new category or key"


def test_deviations_follow_the_learner_that_serves(tmp_path):
    source, found = write_jsonl(tmp_path / "in.jsonl", make_events(6000)), []
    options = {"challenger": ["other:optimizer=sgd"], "auto_promote": True, "optimizer": "rls", "forgetting": 0.5}
    for size in (65_536, 500):
        sink = tmp_path / f"{size}.jsonl"
        assert run(source, deviation=True, predictions=str(sink), batch_size=size, **options).model.serving == "other"
        found.append([line["deviation"] for line in read_lines(sink)])
    assert found[0] == found[1] and found[0][100] > 0 and found[0][-1] is None


def test_predict_http_and_python_give_the_same_answers(tmp_path):
    events, state, sink = make_events(600), tmp_path / "state", tmp_path / "out.jsonl"
    run(write_jsonl(tmp_path / "in.jsonl", events[:590]), checkpoint=str(state), interval=0.9)
    new = write_jsonl(tmp_path / "new.jsonl", [event | {"y": None} for event in events[590:]])
    predict(state, new, predictions=str(sink), deviation=True, contributions=True)
    lines, table, model = read_lines(sink), read_lines(new), streamreg.load(state)
    answers = json.loads(answer(inspected(state).model, json.dumps(table).encode(), True, deviation=True))
    assert [{name: line[name] for name in answers[0]} for line in lines] == answers
    assert model.deviation_many(table).tolist() == [line["deviation"] for line in lines]
    for line, parts in zip(lines, model.contributions_many(table), strict=True):
        assert parts.items() <= line.items()
        assert parts["baseline"] + sum(parts["contributions"].values()) == pytest.approx(line["prediction"])
    predict(state, new, predictions=str(sink), overwrite=True, interval=0.5)
    assert all(a["lower"] < b["lower"] < b["upper"] < a["upper"] for a, b in zip(lines, read_lines(sink), strict=True))


def test_what_a_model_cannot_tell_is_refused_by_name(tmp_path):
    source, state = write_jsonl(tmp_path / "in.jsonl", make_events(20)), tmp_path / "state"
    with pytest.raises(UsageError, match="--optimizer sgd keeps no variances"):
        run(source, optimizer="sgd", deviation=True)
    model = run(source, optimizer="sgd", checkpoint=str(state)).model
    with pytest.raises(HTTPException, match=r"400.*keeps no variances"):
        answer(model, b'{"a": 1}', False, deviation=True)
    with pytest.raises(UsageError, match="keeps no errors to make intervals from"):
        predict(state, source, interval=0.9)


@pytest.mark.parametrize("clicks", [False, True])
def test_choosing_by_the_upper_bound_has_the_least_regret(clicks):
    greedy, at_random, upper = (
        sum(regret(policy, clicks, False, 2000, seed) for seed in range(30)) for policy in POLICIES
    )
    assert upper < 0.9 * min(greedy, at_random)
