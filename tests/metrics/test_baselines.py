import collections

import numpy as np
import pytest

from streamreg.metrics.regression import MEAN
from streamreg.metrics.totals import TARGET
from streamreg.storage.folder import read
from tests.checkpoints.kinds import FOLDER
from tests.streams import make_events, run, write_jsonl


def known_then(events, delay, by):
    """For each event that is scored, its label and those that were learned before it came: its key's, if any."""
    for number, event in list(enumerate(events))[delay + 1 :]:
        earlier = events[: number - delay]
        own = [other for other in earlier if by and event[by] is not None and other[by] == event[by]]
        yield event["y"], [other["y"] for other in own or earlier]


@pytest.mark.parametrize("by", [None, "city"])
@pytest.mark.parametrize("delay", [0, 17])
def test_baselines_know_only_what_the_model_knew(tmp_path, delay, by):
    events = make_events(400)
    found = run(write_jsonl(tmp_path / "a", events), label_delay=delay, by=by, batch_size=53).summary()["overall"]
    errors = np.array([(y - np.mean(known), y - known[-1]) for y, known in known_then(events, delay, by)])
    assert [found["baseline_mean_mse"], found["baseline_last_mse"]] == pytest.approx(np.mean(errors**2, axis=0))

    events = make_events(400, "logistic")
    options = {"model": "logistic", "label_delay": delay, "by": by}
    found, pairs = (
        run(write_jsonl(tmp_path / "b", events), **options).summary()["overall"],
        [*known_then(events, delay, by)],
    )
    assert found["baseline_last_accuracy"] == pytest.approx(np.mean([y == known[-1] for y, known in pairs]))
    shares = [(collections.Counter(known)[y] + 1) / (len(known) + 2) for y, known in pairs]
    assert found["baseline_prior_log_loss"] == pytest.approx(-np.mean(np.log(shares)))


@pytest.mark.parametrize("kind", ["linear", "softmax"])
def test_the_baselines_of_the_release_go_on(kind):
    tree = read(FOLDER / "v1" / kind)
    boards = tree["trainer"]["scoreboards"]
    events, last, usual, mass, *counts = boards["the baselines"]["known"][0]
    assert events == tree["model"]["events"]
    if kind == "linear":
        assert (last, usual, mass) == (boards[""]["window"][-1, TARGET], boards[""]["totals"]["sums"][0, MEAN], events)
    else:
        assert counts == tree["model"]["encoder"]["classes"]["counts"].tolist()
        assert (last, counts[int(usual)]) == (boards[""]["window"][-1, TARGET], max(counts))


def test_keys_keep_their_baselines_when_the_limit_shrinks(tmp_path):
    """The keys that stay had the last slots, and each has a level of its own."""
    events = [{"x": n % 7, "shop": n % 10, "y": 100 * (n % 10)} for n in range(100)]
    options = {"by": "shop", "window": 3, "checkpoint": tmp_path / "state"}
    run(write_jsonl(tmp_path / "in", events), **options)
    found = run(write_jsonl(tmp_path / "in", events[7:10], "a"), max_keys=3, **options).summary()
    assert found["keys"]["evictions"] == 7
    assert found["rolling"]["baseline_mean_mse"] == found["rolling"]["baseline_last_mse"] == 0
