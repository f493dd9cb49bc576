import base64
import io
import json
import ssl
import threading
from datetime import UTC, datetime
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import fastavro
import pytest

from streamreg_base.errors import UsageError
from streamreg_connectors.formats.avro import AvroFile
from streamreg_connectors.formats.json_events import JsonDecoder
from streamreg_connectors.formats.schemas import SchemaDecoder
from streamreg_connectors.kafka.settings import REGISTRY_KEY_PASSWORD_VARIABLE, REGISTRY_LOGIN_VARIABLE
from streamreg_connectors.records import Records
from streamreg_connectors.source import Reading
from tests.certificates import certificate
from tests.connectors.kafka.reading import Reader, read


def record(name, **fields):
    return {"type": "record", "name": name, "fields": [{"name": key, "type": kind} for key, kind in fields.items()]}


PLACE = record("Place", city="string")
FIRST = record("Event", n="long")
SECOND = record("Event", place="Place", n="long")
ANSWERS = {
    "/schemas/ids/1": {"schema": json.dumps(FIRST)},
    "/schemas/ids/2": {"schema": json.dumps(SECOND), "references": [{"name": "Place", "subject": "a/b", "version": 3}]},
    "/subjects/a%2Fb/versions/3?deleted=true": {"schema": json.dumps(PLACE)},  # It was soft-deleted.
    "/subjects/first/versions/1?deleted=true": {"schema": json.dumps(FIRST)},
    "/schemas/ids/5": {
        "schema": json.dumps(["Place", "Event"]),
        "references": [
            {"name": "Place", "subject": "a/b", "version": 3},
            {"name": "Event", "subject": "first", "version": 1},
        ],
    },
    "/schemas/ids/3": {"schema": "{}", "schemaType": "JSON"},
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
def registry(request, tmp_path, monkeypatch):
    """A stand-in for a schema registry. Given a parameter, it speaks TLS and demands a client certificate."""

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
        if hasattr(request, "param"):
            server.ca, _ = certificate(tmp_path, "authority")
            context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=server.ca)
            context.verify_mode, context.verify_flags = ssl.CERT_REQUIRED, ssl.VERIFY_DEFAULT
            context.maximum_version = request.param
            context.load_cert_chain(*certificate(tmp_path, "registry", signer="authority"))
            server.socket = context.wrap_socket(server.socket, server_side=True)
            server.url = server.url.replace("http", "https")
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
    avro = SchemaDecoder(AvroFile(schema_file(tmp_path, schema)), Reading())(Records.of(values))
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
        AvroFile(schema_file(tmp_path, schema))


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
        reader.until(lambda: len(registry.asked) > 2)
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


@pytest.mark.parametrize("registry", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3], indirect=True)
def test_a_registry_behind_a_private_authority(broker, registry, tmp_path, monkeypatch):
    topic, settings = broker.topic(), {"schema_registry": registry.url}
    # The topic is empty, so these refusals cannot wait for an event.
    with pytest.raises(UsageError, match="--schema-registry-ca"):
        read(broker.url(topic), **settings)
    settings["schema_registry_ca"] = registry.ca
    with pytest.raises(UsageError, match="--schema-registry-cert"):
        read(broker.url(topic), **settings)
    cert, key = certificate(tmp_path, "client", signer="authority", password="staple")
    monkeypatch.setenv(REGISTRY_KEY_PASSWORD_VARIABLE, "staple")
    broker.produce(topic, [framed(1, FIRST, {"n": 7})])
    assert cells(read(broker.url(topic), schema_registry_cert=cert, schema_registry_key=key, **settings), "n") == ["7"]


def test_a_top_level_union_of_references(broker, registry):
    topic, union = broker.topic(), [PLACE, FIRST]
    broker.produce(topic, [framed(5, union, {"n": 4}), framed(5, union, {"city": "Oslo"})])
    reader = read(broker.url(topic), schema_registry=registry.url)
    assert (cells(reader, "n"), cells(reader, "city")) == (["4", None], [None, "Oslo"])


def logical(kind, name, **more):
    return {"type": {"type": kind, "logicalType": name, **more}}


@pytest.mark.parametrize(
    ("field", "written_as", "written", "meant"),
    [
        ({"type": "double", "default": None}, "double", 1.5, 1.5),
        ({"type": "int", "default": "0"}, "int", 3, 3),
        ({"type": ["string", "long"], "default": None}, ["string", "long"], "a", "a"),
        ({"type": {"type": "enum", "name": "E", "symbols": ["A"], "default": "B"}}, "int", 0, "A"),
        (logical("long", "timestamp-millis"), "long", 2**63 - 1, None),
        (logical("long", "timestamp-micros"), "long", -(2**63), None),
        (logical("long", "local-timestamp-millis"), "long", 2**63 - 1, None),
        (logical("int", "date"), "int", 2**31 - 1, None),
        (logical("int", "date"), "int", 1, "1970-01-02"),
        (logical("int", "time-millis"), "int", 86_400_000, None),
        (logical("string", "uuid"), "string", "", ""),
        (logical("string", "uuid"), "string", "guest", "guest"),
        (logical("string", "uuid"), "string", "A" * 32, "aaaaaaaa-aaaa-aaaa-aaaa-aaaaaaaaaaaa"),
        (logical("bytes", "decimal", precision=2, scale=2), "bytes", (-12345).to_bytes(2, signed=True), -123.45),
        (logical("bytes", "decimal", precision=1, scale=3), "bytes", b"\5", 0.005),
        (logical("long", "unheard-of"), "long", 5, 5),
    ],
)
def test_what_a_java_producer_may_write_is_read(tmp_path, field, written_as, written, meant):
    schema = record("Event", n="long")
    schema["fields"].append({"name": "x", **field})
    value = framed(1, record("Event", n="long", x=written_as), {"n": 1, "x": written})
    avro = SchemaDecoder(AvroFile(schema_file(tmp_path, schema)), Reading())(Records.of([value]))
    plain = JsonDecoder(Reading())(Records.of([json.dumps({"n": 1, "x": meant}).encode()]))
    assert (avro.columns.to_pylist(), avro.faults) == (plain.columns.to_pylist(), [])
