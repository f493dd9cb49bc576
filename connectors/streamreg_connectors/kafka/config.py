"""Turns the options into kafka-python's settings, secrets included. The result is never logged or stored."""

import difflib
import os
import ssl
from typing import Any

from streamreg_base.errors import UsageError, quoted
from streamreg_base.options import read_secret
from streamreg_connectors.kafka.settings import PASSWORD_VARIABLE, KafkaSettings

DEFAULTS: dict[str, Any] = {
    "client_id": "streamreg",
    "request_timeout_ms": 30_000,
    "socket_connection_setup_timeout_ms": 10_000,
    "retry_backoff_ms": 250,
    "receive_message_max_bytes": 128 << 20,
    "receive_buffer_bytes": 0,
    "send_buffer_bytes": 0,
    "proxy_url": None,
    "security_protocol": "PLAINTEXT",
    "ssl_check_hostname": True,
    "ssl_ciphers": None,
    "ssl_crlfile": None,
    "sasl_mechanism": None,
    "sasl_plain_username": None,
    "sasl_plain_password": None,
    "sasl_kerberos_name": None,
    "sasl_kerberos_service_name": "kafka",
    "sasl_kerberos_domain_name": None,
    "isolation_level": "read_committed",
    "fetch_min_bytes": 1,
    "fetch_max_wait_ms": 500,
    "fetch_max_bytes": 16 << 20,
    "max_partition_fetch_bytes": 2 << 20,
    "batch_size": 512 << 10,
    "compression_type": "none",
}
CHOICES = {
    "security_protocol": ("PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"),
    "sasl_mechanism": ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "GSSAPI", "AWS_MSK_IAM"),
    "isolation_level": ("read_committed", "read_uncommitted"),
    "compression_type": ("none", "gzip", "snappy", "lz4", "zstd"),
    "ssl_check_hostname": ("true", "false"),
}


def client_config(settings: KafkaSettings) -> dict[str, Any]:
    """Reads the secrets and certificates anew."""
    config = dict(DEFAULTS)
    tls = settings.kafka_tls or settings.kafka_ca or settings.kafka_cert
    config["security_protocol"] = ("SASL_" if settings.kafka_sasl else "") + ("SSL" if tls else "PLAINTEXT")
    if settings.kafka_sasl:
        config["sasl_mechanism"] = settings.kafka_sasl.upper()
        config["sasl_plain_username"] = settings.kafka_user
        config["sasl_plain_password"] = read_secret(settings.kafka_password_file, PASSWORD_VARIABLE)
    config.update(map(_parse_option, settings.kafka_option))
    if settings.kafka_sasl and not config["sasl_plain_password"]:
        raise UsageError(f"--kafka-sasl needs a password; set ${PASSWORD_VARIABLE} or give --kafka-password-file")
    if config["security_protocol"].startswith("SASL") and not config["sasl_mechanism"]:
        raise UsageError("a SASL security_protocol needs --kafka-sasl, or --kafka-option sasl_mechanism=NAME")
    if config["request_timeout_ms"] <= config["fetch_max_wait_ms"]:
        raise UsageError(f"request_timeout_ms must be more than fetch_max_wait_ms, {config['fetch_max_wait_ms']}")
    config["ssl_context"] = _tls_context(settings, config) if config["security_protocol"].endswith("SSL") else None
    return config


def _parse_option(setting: str) -> tuple[str, Any]:
    name, _, text = setting.partition("=")
    name = name.replace(".", "_")
    if name not in DEFAULTS:
        close = difflib.get_close_matches(name, DEFAULTS, 1, 0.8)
        advice = f"did you mean {close[0]}?" if close else f"these are: {', '.join(DEFAULTS)}"
        raise UsageError(f"--kafka-option {quoted(name)} is not a setting that applies here; {advice}")
    if text.startswith("env:"):
        if text[4:] not in os.environ:
            raise UsageError(f"--kafka-option {name}: the environment has no {quoted(text[4:])}")
        text = os.environ[text[4:]]
    if name in CHOICES:
        choice = {choice.lower(): choice for choice in CHOICES[name]}.get(text.lower())
        if choice is None:
            raise UsageError(f"--kafka-option {name} takes one of {', '.join(CHOICES[name])}")
        return name, choice == "true" if isinstance(DEFAULTS[name], bool) else choice
    if isinstance(DEFAULTS[name], int):
        if not (text.isdecimal() and len(text) <= 10 and 0 < int(text) < 2**31):
            raise UsageError(f"--kafka-option {name} takes a whole number from 1 to {2**31 - 1}")
        return name, int(text)
    return name, text


def _tls_context(settings: KafkaSettings, config: dict[str, Any]) -> ssl.SSLContext:
    context = settings.broker_tls().context()
    context.check_hostname = config["ssl_check_hostname"]
    try:
        if config["ssl_crlfile"]:
            doing = "read ssl_crlfile"
            context.load_verify_locations(config["ssl_crlfile"])
            context.verify_flags |= ssl.VERIFY_CRL_CHECK_LEAF
        if config["ssl_ciphers"]:
            doing = "use ssl_ciphers"
            context.set_ciphers(config["ssl_ciphers"])
    except OSError as error:
        raise UsageError(f"cannot {doing}: {error.strerror or error}") from None
    return context
