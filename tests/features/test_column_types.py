"""What is declared of a column, and what it held before, beat what a cell looks like."""

import random
import unicodedata

import numpy as np
import pyarrow as pa
import pytest

from streamreg.features.read.unicode import compose_cells, is_composed, may_be_decomposed
from streamreg_base.unicode import INVISIBLE, JOINERS, SPACES, compose
from tests.features.encoding import (
    anything,
    as_json,
    as_maps,
    as_table,
    batch,
    encode_all,
    features,
    learn,
    make,
    named,
    predicted,
    restarted,
    same_state,
)

COMPOSED, DECOMPOSED = "caf\u00e9", "cafe\u0301"


def column(values, **options):
    return features([{"x": value} for value in values], **options)


def hex_ids(count, seed=0):
    rng = random.Random(seed)
    odd = ["1234e567", "12345678", "12345e87", "00000000"]
    return [rng.choice(odd) if rng.random() < 0.2 else f"{rng.getrandbits(32):08x}" for _ in range(count)]


def test_amounts_are_numbers_also_as_target_and_weight():
    encoder = make(weight="w")
    events = encoder.read(as_json([{"x": "(1,200.50)", "y": "$3,221.11", "w": "50%"}], encoder))
    (encoded,), faults = encode_all(encoder, events, anything)
    assert (named(encoder, encoded), *encoded.targets, *encoded.weights) == ([[("x", -1200.5)]], 3221.11, 50)
    assert not faults


def test_an_amount_with_two_readings_is_never_taken_for_either(caplog):
    assert column(["1,234", "2,500"]) == [{"x=1,234": 1}, {"x=2,500": 1}]
    assert caplog.text.count("decimal mark is not known") == 1
    (fault,) = learn(make(), [{"x": 1, "y": "1,234"}])[1]
    assert "--commas" in fault.detail
    values = ["1,234", "2,5", "1.234,5", 1.234]
    assert column(values, commas="thousands") == [{"x": 1234}, {"x=2,5": 1}, {"x": 1234.5}, {"x": 1.234}]
    assert column(values, commas="decimal") == [{"x": 1.234}, {"x": 2.5}, {"x": 1234.5}, {"x": 1.234}]


UNREAD = "5m|4K|12.5 kg|<5|~3|Rp 5.000|1/2|1_000|'123|20°C|9 sq ft|70 m2|1234567km|TRY 40|CHF 5.-|1.5D+03|3h 40m|f(1.5)"


@pytest.mark.parametrize("word", UNREAD.split("|"))
def test_a_number_that_is_not_understood_is_named(word, caplog):
    assert column([word] * 9) == [{f"x={word}": 1}] * 9
    assert caplog.text.count(f'Column "x" has "{word}", which is read as a category') == 1


def test_ordinary_words_with_digits_are_not(caplog):
    for word in (
        "12 High St",
        "A12",
        "#12",
        "2024-03-10",
        "6 pm",
        "v1.2",
        "10.0.0.1",
        "12A4",
        "1234567a",
        "AB-12",
        "id7",
    ):
        column([word] * 9)
    assert "not understood" not in caplog.text


def test_a_code_that_looks_like_a_number_is_a_word_among_codes():
    codes = ["12A4", "12E4", "XK", "7e2", "33G1", "12k", "0E0"]
    assert column(codes) == [{f"x={code}": 1} for code in codes]
    assert column(["offline", "12E4", "12k"])[1:] == [{"x": 120000}, {"x": 12000}]
    assert labels_of(["1E2", "10E1", "100"])[0] == ("1E2", "10E1", "100")


@pytest.mark.parametrize("form", [as_json, as_table, as_maps])
def test_what_looks_the_same_is_one_category(form):
    encoder, family = make(), "\U0001f469\u200d\U0001f467"
    same = ["New York", "New\u202fYork\u200e", "\ufeffNew\u3000Yo\u00adrk\u200d", " \u200b New York"]
    found = learn(encoder, form([{"y": 1, "x\u200b": word} for word in [*same, "\uff2e", "N", family]], encoder))[0]
    assert found == [{f"x={word}": 1} for word in ["New York"] * 4 + ["\uff2e", "N", family]]


def test_a_column_is_composed_as_each_of_its_cells_is():
    rng, characters = random.Random(0), [*INVISIBLE, *JOINERS * 9, *SPACES, *"ae é東\u0301\U0001f469" * 9]
    texts = ["".join(rng.choices(characters, k=rng.randrange(5))) for _ in range(3000)]
    assert compose_cells(pa.array(texts)[1:]).to_pylist() == list(map(compose, texts[1:]))
    hidden = INVISIBLE + JOINERS + SPACES
    assert [compose_cells(pa.array([own]))[0].as_py() for own in hidden] == list(map(compose, hidden))
    assert [is_composed(text) for text in texts] == [compose(text) == text for text in texts]


def test_an_infinity_is_a_word_among_words():
    words = ["Toyota", "Infinity", "Ford", "INF", "-inf", "12e87", "1e999"]
    assert column(words) == [{f"x={word}": 1} for word in words]
    assert column(["Kia", "Ford", "Audi"] * 4 + ["911"] * 20 + ["Infinity"])[-1] == {"x=Infinity": 1}


@pytest.mark.parametrize("before", [[], [1.5], [1.5] * 20 + ["***"], ["offline"] * 50 + [1.5] * 10, ["12kg", 1, 2]])
def test_an_infinity_is_rejected_among_numbers(before):
    _, faults = learn(make(), [{"x": value} for value in [*before, "Infinity"]])
    assert [(fault.row, fault.reason) for fault in faults] == [(len(before), "out_of_range")]


def test_hexadecimal_ids_are_words():
    ids = ["1234e567", "00ab12cd", *hex_ids(300)]
    assert column(ids) == [{f"x={own}": 1} for own in ids]


@pytest.mark.parametrize("before", [["offline", "error", "starting"] * 9, [1000] * 8 + ["12ab", "34cd"] * 9])
def test_other_words_leave_numbers_as_they_are(before):
    assert column([*before, 12345678, 2.5])[-2:] == [{"x": 12345678}, {"x": 2.5}]


@pytest.mark.parametrize("form", [as_json, as_table, as_maps])
@pytest.mark.parametrize("size", [1, 7, 200])
def test_neither_batches_nor_formats_nor_restarts_change_a_reading(form, size):
    rng = random.Random(1)
    pools = {"a": ["Kia", "INF", "Ford", 7], "b": [1.5, 2.5, 3, "***", "inf"], "c": ["12ab", 1234, 5678, "NA"]}
    events = [{"y": rng.choice([1, 1, None]), "id": own} for own in hex_ids(200, 1)]
    events = [event | {name: rng.choice(pool) for name, pool in pools.items()} for event in events]
    whole, encoder, found = make(), make(), []
    for first in range(0, len(events), size):
        encoder = restarted(encoder)
        found += learn(encoder, form(events[first : first + size], encoder))[0]
    assert found == learn(whole, events)[0]
    assert same_state(encoder.state(), whole.state())


def test_na_is_a_category_where_categories_are_declared():
    values = ["NA", "?", "", None, "gone", ["NA", "EU"]]
    expected = [{"x=NA": 1}, {"x=?": 1}, {}, {}, {}, {"x=NA": 1, "x=EU": 1}]
    assert column(values, categorical="x", missing="gone") == expected
    encoder = make(categorical="x", missing="gone")
    assert learn(encoder, as_maps([{"y": 1, "x": value} for value in values], encoder))[0] == expected
    assert learn(encoder, batch({"y": [1, 1], "x": [float("nan"), 7.0]}))[0] == [{}, {"x=7": 1}]


def test_a_dictionary_declares_categories_for_every_later_format():
    encoder = make()
    codes = {"n": [3, None, 3], "f": [1.0, 2.5, 1.0], "s": ["10", "NA", "x"], "day": ["2024-03-10"] * 3}
    found, _ = learn(encoder, batch({"y": [1] * 3} | {k: pa.array(v).dictionary_encode() for k, v in codes.items()}))
    assert found[:2] == [
        {"day.weekday=Sun": 1, "day.month=Mar": 1, "f=1": 1, "n=3": 1, "s=10": 1},
        {"day.weekday=Sun": 1, "day.month=Mar": 1, "f=2.5": 1, "s=NA": 1},
    ]
    assert (
        predicted(restarted(encoder), [dict(zip(codes, row, strict=True)) for row in zip(*codes.values(), strict=True)])
        == found
    )


def test_what_workers_know_of_columns_is_merged():
    merged, first, second = make(), make(), make()
    learn(first, batch({"y": [1], "shop": pa.array([3]).dictionary_encode()}))
    learn(second, [{"make": "Kia"}, {"make": "INF"}])
    merged.merge([first.state(), second.state()])
    assert predicted(merged, [{"shop": 3, "make": "INF"}]) == [{"make=INF": 1, "shop=3": 1}]


def labels_of(column, **options):
    encoder = make("multiclass", **options)
    learn(encoder, batch({"y": column}))
    return encoder.classes.labels, encoder.classes.state()["counts"].tolist()


def test_only_whole_numbers_are_one_class_by_value():
    labels = ["1.1", "1.10", "1", "1.0", "+1", "true", "1.0e0", "01", "$1", "1%"]
    assert labels_of(labels) == (("1.1", "1.10", "1", "01", "$1", "1%"), [1, 1, 5, 1, 1, 1])


def test_na_is_a_class_if_declared_and_else_is_named(caplog):
    labels = ["NA", "EU", "", "NaN", "NA"]
    assert labels_of(labels, classes=("NA", "EU")) == (("NA", "EU"), [2, 1])
    assert labels_of(pa.array(["NA", "EU", None]).dictionary_encode()) == (("NA", "EU"), [1, 1])
    assert labels_of(labels, missing="NA") == (("EU",), [1])
    assert not caplog.text
    assert labels_of(labels) == (("EU",), [1])
    assert 'label "NA" is read as missing' in caplog.text
    assert "--classes" in caplog.text


@pytest.mark.parametrize("form", [as_json, as_table, as_maps])
def test_accents_are_the_same_composed_or_not(form):
    encoder = make("multiclass", by="k", id="i", text="t", categorical=DECOMPOSED + "s")
    found = []
    for word in (DECOMPOSED, COMPOSED):
        event = {"y": word, "k": word, "i": word, "x": word, "t": word, "set": [word], word: 2, word + "s": 3}
        events = encoder.read(form([event], encoder))
        (encoded,), _ = encode_all(encoder, events, anything)
        found.append((named(encoder, encoded), *encoded.targets, *events.ids.keys, *events.model_keys.keys))
    assert found[0] == found[1]
    assert {COMPOSED, f"x={COMPOSED}", f"{COMPOSED}s=3"} < dict(found[0][0][0]).keys()


def test_the_quick_test_clears_no_character_that_composing_may_change():
    characters = [chr(point) for point in range(0x30000) if not 0xD800 <= point < 0xE000]
    doubtful = {c for c in characters if unicodedata.combining(c) or not unicodedata.is_normalized("NFC", c)}
    doubtful.update(INVISIBLE, JOINERS, SPACES, *(unicodedata.normalize("NFD", c)[1:] for c in characters))
    for text in map(str.encode, doubtful):
        assert may_be_decomposed(np.frombuffer(text, np.uint8), 0, len(text)), text


def test_a_key_in_both_forms_is_one_column_but_a_header_may_have_two():
    assert features([{DECOMPOSED: 1}, {COMPOSED: 2}]) == [{COMPOSED: 1}, {COMPOSED: 2}]
    both = {DECOMPOSED: 1, COMPOSED: 2}
    encoder = make()
    assert learn(encoder, as_table([{"y": 1} | both], encoder))[0] == [both]


@pytest.mark.parametrize("place", [0, 28])
def test_a_word_among_numbers_is_logged_once_wherever_it_is(place, caplog):
    column(["12.5kg" if at in (place, 40) else at + 0.5 for at in range(50)])
    assert caplog.text.count('Column "x" has the word "12.5kg" among its numbers') == 1


@pytest.mark.parametrize(
    ("name", "effect", "is_named"),
    [("shop", lambda n: n * 7 % 11, True), ("store_id", lambda n: n, True), ("age", lambda n: n * n / 9, False)],
)
def test_whole_numbers_that_are_codes_are_pointed_out(name, effect, is_named, caplog):
    rng = random.Random(0)
    features([{name: (n := rng.randrange(30)), "y": effect(n) + rng.random()} for _ in range(500)])
    assert caplog.text.count(f'Column "{name}"') == caplog.text.count("--categorical") == is_named


@pytest.mark.parametrize(("limit", "rows", "size"), [(1000, 200, 10), (110_000, 6000, 500)])
def test_one_warning_names_the_columns_that_fill_the_vocabulary(limit, rows, size, caplog):
    encoder = make(max_categories=limit)
    for first in range(0, rows, size):
        ids = {f"id{j}": [f"u{i}" for i in range(first, first + size)] for j in range(20)}
        encode_all(
            encoder, encoder.read(batch(ids | {"y": [1] * size, "day": [f"d{i % 3}" for i in range(size)]})), anything
        )
    (message,) = caplog.messages
    assert all(f'"id{j}"' in message for j in range(20))
    assert "day" not in message
