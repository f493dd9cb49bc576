"""What a managed cluster does: TLS, logins that expire, ACLs, quotas, and closing idle connections."""

import contextlib
import json
import logging
import ssl
import subprocess
import sys
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from kafka.admin import (
    ACL,
    ACLOperation,
    ACLPermissionType,
    ResourcePattern,
    ResourceType,
    ScramMechanism,
    UserScramCredentialUpsertion,
)
from kafka.protocol.admin import AlterClientQuotasRequest, CreateTopicsRequest
from kafka.protocol.broker_version_data import BrokerVersionData

from streamreg_base.arrays import strings
from streamreg_base.errors import UsageError
from streamreg_connectors.kafka.cluster import Cluster
from streamreg_connectors.kafka.settings import KEY_PASSWORD_VARIABLE, PASSWORD_VARIABLE, Address, KafkaSettings
from streamreg_connectors.kafka.sink import KafkaSink
from tests.broker import Broker, eventually, free_port
from tests.certificates import certificate
from tests.connectors.kafka.reading import Reader, events, read

PASSWORD = "correct-horse-battery"
KEY_PASSWORD = "staple-for-the-key"
SESSION_SECONDS = 1.5
IDLE_SECONDS = 3


@pytest.fixture(scope="module")
def secure(tmp_path_factory):
    folder = tmp_path_factory.mktemp("secure")
    authority, _ = certificate(folder, "authority")
    certificate(folder, "broker", signer="authority")
    cert, key = certificate(folder, "client", signer="authority", password=KEY_PASSWORD)
    (folder / "store.pem").write_text((folder / "broker.key").read_text() + (folder / "broker.pem").read_text())
    broker = Broker(folder)
    ports = {"PLAINTEXT": broker.port, "CONTROLLER": broker.controller_port}
    ports |= {listener: free_port() for listener in ("SSL", "SASL_SSL", "SASL_PLAINTEXT")}
    broker.properties |= {
        "listeners": ",".join(f"{name}://127.0.0.1:{port}" for name, port in ports.items()),
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": folder / "store.pem",
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": authority,
        "listener.name.ssl.ssl.client.auth": "required",
        "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
        "connections.max.idle.ms": 1000 * IDLE_SECONDS,
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS;User:ada;User:CN=client",
        "quota.window.num": 2,  # So that a quota takes hold within a second.
        "auto.create.topics.enable": "true",
    }
    modules = "org.apache.kafka.common.security"
    for listener in ("listener.name.sasl_ssl", "listener.name.sasl_plaintext"):
        login = f'{modules}.plain.PlainLoginModule required user_ada="{PASSWORD}" user_bob="{PASSWORD}";'
        broker.properties[f"{listener}.plain.sasl.jaas.config"] = login
        for mechanism in ("plain", "scram-sha-256", "scram-sha-512"):
            broker.properties[f"{listener}.{mechanism}.connections.max.reauth.ms"] = int(1000 * SESSION_SECONDS)
        for bits in (256, 512):
            login = f"{modules}.scram.ScramLoginModule required;"
            broker.properties[f"{listener}.scram-sha-{bits}.sasl.jaas.config"] = login
    with broker:
        with broker.admin() as admin:
            for mechanism in (ScramMechanism.SCRAM_SHA_256, ScramMechanism.SCRAM_SHA_512):
                admin.alter_user_scram_credentials([UserScramCredentialUpsertion("ada", mechanism, PASSWORD)])
        topic = broker.topic()
        broker.produce(topic, events(0, 5000))
        urls = {name: f"kafka://127.0.0.1:{port}/{topic}" for name, port in ports.items()}
        yield SimpleNamespace(broker=broker, urls=urls, ports=ports, ca=authority, cert=cert, key=key)


@pytest.mark.parametrize("listener", ["SASL_SSL", "SASL_PLAINTEXT"])
@pytest.mark.parametrize("mechanism", ["plain", "scram-sha-256", "scram-sha-512"])
def test_sasl_and_the_password_goes_nowhere_else(secure, listener, mechanism, monkeypatch, caplog):
    caplog.set_level(1)
    monkeypatch.setenv(PASSWORD_VARIABLE, PASSWORD)
    settings = {"kafka_sasl": mechanism, "kafka_user": "ada", "kafka_ca": secure.ca if "SSL" in listener else None}
    reader = read(secure.urls[listener], **settings)
    assert reader.numbers == list(range(5000))
    seen = [caplog.text, json.dumps(reader.positions), repr(reader.source.status()), repr(KafkaSettings(**settings))]
    assert PASSWORD not in "".join(seen)


@pytest.mark.parametrize("mechanism", ["plain", "scram-sha-512"])
def test_a_wrong_password_is_refused_at_once(secure, mechanism, tmp_path, caplog):
    caplog.set_level(logging.DEBUG)
    (tmp_path / "password").write_text("not-the-secret\n")
    settings = {"kafka_sasl": mechanism, "kafka_user": "ada", "kafka_password_file": str(tmp_path / "password")}
    with pytest.raises(UsageError, match=r"Authentication failed.*--kafka-password-file") as refusal:
        read(secure.urls["SASL_SSL"], kafka_ca=secure.ca, **settings)
    sink = KafkaSink(secure.urls["SASL_PLAINTEXT"], KafkaSettings(**settings))
    with contextlib.closing(sink), pytest.raises(UsageError, match="Authentication failed"):
        sink.open(None, threading.Event())
    assert "not-the-secret" not in caplog.text + str(refusal.value)
    (tmp_path / "password").write_text(PASSWORD + "\n")
    assert len(read(secure.urls["SASL_PLAINTEXT"], **settings).rows) == 5000


def test_the_command_refuses_a_wrong_password_and_stores_no_right_one(secure, tmp_path, monkeypatch):
    command = [sys.executable, "-m", "streamreg", "run", secure.urls["SASL_SSL"], "--target", "n", "--until-end"]
    command += ["--checkpoint", tmp_path, "--kafka-sasl", "plain", "--kafka-user", "ada", "--kafka-ca", secure.ca]
    for password, status, said in [("not-the-secret", 2, PASSWORD_VARIABLE), (PASSWORD, 0, '"events":5000')]:
        monkeypatch.setenv(PASSWORD_VARIABLE, password)
        done = subprocess.run([*command, "--json"], capture_output=True, text=True)
        assert done.returncode == status, done.stderr
        assert said in done.stderr + done.stdout.replace(" ", "")
        assert password not in done.stderr + done.stdout
        assert not any(password.encode() in file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())


def test_a_client_certificate_with_an_encrypted_key(secure, monkeypatch):
    settings = {"kafka_ca": secure.ca, "kafka_cert": secure.cert, "kafka_key": secure.key}
    with pytest.raises(UsageError, match=KEY_PASSWORD_VARIABLE):
        read(secure.urls["SSL"], **settings)
    monkeypatch.setenv(KEY_PASSWORD_VARIABLE, KEY_PASSWORD)
    url = secure.urls["SSL"] + "-copy"
    with contextlib.closing(KafkaSink(url, KafkaSettings(**settings))) as sink:
        sink.open(None, threading.Event())
        sink.write(strings([json.dumps({"n": n, "pad": "x" * 500}) + "\n" for n in range(9000)], np.int64))
        sink.flush()
    assert read(url, **settings).numbers == list(range(9000))


def test_wrong_tls_options_are_named(secure, monkeypatch):
    monkeypatch.setenv(PASSWORD_VARIABLE, PASSWORD)
    login = {"kafka_sasl": "plain", "kafka_user": "ada"}
    by_another_name = secure.urls["SASL_SSL"].replace("127.0.0.1", "localhost")
    for url, settings, advice in [
        (secure.urls["SSL"], {"kafka_tls": True}, "--kafka-ca"),
        (by_another_name, {"kafka_ca": secure.ca, **login}, "Hostname mismatch"),
        (secure.urls["SSL"], {"kafka_ca": secure.ca}, "--kafka-cert"),
        (secure.urls["SSL"], {}, "--kafka-tls"),
        (secure.urls["PLAINTEXT"], login, "takes SASL"),
    ]:
        with pytest.raises(UsageError, match=advice):
            read(url, **settings)
    assert read(by_another_name, kafka_ca=secure.ca, kafka_option=("ssl_check_hostname=false",), **login).rows


def test_a_plain_authority_is_trusted_where_python_is_strict(secure, monkeypatch):
    def as_from_python_3_13(create=ssl.create_default_context, **files):
        context = create(**files)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr(ssl, "create_default_context", as_from_python_3_13)
    monkeypatch.setenv(KEY_PASSWORD_VARIABLE, KEY_PASSWORD)
    assert len(read(secure.urls["SSL"], kafka_ca=secure.ca, kafka_cert=secure.cert, kafka_key=secure.key).rows) == 5000


def url_of(secure, topic, listener="SASL_PLAINTEXT"):
    return f"kafka://127.0.0.1:{secure.ports[listener]}/{topic}"


@contextlib.contextmanager
def opened(url, stop=None, **settings):
    with contextlib.closing(KafkaSink(url, KafkaSettings(**settings))) as sink:
        sink.open(None, stop or threading.Event())
        yield sink


def deliver(sink, numbers, padding=0):
    sink.write(strings([json.dumps({"n": n, "pad": "x" * padding}) + "\n" for n in numbers], np.int64))
    sink.flush()


def watch(reader, sink, finished):
    """Fails if either is ever not ready meanwhile."""

    def check():
        assert reader.ready
        assert sink.status().ready
        return finished()

    reader.until(check)


def complaints(caplog):
    ours = [record for record in caplog.records if record.name.startswith("streamreg")]
    return [record.getMessage() for record in ours if record.levelno >= logging.WARNING]


@pytest.mark.parametrize(("listener", "mechanism"), [("SASL_SSL", "scram-sha-512"), ("PLAINTEXT", None)])
def test_expiring_logins_and_idle_connections_are_no_outage(secure, listener, mechanism, monkeypatch, caplog):
    monkeypatch.setenv(PASSWORD_VARIABLE, PASSWORD)
    monkeypatch.setattr("streamreg_connectors.kafka.monitor.PROBE_SECONDS", 2 if mechanism else IDLE_SECONDS + 0.8)
    for module in ("fetcher", "producer"):  # Not even one request may fail.
        monkeypatch.setattr(f"streamreg_connectors.kafka.{module}.FAILURES_FOR_OUTAGE", 1)
    url = url_of(secure, secure.broker.topic(), listener)
    settings = {"kafka_sasl": mechanism, "kafka_user": "ada", "kafka_ca": secure.ca} if mechanism else {}
    with Reader(url, **settings) as reader, opened(url, **settings) as sink:
        deliver(sink, [0])
        reader.until_rows(1).until(lambda: reader.ready)
        later = time.monotonic() + IDLE_SECONDS + 2
        watch(reader, sink, lambda: time.monotonic() > later)
        deliver(sink, [1])
        watch(reader, sink, lambda: len(reader.rows) == 2)
    assert (reader.numbers, complaints(caplog)) == ([0, 1], [])


def limited_client(broker, quota, value):
    """The id of a new client with that quota."""
    client = uuid.uuid4().hex
    entry = [("client-id", client)], [(quota, value, False)]
    with contextlib.closing(Cluster([], KafkaSettings(), lambda: False)) as cluster:
        answer = cluster.call(Address("127.0.0.1", broker.port), AlterClientQuotasRequest(entries=[entry]))
    assert not answer.entries[0].error_code
    broker.topic()  # Once the broker knows of this, it knows of the quota.
    return client


@pytest.mark.parametrize(
    ("quota", "value"), [("producer_byte_rate", 50e3), ("consumer_byte_rate", 60e3), ("request_percentage", 0.5)]
)
def test_a_quota_is_waited_out(secure, quota, value, monkeypatch, caplog):
    caplog.set_level(logging.INFO, "streamreg_connectors")
    monkeypatch.setenv(PASSWORD_VARIABLE, PASSWORD)
    client, url = limited_client(secure.broker, quota, value), url_of(secure, secure.broker.topic())
    options = (f"client_id={client}", "batch_size=20000")
    settings = {"kafka_sasl": "plain", "kafka_user": "ada", "kafka_option": options}
    with Reader(url, **settings) as reader, opened(url, **settings) as sink, ThreadPoolExecutor() as pool:
        reader.until(lambda: reader.ready)
        writing = pool.submit(deliver, sink, range(150), 1000)
        watch(reader, sink, lambda: writing.done() and len(reader.rows) >= 150)
        writing.result()
    assert (reader.numbers, complaints(caplog)) == (list(range(150)), [])
    assert "over its quota" in caplog.text


def test_a_throttle_may_outlast_the_timeouts_the_login_and_a_stop(secure, monkeypatch, caplog):
    monkeypatch.setenv(PASSWORD_VARIABLE, PASSWORD)
    monkeypatch.setattr("streamreg_connectors.kafka.producer.FAILURES_FOR_OUTAGE", 1)
    client, topic = limited_client(secure.broker, "producer_byte_rate", 20e3), secure.broker.topic()
    options, stop = (f"client_id={client}", "request_timeout_ms=3000"), threading.Event()
    with opened(url_of(secure, topic), stop, kafka_sasl="plain", kafka_user="ada", kafka_option=options) as sink:
        deliver(sink, [0], 110_000)  # Over 4 s too much.
        stop.set()
        deliver(sink, [1])
    assert (read(secure.broker.url(topic)).numbers, complaints(caplog)) == ([0, 1], [])


def allow(broker, operation, kind, name):
    acl = ACL("User:bob", "*", operation, ACLPermissionType.ALLOW, ResourcePattern(kind, name))
    with broker.admin() as admin:
        assert not admin.create_acls([acl])["failed"]
    broker.topic()  # Once the broker knows of this, it knows of the ACL.


def test_the_documented_acls_suffice_and_a_missing_one_is_named(secure, monkeypatch, caplog):
    monkeypatch.setenv(PASSWORD_VARIABLE, PASSWORD)
    broker, topic, bob = secure.broker, uuid.uuid4().hex, {"kafka_sasl": "plain", "kafka_user": "bob"}
    url = url_of(secure, topic)

    def write():
        with opened(url, **bob) as sink:
            deliver(sink, range(3))

    with pytest.raises(UsageError, match="Write on one that it writes"):
        write()
    allow(broker, ACLOperation.WRITE, ResourceType.TOPIC, topic)
    with pytest.raises(UsageError, match="Create on it"):
        write()
    allow(broker, ACLOperation.CREATE, ResourceType.TOPIC, topic)
    write()
    with pytest.raises(UsageError, match="Read on the topic"):
        read(url, **bob)

    source = broker.topic()
    broker.produce(source, events(0, 3))
    allow(broker, ACLOperation.READ, ResourceType.TOPIC, source)
    with pytest.raises(UsageError, match="Write on the topic"), opened(url_of(secure, source), **bob) as sink:
        deliver(sink, [9])
    with Reader(url_of(secure, source), group=source, start="1h", **bob) as reader:
        reader.until_rows(3).source.commit(reader.position)
        eventually(lambda: "Read on the group" in caplog.text)
        assert reader.ready
        allow(broker, ACLOperation.READ, ResourceType.GROUP, source)
        eventually(lambda: broker.committed(source, source) == 3)
    assert reader.numbers == read(broker.url(topic)).numbers == [0, 1, 2]


def test_a_missing_topic_before_kafka_2_4(secure, broker, monkeypatch):
    """The brokers are made to seem that old. Only the secured one makes a topic that is asked about."""

    def version(known, request, agreed=BrokerVersionData.api_version, **limits):
        known.api_versions[CreateTopicsRequest.API_KEY] = (0, 3)
        return agreed(known, request, **limits)

    monkeypatch.setattr(BrokerVersionData, "api_version", version)
    url = secure.broker.url(uuid.uuid4().hex)
    with opened(url) as sink:
        deliver(sink, range(3))
    assert read(url).numbers == [0, 1, 2]
    with pytest.raises(UsageError, match=r"before Kafka 2\.4.*make it first"), opened(broker.url("unmade")):
        pass
