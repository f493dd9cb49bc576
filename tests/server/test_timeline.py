import math

import pytest

from streamreg.server.page.timeline import POINTS, SPANS, Timeline

DAY = 86_400


def filled(seconds, every):
    """A gauge that is the time itself, and a counter that rises by 7 a second."""
    timeline = Timeline(0)
    for now in range(every, seconds + 1, every):
        timeline.add(now, {"read": 7 * now}, {"clock": now})
    return timeline


@pytest.mark.parametrize("span", SPANS)
def test_each_span_is_covered_whole_by_a_bounded_number_of_points(span):
    now, every = 3 * span, max(span // 1200, 1)
    series = filled(now, every).series(now, span)
    step = span / POINTS
    assert POINTS <= len(series["age"]) <= POINTS + 1
    assert span - step <= series["age"][0] <= span and series["age"][-1] == 0
    assert series["read"] == pytest.approx([7] * len(series["age"]))
    # A point is the mean of its step's samples, and lies at the last of them.
    expected = [now - age - (step - every) / 2 for age in series["age"][:-1]]
    assert series["clock"][:-1] == pytest.approx(expected)


def test_a_young_job_is_shown_by_the_second_whatever_the_span():
    assert filled(40, 1).series(40, 30 * DAY)["clock"] == list(range(1, 41))


def test_a_gauge_has_gaps_where_it_had_no_value():
    timeline = Timeline(0)
    for now, gauges in enumerate([{}, {"lag": 5}, {}, {"lag": 0}], 1):
        timeline.add(now, {}, gauges)
    assert timeline.series(4, 300)["lag"] == pytest.approx([math.nan, 5, math.nan, 0], nan_ok=True)


def test_the_counters_of_some_time_ago():
    assert filled(20, 1).before(20, 300) == (0, {})
    assert filled(1000, 1).before(1000, 300) == (700, {"read": 4900})
    then, counters = filled(5000, 2).before(5000, 1200)
    assert 3800 - 12 <= then <= 3800 and counters == {"read": 7 * then}
