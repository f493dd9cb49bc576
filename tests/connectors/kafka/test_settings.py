import subprocess
import sys

import pytest

from streamreg_base.errors import UsageError
from streamreg_connectors.kafka.config import client_config
from streamreg_connectors.kafka.settings import PASSWORD_VARIABLE, KafkaSettings, parse_url, start_timestamp


def test_a_url():
    assert parse_url("kafka://a.example:1,[::1]:2,b/y,x.1,y") == (
        (("a.example", 1), ("::1", 2), ("b", 9092)),
        ("x.1", "y"),
    )


@pytest.mark.parametrize("rest", ["", "a:1", "a:1/", "/t", "a:x/t", "a:70000/t", "a,/t", "a/t/u", "a/t,", "a/.."])
def test_a_wrong_url(rest):
    with pytest.raises(UsageError):
        parse_url(f"kafka://{rest}")


@pytest.mark.parametrize(
    "attempt",
    [
        lambda: parse_url("kafka://ada:hunter2@host/topic"),
        lambda: parse_url("kafka://host/topic?password=hunter2"),
        lambda: KafkaSettings(schema_registry="https://ada:hunter2@host"),
        lambda: KafkaSettings(kafka_option=("sasl_plain_password=hunter2",)),
        lambda: KafkaSettings(kafka_option=("proxy_url=socks5://ada:hunter2@host",)),
        lambda: KafkaSettings(kafka_option=("hunter2",)),
    ],
)
def test_a_secret_in_an_option_is_refused_and_not_repeated(attempt):
    with pytest.raises(UsageError) as refusal:
        attempt()
    assert "hunter2" not in str(refusal.value)


def test_a_start_without_a_zone_is_in_utc():
    assert start_timestamp("1970-01-02") == start_timestamp("1970-01-02T01:00+01:00") == 86_400_000


def test_client_settings_are_typed_and_may_come_from_the_environment(monkeypatch):
    monkeypatch.setenv("WHO", "123")
    config = client_config(KafkaSettings(kafka_option=("client.id=env:WHO", "request_timeout_ms=900")))
    assert (config["client_id"], config["request_timeout_ms"]) == ("123", 900)


@pytest.mark.parametrize(
    ("settings", "advice"),
    [
        ({"start": "yesterday"}, "earliest, latest"),
        ({"kafka_user": "ada"}, "--kafka-sasl"),
        ({"kafka_sasl": "plain", "kafka_user": "ada"}, PASSWORD_VARIABLE),
        ({"kafka_sasl": "plain", "kafka_user": "ada", "kafka_password_file": "absent"}, "cannot read the secret"),
        ({"kafka_ca": "absent"}, "--kafka-ca"),
        ({"kafka_option": ("request_timeout=5",)}, "did you mean request_timeout_ms"),
        ({"kafka_option": ("enable_auto_commit=true",)}, "not a setting that applies"),
        ({"kafka_option": ("fetch_max_bytes=lots",)}, "whole number"),
        ({"kafka_option": ("client_id=env:ABSENT_VARIABLE",)}, "ABSENT_VARIABLE"),
        ({"kafka_option": ("request_timeout_ms=400",)}, "fetch_max_wait_ms"),
    ],
)
def test_wrong_options_are_named(settings, advice, monkeypatch):
    monkeypatch.delenv(PASSWORD_VARIABLE, raising=False)
    with pytest.raises(UsageError, match=advice):
        client_config(KafkaSettings(**settings))


def test_the_settings_import_nothing_heavy():
    check = "import sys, streamreg_connectors.kafka.settings; assert not {'kafka', 'numpy'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)
