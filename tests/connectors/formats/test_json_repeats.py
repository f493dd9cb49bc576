import json
import random

import msgspec

from streamreg_connectors.formats.json_repeats import pack_repeats
from streamreg_connectors.records import Records

KEYS = ("a", "ab", "é", "z")


def value(rng):
    number = rng.gauss(0, 1) * 10 ** rng.randint(-4, 15)
    return rng.choice(
        [number, round(number, 3), int(number * 1e4), -0.0, None, True, False, "", "São 東京", 'a"b', [1]]
    )


def test_what_is_packed_is_what_msgspec_reads_and_most_clean_records_are():
    rng, texts = random.Random(0), []
    for _ in range(30_000):
        event = {key: value(rng) for key in KEYS if rng.random() < 0.8}
        text = bytearray(json.dumps(event, ensure_ascii=False, separators=rng.choice([None, (",", ":")])).encode())
        for _ in range(rng.choice([0, 0, 1, 2])):
            at = rng.randrange(len(text) + 1)
            text[at : at + rng.randint(0, 1)] = bytes(
                rng.choices(b'{}[]",:.-+e0019 \\\r\n\tnultrfa\xc3', k=rng.randint(0, 1))
            )
        texts.append(bytes(text))
    packed = 0
    for first in range(0, len(texts), 50):
        part = texts[first : first + 50]
        data, offsets = pack_repeats(Records.of(part), KEYS, frozenset())
        for text, start, end in zip(part, offsets, offsets[1:], strict=False):
            if start < end:
                event, values = msgspec.json.decode(text), msgspec.msgpack.decode(data[start:end].tobytes())
                assert event.keys() <= set(KEYS), text
                assert repr(values) == repr([event.get(key) for key in KEYS]), text
                packed += 1
    assert packed > len(texts) / 5


def test_a_fraction_whose_spelling_matters_is_left():
    offsets = pack_repeats(Records.of([b'{"a":1.50}', b'{"a":2}']), ("a",), frozenset("a")).offsets
    assert offsets[0] == offsets[1] < offsets[2]
