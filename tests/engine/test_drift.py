import itertools
import logging
import subprocess
import sys

import numpy as np
import pytest
from scipy.stats import norm

from streamreg.engine.drift import Drift
from streamreg.engine.drift_inputs import CELLS, SAMPLES, STRIDE, InputWatch
from streamreg.engine.drift_loss import LossWatch
from streamreg.features.settings import FeatureSettings
from streamreg.learners.settings import ModelSettings
from streamreg.models.model import MAIN, Model
from streamreg_base.rows import Rows
from streamreg_connectors.formats.json_events import decode_events
from streamreg_connectors.source import Batch
from tests.features.encoding import encode_all
from tests.storage.in_memory import parse, serialise

WINDOW = SAMPLES * STRIDE


@pytest.fixture
def random():
    return np.random.default_rng(7)


def rows_of(numbers, slots=None):
    """`slots` is rows by terms."""
    slots = np.empty((len(numbers), 0)) if slots is None else slots
    starts = np.arange(len(numbers) + 1) * slots.shape[1]
    return Rows(np.ascontiguousarray(numbers), starts, slots.astype(np.int32).reshape(-1), np.ones(slots.size))


def shifted(numbers, slots=None):
    windows = InputWatch().shifts(rows_of(numbers, slots), numbers.shape[1])
    return [shift for window in windows for shift in window]


@pytest.mark.parametrize("scale", [1e-60, 1, 1e60])
@pytest.mark.parametrize(("factor", "within"), [(1.6, 5000), (3, 600), (100, 150)])
def test_a_rise_is_found_once_in_any_units(random, scale, factor, within):
    losses, watch = scale * random.normal(size=100_000) ** 2, LossWatch()
    assert watch.rises(losses[:50_000], False) == []
    [rise] = watch.rises(factor * losses[50_000 : 50_000 + within], False)
    assert factor / 2 < rise < factor * 2
    assert watch.rises(factor * losses[50_000 + within :], False) == []


def test_a_slow_rise_adds_up(random):
    rises = LossWatch().rises(random.normal(size=1_000_000) ** 2 * np.linspace(1, 4, 1_000_000), False)
    assert 2 < np.prod(rises) < 4.5


@pytest.mark.parametrize(
    "make",
    [
        lambda random, n: random.normal(size=n) ** 2,
        lambda random, n: random.standard_cauchy(n) ** 2,
        lambda random, n: random.lognormal(0, 3, n),
        lambda random, n: np.where(random.random(n) < 1e-3, 1e200, random.normal(size=n) ** 2),
        lambda random, n: random.normal(size=n) ** 2 * np.repeat([100, 10, 1, 0.5], n // 4),
        lambda random, n: random.normal(size=n) ** 2 * np.repeat([1, 1.1], n // 2),
        lambda random, n: np.zeros(n),
        lambda random, n: np.full(n, np.inf),
    ],
    ids=["steady", "cauchy", "lognormal", "outliers", "falling", "slight", "zero", "infinite"],
)
def test_no_false_alarm(random, make):
    assert LossWatch().rises(make(random, 1_000_000), False) == []


def test_a_rare_class_is_no_drift_until_it_is_common(random):
    watch = LossWatch()
    for share, expected in ((0.001, 0), (0.05, 1)):
        losses = -np.log(np.where(random.random(200_000) < share, 0.001, 0.999))
        assert len(watch.rises(losses, True)) == expected


def test_the_score_is_near_the_distance_between_the_distributions(random):
    numbers = random.normal(size=(21 * WINDOW + 100, 20))
    numbers[20 * WINDOW :, 3] += 1.5
    [shift] = shifted(numbers)
    assert shift[:2] == (False, 3)
    assert shift.score == pytest.approx(2 * norm.cdf(0.75) - 1, abs=0.1)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (lambda x: 1e9 + x, lambda x: 1e9 + x - 2),
        (lambda x: 1e-9 * x, lambda x: 1e-6 * x),
        (lambda x: 0 * x, lambda x: 0 * x + 1),
        (lambda x: 0 * x + 1, lambda x: 0 * x),
        (lambda x: x, lambda x: x * np.nan),
    ],
    ids=["offset", "scale", "flag on", "flag off", "vanished"],
)
def test_a_move_is_found_once_though_outliers_came_first(random, before, after):
    numbers = random.normal(size=(200 * WINDOW, 3))
    numbers[:, 1] = np.append(before(numbers[: 10 * WINDOW, 1]), after(numbers[10 * WINDOW :, 1]))
    numbers[::997] = 1e100
    assert [shift[:2] for shift in shifted(numbers)] == [(False, 1)]


def test_steady_inputs_never_shift(random):
    count = 200 * WINDOW
    cycle, patchy = np.arange(count) % 10, np.where(random.random(count) < 0.7, np.nan, random.random(count))
    numbers = np.column_stack([random.standard_cauchy((count, 10)), cycle, patchy, np.ones(count)])
    assert shifted(numbers, np.column_stack([cycle, 10 + np.arange(count)])) == []


def test_categories_that_trade_places_are_named_among_many_others(random):
    count = 12 * WINDOW
    common = np.where(np.arange(count) < 10 * WINDOW, 5, 7 + 30 * CELLS)
    slots = np.column_stack([common, random.integers(100, 50_000, (count, 20))])
    assert {shift[:2] for shift in shifted(np.empty((count, 0)), slots)} == {(True, 5), (True, 7 + 30 * CELLS)}


def watch_stream(events, cuts, restart, **features):
    model, drift = Model(FeatureSettings(target="y", **features), ModelSettings()), Drift()
    for first, last in itertools.pairwise([0, *cuts, len(events)]):
        columns, faults, _ = decode_events(events[first:last], model.encoder.roles.reading(len(events)))
        read = model.encoder.read(Batch(columns, {}, lambda row: b"", faults))
        for encoded in encode_all(model.encoder, read, model.learner.label_problem)[0]:
            losses = (model.learn(encoded)[MAIN].values[:, 0] - encoded.targets) ** 2
            drift.observe(model, encoded.rows, losses[~np.isnan(losses)], encoded.shape)
        if restart:
            saved, drift = parse(serialise(drift.state()), "it"), Drift()
            drift.restore(saved)
    return drift, model


def test_a_stream_gives_the_same_measures_however_it_is_cut_and_restarted(random, caplog):
    events = []
    for i, (a, b, noise) in enumerate(random.normal(size=(16_000, 3)).tolist()):
        late = i >= 12_000
        event = {"a": a + 3 * late, "b": b, "city": "Oslo" if late else "Rome"} | ({"c": noise**2} if i > 900 else {})
        events.append(event | ({"y": a - b + noise * (1 if late else 0.1)} if i % 9 else {}))
    with caplog.at_level(logging.WARNING):
        whole, model = watch_stream(events, [], restart=False)
    assert "Drift: the loss has risen" in caplog.text
    assert '"city=Oslo"' in caplog.text
    measures = whole.measures(model)
    latest = {m.labels[0][1]: m.personal for m in measures if m.name == "last_shift_score"}
    assert latest == {"a": False, "city=Oslo": True, "city=Rome": True}
    assert (whole.drifts > 0, whole.shifts) == (True, 3)

    pieces, model = watch_stream(events, [1, 2, *sorted(random.choice(range(3, 16_000), 40, False))], restart=True)
    timeless = [[m for m in own if "timestamp" not in m.name] for own in (measures, pieces.measures(model))]
    assert timeless[0] == timeless[1]
    np.testing.assert_equal(pieces.state()["loss"], whole.state()["loss"])


def test_bins_and_crosses_that_come_late_are_no_shift(random):
    rows = random.normal(size=(20_000, 3)).tolist()
    events = [{"a": a, "b": b, "y": noise + (i > 3000) * (abs(a) + a * b)} for i, (a, b, noise) in enumerate(rows)]
    drift, model = watch_stream(events, [], restart=False, expand=True)
    assert len(model.encoder.vocabulary) > 0
    assert drift.shifts == 0
    assert [m for m in drift.measures(model) if m.personal] == []


def test_a_long_calm_keeps_bounded_state_that_survives_a_restart(random):
    losses = random.normal(size=700_000) ** 2 * np.repeat([1, 1.5], [650_000, 50_000])
    first, second = LossWatch(), LossWatch()
    first.rises(losses[:600_001], False)
    assert len(first.state()["levels"]) < 4096
    second.restore(parse(serialise(first.state()), "it"))
    assert first.rises(losses[600_001:], False) == second.rises(losses[600_001:], False) != []


def test_river_is_not_imported_until_it_is_needed():
    check = "import sys, streamreg.engine.drift; sys.exit('river' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0
