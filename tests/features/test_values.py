import datetime
import decimal
import logging

import pyarrow as pa
import pytest

from streamreg.features.read.columns import read_names
from streamreg.features.roles import MAX_COLUMNS
from streamreg_base.errors import UsageError
from tests.features.encoding import anything, as_json, as_maps, batch, features, learn, make, predicted


def measured(encoder, name):
    return {measure.labels[0][1]: measure.value for measure in encoder.measures() if measure.name == name}


def sparse_lines(*rows):
    entries = pa.array([list(row.items()) for row in rows], pa.map_(pa.string(), pa.float64()))
    return batch({"label": ["1"] * len(rows), "": entries}, roles={"target": "label"})


def test_each_cell_is_a_number_a_word_or_missing():
    cells = [" 3 ", "2.5", "Paris ", "NA", "", "true", "-200.0", "None"]
    expected = [{"a": 3}, {"a": 2.5}, {"a=Paris": 1}, {}, {}, {"a": 1}, {}, {"a=None": 1}]
    assert features(batch({"a": cells, "y": ["1"] * 8}), missing="-200") == expected


def test_arrow_types_read_as_their_text_would():
    columns = {
        "small": pa.array([7, None], pa.int8()),
        "huge": pa.array([2**63, None], pa.uint64()),
        "single": pa.array([0.5, None], pa.float32()),
        "flag": [True, None],
        "money": [decimal.Decimal("1.25"), None],
        "coded": pa.array(["x", None]).dictionary_encode(),
        "large": pa.array(["x", None], pa.large_string()),
        "shop": [7.0, None],
        "y": [1, 1],
    }
    expected = {"small": 7, "huge": 2.0**63, "single": 0.5, "flag": 1, "money": 1.25}
    assert features(batch(columns), categorical="shop") == [expected | {"coded=x": 1, "large=x": 1, "shop=7": 1}, {}]


def test_a_declared_category_keeps_its_spelling():
    found = features([{"zip": zip} for zip in (7, "7.0", "007", "1.10", "2024-03-10")], categorical="zip")
    assert [name for event in found for name in event] == ["zip=7", "zip=7", "zip=007", "zip=1.10", "zip=2024-03-10"]


def test_a_large_id_that_became_a_float_is_still_that_id():
    ids = [9_999_999_999, 10**10, -12_345_678_901, 2**53 - 1, 7]
    floats = pa.array([None, 1.0, *map(float, ids), float("nan")]).slice(2)
    expected = [*({f"shop={own}": 1} for own in ids), {}]
    assert features(batch({"shop": floats, "y": [1] * 6}), categorical="shop") == expected
    assert read_names(floats).keys.tolist() == read_names(pa.array([*map(str, ids), None])).keys.tolist()


def test_stray_words_are_counted_by_column_and_logged_once(caplog):
    encoder = make()
    events = [{"a": a, "city": "Oslo"} for a in (1, "***", 2.5, "***", "oops", None)]
    assert learn(encoder, events)[0][:3] == [
        {"a": 1, "city=Oslo": 1},
        {"a=***": 1, "city=Oslo": 1},
        {"a": 2.5, "city=Oslo": 1},
    ]
    learn(encoder, events)
    assert measured(encoder, "stray_words_total") == {"a": 6}
    assert measured(encoder, "missing_total") == {"a": 8}
    assert [record.message[:29] for record in caplog.records] == ['Column "a" has the word "***"']


def test_a_late_column_is_learned_and_logged(caplog):
    caplog.set_level(logging.INFO)
    assert features([{"a": 1, "b": None}] * 150 + [{"a": 1, "b": 2}])[-2:] == [{"a": 1}, {"a": 1, "b": 2}]
    assert 'New column "b" at event 151' in caplog.text


@pytest.mark.parametrize("spell", [as_json, as_maps])
def test_a_huge_number_rejects_only_its_event(spell):
    encoder = make()
    found, faults = learn(encoder, spell([{"b": b, "y": 1} for b in (1, 1e101, float("-inf"), 1e100)], encoder))
    assert found == [{"b": 1}, {"b": 1e100}]
    assert [(fault.row, fault.reason) for fault in faults] == [(1, "out_of_range"), (2, "out_of_range")]


def test_bad_targets_and_weights_are_named():
    events = [{"y": "n.a."}, {"w": -1}, {"w": "heavy"}, {"y": ["a"]}, {"y": None}, {"w": None}]
    found, faults = learn(make(weight="w"), events)
    assert [fault.reason for fault in faults] == [
        "target_not_a_number",
        "out_of_range",
        "weight_not_a_number",
        "not_one_value",
    ]
    assert (faults[0].detail, len(found)) == ('target "y" is "n.a.", not a number', 2)
    assert learn(make(), [{"y": ["a"]}])[1] == [faults[3]._replace(row=0)]


def test_predicting_adds_nothing():
    encoder = make(text="note")
    learn(encoder, [{"a": 1, "city": "Oslo", "note": "hi"}])
    event = {"a": 2, "b": 3, "city": "Lima", "note": "hi there", "y": "junk"}
    assert predicted(encoder, [event]) == [{"a": 2, "note=hi": 1}]
    assert learn(encoder, [event | {"y": None}])[0] == [{"a": 2, "note=hi": 1}]


def test_an_object_with_open_ended_keys_becomes_sparse():
    encoder = make()
    found, _ = learn(encoder, [{"age": 30, "words": {f"k{at}": 1, f"k{at + 1}": 2}} for at in range(500)])
    assert found[0] == {"age": 30, "words.k0": 1, "words.k1": 2}
    assert {name: value for name, value in found[-1].items() if value} == {"age": 30, "words.k499": 1, "words.k500": 2}
    assert found[-1]["words.k0"] == 0
    assert list(encoder.filled_columns()) == ["age"]
    assert len(encoder.columns) < 15


def test_open_ended_keys_may_be_at_any_depth():
    encoder = make()
    learn(encoder, [{"a": {"age": 1, "cart": {f"sku{at}": {"count": 1}}}} for at in range(100)])
    assert list(encoder.filled_columns()) == ["a.age"]
    encoder = make()
    learn(encoder, [{"age": 1, f"k{at}": 1} for at in range(1000)])
    assert list(encoder.filled_columns()) == ["age"]
    assert len(encoder.columns) < 300


def test_optional_fields_and_vectors_stay_columns():
    encoder = make()
    learn(encoder, [{"user": {"age": 1, f"extra{at % 5}": 2}, "v": [0.5] * (at + 1)} for at in range(60)])
    assert len(encoder.filled_columns()) == 66


def test_declared_sparse_features_are_terms_from_the_start():
    encoder = make(sparse="s")
    assert learn(encoder, [{"s": {"a": 2, "b": 0}}, {"s": {"c": 1}}])[0] == [{"s.a": 2}, {"s.c": 1}]
    assert not encoder.columns


def test_options_apply_to_each_key_of_a_sparse_format():
    line = {"user^age": 31.0, "user^zip": 75.0, "item^price": 4.5, "item^none": 0.0}
    assert features(sparse_lines(line), target=None) == [{"user^age": 31, "user^zip": 75, "item^price": 4.5}]
    assert features(sparse_lines(line), target=None, ignore="ITEM") == [{"user^age": 31, "user^zip": 75}]
    options = {"features": "user", "categorical": "*zip"}
    assert features(sparse_lines(line), target=None, **options) == [{"user^age": 31, "user^zip=75": 1}]
    crossed = features(sparse_lines(line), target=None, cross="user^age:item")[0]
    assert crossed["user^age × item^price"] == 31 * 4.5


def test_a_key_of_a_named_map_can_be_chosen():
    entries = pa.array([[("a", 1.0), ("b", 2.0)], None], pa.map_(pa.string(), pa.float64()))
    assert features(batch({"m": entries, "y": [1, 1]}), features="m.b") == [{"m.b": 2}, {}]


def test_a_model_of_a_sparse_format_reads_the_same_names_in_json():
    encoder = make(target=None)
    learn(encoder, sparse_lines({"3": 0.5, "17": 1.0}))
    assert predicted(encoder, [{"3": 2, "4": 1}]) == [{"3": 2}]


def test_numbers_past_the_limit_on_columns_become_terms(caplog):
    encoder = make()
    found, _ = learn(encoder, [{"v": [1.5] * (MAX_COLUMNS + 5)}])
    assert (len(found[0]), *encoder.shape[:2]) == (MAX_COLUMNS + 5, MAX_COLUMNS, 5)
    assert "which is the limit" in caplog.text


def test_small_events_after_a_very_wide_one_come_in_batches_of_bounded_size():
    encoder = make()
    events = [{"a": at, "y": 1} for at in range(3000)]
    events[5]["v"] = [1.5] * 9000
    batches, _ = encoder.encode_lazily(encoder.read(as_json(events, encoder)), anything)
    shapes = [encoded.rows.numbers.shape for encoded in batches]
    assert (shapes[0], sum(rows for rows, _ in shapes)) == ((5, 1), 3000)
    assert max(rows * columns for rows, columns in shapes) <= 1 << 22


def test_a_header_past_the_limit_is_refused():
    names = ["y", *map(str, range(MAX_COLUMNS + 1))]
    with pytest.raises(UsageError, match=r"10,001 columns.*--sparse"):
        make().roles.check_header(names, "wide.csv")
    make(sparse="*").roles.check_header(names, "wide.csv")


def test_a_unique_string_in_every_event_takes_bounded_room(caplog):
    encoder = make(max_categories=100)
    found, _ = learn(encoder, [{"key": f"k{at}", "city": f"c{at // 100}"} for at in range(2000)])
    assert len(encoder.vocabulary) <= 50 + 20 + 26
    assert "city=c19" in found[-1]
    assert 'Column "key"' in caplog.text
    assert '"city"' not in caplog.text


def test_long_names_are_cut_and_stay_apart():
    first, second = (next(iter(event)) for event in features([{"k": "x" * 300 + end} for end in "ab"]))
    assert first != second
    assert len(first) < 230


def test_arrow_times_become_the_parts_of_their_zone():
    moment = datetime.datetime(2024, 3, 10, 23, 30, tzinfo=datetime.UTC)
    columns = {
        "naive": pa.array([moment], pa.timestamp("ns")),
        "zoned": pa.array([moment], pa.timestamp("ms", "+09:00")),
        "day": [moment.date()],
        "clock": [moment.time()],
        "y": [1],
    }
    names = {
        "naive.hour=23",
        "naive.weekday=Sun",
        "zoned.hour=8",
        "zoned.weekday=Mon",
        "day.weekday=Sun",
        "clock.hour=23",
        *(f"{name}.month=Mar" for name in ("naive", "zoned", "day")),
    }
    assert features(batch(columns)) == [dict.fromkeys(names, 1)]
