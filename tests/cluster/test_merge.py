"""What a merge makes of models that met their features and classes in different orders."""

import threading

import numpy as np
import pytest
from sklearn import metrics

from streamreg.cluster import pace
from streamreg.engine import sharing
from streamreg.engine.drift import Drift
from streamreg.engine.feed import Delivery
from streamreg.engine.scorekeeper import SERVED
from streamreg.engine.scoring import predict_events
from streamreg.engine.trainer import Trainer
from streamreg.job.options import RUN_GROUPS, Options
from streamreg.job.resume import prepare
from streamreg.models.sharing import from_fork
from streamreg.models.weights import describe
from streamreg_connectors.files.settings import FileSettings
from streamreg_connectors.files.source import FileSource
from tests.cluster.threads import Threads, deal, run_on, sent, write_shares
from tests.commands import read_lines
from tests.streams import make_events, run, write_jsonl


@pytest.fixture
def no_turns(monkeypatch):
    monkeypatch.setattr(pace, "TURN_EVENTS", 0)


def read(model, path, events):
    source = FileSource(str(write_jsonl(path, events)), FileSettings())
    [batch] = filter(
        len, (c.decode() for c in source.chunks({}, model.encoder.roles.reading(10**6), threading.Event()))
    )
    return Delivery(batch, model.encoder.read(batch), {}, {})


def one_round(tmp_path, shares, **options):
    """The merged trainer, and each worker's model."""
    merged, _ = prepare(Options(RUN_GROUPS, {"target": "y"} | options), None, False)
    base, parts, models = sent(sharing.fork(merged)), [], []
    for events in shares:
        trainer = Trainer(from_fork(base.model), merged.metrics)
        sharing.start_round(trainer, base)
        trainer.take(read(trainer.model, tmp_path / "share.jsonl", events))
        parts.append(sent(sharing.changes_since(trainer, base)))
        models.append(trainer.model)
    sharing.merge(merged, parts)
    return merged, models


def flat(description):
    """Each weight by class and name."""
    if description["model"] != "softmax":
        return {"": description["intercept"], **description["weights"]}
    by_class = description["weights"].items()
    return description["intercept"] | {(label, name): w for label, own in by_class for name, w in own.items()}


@pytest.mark.parametrize("model", ["linear", "logistic", "softmax"])
def test_one_worker_learns_what_one_process_does(tmp_path, model):
    path = write_jsonl(tmp_path / "all.jsonl", make_events(7000, model))
    alone, merged = run(path, model=model), run_on(Threads, path, workers=1, model=model)
    assert flat(merged.description()) == pytest.approx(flat(alone.description()), rel=1e-6)
    for span in ("overall", "rolling"):
        assert merged.summary()[span] == pytest.approx(alone.summary()[span], rel=1e-6)
    assert merged.counts == alone.counts
    assert list(merged.model.encoder.measures()) == list(alone.model.encoder.measures())


@pytest.mark.parametrize("model", ["linear", "logistic", "softmax"])
def test_the_merged_weights_are_the_mean_by_evidence_in_the_inputs_units(tmp_path, model):
    """The shares differ in size, in their means, in their first label, and in the order of all their names."""
    events = [{key: e[key] for key in ("a", "b", "y")} for e in make_events(3000, model) if e["b"] is not None]
    first, second = events[:600], [{"c": 0.01 * e["a"] ** 2, **e, "b": e["b"] + 700} for e in events[600:2400]]
    second.insert(0, second.pop(next(at for at, e in enumerate(second) if e["y"] != first[0]["y"])))
    first[0], second[0] = first[0] | {"a": 0.5}, second[0] | {"a": None}
    for share, pets in ((first, "xyz"), (second, "wzz")):
        for number, event in enumerate(share):
            event["pet"] = pets[number % 3]
    trainer, models = one_round(tmp_path, [first, second], model=model, optimizer="adagrad", step_size=0.3)
    merged, (one, other) = flat(describe(trainer.model)), (flat(describe(own)) for own in models)
    assert list(models[0].encoder.columns) != list(models[1].encoder.columns)[:2]
    assert model == "linear" or models[0].labels[0] != models[1].labels[0]

    counts = {"a": (600, 1799), "b": (600, 1800), "c": (0, 1), "pet=x": (1, 0), "pet=w": (0, 1), "pet=z": (200, 1200)}
    for label in models[0].labels if model == "softmax" else [None]:
        for name, evidence in counts.items():
            key = name if label is None else (label, name)
            assert merged[key] == pytest.approx(np.average([one.get(key, 0), other.get(key, 0)], weights=evidence))

    def at_the_means(weights, label, fill):
        own = {name: weights.get(name if label is None else (label, name), 0) for name in fill}
        return weights[label or ""] + sum(own[name] * fill[name] for name in fill)

    fill, label = describe(trainer.model)["fill"], models[0].labels[0] if model == "softmax" else None
    assert fill["b"] == pytest.approx(np.mean([e["b"] for e in first + second]), rel=1e-3)
    margins = [at_the_means(weights, label, fill) for weights in (one, other)]
    assert at_the_means(merged, label, fill) == pytest.approx(np.average(margins, weights=(600, 1800)))


def test_a_column_that_is_constant_in_each_share_gets_its_spread(tmp_path):
    shares = [[{"size": size, "y": size}] * 50 for size in (10.0, 20.0)]
    means, deviations = one_round(tmp_path, shares)[0].model.learner.column_moments()
    assert (means[0], deviations[0]) == pytest.approx((15, 5))


def test_a_stray_label_gives_up_its_place_and_spellings_are_one_class(tmp_path):
    shares = [[{"a": 1, "y": "typo"}] + [{"a": 1, "y": "Yes"}] * 40, [{"a": -1, "y": "no"}, {"a": 1, "y": "yes"}] * 40]
    model = one_round(tmp_path, shares, model="logistic")[0].model
    assert sorted(map(str.lower, model.labels)) == ["no", "yes"]
    assert describe(model)["weights"]["a"] > 0


def test_a_cross_is_made_of_columns_that_different_workers_met(tmp_path):
    shares = [[{name: n, "y": n} for n in range(9)] for name in "ab"]
    assert set(one_round(tmp_path, shares, cross=["a:b"])[0].model.encoder.columns) == {"a", "b", "a × b"}


def test_names_stay_within_their_limit(tmp_path, no_turns):
    events = [e | {"user": f"u{n}"} for n, e in enumerate(make_events(4000))]
    snapshot = run_on(Threads, write_shares(tmp_path / "in", deal(events, 3)), max_categories=100)
    names = snapshot.model.encoder.vocabulary.names()
    assert len(set(names)) == len(names) <= 100 + 26
    assert 40 <= sum(name.startswith("user=") for name in names) <= 65  # About half, which leaves room.
    assert snapshot.description()["weights"]["a"] == pytest.approx(3, abs=0.1)


def test_a_key_of_a_sparse_object_is_a_column_or_a_term_but_never_both(tmp_path, no_turns):
    rng = np.random.default_rng(0)
    events = [
        {"words": {f"w{k}": 1 for k in keys}, "y": len({0, 1} & set(keys))} for keys in rng.integers(0, 60, (3000, 3))
    ]
    snapshot = run_on(Threads, write_shares(tmp_path / "in", deal(events, 3)))
    encoder = snapshot.model.encoder
    assert sorted([*encoder.columns, *encoder.vocabulary.names()]) == sorted(f"words.w{k}" for k in range(60))
    assert snapshot.counts["events"] == 3000


@pytest.mark.parametrize("model", ["linear", "logistic", "softmax"])
def test_scores_are_those_of_the_written_predictions(tmp_path, model, no_turns):
    events = [e | {"w": 1 + n % 3} for n, e in enumerate(make_events(4000, model))]
    if model == "linear":
        events = [e | {"y": e["y"] + 1e8} for e in events]
    shares = deal(events, 3)
    folder, written = write_shares(tmp_path / "in", shares), tmp_path / "predictions.jsonl"
    snapshot = run_on(Threads, folder, model=model, weight="w", predictions=str(written), window=5000)
    lines = [line for line in read_lines(written) if "no_estimate" not in line]
    own = [shares[int(line["file"][-8:-6])][line["line"] - 1] for line in lines]
    y, weights, said = [e["y"] for e in own], [e["w"] for e in own], [line["prediction"] for line in lines]
    if model == "linear":
        tss = np.sum(weights) * np.cov(y, aweights=weights, ddof=0)
        expected = {"mae": metrics.mean_absolute_error(y, said, sample_weight=weights), "tss": tss}
    else:
        how = {"labels": ["yes"] if model == "logistic" else sorted(set(y)), "average": "macro"}
        expected = {
            "accuracy": metrics.accuracy_score(y, said, sample_weight=weights),
            "f1": metrics.f1_score(y, said, sample_weight=weights, **how),
        }
    assert len(lines) == 4000 - snapshot.counts["no_estimate"] > 3990
    for span in ("overall", "rolling"):
        assert {name: snapshot.summary()[span][name] for name in expected} == pytest.approx(expected, rel=1e-6)
    assert snapshot.scoreboards[SERVED].curve.means()[0][-1] == len(lines)
    lasting, loss = snapshot.summary()["lasting"], snapshot.loss_name
    assert lasting["scored"] > 2000 and lasting["overall"][loss] == pytest.approx(lasting["rolling"][loss])
    if model == "linear":
        assert snapshot.summary()["overall"]["baseline_mean_mse"] == pytest.approx(tss / sum(weights), rel=0.02)


@pytest.mark.parametrize(
    "options",
    [
        {"model": "linear"},
        {"model": "softmax"},
        {"model": "ridge"},
        {"optimizer": "adagrad", "step_size": 0.3},
    ],
    ids=lambda options: next(iter(options.values())),
)
def test_four_workers_come_close_to_one_process_on_held_out_events(tmp_path, options):
    events = make_events(44_000, options.get("model", "linear").replace("ridge", "linear"))
    np.random.default_rng(0).shuffle(events)
    taught, held_out = events[:40_000], events[40_000:]

    def loss(model):
        values = predict_events(model, read(model, tmp_path / "held.jsonl", held_out).events)[0].values
        if not model.labels:
            return metrics.mean_squared_error([e["y"] for e in held_out], values[:, 0])
        return -np.mean(np.log([row[model.labels.index(e["y"])] for row, e in zip(values, held_out, strict=True)]))

    alone = run(write_jsonl(tmp_path / "all.jsonl", taught), **options)
    merged = run_on(Threads, write_shares(tmp_path / "in", deal(taught, 4)), workers=4, **options)
    assert loss(merged.model) < 1.02 * loss(alone.model)


def leaves(tree, path=""):
    if not isinstance(tree, dict):
        return {path: repr(tree.tolist() if isinstance(tree, np.ndarray) else tree)}
    return {name: leaf for key, own in tree.items() for name, leaf in leaves(own, f"{path}/{key}").items()}


def stored(trainer):
    return leaves(trainer.state() | {"encoder": trainer.model.encoder.state()})


@pytest.mark.parametrize("model", ["linear", "softmax"])
def test_whatever_a_worker_changes_is_changed_by_the_merge(tmp_path, model):
    """State with no merge would keep its value from before the round. Learners' fields have a test of their own."""
    merged, _ = prepare(Options(RUN_GROUPS, {"target": "y", "model": model, "drift": True}), None, False)
    events = [event | {"b": "n/k", "words": {f"w{n}": 1}} for n, event in enumerate(make_events(200, model, seed=1))]
    drift = Drift()
    for share in make_events(300, model), [*events, {"a": 1}, {"a": 1e200, "y": 1}]:
        fork, earlier = sent(sharing.fork(merged)), stored(merged)
        worker = Trainer(from_fork(fork.model), merged.metrics, drift=drift)
        sharing.start_round(worker, fork)
        fresh = stored(worker)
        worker.take(read(worker.model, tmp_path / "share.jsonl", share))
        sharing.merge(merged, [sent(sharing.changes_since(worker, fork))])
        changed, now = [name for name, leaf in stored(worker).items() if leaf != fresh.get(name)], stored(merged)
        assert len(changed) > 10
        assert [name for name in changed if now.get(name) == earlier.get(name)] == []


def test_every_part_of_the_state_is_known_to_the_merge(tmp_path):
    """For parts that the events above leave alone: give a new one a merge, or refuse its option with `--workers`."""
    trainer = one_round(tmp_path, [make_events(9)])[0]
    settings, refused = {"metrics", "features", "promotions", "serving"}, {"promotion_test"}
    refused |= {"label_delay", "label_filter", "before_end", "anomalies", "mirror"}
    settings |= {"standalone", "blank_at", "fit"}
    handed_over = {"join", "unique", "keys"}
    merged = {"counts", "events", "last_event_at", "scoreboards", "drift", "encoder", "learners", "intervals"}
    assert {*trainer.state(), *trainer.model.state()} == settings | refused | merged | handed_over
    state = trainer.model.encoder.state()
    assert set(state) == {
        "full_calendar",
        "columns",
        "types",
        "health",
        "units",
        "events",
        "vocabulary",
        "classes",
        "expansion",
        "spellings",
    }
    assert set(state["columns"]) == {"names", "products", "zero_filled", "objects"}
    assert set(state["vocabulary"]) == {"keys", "groups", "usage", "name_ends", "name_data", "counts", "group_counts"}
