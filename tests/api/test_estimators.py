"""Labels, tables, checkpoints, and life inside river."""

import enum
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from river import datasets, evaluate, feature_extraction, linear_model, metrics, model_selection, preprocessing, utils

import streamreg
from streamreg.api.number_array import NumberArray
from tests.api.events import assert_same_tree, checksum, lasting, outputs, state, stream, taught
from tests.commands import as_json
from tests.commands import streamreg as command


class Colour(enum.Enum):
    RED = 1
    BLUE = 2


def test_the_package_and_the_command_line_import_nothing_heavy():
    code = "import sys, streamreg, streamreg.cli.main; print({'numpy', 'river', 'sklearn'} & sys.modules.keys())"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"


def test_type_checkers_see_the_names_that_exist():
    with open(streamreg.__file__) as file:  # noqa: PTH123
        declared = [line.split()[-1] for line in file if line.startswith("    from streamreg")]
    assert sorted(declared) == streamreg.__all__
    assert all(getattr(streamreg, name) is not None for name in declared)
    assert not hasattr(streamreg, "nothing")


@pytest.mark.parametrize("kind", [streamreg.LogisticRegression, streamreg.SoftmaxRegression])
@pytest.mark.parametrize(
    "pair",
    [
        (False, True),
        (-1, 1),
        (0.5, 2.0),
        ("0", "1"),
        ("ham", " spam"),
        tuple(Colour),
        (("a", 1), ("b", 2)),
        (b"n", b"y"),
    ],
)
def test_labels_come_back_as_they_were_given(kind, pair, tmp_path):
    events, labels = [{"x": (-1) ** i} for i in range(30)], [pair[1 - i % 2] for i in range(30)]
    one, many, fixed = taught(kind(), events, labels), kind(), kind(classes=pair)
    many.learn_many(events, labels)
    assert repr(fixed.labels) == repr(pair)
    one.save(tmp_path)
    for model in (one, many, streamreg.load(tmp_path), taught(fixed, events, labels)):
        assert repr((model.predict_one({"x": -1}), model.predict_one({"x": 1}))) == repr(pair)
        assert repr(model.predict_many(events[:2]).tolist()) == repr(labels[:2])
        assert model.predict_proba_one({"x": 1})[pair[1]] > 0.5


def test_columns_of_probabilities_are_not_in_the_order_of_arrival():
    model = streamreg.LogisticRegression()
    model.learn_many([[1], [-1]] * 20, [1, 0] * 20)
    assert model.labels == (0, 1)
    assert model.predict_proba_many([[1]])[0, 1] > 0.5
    assert model.weights["0"] > 0


def test_before_both_classes_are_known():
    binary, softmax = streamreg.LogisticRegression(), streamreg.SoftmaxRegression()
    assert (binary.predict_one({}), binary.predict_proba_one({})) == (None, {False: 0.5, True: 0.5})
    assert (softmax.predict_one({}), softmax.predict_proba_one({}), softmax.weights) == (None, {}, {})
    assert softmax.predict_many([[1.0]]).tolist() == [None]
    binary.learn_one({"a": 1}, False)
    assert binary.predict_proba_one({"a": 1}) == {False: 1.0, True: 0.0}
    assert binary.predict_proba_many([{"a": 1}]).tolist() == [[1.0, 0.0]]


def test_the_threshold_applies_to_the_positive_class():
    for first in (0, 1):
        model = taught(streamreg.LogisticRegression(threshold=0.999), [{}] * 40, [first] + [1, 1, 0] * 13)
        assert 0.5 < model.predict_proba_one({})[1] < 0.999
        assert model.predict_one({}) == model.predict_many([{}])[0] == 0


def test_a_bad_label_changes_nothing():
    binary = taught(streamreg.LogisticRegression(), *stream(streamreg.LogisticRegression, 60))
    counts = taught(streamreg.PoissonRegression(), *stream(streamreg.PoissonRegression, 60))
    for model, good, bad, reason in [
        (binary, "no", "maybe", "unknown_class"),
        (binary, "no", {"no"}, "not_one_value"),
        (counts, 1, -1, "label_out_of_range"),
        (counts, 1, "many", "target_not_a_number"),
        (counts, 1, float("inf"), "out_of_range"),
    ]:
        before = checksum(model)
        with pytest.raises(streamreg.EventError, match="set" if isinstance(bad, set) else str(bad)) as caught:
            model.learn_one({"a": 1.0}, bad)
        assert caught.value.reason == reason
        with pytest.raises(streamreg.EventError, match=r"^row 200000: "):
            model.learn_many(pa.table({"a": np.ones(200_001)}), np.array([good] * 200_000 + [bad], object))
        assert checksum(model) == before


def test_a_stray_first_label_gives_up_its_place():
    model, refused = streamreg.LogisticRegression(), 0
    for label in ["oops"] + ["no", "yes"] * 10:
        try:
            model.learn_one({"a": 1}, label)
        except streamreg.EventError:
            refused += 1
    assert (model.labels, refused) == (("no", "yes"), 2)


@pytest.mark.parametrize(
    "options", [{}, {"ignore": "3"}, {"poly": "1"}, {"sparse": "1*"}, {"categorical": "2"}, {"missing": "0"}]
)
@pytest.mark.parametrize("table", [np.asarray, pd.DataFrame, lambda x: x.astype(np.float32), np.asfortranarray])
def test_a_long_table_of_numbers_equals_its_arrow_form(table, options):
    x = np.random.default_rng(0).integers(-4, 4, (2500, 12)) / 2
    x[:900, 4], x[7, 1] = np.nan, np.nan
    arrow = pa.table(dict(zip(map(str, range(12)), x.T, strict=True)))
    own, other = streamreg.LogisticRegression(**options), streamreg.LogisticRegression(**options)
    direct = own._direct
    assert (NumberArray.of(table(x), direct.model.encoder, direct._reading) is None) == bool(
        {*options} & {"categorical", "missing"}
    )
    own.learn_many(table(x), x[:, 0] > x[:, 2])
    other.learn_many(arrow, pa.array(x[:, 0] > x[:, 2]))
    assert_same_tree(state(own), state(other))
    np.testing.assert_allclose(own.predict_many(table(x)), other.predict_many(arrow))
    x[2400, 5] = np.inf
    with pytest.raises(streamreg.EventError, match='row 2400: "5" is inf'):
        own.learn_many(table(x), x[:, 0] > 0)


def test_a_frame_of_any_types_equals_its_dicts():
    frame = pd.DataFrame(
        {
            "mixed": [1, "word", 2.5, None] * 10,
            "category": pd.Categorical(["a", "b", None, "a"] * 10),
            "nullable": pd.array([1, None, 3, 4] * 10, "Int64"),
            "when": pd.to_datetime(["2024-03-10 18:00", None, "2024-03-11 07:00", "2024-03-12 09:30"] * 10),
            "wait": pd.to_timedelta([1, 2, None, 4] * 10, "m"),
            "nested": [{"a": 1}, {"b": "x"}, None, {}] * 10,
            "tags": [["p"], ["p", "q"], [], None] * 10,
            "hot": pd.arrays.SparseArray([0, 0, 1, 0] * 10),
            5: np.arange(40, dtype=np.uint8),
        }
    ).set_axis(range(140, 100, -1))
    events, labels = frame.to_dict("records"), np.arange(40.0) % 7
    one, many = taught(streamreg.LinearRegression(), events, labels), streamreg.LinearRegression()
    many.learn_many(frame, pd.Series(labels))
    assert many.weights == pytest.approx(lasting(one).weights)
    predictions = many.predict_many(frame)
    assert predictions.index.equals(frame.index)
    np.testing.assert_allclose(predictions, outputs(one, events)[:, 0])


def test_nested_polars_columns_equal_their_dicts():
    events = [{"u": {"age": i, "sex": "fm"[i % 2]}, "v": [i / 2, 1.0 + i % 3], "kind": "abc"[i % 3]} for i in range(30)]
    frame = pl.DataFrame(events).with_columns(pl.col("kind").cast(pl.Categorical))
    one, many = taught(streamreg.LinearRegression(), events, range(30)), streamreg.LinearRegression()
    many.learn_many(frame, pl.Series(range(30)))
    assert many.weights == pytest.approx(lasting(one).weights)
    assert isinstance(many.predict_many(frame), pl.Series)


def test_a_wide_sparse_matrix_equals_a_libsvm_file(tmp_path):
    x = scipy.sparse.random_array((60, 1000), density=0.05, rng=0).tocsr()
    y, rows = x.sum(axis=1), [dict(zip(x[[i]].indices.tolist(), x[[i]].data.tolist(), strict=True)) for i in range(60)]
    lines = (f"{label} " + " ".join(f"{j}:{v}" for j, v in row.items()) for label, row in zip(y, rows, strict=True))
    (tmp_path / "in.svm").write_text("\n".join(lines))
    model = streamreg.LinearRegression()
    model.learn_many(x, y)
    assert model.weights == pytest.approx(streamreg.run(tmp_path / "in.svm").model.weights)
    np.testing.assert_allclose(model.predict_many(x.toarray()), model.predict_many(x))
    np.testing.assert_allclose(outputs(model, rows)[:, 0], model.predict_many(x))


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (np.ones(3), [1, 2, 3], r"X has the shape \(3,\)"),
        ({"a": [1]}, [1], "X is of type dict"),
        (np.ones((3, 2)), [1, 2], "each of the 3 rows"),
        (pd.DataFrame([[1, 2]], columns=[1, "1"]), [1], 'two columns called "1"'),
    ],
)
def test_a_wrong_table_is_refused(x, y, message):
    with pytest.raises(streamreg.UsageError, match=message):
        streamreg.LinearRegression().learn_many(x, y)


def test_checkpoints_pass_between_python_and_the_command_line(tmp_path):
    events, labels = stream(streamreg.LogisticRegression, 120)
    labels = [int(label == "yes") for label in labels]
    (tmp_path / "in").mkdir()
    folder, job = tmp_path / "state", ("run", tmp_path / "in", "--target", "y", "--model", "logistic")

    def deliver(name, part):
        lines = (json.dumps(x | {"y": y}) + "\n" for x, y in zip(events[part], labels[part], strict=True))
        (tmp_path / "in" / name).write_text("".join(lines))
        return as_json(*job, "--checkpoint", folder)["events"]

    early = taught(streamreg.LogisticRegression(), events[:30], labels[:30])
    early.save(folder)
    assert deliver("1.jsonl", slice(30, 60)) == 60
    assert streamreg.load(folder).labels == ("0", "1")
    with pytest.raises(streamreg.UsageError, match="does not come from the latest"):
        early.save(folder)
    with pytest.raises(streamreg.UsageError, match="holds a LogisticRegression"):
        streamreg.LinearRegression.load(folder)
    taught(streamreg.load(folder), events[60:90], labels[60:90]).save(folder)
    assert deliver("2.jsonl", slice(90, 120)) == 120

    loaded, unbroken = streamreg.load(folder, labels=[0, 1]), taught(streamreg.LogisticRegression(), events, labels)
    assert loaded.predict_proba_one(events[0]) == pytest.approx(
        lasting(unbroken).predict_proba_one(events[0]), rel=1e-9
    )
    unbroken.save(tmp_path / "one.safetensors")
    assert json.loads(command("inspect", tmp_path / "one.safetensors", "--json").stdout)["weights"] == unbroken.weights


def test_changing_an_option_keeps_what_was_learned():
    events, labels = stream(streamreg.LinearRegression, 60)
    model = taught(streamreg.LinearRegression(optimizer="sgd"), events, labels)
    weights, twin = model.weights, model.clone({"step_size": 1e-12}, include_attributes=True)
    model.step_size = 1e-12
    for slow in (model, twin):
        slow.learn_one({}, 100.0)
        assert (slow.step_size, slow.events, slow.weights["a"]) == (1e-12, 61, pytest.approx(weights["a"], rel=0.05))
    assert (model.clone().events, model.clone().step_size) == (0, 1e-12)
    for wrong in ({"optimizer": "adam"}, {"step_size": -1}):
        with pytest.raises(ValueError, match=next(iter(wrong))):
            model.mutate(wrong)
    assert repr(model) == "LinearRegression(optimizer='sgd', step_size=1e-12)"


def test_a_subclass_keeps_its_own_constructor():
    class Careful(streamreg.LinearRegression):
        def __init__(self, strength=0.1):
            super().__init__(penalty=strength)
            self.strength = strength

    assert Careful(0.5).clone().penalty == 0.5


def test_it_beats_rivers_pipeline_in_progressive_validation():
    def score(model):
        return evaluate.progressive_val_score(datasets.Phishing(), model, metrics.LogLoss()).get()

    own = streamreg.LogisticRegression(classes=(False, True))
    assert score(own) < score(preprocessing.StandardScaler() | linear_model.LogisticRegression())


def test_it_ends_a_pipeline():
    model = feature_extraction.BagOfWords() | streamreg.LogisticRegression(sparse="*")
    for _ in range(20):
        model.learn_one("cheap pills now", True, w=2)
        model.learn_one("lunch at noon", False)
    assert (model.predict_one("cheap now"), model.predict_one("lunch")) == (True, False)
    frame, scaled = (
        pd.DataFrame({"a": np.arange(50.0) % 9}),
        preprocessing.StandardScaler() | streamreg.LinearRegression(),
    )
    scaled.learn_many(frame, 2 * frame["a"])
    np.testing.assert_allclose(scaled.predict_many(frame), 2 * frame["a"], atol=0.5)


def test_model_selection_picks_the_better_options():
    grid = utils.expand_param_grid(streamreg.LinearRegression(optimizer="sgd"), {"step_size": [1e-9, 0.05]})
    chooser = taught(model_selection.GreedyRegressor(grid, metrics.MAE()), *stream(streamreg.LinearRegression))
    assert chooser.best_model.step_size == 0.05


def test_a_keyword_of_river_names_its_counterpart():
    with pytest.raises(streamreg.UsageError, match='no option "l2"; use penalty'):
        streamreg.LogisticRegression(l2=0.1)


@pytest.mark.parametrize("zone", [None, "Asia/Kolkata"])
@pytest.mark.parametrize("options", [{}, {"categorical": "at"}, {"time": "at"}])
def test_a_frames_times_are_read_as_a_dicts_are(zone, options):
    frame = pd.DataFrame({"at": pd.date_range("2024-03-09", periods=60, freq="97min", tz=zone), "x": 1.0})
    frame["day"], frame.loc[5, "at"] = pd.array(frame["at"].dt.date, "date32[pyarrow]"), pd.NaT
    whole, single = streamreg.LinearRegression(**options), streamreg.LinearRegression(**options)
    whole.learn_many(frame, range(60))
    taught(single, frame.to_dict("records"), range(60))
    assert whole.weights == lasting(single).weights
    assert "day.weekday=Sun" in whole.weights
