import contextlib
import json
import logging
import subprocess
import sys
import threading
from types import SimpleNamespace

import numpy as np
import pytest
from kafka.admin import ScramMechanism, UserScramCredentialUpsertion

from streamreg_base.arrays import strings
from streamreg_base.errors import UsageError
from streamreg_connectors.kafka.settings import KEY_PASSWORD_VARIABLE, PASSWORD_VARIABLE, KafkaSettings
from streamreg_connectors.kafka.sink import KafkaSink
from tests.broker import Broker, free_port, require
from tests.connectors.kafka.reading import events, read

PASSWORD = "correct-horse-battery"
KEY_PASSWORD = "staple-for-the-key"


def certificate(folder, name, *protection):
    command = f"openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -days 2 -subj /CN={name}".split()
    files = ["-keyout", folder / f"{name}.key", "-out", folder / f"{name}.pem"]
    subprocess.run([*command, "-addext", "subjectAltName=IP:127.0.0.1", *files, *protection], check=True)
    return str(folder / f"{name}.pem"), str(folder / f"{name}.key")


@pytest.fixture(scope="module")
def secure(tmp_path_factory):
    require("openssl")
    folder = tmp_path_factory.mktemp("secure")
    authority, _ = certificate(folder, "broker", "-nodes")
    cert, key = certificate(folder, "client", "-passout", f"pass:{KEY_PASSWORD}")
    (folder / "store.pem").write_text((folder / "broker.key").read_text() + (folder / "broker.pem").read_text())
    broker = Broker(folder)
    ports = {"PLAINTEXT": broker.port, "CONTROLLER": broker.controller_port}
    ports |= {listener: free_port() for listener in ("SSL", "SASL_SSL", "SASL_PLAINTEXT")}
    broker.properties |= {
        "listeners": ",".join(f"{name}://127.0.0.1:{port}" for name, port in ports.items()),
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": folder / "store.pem",
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": cert,
        "listener.name.ssl.ssl.client.auth": "required",
        "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
    }
    modules = "org.apache.kafka.common.security"
    for listener in ("listener.name.sasl_ssl", "listener.name.sasl_plaintext"):
        login = f'{modules}.plain.PlainLoginModule required user_ada="{PASSWORD}";'
        broker.properties[f"{listener}.plain.sasl.jaas.config"] = login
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
        yield SimpleNamespace(broker=broker, urls=urls, ca=authority, cert=cert, key=key)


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
