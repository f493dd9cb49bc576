import numpy as np
import polars as pl
import pytest

from tests.keys.shops import losses, separate_losses, shops

MODELS = ("linear", "logistic", "softmax", "poisson")


@pytest.mark.parametrize("model", MODELS)
def test_keys_with_few_events_lose_nothing_when_all_are_alike(tmp_path, model):
    frame = shops(20_000, 4000, 0.0, model)
    keyed, plain = losses(tmp_path, frame, model, by="shop"), losses(tmp_path, frame.drop("shop"), model)
    assert keyed[20:].mean() < 1.005 * plain[20:].mean()


@pytest.mark.parametrize("model", MODELS)
def test_a_key_starts_as_the_global_model_and_gains_from_a_few_events(tmp_path, model):
    frame = shops(20_000, 4000, 1.0, model)
    keyed, plain = losses(tmp_path, frame, model, by="shop"), losses(tmp_path, frame.drop("shop"), model)
    first = frame["shop"].is_first_distinct().to_numpy()
    assert np.array_equal(keyed[first], plain[first])
    assert keyed[~first].mean() < 0.98 * plain[~first].mean()


@pytest.mark.parametrize("model", MODELS)
def test_a_key_with_many_events_nears_a_separate_model(tmp_path, model):
    frame = shops(20_000, 4, 2.0, model)
    keyed, separate = losses(tmp_path, frame, model, by="shop"), separate_losses(tmp_path, frame, "shop", model=model)
    assert keyed[10_000:].mean() < 1.03 * separate[10_000:].mean()


@pytest.mark.parametrize(
    ("stream", "target", "by", "model"),
    [
        ("bike_hourly", "cnt", "hr", "linear"),
        ("diamonds", "price", "cut", "linear"),
        ("adult", "income_over_50k", "occupation", "logistic"),
    ],
)
def test_real_streams(tmp_path, shared, stream, target, by, model):
    frame = pl.read_csv(shared / "streams" / f"{stream}.csv.gz", infer_schema_length=None).drop_nulls(by)
    frame, options, late = frame.drop("time", strict=False), {"model": model, "target": target}, len(frame) // 2
    keyed = losses(tmp_path, frame, by=by, **options)[late:].mean()
    assert keyed < 0.99 * losses(tmp_path, frame.drop(by), **options)[late:].mean()
    assert keyed < 1.05 * separate_losses(tmp_path, frame, by, **options)[late:].mean()


@pytest.mark.parametrize("options", [{"model": "gamma"}, {"model": "log-linear"}, {"model": "lasso"}, {"expand": True}])
def test_other_models_gain_from_keys(tmp_path, options):
    frame = shops(8000, 10, 1.0).with_columns(y=((pl.col("y") - 100) / 4).exp())
    keyed, plain = losses(tmp_path, frame, by="shop", **options), losses(tmp_path, frame.drop("shop"), **options)
    assert np.sqrt(keyed[4000:]).mean() < 0.75 * np.sqrt(plain[4000:]).mean()


def spoil(frame, column, rows, change):
    return frame.with_columns(pl.when(rows(pl.int_range(pl.len()))).then(change).otherwise(column).alias(column))


@pytest.mark.parametrize(
    ("column", "rows", "change"),
    [
        ("y", lambda row: row == 0, 1e12),
        ("x1", lambda row: row == 0, 1e90),
        ("y", lambda row: (row % 500 == 499) & (row < 15_000), 1e9),
        ("x1", lambda row: (row % 500 == 499) & (row < 15_000), 1e50),
        ("x2", lambda row: row > 5000, pl.col("x2") * 1e6),
        ("x2", lambda row: row > 5000, pl.col("x2") / 1e6),
        ("x2", lambda row: row >= 0, pl.col("x2") + 1e9),
        ("x3", lambda row: row < 5000, None),
    ],
)
def test_keys_recover_from_wild_values_and_changes(tmp_path, column, rows, change):
    frame = spoil(shops(20_000, 10, 1.0), column, rows, change)
    assert losses(tmp_path, frame, by="shop")[15_000:].mean() < 1.4 * 0.5**2


def test_keys_follow_a_jump_of_the_target(tmp_path):
    frame = spoil(shops(20_000, 10, 1.0), "y", lambda row: row > 5000, pl.col("y") + 1000)
    assert losses(tmp_path, frame, by="shop")[15_000:].mean() < 2.5 * 0.5**2
