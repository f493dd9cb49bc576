"""protoc compiles the schemas, Google's JSON parser makes the messages, and Confluent's serializer frames them."""

import json
import random
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient, record_subject_name_strategy
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import json_format

from streamreg_base.errors import UsageError
from streamreg_connectors.formats.json_events import JsonDecoder
from streamreg_connectors.formats.json_writing import as_json as as_text
from streamreg_connectors.formats.protobuf import ProtobufFile
from streamreg_connectors.formats.schema_registry import SchemaRegistry
from streamreg_connectors.formats.schemas import SchemaDecoder
from streamreg_connectors.kafka.settings import KafkaSettings
from streamreg_connectors.records import Records
from streamreg_connectors.source import Reading
from tests.connectors.kafka.reading import read
from tests.connectors.source_contract import rows_of
from tests.protos import compiled

GOOGLE = [
    *(f"protobuf/{name}" for name in ("timestamp", "duration", "wrappers", "struct", "any")),
    "type/date",
    "type/money",
]
FILES = {
    "confluent/type/decimal.proto": """syntax = "proto3"; package confluent.type;
        message Decimal { bytes value = 1; uint32 precision = 2; int32 scale = 3; }""",
    "confluent/meta.proto": """syntax = "proto3"; package confluent; import "google/protobuf/descriptor.proto";
        message Meta { string doc = 1; } extend google.protobuf.FieldOptions { Meta field_meta = 1088; }""",
    "country.proto": 'syntax = "proto3"; package geo; enum Country { NOWHERE = 0; NORWAY = 1; }',
    "place.proto": """syntax = "proto3"; package geo; import "country.proto";
        message Place { string city = 1; Country country = 2; }""",
    "shop.proto": """syntax = "proto3"; package shop;
        import "place.proto"; import "confluent/type/decimal.proto"; import "confluent/meta.proto";"""
    + "".join(f'import "google/{name}.proto";' for name in GOOGLE)
    + """
        message Event {
          double y = 1 [(confluent.field_meta).doc = "the target"]; bool ok = 2; Size size = 3; uint64 id = 4;
          optional sint64 rank = 5; optional float share = 6; optional bytes blob = 7; geo.Place place = 8;
          repeated string tags = 9; repeated double v = 10; repeated Size sizes = 11; repeated geo.Place stops = 12;
          map<string, int32> counts = 13; map<int64, geo.Place> homes = 14; map<bool, Size> flags = 15;
          oneof action { Click click = 16; int32 rating = 17; }
          google.protobuf.Timestamp at = 18; google.protobuf.Duration took = 19; google.protobuf.Int64Value age = 20;
          google.protobuf.Struct extra = 21; google.protobuf.Any detail = 22; google.type.Date day = 23;
          google.type.Money cost = 24; confluent.type.Decimal price = 25; Event parent = 26;
        }
        enum Size { SMALL = 0; LARGE = 1; }
        message Click {}
        message Order {
          message Line { int32 n = 1; }
          map<string, string> notes = 1;
          message Gift { int32 gifts = 1; }
          message Card { int32 cards = 1; }
          int32 total = 2;
        }""",
}
DEFAULTS = {"y": 0.0, "ok": False, "size": "SMALL", "id": 0}
OSLO = {"city": "Oslo", "country": "NORWAY"}
SAME = [
    {},
    {"y": -1.5, "ok": True, "size": "LARGE", "id": 2**64 - 1},
    {"rank": 0, "share": 0.25},
    {"rank": -(2**63), "place": OSLO},
    {"tags": ["b", "a\n"], "v": [0.5, 0.0, 2.0], "sizes": ["LARGE", "SMALL"], "stops": [OSLO, OSLO]},
    {"counts": {"b": 0, "a": 2}, "homes": {"7": OSLO}, "flags": {"true": "LARGE"}},
    {"age": 0},
    {"extra": {"a": 1.5, "b": None, "c": ["x", "y"], "d": {"e": True}}},
]
CHANGED = [
    ({"y": "NaN"}, {"y": None}),
    ({"y": "-Infinity"}, {"y": float("-inf")}),
    ({"size": 7}, {"size": "7"}),
    ({"blob": "YWI="}, {"blob": "ab"}),
    ({"place": {}}, {"place": {"city": "", "country": "NOWHERE"}}),
    ({"click": {}}, {"action": "click"}),
    ({"rating": 0}, {"rating": 0, "action": "rating"}),
    ({"at": "2026-01-02T04:04:05.250+01:00"}, {"at": "2026-01-02T03:04:05.250000+00:00"}),
    ({"at": "1970-01-01T00:00:00Z"}, {"at": "1970-01-01T00:00:00+00:00"}),
    ({"took": "-1.250s"}, {"took": -1.25}),
    ({"detail": {"@type": "x/geo.Place", **OSLO}}, {"detail": {"@type": "geo.Place", **OSLO}}),
    ({"day": {"year": 2026, "month": 2, "day": 3}}, {"day": "2026-02-03"}),
    ({"day": {"month": 2, "day": 3}}, {}),
    (
        {"cost": {"currencyCode": "NOK", "units": 3, "nanos": 100_000_000}},
        {"cost": {"currency_code": "NOK", "amount": 3.1}},
    ),
    ({"price": {"value": "z8c=", "precision": 5, "scale": 2}}, {"price": -123.45}),
    ({"parent": {"id": 3}}, {"parent": DEFAULTS | {"id": 3}}),
]


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    return compiled(tmp_path_factory.mktemp("protos"), FILES)


@pytest.fixture
def registry(monkeypatch):
    """A stand-in for a schema registry, which keeps what Confluent's client registers."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            subject = unquote(urlsplit(self.path).path.split("/")[2])
            schema = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            stored = subjects.setdefault(subject, {**schema, "id": len(subjects) + 1, "subject": subject, "version": 1})
            self.answer(200, stored)

        def do_GET(self):
            _, kind, name, *rest = map(unquote, urlsplit(self.path).path.split("/"))
            by_id = {str(schema["id"]): schema for schema in subjects.values()}
            schema = subjects.get(name) if kind == "subjects" else by_id.get("".join(rest))
            if schema and not (server.compiles and "format=serialized" in self.path):
                schema = schema | {"schema": 'syntax = "proto3";'}
            self.answer(*((200, schema) if schema else (404, {"error_code": 40403})))

        def answer(self, status, body):
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

        def log_message(self, *arguments):
            pass

    def frame(message):
        kind = type(message)
        if kind not in serializers:
            serializers[kind] = ProtobufSerializer(
                kind, client, {"subject.name.strategy": record_subject_name_strategy}
            )
        return serializers[kind](message, SerializationContext("events", MessageField.VALUE))

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    subjects, serializers = {}, {}
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url, server.compiles, server.frame = f"http://127.0.0.1:{server.server_port}", True, frame
        client = SchemaRegistryClient({"url": server.url})
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        yield server
        server.shutdown()


def from_registry(registry, subject=None, message=None):
    return SchemaRegistry(registry.url, None, KafkaSettings().registry_tls(), subject, message)


def rows(decoded):
    found = [{} for _ in range(decoded.columns.num_rows)]
    for name, column in zip(decoded.columns.column_names, decoded.columns.columns, strict=True):
        for row, cell in zip(found, column.to_pylist(), strict=True):
            # A column with few entries may be part of a map, and a number may be spelled.
            for key, value in (cell or ()) if not name.strip(".") else [(name, cell)]:
                row.update({} if value is None else {key: value})
    for fault in decoded.faults:
        found[fault.row] = fault.reason
    return found


def decode(schemas, values):
    return rows(SchemaDecoder(schemas, Reading(verbatim=lambda name: True))(Records.of(values)))


def as_json(events):
    texts = [json.dumps(event).encode() for event in events]
    return rows(JsonDecoder(Reading(verbatim=lambda name: True))(Records.of(texts)))


def messages(shop):
    kind, written = shop[1]("shop.Event"), SAME + [pair[0] for pair in CHANGED]
    return [json_format.ParseDict(event, kind(), descriptor_pool=kind.DESCRIPTOR.file.pool) for event in written]


@pytest.mark.parametrize("framed", [True, False])
@pytest.mark.parametrize("source", ["file", "registry"])
def test_a_message_is_read_as_the_json_that_it_means(shop, registry, source, framed):
    values = [registry.frame(message) for message in messages(shop)]
    values = values if framed else [message.SerializeToString() for message in messages(shop)]
    subject, name = (None, None) if framed else ("shop.Event", "Event")
    schemas = ProtobufFile(shop[0], name) if source == "file" else from_registry(registry, subject, name)
    found = decode(schemas, values)
    assert found == as_json([DEFAULTS | event for event in SAME + [pair[1] for pair in CHANGED]])
    assert found[1]["id"] == "18446744073709551615"


def test_a_maps_keys_come_in_one_order(shop):
    value = shop[1]("shop.Event")(counts={f"k{n}": n for n in range(9)}).SerializeToString()
    (event,) = ProtobufFile(shop[0], "Event").reader(None)([value])
    assert list(json.loads(as_text(event))["counts"]) == [f"k{n}" for n in range(9)]


def test_the_indexes_choose_among_a_files_messages(shop, registry):
    kind = shop[1]
    made = [kind("shop.Order")(total=3), kind("shop.Order.Line")(n=4), kind("geo.Place")(city="Oslo")]
    made += [kind("shop.Order.Card")(cards=6), kind("shop.Order.Gift")(gifts=5)]
    values = [registry.frame(message) for message in made]
    # Java does not count the map, so its Gift is 1, and its Card has the index that Python gives to Gift.
    values.append(values[4][:7] + b"\2" + values[4][8:])
    sound = as_json([{"total": 3}, {"n": 4}, {"city": "Oslo", "country": "NOWHERE"}, {"cards": 6}])
    assert decode(from_registry(registry), values) == [*sound, "unknown_schema", {"gifts": "5"}]
    assert decode(from_registry(registry, message="Gift"), values) == ["unknown_schema"] * 4 + [{"gifts": "5"}] * 2


def test_proto2_has_declared_defaults_and_closed_enums(tmp_path):
    text = """syntax = "proto2"; enum E { A = 1; } message M { optional int32 a = 1 [default = 5]; optional int32 b = 2;
        optional E e = 3; optional group G = 4 { optional int32 c = 5; } optional string from = 6;
        map<string, int32> m = 7; }"""
    path, kind = compiled(tmp_path, {"m.proto": text})
    values = [b"", kind("M")(a=0, b=0, e=1, g={"c": 2}).SerializeToString(), b"\x18\x09", b"\x32\x02a\xff"]
    meant = [{"a": 5}, {"a": 0, "b": 0, "e": "A", "g": {"c": 2}}, {"a": 5}, {"a": 5, "from": "a\\xff"}]
    bad_key = b"\x3a\x05\x0a\x01\xff\x10\x01"
    assert decode(ProtobufFile(path, None), [*values, bad_key]) == [*as_json(meant), "malformed"]


def test_each_value_is_judged_alone(shop):
    good, deep = shop[1]("shop.Event")(y=2, tags=["a"]).SerializeToString(), shop[1]("shop.Event")()
    inner = deep
    for _ in range(70):
        inner = inner.parent
    inner.y = 1
    frame = b"\0\0\0\0\1"
    bad = {
        good[:-1]: "malformed",
        b'{"y": 1}': "malformed",
        b"\x08\x01": "malformed",  # An integer where the schema has a double.
        b"\x4a\x01\xff": "malformed",  # A string that is not UTF-8.
        b"\0\0": "malformed",
        frame: "malformed",
        frame + b"\x04\x02": "malformed",
        frame + b"\x02\x12": "unknown_schema",
        deep.SerializeToString(): "name_too_long",
    }
    newer, schemas = good + b"\xa0\x06\x01", ProtobufFile(shop[0], "shop.Event")
    (row,) = decode(schemas, [good])
    assert decode(schemas, [good, *bad, newer, frame + b"\0" + good]) == [row, *bad.values(), row, row]
    rng, values = random.Random(0), [bytearray(message.SerializeToString()) for message in messages(shop)[1:] * 8]
    for value in values:
        value[rng.randrange(len(value))] = rng.randrange(256)
    values = list(map(bytes, values))
    assert decode(schemas, values) == [decode(schemas, [value])[0] for value in values]


def test_a_short_value_cannot_fill_the_memory(tmp_path):
    fields = "".join(f"int32 f{n} = {n};" for n in range(2, 1000))
    path, _ = compiled(tmp_path, {"m.proto": f'syntax = "proto3"; message M {{ repeated M parts = 1; {fields} }}'})
    first, bomb, last = ProtobufFile(path, None).reader(None)([b"", b"\x0a\0" * 20_000, b""])
    assert (json.loads(as_text(first))["f2"], bomb.reason, last) == (0, "too_many_fields", first)


def test_what_cannot_work_is_refused_with_its_cause(shop, registry, tmp_path):
    (tmp_path / "shop.proto").write_text(FILES["shop.proto"])
    with pytest.raises(UsageError, match="descriptor_set_out"):
        ProtobufFile(str(tmp_path / "shop.proto"), None)
    with pytest.raises(UsageError, match=r"no message .*Evnt.*shop\.Event"):
        ProtobufFile(shop[0], "Evnt")
    assert "--protobuf-message" in ProtobufFile(shop[0], None).reader(None)([b""])[0].detail
    value = registry.frame(shop[1]("shop.Event")())
    with pytest.raises(UsageError, match=r"--protobuf-subject .* not in the registry"):
        decode(from_registry(registry, subject="other"), [b""])
    registry.compiles = False
    with pytest.raises(UsageError, match="only as text"):
        decode(from_registry(registry), [value])


def test_a_topic(broker, shop, registry):
    topic, event = broker.topic(), shop[1]("shop.Event")
    broker.produce(topic, [registry.frame(event(id=1)), None, b"\0\0\0\0\x63\0", registry.frame(event())])
    for settings, third in [({"schema_registry": registry.url}, "unknown_schema"), ({"protobuf_schema": shop[0]}, "0")]:
        found = [row for batch in read(broker.url(topic), **settings).batches for row in rows_of(batch)]
        assert [row if isinstance(row, str) else row["id"] for row in found] == ["1", "tombstone", third, "0"]
