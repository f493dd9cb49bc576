import json
import logging

import pytest

from streamreg_base.errors import UsageError
from streamreg_connectors.formats.detection import detect, needs_more_lines
from streamreg_connectors.formats.dialect import Hints
from streamreg_connectors.source import Reading
from tests.connectors.files.reading import rows

EVENTS = [{"x": n, "y": 2 * n} for n in range(30)]


def cutter_for(text, *expected, format="auto", earlier=()):
    hints = Hints(expected, earlier=earlier)
    name = type(detect(text.encode(), True, False, format, hints, Reading(expected=expected)).cutter).__name__
    return name.removesuffix("Cutter")


@pytest.mark.parametrize("expected", [(), ("y",)])
@pytest.mark.parametrize(("first", "second"), [("1", "0"), ("spam", "spam"), ("1 2 'id", "-1 1 'id2")])
def test_vowpal_lines_of_one_word(tmp_path, expected, first, second):
    (tmp_path / "data").write_text(f"{first} | cat\n{second} | dog\n")
    found = [(row["label"], row[""]) for row in rows(tmp_path / "data", *expected)]
    assert found == [(first.split()[0], [("cat", 1)]), (second.split()[0], [("dog", 1)])]


def test_they_are_a_table_if_the_options_or_the_file_before_say_so(caplog):
    with caplog.at_level(logging.INFO):
        assert cutter_for("1 | cat\n0 | dog\n", "1") == "Table"
    assert "--format vw" in caplog.text
    assert cutter_for("1 | cat\n0 | dog\n", "y", earlier=("y", "pet")) == "Table"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("y start end\n3 12:30 13:45\n4 09:10 11:00\n5 10:15 10:20\n", "y"),
        ("3 12:30 13:45\n4 09:10 11:00\n", "1"),
        ("3 12:30:00\n4 09:10:30\n", "1"),
        ("y | note\n1 | a:1 b\n0 | a:2 | c\n1 | a:3\n", "y"),
        ('y,payload\n1,{"a":1}\n2,{"a":2}\n', "y"),
        ('1,{"a":1}\n2,{"a":2}\n', "1"),
        ("[id],[y]\n1,2\n", "[y]"),
        ("% made by hand\nx,y\n1,2\n", "y"),
        ("@user,y\n@data,2\n", "y"),
    ],
)
def test_tables_that_resemble_another_format(text, expected):
    assert cutter_for(text, expected) == "Table"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[1,2,3]\n[4,5,6]\n", "events are lists"),
        ("[\n [1,2],\n [4,5]\n]", "events are lists"),
        ("{'x': 1, 'y': 2}\n{'x': 2, 'y': 3}\n", "json.dumps"),
        ('data: {"x": 1, "y": 2}\n\ndata: {"x": 2, "y": 2}\n\n', "prefix"),
        ('2024-03-10 18:00:00 INFO {"x": 1, "y": 2}\n' * 2, "prefix"),
        ('"{\\"x\\": 1, \\"y\\": 2}"\n' * 2, "as strings"),
        ('```json\n{"x": 1}\n```\n', "Markdown"),
        ("<!DOCTYPE html>\n<p>1 2</p>\n", "HTML"),
        ("1,4 3:0.5 7:1\n2,3 1:1\n0,1 2:1\n", "several labels"),
        ("1 0:3:1 1:7:0.5\n0 0:2:1 1:9:1\n", "LIBFFM"),
        ("1 age:31 size:2\n0 age:20 size:1\n", "without Vowpal"),
    ],
)
def test_other_text_is_not_taken_for_a_table(text, message):
    with pytest.raises(UsageError, match=message):
        cutter_for(text, "2")
    assert cutter_for(text, "2", format="csv") == "Table"


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("expected", ["y", "absent"])
def test_events_in_an_envelope_are_not_one_event(indent, expected):
    text = json.dumps({"ok": True, "result": {"data": EVENTS}}, indent=indent)
    with pytest.raises(UsageError, match=r"jq -c '\.result\.data\[\]'"):
        cutter_for(text, expected)
    assert needs_more_lines(text[:-9].encode())
    assert cutter_for(text, expected, format="json") == "JsonArray"


def test_an_event_may_hold_a_list_of_objects():
    assert cutter_for(json.dumps({"items": EVENTS, "y": 1}), "y") == "Line"
    assert cutter_for((json.dumps({"items": EVENTS}) + "\n") * 2, "y") == "Line"
