"""The quick path for one dict gives what the encoder gives, whatever comes."""

import copy
import datetime
import decimal
import fractions
import gc
import math
import random
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import streamreg
from streamreg.api.direct import DirectModel
from streamreg.features.encode import health, vocabulary
from streamreg.features.single import encoder, fields
from streamreg.features.single.bag import encode_bag
from tests.api.events import assert_same_tree, lasting, state, taught

ODD = [
    *(None, math.nan, math.inf, -1e101, 10**400, 2**70, 0, -0.0, 1, 1.0, True, False, -200, -200.0),
    *("", "NA", " red ", "3.5", "true", "1", "blue", "gone", "2024-03-10 18:00", "two words"),
    *(
        "10/03/2024",
        "18:05",
        "7.0",
        "lone \ud800",
        "ǅ ﬃ 日本",
        "long " * 3000,
        -3,
        2.0**53,
        [None, "p", "NA"],
        ["p", 1],
    ),
    *(
        "$1,200.50",
        "1,234",
        "(3%)",
        "caf\u00e9",
        "cafe\u0301",
        ["cafe\u0301"],
        "Infinity",
        "12ab",
        "1234e567",
        12345678,
    ),
    *("1.234", "-2.000", "12E4", "£1.2k", "5m", "\uff11\uff12", "\u200b7", "bl\u00adue", "two\u3000words"),
    *(np.float64(2.5), np.float32(0.1), np.int64(3), np.bool_(True), np.str_("red"), np.timedelta64(5, "ns")),
    *(decimal.Decimal("1.10"), fractions.Fraction(1, 2), datetime.datetime(2024, 3, 10, 18), datetime.timedelta(1)),
    *([], {}, [1.0, 2.0], ["p", "q"], {"p"}, np.array([4.0, 5.0]), {"deep": 1.5}, {"deep": "word"}, b"raw"),
]
OPTIONS = [
    {},
    {"missing": ["-200", "gone"], "commas": "thousands"},
    {"commas": "decimal"},
    {"categorical": ["n", "colour"], "ignore": ["note"], "max_categories": 8},
    {"features": ["a", "colour", "user.age"], "target": "b", "id": "note"},
    {"text": ["colour"], "sparse": ["n", "7"], "weight": "mass", "time": "when"},
    {"cross": ["a:colour", "colour.hour:n"], "poly": ["b"], "date_order": "dmy"},
    {"expand": True, "id": "note"},
    {"bins": ["a"], "cross": ["a:colour", "words:note"], "text": ["note"]},
    {"by": "n", "key_categories": 6, "max_keys": 3},
]
MODELS = [
    (streamreg.LinearRegression, None),
    (streamreg.LogisticRegression, [True, False, 1, 0.0]),
    (streamreg.SoftmaxRegression, ["x", "y", 3, (1, 2), (1.0, 2.0)]),
    (streamreg.PoissonRegression, None),
]


def wild_stream(seed, count, labels):
    rng = random.Random(seed)
    x = {}
    for step in range(count):
        if rng.random() > 0.1 or not x:  # Else the very same dict, perhaps changed below.
            colour = rng.choice(["red", "green", "blue", f"tint{step // 40}"])
            x = {"a": rng.gauss(0, 1), "b": rng.gauss(5, 2), "n": rng.randrange(3), 7: rng.random(), "colour": colour}
            x["note"] = "same"
            if step % 150 > 110:
                x |= {"user": {"age": rng.randrange(90)}, "words": {f"w{rng.randrange(30)}": rng.randrange(3)}}
        chance = rng.random()
        if chance < 0.15:
            x[rng.choice(list(x))] = rng.choice(ODD)
        elif chance < 0.19:
            del x[rng.choice(list(x))]
        elif chance < 0.22:
            x[rng.choice(["7", "user.age", "mass", "when", "late", ("a", 1)])] = rng.choice(ODD)
        elif chance < 0.25:
            x = dict(rng.sample(list(x.items()), len(x)))
        y = rng.choice(labels) if labels else rng.randrange(4) * rng.random()
        yield (
            x,
            rng.choice(ODD) if rng.random() < 0.03 else y,
            rng.choice([1, 1, 1, np.float64(1), 1.0, 0, 2.5, rng.choice(ODD)]),
        )


def bags(seed, count, oddness):
    """Many names share their first bytes. An odd value ends the quick step, so those come late."""
    rng = random.Random(seed)
    for step in range(count):
        names = [rng.choice(["w", "a long prefix ", "\u00e9"]) + str(rng.randrange(20 + step)) for _ in range(150)]
        x = {name: rng.choice([1, 1, 2, 0, -0.5, True, math.nan]) for name in names[: rng.choice([0, 3, 20, 20, 150])]}
        if step > 0.8 * count and rng.random() < oddness:
            x[rng.choice([*names[:2], "e\u03011", 7])] = rng.choice(ODD)
        yield x, rng.random() < 0.5


@pytest.mark.parametrize("options", [{}, {"max_categories": 64}, {"ignore": ["w3"]}])
def test_word_counts_equal_the_encoder(options):
    quick, slow = (streamreg.LogisticRegression(sparse="*", **options) for _ in range(2))
    for step, (x, y) in enumerate(bags(0, 400, 0.3)):
        assert outcome(quick.predict_one, x) == outcome(quick.predict_one, dict(x))
        if x and step % 3 == 0:  # Between the two calls, a count changes or goes to another word.
            name = next(iter(x))
            x |= {name: 3} if step % 2 else {"w1": x.pop(name)}
        assert outcome(quick.learn_one, x, y) == outcome(slow._direct.learn_one, x, y, 1.0)
        if step == 300 and not options:
            assert quick._direct.shortcut._single._kernel is encode_bag
    assert_same_tree(state(quick), state(slow))


def outcome(call, *arguments):
    try:
        return call(*arguments)
    except streamreg.EventError as error:
        return str(error)


@pytest.mark.parametrize("seed", range(2 * len(OPTIONS)))
def test_it_equals_the_encoder(seed):
    options, (kind, labels) = OPTIONS[seed % len(OPTIONS)], MODELS[(seed + seed // len(OPTIONS)) % len(MODELS)]
    quick, general = kind(**options), kind(**options)
    quickly = 0
    for x, y, w in wild_stream(seed, 300, labels):
        expected = outcome(general._direct.predict_one, x)
        if (found := quick._direct.shortcut.predict(x)) is not None:
            assert found == pytest.approx(expected, rel=1e-9, abs=1e-11), repr(x)
            quickly += 1
        assert outcome(quick.learn_one, x, y, w) == outcome(general._direct.learn_one, x, y, w), (x, y, w)
    assert_same_tree(state(quick), state(general))
    assert quickly > 200


DERIVING = [
    {"lag": ["y:1", "a:2"], "rolling": ["y:3"], "poly": ["*"]},
    {"lag": ["A:1"], "rolling": ["b:4", "a:2"], "by": "n", "missing": ["-200"]},
    {"lag": ["a:1"], "ignore": ["note"], "cross": ["lag_1(a):colour"]},
    {"derive": ["c=a*b", "b=ln(b)", "shade=upper(colour)", "d=c>1"], "where": "n<>2 OR a>0"},
    {
        "derive": ["mass=1+abs(a)", "k=n//2", "e=b", "f=n/2"],
        "weight": "mass",
        "categorical": ["k"],
        "commas": "decimal",
    },
    {"derive": ["c=a+1", "parts=string_split(colour,'e')", "k=n"], "by": "k", "lag": ["c:1", "y:2"], "interval": 0.8},
]


@pytest.mark.parametrize("seed", range(len(DERIVING)))
def test_lags_and_derived_columns_equal_the_encoder(seed):
    kind, labels = MODELS[seed in (1, 3)]
    quick, general, quickly = kind(**DERIVING[seed]), kind(**DERIVING[seed]), 0
    for step, (x, y, w) in enumerate(wild_stream(seed, 300, labels)):
        x = {str(key): value for key, value in x.items() if key not in ("user", "words")}
        x |= {"lag_1(a)": 9.0} if step == 100 else {"A": 2.0} if step == 280 else {}
        assert outcome(quick._direct.predict_one, x) == (expected := outcome(general._direct.predict_one, x))
        if (found := quick._direct.shortcut.predict(x)) is not None:
            assert found == pytest.approx(expected, rel=1e-9, abs=1e-11), repr(x)
            quickly += 1
        assert outcome(quick.learn_one, x, y, w) == outcome(general._direct.learn_one, x, y, w), (x, y, w)
    assert_same_tree(state(quick), state(general))
    assert quick.counts == general.counts
    assert quickly > 100


@pytest.mark.parametrize(
    "event",
    [
        lambda i: {"a": i / 7, "b": i % 5, "flag": i % 2 == 0},
        lambda i: {0: np.float64(i / 7), 1: np.float32(i % 5)},
        lambda i: {"a": i / 7, "city": f"c{i % 3}", "row": f"unique {i}", "zip": i % 4},
        lambda i: {"a": None if i % 3 else i / 7, "tags": ["p", "q"][: i % 3], "user": {"age": i, "sex": "fm"[i % 2]}},
        lambda i: {"words": {f"w{i % 25}": 1 + i % 2}},
    ],
)
def test_familiar_events_do_not_reach_the_encoder(event, monkeypatch):
    model = streamreg.LogisticRegression(ignore="row", categorical="zip")
    for i in range(200):
        if i == 100:
            monkeypatch.delattr(DirectModel, "learn_one")
            monkeypatch.delattr(DirectModel, "predict_one")
            monkeypatch.delattr(fields.Fields, "register")
        model.predict_one(event(i))
        model.learn_one(event(i), i % 2)
    assert model.events == 200


def test_a_dict_changed_after_its_prediction_is_derived_again():
    model, twin = (streamreg.LinearRegression(derive=["c=a*a"], lag=["c:1"]) for _ in range(2))
    for step in range(30):
        model.predict_one(x := {"a": 1.0})
        x["a"] = step % 7
        model.learn_one(x, step % 5)
    twin.learn_many([{"a": step % 7} for step in range(30)], [step % 5 for step in range(30)])
    assert_same_tree(state(model), state(twin))


def test_a_dict_changed_between_predicting_and_learning_is_read_again():
    model = streamreg.LinearRegression()
    for i in range(20):
        model.learn_one({"a": float(i), "b": i % 3}, i)
    twin, x = copy.deepcopy(model), {"a": 1.0, "b": 2.0}
    model.predict_one(x)
    x["a"] = 5.0
    model.learn_one(x, 3)
    twin.learn_many([x], [3])
    assert lasting(model).weights == twin.weights


def test_what_is_remembered_is_bounded(monkeypatch):
    for module in (fields, encoder):
        monkeypatch.setattr(module, "MAX_FIELDS", 20)
    model, twin = (streamreg.LinearRegression(sparse="*", expand=True) for _ in range(2))
    events = [{f"u{i}": 1.5, f"u{i // 2}": 2.0, "kind": f"k{i % 3}"} for i in range(200)]
    taught(model, events, range(200))
    twin.learn_many(events, range(200))
    assert len(model._direct.shortcut._single._fields) <= 20
    assert_same_tree(state(model), state(twin))


def test_warnings_are_not_skipped(caplog):
    model = streamreg.LinearRegression(features=["a", "user", "day", "cost.prize"])
    for i in range(5400):
        odd = {"a": "n.a."} if i == 3000 else {"day": "10/03/2024"} if i == 4000 else {}
        model.learn_one({"a": 1.0, "user": f"u{i}", "day": "2024-03-10", "cost": {"price": 2}} | odd, 1.0)
    assert model.events == 5400
    phrases = 'did you mean "cost.price"', 'the word "n.a."', "--date-order", '"user" has had'
    assert [phrase in message for phrase, message in zip(phrases, caplog.messages, strict=True)] == [True] * 4


def test_a_large_event_and_a_retuned_model_give_what_a_table_gives():
    rng = random.Random(0)
    sizes = [3, 70, 3, 300, 5000, 3]
    events = [{"w": {f"k{rng.randrange(9000)}": 1.5 for _ in range(size)}, "t": "aB c" * size} for size in sizes]
    model, twin = (streamreg.RidgeRegression(sparse="w", text="t") for _ in range(2))
    for penalty in (0.1, 0.2):
        model.penalty = twin.penalty = penalty
        taught(model, events, sizes)
        twin.learn_many(events, sizes)
    assert_same_tree(state(model), state(twin))


def test_reading_an_event_keeps_no_reference_to_its_values():
    model, word, number = streamreg.LinearRegression(), "".join(["Os", "lo"]), float("2.5")
    before = sys.getrefcount(word), sys.getrefcount(number)
    for _ in range(50):
        model.learn_one({"city": word, "user": {"age": number, "tags": [word]}}, 1.0)
    gc.collect()
    assert (sys.getrefcount(word), sys.getrefcount(number)) == before


def test_an_error_in_the_middle_of_an_event_leaves_the_model_sound():
    class Unprintable:
        def __str__(self):
            raise KeyboardInterrupt

    model, twin = (streamreg.LinearRegression(sparse="*") for _ in range(2))
    wide = {f"k{j}": 1.0 + j for j in range(50)}
    model.learn_one({"k0": 1.0}, 1.0)
    with pytest.raises(KeyboardInterrupt):
        model.learn_one(wide | {"last": Unprintable()}, 2.0)
    model.learn_one(wide, 3.0)
    twin.learn_many([{"k0": 1.0}, wide], [1.0, 3.0])
    assert_same_tree(state(model), state(twin))


@pytest.mark.parametrize(("owner", "step"), [(health.Health, "widen"), (vocabulary, "table_of")])
def test_ctrl_c_while_the_encoder_grows_leaves_the_model_usable(owner, step, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    model, wide = streamreg.LinearRegression(), {f"x{j}": 1.0 for j in range(200)} | {"tags": [*map(str, range(99))]}
    taught(model, [{"x0": 1.0}] * 10, [1.0] * 10)
    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr(owner, step, interrupt)
        model.learn_one(wide, 1.0)
    taught(model, [{"x0": 1.0, "user": f"u{i}"} for i in range(400)], [1.0] * 400)
    assert state(model)["encoder"]["health"]["missing"].tolist()[-1] == 400


def test_weights_can_be_read_while_another_thread_learns():
    model, events = streamreg.SoftmaxRegression(), [{"user": f"u{i}"} for i in range(3000)]
    with ThreadPoolExecutor(1) as pool:
        teaching = pool.submit(taught, model, events, [i // 200 for i in range(3000)])
        while not teaching.done():
            assert len({len(weights) for weights in model.weights.values()}) <= 1
    assert len(teaching.result().weights[0]) == 3000
