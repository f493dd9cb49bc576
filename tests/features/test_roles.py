import pytest

from streamreg_base.errors import UsageError
from tests.features.encoding import anything, as_json, batch, encode_all, features, make


def test_names_match_regardless_of_case_and_outer_spaces():
    columns = {" Price ": ["3"], "ZIP": ["75"], "Note": ["Hi"], "Secret": ["1"], "Größe": ["2"], "ID": ["x"]}
    options = {"categorical": "zip", "text": " NOTE", "ignore": "secret", "poly": "GRÖSSE", "id": "id"}
    found = features(batch(columns, has_header=True), target="price", **options)
    assert found == [{"ZIP=75": 1, "Note=hi": 1, "Größe": 2, "Größe^2": 4}]


def test_patterns_take_in_what_is_nested_and_brackets_are_plain():
    event = {"user": {"age": 1, "tags": ["a"]}, "username": "x", "x[0]": 2, "x0": 3, "leak": 4}
    assert features([event], features="user,x[?]") == [{"user.age": 1, "user.tags=a": 1, "x[0]": 2}]
    assert features([event], ignore="user*,x*") == [{"leak": 4}]


def test_one_part_of_a_time_can_be_chosen_or_ignored():
    event = {"at": "2024-03-10 18:00"}
    assert (
        features([event], features="at.hour") == features([event], ignore="at.weekday,at.month") == [{"at.hour=18": 1}]
    )


def test_each_event_may_spell_the_target_in_its_own_way():
    encoder = make()
    batches, _ = encode_all(encoder, encoder.read(as_json([{"Y": 1}, {"y": 2}, {"y": 3, "Y": 9}], encoder)), anything)
    assert (batches[0].targets.tolist(), encoder.columns) == ([1, 2, 3], {})


def test_a_header_is_checked_with_a_suggestion():
    with pytest.raises(UsageError, match='no column "prise" for --target; did you mean "price"'):
        make(target="prise").roles.check_header(["price", "a"], "f.csv")
    with pytest.raises(UsageError, match='no column "c" for --cross'):
        make(cross="a:c").roles.check_header(["y", "a"], "f.csv")
    with pytest.raises(UsageError, match='could be "AB" or "Ab"'):
        make(target="ab").roles.check_header(["Ab", "AB"], "f.csv")
    make(target="AB", ignore="nothing*", cross="Ab.hour:*").roles.check_header(["Ab", "AB"], "f.csv")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cross": "a"}, "two names"),
        ({"cross": "a:b:c"}, "two names"),
        ({"cross": "a:Y"}, "no feature"),
        ({"bins": "a", "ignore": "a"}, "no feature"),
        ({"poly": "a", "degree": 1}, "between 2 and 9"),
        ({"degree": 3}, "needs --poly"),
        ({"id": "y"}, "both --target and --id"),
        ({"classes": "a,b"}, "needs a classifier"),
    ],
)
def test_options_that_cannot_work_are_refused(options, message):
    with pytest.raises(UsageError, match=message):
        make(**options)
