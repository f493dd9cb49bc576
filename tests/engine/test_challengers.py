import numpy as np
import pytest

from streamreg.engine.promotion import PromotionTest
from streamreg.job.options import RUN_GROUPS, Options
from streamreg.learners.settings import ModelSettings
from streamreg.storage.requests import request_promotion
from streamreg_base.errors import UsageError
from tests.commands import as_json, read_lines, streamreg
from tests.streams import learned, make_events, run, write_csv

WEAK = {"optimizer": "sgd", "step_size": 1e-6}


@pytest.fixture
def stream(tmp_path):
    return write_csv(tmp_path / "in.csv", make_events(7000))


def test_each_model_scores_as_it_would_alone(stream):
    both = run(stream, challenger=["strong:optimizer=auto"], **WEAK).summary()
    assert both["serving"] == "main"
    assert both["overall"] == both["models"]["main"]["overall"] == run(stream, **WEAK).summary()["overall"]
    assert both["models"]["strong"]["rolling"] == run(stream).summary()["rolling"]


def test_a_reliably_better_challenger_serves_from_the_same_event_whatever_the_batches(stream, tmp_path):
    def predictions(**options):
        snapshot = run(stream, predictions=tmp_path / "out", overwrite=True, **options)
        return learned(snapshot), [line["prediction"] for line in read_lines(tmp_path / "out")]

    options = {"challenger": ["strong:optimizer=auto"], "auto_promote": True, **WEAK}
    summary, served = predictions(**options)
    assert summary["serving"] == "strong"
    assert served == predictions(**WEAK)[1][:5001] + predictions()[1][5001:]
    assert predictions(batch_size=333, **options) == (summary, served)


def test_an_equally_good_challenger_is_not_promoted():
    losses = np.random.default_rng(0).chisquare(1, (200_000, 2))
    assert PromotionTest(["main", "twin"]).judge(losses, "main") == []


def test_a_model_promoted_by_hand_gets_a_full_trial(stream, tmp_path):
    options = {"challenger": ["weak:optimizer=sgd,step-size=1e-6"], "auto_promote": True, "checkpoint": tmp_path / "s"}
    run(stream, **options)
    request_promotion(tmp_path / "s", "weak")
    assert run(write_csv(stream, make_events(4000, seed=1), "a"), **options).model.serving == "weak"
    assert run(write_csv(stream, make_events(1500, seed=2), "a"), **options).model.serving == "main"


def test_promote_and_challengers_that_come_and_go(stream, tmp_path):
    state = tmp_path / "state"
    run(stream, checkpoint=state)
    write_csv(stream, make_events(500, seed=1), "a")
    both = run(stream, checkpoint=state, challenger=["new:optimizer=adam"]).summary()
    assert (both["events"], both["models"]["main"]["scored"], both["models"]["new"]["scored"]) == (7500, 500, 499)
    assert both["models"]["new"]["overall"]["mse"] > both["models"]["main"]["overall"]["mse"]
    assert "nosuch" in streamreg("promote", state, "nosuch", status=2).stderr
    streamreg("promote", state, "new")
    run(stream, checkpoint=state, challenger=["new:optimizer=adam"])
    assert as_json("inspect", state)["serving"] == "new"
    with pytest.raises(UsageError, match="it is the model that serves"):
        run(stream, checkpoint=state)


@pytest.mark.parametrize(
    ("text", "message"),
    [("a:optimiser=sgd", 'did you mean "optimizer"'), ("a:model=logistic", "same kind"), ("main:", "name of its own")],
)
def test_a_wrong_challenger_is_refused(stream, text, message):
    with pytest.raises(UsageError, match=message):
        run(stream, challenger=[text])


@pytest.mark.parametrize(
    ("main", "named", "expected"),
    [
        ({"loss": "quantile", "quantile": 0.9}, "penalty=0.1", {"loss": "quantile", "quantile": 0.9, "penalty": 0.1}),
        ({"loss": "quantile", "quantile": 0.9}, "loss=huber", {"loss": "huber"}),
        (WEAK | {"penalty": 0.1}, "step-size=0.5", {"optimizer": "sgd", "step_size": 0.5, "penalty": 0.1}),
        (WEAK | {"penalty": 0.1}, "optimizer=rls", {"optimizer": "rls"}),
        (WEAK | {"loss": "huber"}, "model=poisson", WEAK | {"model": "poisson"}),
    ],
)
def test_a_challenger_inherits_all_that_goes_with_what_it_names(main, named, expected):
    assert Options(RUN_GROUPS, main | {"challenger": [f"c:{named}"]}).challengers() == {"c": ModelSettings(**expected)}


def test_a_challenger_is_judged_by_the_loss_of_the_job(stream, tmp_path):
    options = {"loss": "quantile", "quantile": 0.95, "auto_promote": True, "predictions": tmp_path / "out"}
    summary = run(stream, challenger=["c:penalty=0.001", "mean:loss=squared"], **options).summary()
    assert summary["models"]["mean"]["rolling"]["mse"] < summary["models"]["main"]["rolling"]["mse"]
    assert summary["serving"] != "mean"
    pairs = list(zip(read_lines(tmp_path / "out"), make_events(7000), strict=True))[5500:]
    assert np.mean([event["y"] <= line["prediction"] for line, event in pairs]) == pytest.approx(0.95, abs=0.025)
