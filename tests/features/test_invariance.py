"""How an event is read depends on the options and on earlier events, and on nothing else."""

import copy
import datetime
import random

import pytest

from tests.features.encoding import anything, as_json, as_maps, as_table, encode_all, make, named, restarted, same_state

EVERYTHING = {
    "text": "note",
    "categorical": "shop",
    "ignore": "secret,user.likes.k3",
    "sparse": "extra",
    "cross": "shop:a,a:b,tags:city,c:city",
    "poly": "b",
    "degree": 3,
    "bins": "c",
    "missing": "-200",
    "expand": True,
}


def stream(seed, count, task):
    chance = random.Random(seed)
    for at in range(count):
        a, b, city = round(chance.gauss(0, 1), 3), chance.randint(-3, 9), chance.choice(["Oslo", "Lima", "東京", "NA"])
        event = {
            "a": chance.choices([a, "***", None, -200, 1e200], [90, 2, 4, 2, 1])[0],
            "b": b,
            "c": round(chance.expovariate(1), 2),
            "d": round(chance.uniform(-1, 1), 2),
            "city": city,
            "shop": chance.randint(1, 5),
            "secret": at,
            "key": f"k{at}" if at % 4 == 0 else None,
            "when": str(datetime.datetime(2024, 1, 1) + datetime.timedelta(hours=5 * at)),
            "note": " ".join(chance.choices(["Free", "call", "me", "猫が", "7"], k=chance.randint(0, 4))),
            "tags": chance.sample(["x", "y", "z"], chance.randint(1, 3)),
            "extra": {f"e{chance.randint(0, 3)}": chance.randint(0, 2)},
            "user": {"age": chance.randint(18, 80), "likes": {f"k{chance.randint(0, 99)}": 1 for _ in range(3)}},
        }
        y = a * b + event["d"] * (event["user"]["age"] / 10 + 5 * (city == "Oslo")) + chance.gauss(0, 0.1)
        if at > 150:
            event["late"] = chance.choice([1, 2.5, "word"])
        label = round(y, 3) if task == "regression" else f"class {min(max(int(y / 2), -2), at // 100)}"
        yield event | {"y": chance.choices([label, None], [9, 1])[0]}


def outcome(events, task, options, spell, sizes, restart):
    encoder, found, done = make(task, **options), [], 0
    while done < len(events):
        part = events[done : done + sizes()]
        batches, faults = encode_all(encoder, encoder.read(spell(part, encoder)), anything)
        found += [(done + fault.row, fault.reason, fault.detail) for fault in faults]
        for encoded in batches:
            known = encoded.shape.columns, encoded.shape.classes, encoded.labels
            for row, pairs, target in zip(encoded.index, named(encoder, encoded), encoded.targets, strict=True):
                found.append((done + row, pairs, repr(target), known))
        done += len(part)
        encoder = restarted(encoder, task) if restart() else copy.deepcopy(encoder) if restart() else encoder
    return sorted(found), encoder.state()


@pytest.mark.parametrize(
    ("seed", "task", "options"),
    [
        (1, "regression", {}),
        (2, "regression", EVERYTHING),
        (3, "multiclass", EVERYTHING | {"max_categories": 300}),
        (4, "regression", {"max_categories": 20}),
    ],
)
def test_batch_size_format_and_restarts_change_nothing(seed, task, options, monkeypatch):
    events, chance = list(stream(seed, 700, task)), random.Random(seed)
    expected, state = outcome(events, task, options, as_table, lambda: len(events), lambda: False)
    assert len(expected) == len(events)
    monkeypatch.setattr("streamreg.features.encode.encoder._MAX_CELLS", 500)
    for spell in (as_json, as_maps, as_table):
        found, own = outcome(
            events, task, options, spell, lambda: chance.choice([1, 1, 2, 7, 31, 90]), lambda: chance.random() < 0.3
        )
        for event, other in zip(found, expected, strict=True):
            assert event == other
        assert same_state(own, state)
