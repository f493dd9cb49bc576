import base64
import io
import json
import threading
from datetime import UTC, datetime
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import fastavro
import pytest

from streamreg_base.errors import UsageError
from streamreg_connectors.formats.avro import AvroDecoder
from streamreg_connectors.formats.avro_schemas import SchemaFile
from streamreg_connectors.formats.json_events import JsonDecoder
from streamreg_connectors.kafka.settings import REGISTRY_LOGIN_VARIABLE
from streamreg_connectors.records import Records
from streamreg_connectors.source import Reading
from tests.connectors.kafka.reading import Reader, read


def record(name, **fields):
    return {"type": "record", "name": name, "fields": [{"name": key, "type": kind} for key, kind in fields.items()]}


PLACE = record("Place", city="string")
FIRST = record("Event", n="long")
SECOND = record("Event", place="Place", n="long")
ANSWERS = {
    "/schemas/ids/1": {"schema": json.dumps(FIRST)},
    "/schemas/ids/2": {"schema": json.dumps(SECOND), "references": [{"name": "Place", "subject": "a/b", "version": 3}]},
    "/subjects/a%2Fb/versions/3": {"schema": json.dumps(PLACE)},
    "/schemas/ids/3": {"schema": "message Event {}", "schemaType": "PROTOBUF"},
}


def framed(id, schema, datum):
    out = io.BytesIO()
    out.write(b"\0" + id.to_bytes(4, "big"))
    fastavro.schemaless_writer(out, schema, datum)
    return out.getvalue()


def schema_file(folder, schema):
    (folder / "event.avsc").write_text(json.dumps(schema))
    return str(folder / "event.avsc")


def cells(reader, name):
    rows = [row for batch in reader.batches for row in batch.columns.to_pylist()]
    return [row.get(name) for row, place in zip(rows, reader.rows, strict=True) if not place.fault]


@pytest.fixture
def registry(monkeypatch):
    """A stand-in for a schema registry."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.asked.append(self.path)
            status, answer = (200, ANSWERS[self.path]) if self.path in ANSWERS else (404, {"error_code": 40403})
            if self.headers["Authorization"] != "Basic " + base64.b64encode(b"ada:secret").decode():
                status, answer = 401, {}
            if server.failing:
                status, answer = server.failing, {}
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(answer).encode())

        def log_message(self, *arguments):
            pass

    monkeypatch.setenv(REGISTRY_LOGIN_VARIABLE, "ada:secret")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked, server.failing, server.url = [], None, f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        yield server
        server.shutdown()


def test_a_datum_is_read_as_its_json_is(tmp_path):
    schema = record(
        "Event",
        x=["null", "double"],
        ok="boolean",
        place=PLACE,
        tags={"type": "array", "items": "string"},
        counts={"type": "map", "values": "int"},
        at={"type": "long", "logicalType": "timestamp-millis"},
        price={"type": "bytes", "logicalType": "decimal", "precision": 6, "scale": 2},
    )
    common = {"ok": True, "place": {"city": "Zürich"}, "tags": ["a", "b"], "counts": {"k": 2}}
    xs = [1.5, None, float("nan"), float("inf")]
    moment = datetime(2026, 1, 2, tzinfo=UTC)
    values = [framed(9, schema, {"x": x, **common, "at": moment, "price": Decimal("3.25")}) for x in xs]
    texts = [json.dumps({"x": x, **common, "at": moment.isoformat(), "price": 3.25}).encode() for x in xs]
    avro = AvroDecoder(SchemaFile(schema_file(tmp_path, schema)), Reading())(Records.of(values))
    plain = JsonDecoder(Reading())(Records.of(texts))
    assert avro.columns.to_pylist() == plain.columns.to_pylist()
    assert avro.faults == plain.faults


def test_a_schema_from_a_file_and_values_that_do_not_fit_it(broker, tmp_path):
    topic, schema = broker.topic(), record("Event", n="long", word="string")
    good = [framed(1, schema, {"n": n, "word": "ends in\r"}) for n in range(2)]
    bad = [b'{"n": 1}', b"", b"\0\0", good[0][:-3], good[0] + b"x", good[0][:6] + b"\xfe" * 8 + b"\x01", None]
    broker.produce(topic, [good[0], *bad, good[1]])
    reader = read(broker.url(topic), avro_schema=schema_file(tmp_path, schema))
    assert [row.fault for row in reader.rows] == [None, *["malformed"] * 6, "tombstone", None]
    assert cells(reader, "n") == ["0", "1"]
    assert reader.rows[0].raw == good[0]


@pytest.mark.parametrize(
    "schema",
    [{"type": "recrod"}, record("Link", next=["null", "Link"]), record("A", a={"type": "array", "items": "null"})],
)
def test_an_unusable_schema_file_is_refused(tmp_path, schema):
    with pytest.raises(UsageError, match="--avro-schema"):
        SchemaFile(schema_file(tmp_path, schema))


def test_schemas_from_a_registry(broker, registry):
    topic, inlined = broker.topic(), record("Event", place=PLACE, n="long")
    newer = framed(2, inlined, {"place": {"city": "Oslo"}, "n": 1})
    broker.produce(
        topic, [framed(1, FIRST, {"n": 0}), newer, b"\0\0\0\0\3x", b"\0\0\0\0\4x", framed(1, FIRST, {"n": 2})]
    )
    reader = read(broker.url(topic), schema_registry=registry.url, batch_size=2)
    assert [row.fault for row in reader.rows] == [None, None, "unknown_schema", "unknown_schema", None]
    assert cells(reader, "n") == ["0", "1", "2"]
    assert cells(reader, "place.city") == [None, "Oslo", None]
    assert registry.asked.count("/schemas/ids/1") == 1


def test_events_wait_for_a_registry_that_is_down(broker, registry):
    topic, registry.failing = broker.topic(), 503
    broker.produce(topic, [framed(1, FIRST, {"n": 7})])
    with Reader(broker.url(topic), schema_registry=registry.url) as reader:
        reader.until(lambda: len(registry.asked) > 1)
        assert (reader.ready, reader.rows) == (False, [])
        registry.failing = None
        reader.until_rows(1).until(lambda: reader.ready)
    assert cells(reader, "n") == ["7"]


@pytest.mark.parametrize(("status", "advice"), [(401, "login"), (404, "registry's address")])
def test_a_wrong_registry_or_login_stops_the_job(broker, registry, status, advice):
    topic, registry.failing = broker.topic(), status
    broker.produce(topic, [framed(1, FIRST, {"n": 7})])
    with pytest.raises(UsageError, match=advice):
        read(broker.url(topic), schema_registry=registry.url)
