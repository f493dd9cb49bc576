import datetime
import email.utils
import math
import random

import numpy as np
import pytest

from tests.features.encoding import as_json, features, learn, make, predicted

SUNDAY = datetime.datetime(2024, 3, 10, 18, 5, tzinfo=datetime.UTC).timestamp()


def times(cells, **options):
    encoder = make(time="t", **options)
    events = encoder.read(as_json([{"t": cell, "y": 1} for cell in cells], encoder))
    return events.times.tolist(), events.faults


@pytest.mark.parametrize(
    ("text", "offset"),
    [
        ("2024-03-10 18:05", 0),
        ("2024-03-10T18:05:00Z", 0),
        (" 2024-03-10 18:05:07.25 UTC", 7.25),
        ("2024-03-10 18:05:00,5", 0.5),
        ("2024-03-10T18:05:00.000000000+05:30", -19800),
        ("2024-03-10 18:05:00-08", 28800),
        ("2024-03-10T18:05+01:00[Europe/Paris]", -3600),
        ("20240310T180500Z", 0),
        ("2024/3/10 6:05 PM", 0),
        ("2024.03.10 18.05.00", 0),
        ("10 March 2024 18:05", 0),
        ("10-MAR-24 06.05.00.000000 PM", 0),
        ("March 10th, 2024 at 6:05pm", 0),
        ("Sun, 10 Mar 2024 18:05:00 -0500", 18000),
        ("Sunday, 10-Mar-24 18:05:00 EST", 18000),
        ("Sun Mar 10 18:05:00 2024", 0),
        ("Sun Mar 10 18:05:00 +0100 2024", -3600),
        ("Sun Mar 10 18:05:00 UTC 2024", 0),
        ("Sun Mar 10 2024 18:05:00 GMT+0100 (Central European Time)", -3600),
        ("18:05 2024-03-10", 0),
        ("10MAR2024:18:05:00", 0),
        ("10/Mar/2024:18:05:00 -0700", 25200),
    ],
)
def test_common_spellings(text, offset):
    assert times([text]) == ([SUNDAY + offset], [])
    assert features([{"at": text}]) == [{"at.hour=18": 1, "at.weekday=Sun": 1, "at.month=Mar": 1}]


def test_agrees_with_the_standard_library():
    chance = random.Random(0)
    moments = [
        datetime.datetime.fromtimestamp(
            chance.randrange(-5 * 10**9, 10**10),
            datetime.timezone(datetime.timedelta(minutes=15 * chance.randint(-48, 56))),
        )
        for _ in range(2000)
    ]
    for spell, order in (
        (datetime.datetime.isoformat, None),
        (email.utils.format_datetime, None),
        (lambda moment: f"{moment:%d.%m.%Y %H:%M:%S %z}", "dmy"),
        (lambda moment: f"{moment:%m/%d/%Y %I:%M:%S %p %z}", "mdy"),
    ):
        assert times(map(spell, moments), date_order=order) == ([moment.timestamp() for moment in moments], [])
        expected = [{f"at.hour={at.hour}": 1, f"at.weekday={at:%a}": 1, f"at.month={at:%b}": 1} for at in moments]
        assert features([{"at": spell(moment)} for moment in moments], date_order=order) == expected


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("2024-02-29", ["at.weekday=Thu", "at.month=Feb"]),
        ("1 Sept 2024", ["at.weekday=Sun", "at.month=Sep"]),
        ("1Sep2024", ["at.weekday=Sun", "at.month=Sep"]),
        ("2024-03-31T24:00:00", ["at.hour=0", "at.weekday=Mon", "at.month=Apr"]),
        ("18.00.00", ["at.hour=18"]),
        ("9:30", ["at.hour=9"]),
        ("12:15 AM", ["at.hour=0"]),
        ("12:15:59.5 pm", ["at.hour=12"]),
    ],
)
def test_dates_and_times_of_day(text, names):
    assert list(features([{"at": text}])[0]) == names


@pytest.mark.parametrize(
    "word",
    [
        *("2023-02-29", "2024-13-01", "25:00", "9:75", "16:9", "3.11.12", "1.2.3", "10.0.0.1", "10.12.11.20"),
        *("555-12-3456", "2024-03", "12-34-56", "March", "Monday", "May 2024", "Market 12 2024", "10 Mayfair 2024"),
        *("2024-03-10 sale", "20240310-1234", "10-20", "00:1A:2B", "10 20 30"),
    ],
)
def test_what_only_resembles_a_time_stays_a_category(word):
    assert features([{"at": word}]) == features([{"at": word}], date_order="dmy") == [{f"at={word}": 1}]


def test_day_and_month_are_never_guessed(caplog):
    events = [{"at": "10/03/2024 18:05"}, {"at": "25/03/2024"}]
    assert features(events) == [{"at.hour=18": 1}, {}]
    assert caplog.text.count("Add --date-order") == 1
    assert features(events, date_order="dmy") == [
        {"at.hour=18": 1, "at.weekday=Sun": 1, "at.month=Mar": 1},
        {"at.weekday=Mon": 1, "at.month=Mar": 1},
    ]
    assert features(events[:1], date_order="mdy") == [{"at.hour=18": 1, "at.weekday=Thu": 1, "at.month=Oct": 1}]
    assert features([{"at": "10.03.24"}, {"at": "18.00.00"}], date_order="dmy") == [
        {"at.weekday=Sun": 1, "at.month=Mar": 1},
        {"at.hour=18": 1},
    ]
    assert features([{"at": "24/03/10"}], date_order="ymd") == [{"at.weekday=Sun": 1, "at.month=Mar": 1}]


def test_unix_times_in_any_unit():
    assert times([SUNDAY, str(int(SUNDAY) * 1000), int(SUNDAY) * 10**6, int(SUNDAY) * 10**9, 5])[0] == [SUNDAY] * 4 + [
        5
    ]


def test_an_unreadable_time_rejects_its_event_and_a_missing_one_does_not():
    found, faults = times(["soon", "10/03/2024", "18:05", None, "NA"])
    assert [(fault.row, fault.reason) for fault in faults] == [(row, "unreadable_time") for row in range(3)]
    assert "--date-order" in faults[1].detail
    assert math.isnan(found[3])


def test_the_time_column_is_no_feature():
    assert learn(make(time="t"), [{"t": "2024-03-10 18:05"}]) == ([{}], [])


def test_the_parts_of_the_time_column_are_features_when_named():
    events = [{"t": "2024-03-31T23:05-09:00", "x": 1}, {"t": 1711958700_000, "x": 1}, {"x": 1}]
    assert features(events, time="t", cross="*:*") == [{"x": 1}] * 3
    assert features(events, time="t", features="t.hour") == [{"t.hour=23": 1}, {"t.hour=8": 1}, {}]
    encoder = make(time="t", categorical="t.*", ignore="t.hour")
    expected = [{"t.weekday=Sun": 1, "t.month=Mar": 1}, {"t.weekday=Mon": 1, "t.month=Apr": 1}, {}]
    assert learn(encoder, events)[0] == predicted(encoder, events) == [own | {"x": 1} for own in expected]


def test_a_late_label_gets_no_features_from_its_time():
    encoder = make(time="t", id="id", categorical="t.hour")
    events = encoder.read(as_json([{"id": 1, "t": 0}, {"id": 1, "t": 3600, "y": 1}], encoder))
    assert events.featureless(np.arange(2)).tolist() == [False, True]
