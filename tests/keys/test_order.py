"""Forecasts are made without learning in between, which is where the order of the events would show."""

import numpy as np
import polars as pl
import pytest

from tests.keys.shops import forecasts, sales, shops

DAYS, NOISE = 60, 3.0
ORDERS = {
    "each day by shop": lambda past: past,
    "each day by product": lambda past: past.sort("day", "product", maintain_order=True),
    "all by shop": lambda past: past.sort("shop", maintain_order=True),
    "two shops at a time": lambda past: past.sort(pl.col("shop").rank("dense") // 2, "day", "product"),
    "the last day by shop": lambda past: pl.concat([past[:-120].sample(fraction=1, shuffle=True, seed=0), past[-120:]]),
    "a shop falls quiet": lambda past: past.filter((pl.col("shop") != "shop1") | (pl.col("day") < DAYS // 2)),
}


def worst_error(past, future, **options):
    """The highest of the shops' root mean squared errors."""
    errors = forecasts(past.drop("day"), future.drop("day"), by="shop", **options) - future["y"].to_numpy()
    return future.with_columns(y=errors**2).group_by("shop").agg(pl.mean("y"))["y"].max() ** 0.5


def split(frame):
    return frame.filter(pl.col("day") < DAYS), frame.filter(pl.col("day") >= DAYS)


@pytest.mark.parametrize("products", [20, 200])
@pytest.mark.parametrize("order", ORDERS)
def test_every_shop_is_forecast_well_in_any_order(order, products):
    past, future = split(sales(DAYS + 20, products))
    assert worst_error(ORDERS[order](past), future) < 1.15 * NOISE


@pytest.mark.parametrize("options", [{"optimizer": "sgd"}, {"model": "lasso"}])
def test_other_global_models_do_not_move_the_keys_either(options):
    past, future = split(sales(DAYS + 20))
    assert worst_error(ORDERS["all by shop"](past), future, **options) < 1.15 * NOISE


@pytest.mark.parametrize("order", ["each day by shop", "all by shop"])
def test_shops_may_lie_far_apart(order):
    apart = pl.col("shop").replace_strict({"shop1": 1e4, "shop3": 3e5}, default=0.0)
    past, future = split(sales(DAYS + 20).with_columns(pl.col("y") + apart))
    assert worst_error(ORDERS[order](past), future) < 2 * NOISE


@pytest.mark.parametrize("order", ["each day by shop", "each day by product", "all by shop"])
def test_a_shop_may_fill_only_a_corner_of_a_columns_range(order):
    factor = pl.col("shop").replace_strict({"shop1": 10.0, "shop3": 0.3}, default=1.0)
    price = pl.col("price") * factor + 30 * (pl.col("shop") == "shop2")
    past, future = split(sales(DAYS + 20).with_columns(price))
    assert worst_error(ORDERS[order](past), future) < 1.4 * NOISE


@pytest.mark.parametrize("order", ["each day by shop", "each day by product", "all by shop"])
def test_each_shop_has_its_own_trend(order):
    trend = pl.col("day") * pl.col("shop").replace_strict({"shop1": 0.5, "shop2": -0.3, "shop4": 1.0}, default=0.0)
    past, future = split(sales(DAYS + 5).with_columns(clock="day", y=pl.col("y") + trend))
    assert worst_error(ORDERS[order](past), future) < 1.6 * NOISE


@pytest.mark.parametrize("shop", [None, "shop5", "new"])
@pytest.mark.parametrize("order", ["each day by shop", "each day by product"])
def test_a_totals_row_barely_moves_the_next_forecasts(order, shop):
    past, future = split(sales(DAYS + 20))
    totals = pl.DataFrame({"shop": [shop], "y": [past[-120:]["y"].sum()]})
    assert worst_error(pl.concat([ORDERS[order](past), totals], how="diagonal_relaxed"), future) < 1.15 * NOISE


@pytest.mark.parametrize("model", ["linear", "logistic", "softmax", "poisson"])
@pytest.mark.parametrize(("keys", "run"), [(5, 200), (5, 10_000), (40, 10_000)])
def test_runs_of_a_key_end_as_well_as_separate_models(model, keys, run):
    frame = shops(14_000, keys, 2.0 if keys == 5 else 1.0, model)
    past, future = frame[:10_000].sort(pl.int_range(pl.len()) // (keys * run), "shop"), frame[10_000:].sort("shop")
    by_shop = past.partition_by("shop", as_dict=True, include_key=False)
    separate = [forecasts(by_shop[part["shop"][0],], part.drop("shop"), model) for part in future.partition_by("shop")]

    def loss(predictions):
        if model in ("logistic", "softmax"):
            return -np.log(predictions).mean()
        y = future["y"].to_numpy()
        deviances = y * np.log(np.maximum(y, 1e-9) / abs(predictions)) - y + predictions
        return np.mean((predictions - y) ** 2 if model == "linear" else deviances)

    assert loss(forecasts(past, future, model, by="shop")) < 1.05 * loss(np.concatenate(separate))


def test_a_class_that_comes_late_gets_little_from_keys_that_never_had_it():
    frame = shops(7000, 5, 1.0, "softmax")
    past, future = frame[:6000].sort("shop"), frame[6000:].filter(pl.col("shop") != "s4")
    late = pl.when((pl.col("shop") == "s4") & (pl.col("day") == "d0")).then(pl.lit("new")).otherwise("y")
    assert (
        forecasts(past.with_columns(y=late), future.with_columns(y=pl.lit("new")), "softmax", by="shop").mean() < 0.01
    )
