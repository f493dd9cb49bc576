import json

import pytest

from streamreg_connectors.formats.json_events import decode_events
from streamreg_connectors.source import Reading
from tests.connectors.formats.test_json_events import READING, decode, rows_of

TIME = "2024-03-10T18:00:00.250Z"
CASES = [
    ({"$numberInt": "7"}, {"a": 7}),
    ({"$numberLong": "-7"}, {"a": -7}),
    ({"$numberDouble": "1.5E+3"}, {"a": 1500}),
    ({"$numberDecimal": "13.928"}, {"a": 13.928}),
    ({"$oid": "55f14312c7447c3da7051b26"}, {"a": "55f14312c7447c3da7051b26"}),
    ({"$date": TIME}, {"a": TIME}),
    ({"$date": {"$numberLong": "1710093600250"}}, {"a": TIME}),
    ({"$date": 1710093600250}, {"a": TIME}),
    ({"$date": {"$numberLong": "-86400000"}}, {"a": "1969-12-31T00:00:00.000Z"}),
    ({"$timestamp": {"t": 1710093600, "i": 2}}, {"a": "2024-03-10T18:00:00.000Z", "a.$timestamp.i": 2}),
    ({"$binary": {"base64": "q80=", "subType": "04"}}, {"a": "q80="}),
    ({"$undefined": True}, {}),
    ({"b": [{"$numberInt": "1"}, 2]}, {"a.b.0": 1, "a.b.1": 2}),
    ({"id": {"$numberLong": "9007199254740993"}}, {"a.id": "9007199254740993"}),
    ({"$ref": "shops", "$id": {"$oid": "f"}}, {"a.$ref": "shops", "a.$id": "f"}),
    ({"$price": 3}, {"a.$price": 3}),
    (4.5, {"a": 4.5}),
    ({"$oid": "f", "$numberInt": "1"}, "duplicate_field"),
]


@pytest.mark.parametrize(("value", "expected"), CASES)
def test_a_wrapper_gives_its_value(value, expected):
    assert rows_of(decode([json.dumps({"a": value})])) == [expected]


def test_wrapped_and_bare_values_share_a_column_in_text_and_in_dicts():
    events = [{"a": value} for value, _ in CASES] + [{"$date": 5}]
    expected = [row for _, row in CASES] + [{"$date": 5}]
    assert rows_of(decode(map(json.dumps, events))) == rows_of(decode_events(events, READING)) == expected


def test_a_wrapper_stays_if_an_option_spells_it_out():
    event = {"_id": {"$oid": "f"}, "t": {"$date": {"$numberLong": "5"}}, "y": {"$numberInt": "1"}}
    found = decode_events([event], Reading(expected=("_id.$oid", "t.$date", "y")))
    assert rows_of(found) == [{"_id.$oid": "f", "t.$date.$numberLong": 5, "y": 1}]
