import contextlib
import json
import random

import numpy as np
import pytest

from streamreg_base.errors import UsageError
from streamreg_connectors.formats.json_array import JsonArrayCutter
from streamreg_connectors.formats.json_events import JsonDecoder
from streamreg_connectors.records import MAX_RECORD_BYTES
from streamreg_connectors.source import Reading

DECODER = JsonDecoder(Reading())


def cut(text, step=1 << 30, max_rows=1000):
    """Each record's line, bytes and fault, with `step` bytes arriving at a time and a restart after every piece."""
    data = np.frombuffer(text.encode(), np.uint8)
    found, state, at, arrived, line, continuations = [], {}, 0, step, 1, 0
    while at < len(data):
        assert arrived - at < 3 * MAX_RECORD_BYTES or step > MAX_RECORD_BYTES
        cutter = JsonArrayCutter(DECODER, max_rows)
        cutter.state = state
        piece = cutter.cut(data[at:arrived], arrived >= len(data))
        if not piece.size:
            assert arrived < len(data)
            arrived += step
            continue
        assert piece.records.rows <= max_rows
        faults = {fault.row: fault.reason for fault in piece.decoder(piece.records).faults}
        found += [(line + n, piece.records.raw(row).decode(), faults.get(row)) for row, n in enumerate(piece.lines)]
        continuations += piece.skipped["continuation"]
        state, at, line = json.loads(json.dumps(cutter.state)), at + piece.size, line + piece.line_ends
    assert line == 1 + text.count("\n")
    assert continuations + len({first for first, *_ in found}) == line - text.endswith("\n")
    return found


def event(number):
    return {"n": number, "s": 'a"},{[\\', "v": [1, 2], "items": [{"n": -1}, {"n": -2}], "o": {"p": {}}}


def pretty(value):
    return json.dumps(value, indent=2)


LAYOUTS = {
    "compact": (lambda value: json.dumps(value, separators=(",", ":")), "[", ",", "]"),
    "one in each line": (json.dumps, "\ufeff[\r\n", ",\r\n", "\r\n]\r\n"),
    "indented": (lambda value: "  " + pretty(value).replace("\n", "\n  "), "[\n", ",\n", "\n]\n"),
    "not indented": (lambda value: json.dumps(value, indent=0), "[\n", ",\n", "\n]"),
    "hugging": (pretty, "[", ", ", "]"),
    "concatenated": (pretty, "", "\n", "\n"),
    "joined arrays": (json.dumps, "[", "]\n[", "]"),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_elements_and_their_lines(layout):
    spell, opening, between, closing = LAYOUTS[layout]
    elements = [spell(event(number)) for number in range(5)]
    text = opening + between.join(elements) + closing
    expected = [(1 + text[: text.index(element)].count("\n"), element.strip(), None) for element in elements]
    assert cut(text) == cut(text, step=1) == cut(text, step=50, max_rows=2) == expected


def test_other_values_are_each_rejected():
    found = cut('[null, 3,"x", [{"a": 1}], {"a": 1}, true]')
    assert [raw for _, raw, _ in found] == ["null", "3", '"x"', '[{"a": 1}]', '{"a": 1}', "true"]
    assert [fault for *_, fault in found] == [*["not_an_object"] * 4, None, "not_an_object"]
    assert cut(" [ ]\n") == []


@pytest.mark.parametrize("layout", [layout for layout in LAYOUTS if layout != "joined arrays"])
def test_a_broken_element_costs_no_other(layout):
    spell, opening, between, closing = LAYOUTS[layout]
    elements = [spell(event(number)) for number in range(6)]
    whole, rng = elements[2], random.Random(0)
    first = whole.index("{")
    truncated = [whole[:at] for at in range(first + 1, len(whole))]
    without_a_mark = [whole[:at] + whole[at + 1 :] for at in range(len(whole)) if whole[at] in '{}[]"']
    without_a_mark = [text for text in without_a_mark if '"a\\"},{[\\\\' in text or text.count('"') < whole.count('"')]
    for broken in truncated + without_a_mark:
        text = opening + between.join([*elements[:2], broken, *elements[3:]]) + closing
        try:
            found = cut(text)
        except UsageError:  # Only a list that stays open leaves no way to go on.
            assert "[" in broken
            assert layout in ("compact", "not indented", "hugging")
            continue
        accepted = [json.loads(raw).get("n") for _, raw, fault in found if not fault]
        assert accepted == [0, 1, 3, 4, 5], broken
        assert any(fault for *_, fault in found)
        assert cut(text, step=rng.randint(1, 200), max_rows=rng.randint(1, 4)) == found


def test_the_members_of_a_broken_element_are_no_events():
    found = cut('[{"n":0},{"s":"open,"items":[{"n":-1},{"n":-2}],"o":{"n":-3}},{"n":1}]')
    assert [fault or raw for _, raw, fault in found] == ['{"n":0}', "invalid_json", '{"n":1}']


def test_broken_elements_side_by_side_are_each_counted():
    found = cut('[{"a":"x"y"},{"a":"x"z"},{"n":1}]')
    assert [fault for *_, fault in found] == ["invalid_json", "invalid_json", None]


def test_the_members_of_a_long_list_are_no_events():
    members = ",".join(['{"n":-1}'] * 10_000)
    found = cut('[{"s":"a"b","items":[' + members + ']},{"n":1}]')
    assert [fault or raw for _, raw, fault in found] == ["invalid_json", '{"n":1}']


def test_elements_that_may_be_members_are_refused():
    with pytest.raises(UsageError, match="cannot be told from"):
        cut('[{"n":0},{"items":[{"n":-1},{"n":1},{"n":2}]')


def test_a_file_cut_short():
    assert [fault for *_, fault in cut('[{"a":1},{"items":[{"n":-1},{"n":-2},{"n"')] == [None, "invalid_json"]
    assert cut('[{"a": 1},\n{"a": [') == [(1, '{"a": 1}', None), (2, '{"a": [', "invalid_json")]


def test_an_element_without_end_is_passed_over_in_bounded_memory():
    text = '[{"a": 1},\n{"a": "' + "x" * 4 * MAX_RECORD_BYTES + ',\n{"a": 2}]'
    assert [(line, fault) for line, _, fault in cut(text, step=8 << 20)] == [(1, None), (2, "too_large"), (3, None)]


def test_an_unclosed_list_does_not_swallow_a_long_file():
    element = json.dumps({"s": "x" * 10_000})
    count = 2 * MAX_RECORD_BYTES // len(element)
    found = cut('[\n{"v": [1,\n' + ",\n".join([element] * count) + "]", step=8 << 20)
    assert [fault for *_, fault in found] == ["invalid_json", *[None] * count]
    with pytest.raises(UsageError, match="cannot be told from"):
        cut('[{"v": [1,' + ",".join([element] * count) + "]", step=8 << 20)


@pytest.mark.parametrize("layout", [layout for layout in LAYOUTS if layout != "joined arrays"])
def test_no_slip_makes_an_event_of_a_member(layout):
    spell, opening, between, closing = LAYOUTS[layout]
    members = {"items": [{"n": -1, "o": {"n": -2}}, {"n": -3, "v": [1]}], "mixed": [1, {"n": -4}], "o": {"n": -5}}
    elements, rng = [spell({"n": n, **members}) for n in range(4)], random.Random(0)
    for _ in range(300):
        at, whole = rng.randrange(1, len(elements[1])), elements[1]
        broken = whole[:at] + rng.choice(["", whole[at + 1 :], rng.choice('{}[]",:x') + whole[at:]])
        with contextlib.suppress(UsageError):
            found = cut(opening + between.join([elements[0], broken, *elements[2:]]) + closing)
            accepted = [json.loads(raw).get("n") for _, raw, fault in found if not fault]
            assert [n for n in accepted if n not in (1, None)] == [0, 2, 3], broken
