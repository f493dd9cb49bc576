import datetime
import decimal
import itertools
import json
import math
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest

from streamreg_connectors.formats.json_cells import MAX_DEPTH, MAX_FIELDS, MAX_PREFIX_BYTES
from streamreg_connectors.formats.json_events import JsonDecoder, decode_events
from streamreg_connectors.records import Records
from streamreg_connectors.source import NESTED, Reading

READING = Reading(
    wanted=lambda name: not name.startswith("skip"), verbatim=lambda name: name.endswith("id"), expected=("Y",)
)


def meaning(name, value):
    """A cell as its reader takes it, whatever the type of its column."""
    if isinstance(value, str) and not READING.verbatim(name):
        try:
            return float({"true": 1, "false": 0}.get(value, value))
        except ValueError:
            pass
    return value


def rows_of(decoded):
    """A dict of each row's cells, or the reason that it is rejected."""
    batch = decoded.columns
    batch.validate(full=True)
    assert len(set(batch.schema.names)) == batch.num_columns
    rows = [{} for _ in range(batch.num_rows)]
    for field, column in zip(batch.schema, batch.columns, strict=True):
        is_map = pa.types.is_map(field.type)
        assert not is_map or field.metadata == NESTED
        for row, cell in zip(rows, column.to_pylist(), strict=True):
            for name, value in cell if is_map else [(field.name, cell)]:
                if value is not None:
                    assert name not in row
                    row[name] = meaning(name, value)
    for fault in decoded.faults:
        rows[fault.row] = fault.reason
    return rows


def decode(values):
    return JsonDecoder(READING)(Records.of([value.encode() if isinstance(value, str) else value for value in values]))


CASES = [
    ('{"a": 1, "b": -2.5, "c": "x", "d": true, "e": false, "f": null}', {"a": 1, "b": -2.5, "c": "x", "d": 1, "e": 0}),
    ('{\r\n  "a": {\n "b": {"c": 1}, "d e": "é"}\n}\r', {"a.b.c": 1, "a.d e": "é"}),
    ('\ufeff{"a": 1}', {"a": 1}),
    ("{}", {}),
    ('{"a": [], "b": {}, "c": [null]}', {}),
    ('{"v": [1, 2.5, null, 4]}', {"v.0": 1, "v.1": 2.5, "v.3": 4}),
    ('{"v": ["x", null, "3", NaN]}', {"v": ["x", "3"]}),
    ('{"v": ["x", 3]}', {"v.0": "x", "v.1": 3}),
    ('{"v": [{"a": 1}, {"a": ["x"]}, [5, 6]]}', {"v.0.a": 1, "v.1.a": ["x"], "v.2.0": 5, "v.2.1": 6}),
    ('{"a": NaN, "b": "NaN x", "c": "\\" NaN", "d\\\\": NaN, "NaN": 1}', {"b": "NaN x", "c": '" NaN', "NaN": 1}),
    ('{"a": Infinity, "b": -Infinity, "c": 1e999, "d": NaN}', {"a": math.inf, "b": -math.inf, "c": math.inf}),
    ('{"a": 1' + "0" * 30 + ', "b": 1' + "0" * 5000 + "}", {"a": 1e30, "b": math.inf}),
    ('{"id": 12345678901234567890}', {"id": "12345678901234567890"}),
    ('{"id": -123456789012345678901234567890}', {"id": "-123456789012345678901234567890"}),
    ('{"id": 1.10, "a": 1.10, "b": {"id": 1e3}}', {"id": "1.10", "a": 1.1, "b.id": "1e3"}),
    ('{"id": 1234567890123456789.25}', {"id": "1234567890123456789.25"}),
    ('{"id": true, "b": {"id": "007"}}', {"id": "true", "b.id": "007"}),
    ('{"a": 1, "a": 2}', {"a": 2}),
    ('{"a":1,"a":"\\ud83d\\b\\u0001\x7f\u2028"}', {"a": "?\b\x01\x7f\u2028"}),
    ('{"a": {"b": 1}, "c": 1, "id": 1.10, "a": {"d": -Infinity}, "c": null}', {"a.d": -math.inf, "id": "1.10"}),
    ('{"v": ["x"], "v.0": 1, "\\u0061": "\\u20ac\\n\\/"}', {"v": ["x"], "v.0": 1, "a": "€\n/"}),
    ('{"' + "." * MAX_FIELDS + '": 1}', "too_many_fields"),
    ('{"a.b": 1, "a": {"c": 2, "b": null}}', {"a.b": 1, "a.c": 2}),
    ('{"a.b": 1, "a": {"b": 2}}', "duplicate_field"),
    ('{"skip.b": 1, "skip": {"b": 2}, "skip2": [1e999, "\\ud83d"], "a": 1}', {"a": 1}),
    ('{"a": "cut \\ud83d", "b": "\\ud83d\\ude00"}', {"a": "cut ?", "b": "😀"}),
    ('{"": 1, ".": "x", "..": ["y"]}', {"": 1, ".": "x", "..": ["y"]}),
    ("", "empty"),
    (" \t", "empty"),
    ("[1]", "not_an_object"),
    ("null", "not_an_object"),
    ("NaN", "not_an_object"),
    ("3", "not_an_object"),
    ('{"a": 1}{"a": 2}', "invalid_json"),
    ('{"a": 1}\n{"a": 2}', "invalid_json"),
    ('{"a":', "invalid_json"),
    ("1}", "invalid_json"),
    ('{"a": -NaN}', "invalid_json"),
    (b'{"a": "\xff"}', "invalid_json"),
    (b"\x00\x00\x00\x00\x01\x02", "invalid_json"),
    ('{"a":' * MAX_DEPTH + "1" + "}" * MAX_DEPTH, {".".join("a" * MAX_DEPTH): 1}),
    ('{"b":[1,' + '{"a":' * MAX_DEPTH + "[1,2]" + ',"z":[{"k":1}]}' * MAX_DEPTH + '],"c":1}', "too_deep"),
    ('{"a":' + "[" * 5000 + "]" * 5000 + "}", "too_deep"),
    ('{"' + "k" * MAX_PREFIX_BYTES + '": [1]}', {"k" * MAX_PREFIX_BYTES + ".0": 1}),
    ('{"' + "k" * (MAX_PREFIX_BYTES + 1) + '": {"a": [1]}, "b": 2}', "name_too_long"),
    ('{"' + "k" * 70_000 + '": "' + "v" * 70_000 + '"}', {"k" * 70_000: "v" * 70_000}),
]


@pytest.mark.parametrize(("value", "expected"), CASES, ids=range(len(CASES)))
def test_a_record_reads_the_same_alone_and_among_others(value, expected):
    assert rows_of(decode([value])) == [expected]
    others = ['{"a": 0.5, "b": "w", "c": 1, "d": 2, "v": 3, "id": 2.50}'] * 200
    plain = {"a": 0.5, "b": "w", "c": 1, "d": 2, "v": 3, "id": "2.50"}
    assert rows_of(decode([*others, value, others[0], value])) == [*[plain] * 200, expected, plain, expected]


def test_values_are_text_as_spelled():
    batch = decode(['{"n": 1, "m": 0.1, "s": ["a"], "id": 7}', '{"n": true, "m": "NA", "late": 2}']).columns
    assert batch.to_pydict() == {
        "n": ["1", "true"],
        "late": [None, "2"],
        "m": ["0.1", "NA"],
        "id": ["7", None],
        "s": [["a"], None],
    }


def test_batches_without_cells_keep_their_length():
    assert [decode(["x"] * rows).columns.num_rows for rows in (0, 1, 300)] == [0, 1, 300]
    assert decode_events([], READING).columns.num_rows == 0


def test_a_fault_says_where_the_syntax_breaks():
    assert decode(['{"a": 1 "b": 2}']).faults[0].detail.endswith("at character 9")


def test_integers_of_every_width():
    numbers = [sign * (2**bits + step) for bits in range(70) for step in (-1, 0) for sign in (1, -1)]
    values = [json.dumps({"a": number, "id": number}) for number in numbers]
    assert rows_of(decode(values)) == [{"a": float(number), "id": str(number)} for number in numbers]


def test_a_key_is_not_mistaken_for_the_one_that_usually_comes_there():
    usual = ["a", "feature_0001", 'q"', "tab\t", "a.b", "x" * 40]
    others = ["ab", "", "feature_0002", "feature_00010", "q", "x" * 39, "x" * 39 + "y"]
    events = [{"k": 0, key: 1} for known in usual for other in others for key in (known, known, other)]
    assert rows_of(decode(map(json.dumps, events))) == events
    for escaped, bare in ('q\\"', 'q"'), ("t\\t", "t\t"):
        values = [f'{{"k": 0, "{key}": 1}}' for key in (escaped, escaped, bare)]
        assert rows_of(decode(values))[2] == "invalid_json"


@pytest.mark.parametrize(
    "usual",
    [
        '{"id":-10.5,"a_rather_long_key_id":"x y","c":true,"d":null,"e":{"f":["p","q"],"g_id":[1,0]}}',
        ' { "id" : "" , "b,c": 1e5, "z": [ ] }\r',
        '{"a\\u0062":"x","c":"y"}',
    ],
)
def test_an_event_that_is_nearly_like_those_before_it_reads_as_it_does_alone(usual):
    edits = [(at, new, size) for at in range(len(usual)) for new in ["", *'",\\0:} x.\0'] for size in (0, 1)]
    changed = [usual[:at] + new + usual[at + size :] for at, new, size in edits]
    together = rows_of(decode([event for own in changed for event in (usual, usual, usual, own)]))
    # Each of these follows only events that are unlike it.
    apart = rows_of(decode([event for own in changed for event in ('{"w":1}', '{"w":1}', '{"w":1}', own)]))
    assert together[3::4] == apart[3::4]
    assert together[2::4] == rows_of(decode([usual])) * len(changed)


def test_numbers_among_like_events_are_judged_as_pythons_parser_judges_them():
    spellings = ["".join(own) for size in range(6) for own in itertools.product("-.01e", repeat=size)]
    spellings += ["1" * size + end for size in range(13, 20) for end in ("", ".", ".5", "x", ".5.5")]
    rows = rows_of(decode([f'{{"id":{own},"b":2}}' for spelled in spellings for own in ("1", "1", spelled)]))
    for spelled, row in zip(spellings, rows[2::3], strict=True):
        try:
            json.loads(spelled)
        except ValueError:
            assert row == "invalid_json", spelled
        else:
            assert row == {"id": spelled, "b": 2}


@pytest.mark.parametrize(
    "spelled", ["-0.5", "10", "01", "-01", "1.", ".5", "1.5.5", "1-1", "--1", "1." + "5" * 70 + ".5"]
)
def test_a_number_is_judged_alike_at_every_place_in_a_block_of_bytes(spelled):
    rows = rows_of(decode([f'{{"a":"{"x" * size}","id":{spelled}}}' for size in range(200) for _ in range(2)]))
    is_valid = spelled in ("-0.5", "10")
    assert [row["id"] if is_valid else row for row in rows] == [spelled if is_valid else "invalid_json"] * 400


@pytest.mark.parametrize(
    "event",
    [
        '{"z":%d,"skip":1,"b":{"id":"x"},"a":[1,2],"n":null}',
        '{"z":%d,"tags":["p","q"]}',
        '{"z":%d,"":1}',
        '{"z":{"$numberInt":"%d"},"b":{"$undefined":true}}',
        '{"z":{"$numberInt":"%d","$oid":"f"}}',
        '{"skip":%d}',
    ],
)
def test_a_batch_of_only_like_events_reads_as_it_does_with_another_among_them(event):
    events = [event % row for row in range(300)]
    assert rows_of(decode(events)) == rows_of(decode([*events, "{}"]))[:-1]


def test_the_limit_on_values():
    at_limit, past = ({"v": [0] * (count - 1)} for count in (MAX_FIELDS, MAX_FIELDS + 1))
    commas = {"text": "," * 2 * MAX_FIELDS}
    events = [past, at_limit, commas]
    for decoded in decode(map(json.dumps, events)), decode_events(events, READING):
        assert [fault[:2] for fault in decoded.faults] == [(0, "too_many_fields")]
        assert rows_of(decoded._replace(columns=decoded.columns.slice(2), faults=[])) == [commas]


@pytest.mark.parametrize("value", [1.5, "word", ["a", "b"]])
@pytest.mark.parametrize("prefix", ["", "f."])
def test_open_ended_keys_cost_their_entries_only(value, prefix):
    features = [{f"k{row}_{index}": value for index in range(5)} for row in range(2000)]
    events = [{"f": members} if prefix else members for members in features]
    expected = [{prefix + key: value for key in members} for members in features]
    events[-1] = expected[-1] = {"y": 1}
    decoded = decode(map(json.dumps, events))
    assert rows_of(decoded) == expected
    assert decoded.columns.num_columns == 2
    assert "y" in decoded.columns.schema.names
    assert decoded.columns.nbytes < 50 * 10_000


def random_value(rng, depth):
    kind = rng.randrange(9 if depth < 5 else 6)
    if kind < 6:
        floats = rng.gauss(0, 1) * 10.0 ** rng.randint(-30, 30), rng.choice([math.nan, 1.0, 0.25, math.inf])
        word = rng.choice(["", "a", "é,\n", "3.5", 'NaN"', "w" * 40])
        return (None, rng.random() < 0.5, rng.randint(-(10 ** rng.randrange(22)), 99), *floats, word)[kind]
    if kind == 6:
        return rng.choices(["a", "b", "7", None], k=rng.randrange(18))
    if kind == 7:
        return [random_value(rng, depth + 2) for _ in range(rng.randrange(4))]
    return random_event(rng, depth + 1, 0.25)


def random_event(rng, depth, density):
    keys = [key for key in ("a", "b", "0", "a.b", "id", "skip", "ü", 'q"', "") if rng.random() < density]
    rng.shuffle(keys)
    return {key: random_value(rng, depth) for key in keys}


def by_the_rules(event):
    """The rules of docs/formats.md, written plainly."""

    def cells(name, value):
        if isinstance(value, list):
            present = [member for member in value if member == member and member not in (None, [], {})]
            if present and all(isinstance(member, str) for member in present):
                return [(name, present)] if READING.wanted(name) else []
            value = dict(enumerate(value))
        if isinstance(value, dict):
            return [cell for key, member in value.items() for cell in cells(f"{name}.{key}", member)]
        if value is None or value != value or not READING.wanted(name):
            return []
        return [(name, meaning(name, value if isinstance(value, str) else getattr(value, "text", json.dumps(value))))]

    found = [cell for key, value in event.items() for cell in cells(key, value)]
    return dict(found) if len(dict(found)) == len(found) else "duplicate_field"


class Spelled(float):
    def __new__(cls, text):
        number = super().__new__(cls, text)
        number.text = text
        return number


def by_pythons_parser(text):
    def mended(value):
        if isinstance(value, dict):
            return {mended(key): mended(member) for key, member in value.items()}
        if isinstance(value, list):
            return list(map(mended, value))
        return value.encode(errors="replace").decode() if isinstance(value, str) else value

    try:
        event = json.loads(text.decode("utf-8-sig"), parse_float=Spelled, parse_int=Spelled)
    except ValueError:
        return None
    return by_the_rules(mended(event)) if isinstance(event, dict) else None


def test_damaged_records_are_judged_as_pythons_parser_judges_them():
    rng, texts = random.Random(0), []
    pieces = [bytes([byte]) for byte in b'{}[]",:.-+eE0019 \\\r\n\t\0\x0b\x7fnu/\xc3\xa9'] + [b""] * 9
    pieces += rb"\u00e9 \uD83D \ude00 \ud83d\ude00 \u20AC \u0000 \u002e \u12 \b".split()
    pieces += b'NaN -Infinity true "a":1, "a":{"b":[]},'.split()
    pieces += [b"1234567890" * 3, b"a_long_key_of_" * 2]
    for _ in range(20_000):
        spacing = rng.choice([None, (",", ":"), (" , ", " :\t")])
        event = random_event(rng, rng.choice([2, 4, 5]), 0.3)
        text = bytearray(json.dumps(event, ensure_ascii=rng.random() < 0.5, separators=spacing).encode())
        for _ in range(rng.choice([1, 1, 2, 3])):
            at = rng.randrange(len(text) + 1)
            text[at : at + rng.randint(0, 1)] = rng.choice(pieces)
        texts.append(bytes(text))
    expected = list(map(by_pythons_parser, texts))
    assert 0.1 < expected.count(None) / len(texts) < 0.9
    for first in range(0, len(texts), 500):
        part = slice(first, first + 500)
        decoded = decode(texts[part])
        for text, row, right in zip(texts[part], rows_of(decoded), expected[part], strict=True):
            assert row in ("invalid_json", "not_an_object", "empty") if right is None else row == right, text
        objects = [
            f for f in decoded.faults if f.reason == "not_an_object" and texts[first + f.row].strip()[:1] == b"{"
        ]
        assert not objects


@pytest.mark.parametrize("seed", range(6))
def test_random_events_follow_the_rules_in_batches_of_any_size(seed):
    rng = random.Random(seed)
    events = [random_event(rng, seed % 3 * 2, 0.85 if seed < 4 else 0.3) for _ in range(600)]
    values = [json.dumps(event, ensure_ascii=seed % 2, indent=rng.choice([None, 1])) for event in events]
    expected = [by_the_rules(event) for event in events]
    for row in rng.sample(range(len(values)), 20):
        values[row], expected[row] = values[row][:-1], "invalid_json"
    with ThreadPoolExecutor(3) as pool:
        for size in (1, 7, 200, 600):
            batches = pool.map(decode, [values[start : start + size] for start in range(0, len(values), size)])
            assert [row for batch in batches for row in rows_of(batch)] == expected


def test_python_dicts_follow_the_same_rules():
    rng = random.Random(0)
    events = [random_event(rng, 0, 0.8) for _ in range(500)]

    def respelled(row):  # A Python float has no spelling of its own to keep.
        return row if isinstance(row, str) else {name: meaning("", value) for name, value in row.items()}

    assert [*map(respelled, rows_of(decode_events(events, READING)))] == [respelled(by_the_rules(e)) for e in events]


def test_python_values_that_json_lacks():
    pandas = pytest.importorskip("pandas")
    event = {
        1: np.float32(0.5),
        "n": [np.int64(3), np.bool_(True), np.float64(2.5), decimal.Decimal("1.25")],
        "v": np.array([[1, 2]]),
        "s": {"b", "a"},
        "t": datetime.datetime(2024, 5, 6, 7, 8, tzinfo=datetime.UTC),
        "d": (datetime.date(2024, 5, 6), np.datetime64("2024-05-06T07:08"), np.str_("x")),
        "span": datetime.timedelta(minutes=1),
        "raw": b"a\xff",
        "id": decimal.Decimal("1.10"),
        "big": {"id": 10**30},
        "none": [pandas.NA, pandas.NaT, np.datetime64("NaT", "s"), decimal.Decimal("NaN"), np.nan],
    }
    cycle = {}
    cycle["a"] = cycle["b"] = cycle
    assert rows_of(decode_events([event, None, cycle, {"a": -math.inf}, {"a": "x"}], READING)) == [
        {
            **{"1": 0.5, "n.0": 3, "n.1": 1, "n.2": 2.5, "n.3": 1.25, "v.0.0": 1, "v.0.1": 2, "s": ["a", "b"]},
            **{"t": "2024-05-06T07:08:00+00:00", "d": ["2024-05-06", "2024-05-06T07:08", "x"], "span": 60},
            **{"raw": "a\\xff", "id": "1.10", "big.id": str(10**30)},
        },
        "not_an_object",
        "too_deep",
        {"a": -math.inf},
        {"a": "x"},
    ]


def test_restaurants(shared):
    lines = (shared / "streams/raw/restaurant.json").read_bytes().splitlines()
    rows = rows_of(decode(lines))
    assert rows == [by_the_rules(event | {"_id": event["_id"]["$oid"]}) for event in map(json.loads, lines)]
    assert (len(rows), sum(isinstance(row["rating"], float) for row in rows)) == (220, 215)
