"""The options for Kafka, and the addresses and secrets that they point to."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal, NamedTuple

from streamreg_base.errors import UsageError, quoted
from streamreg_base.options import option, parse_duration
from streamreg_connectors.tls import TlsFiles

SCHEME = "kafka://"
PASSWORD_VARIABLE = "STREAMREG_KAFKA_PASSWORD"
KEY_PASSWORD_VARIABLE = "STREAMREG_KAFKA_KEY_PASSWORD"
REGISTRY_LOGIN_VARIABLE = "STREAMREG_SCHEMA_REGISTRY_LOGIN"
REGISTRY_KEY_PASSWORD_VARIABLE = "STREAMREG_SCHEMA_REGISTRY_KEY_PASSWORD"

# What Kafka's ListOffsets request takes in place of a time.
LATEST = -1
EARLIEST = -2


@dataclass(frozen=True)
class KafkaSettings:
    """Kafka"""

    until_end: bool = option(False, "Stop a topic at the offsets seen at start.")
    start: str = option(
        "earliest",
        "Where to begin a topic that the checkpoint does not know: earliest, latest, a time such as "
        "2026-05-01T12:00Z, or an age such as 2h.",
        metavar="WHEN",
    )
    group: str | None = option(
        None, "The consumer group that is told the offsets, for lag tools. Default: one per checkpoint.", metavar="NAME"
    )
    skip_gaps: bool = option(False, "Go on when events are gone from a topic, or it was deleted and made again.")
    avro_schema: str | None = option(None, "Values are Confluent-framed Avro with this schema.", metavar="FILE")
    protobuf_schema: str | None = option(
        None,
        "Values are Protobuf, framed or bare, as described by this output of protoc --descriptor_set_out.",
        metavar="FILE",
    )
    protobuf_message: str | None = option(
        None, "The values' message type. Default: the one that a frame names, or the schema's only one.", metavar="NAME"
    )
    protobuf_subject: str | None = option(
        None, "Values without a frame are Protobuf of this subject's latest schema in the registry.", metavar="NAME"
    )
    schema_registry: str | None = option(
        None, "Values are Avro or Protobuf with schemas from this registry.", metavar="URL"
    )
    schema_registry_login_file: str | None = option(
        None, f"Holds USER:PASSWORD for the registry. Default: ${REGISTRY_LOGIN_VARIABLE}.", metavar="FILE"
    )
    schema_registry_ca: str | None = option(
        None, "PEM certificates to trust for the registry, in place of the system's.", metavar="FILE"
    )
    schema_registry_cert: str | None = option(None, "A PEM client certificate for the registry.", metavar="FILE")
    schema_registry_key: str | None = option(None, "Its PEM private key, if in a file of its own.", metavar="FILE")
    schema_registry_key_password_file: str | None = option(
        None, f"Holds that key's password. Default: ${REGISTRY_KEY_PASSWORD_VARIABLE}.", metavar="FILE"
    )
    kafka_tls: bool = option(False, "Connect with TLS. Implied by --kafka-ca and --kafka-cert.")
    kafka_ca: str | None = option(None, "PEM certificates to trust in place of the system's.", metavar="FILE")
    kafka_cert: str | None = option(None, "A PEM client certificate.", metavar="FILE")
    kafka_key: str | None = option(None, "Its PEM private key, if in a file of its own.", metavar="FILE")
    kafka_key_password_file: str | None = option(
        None, f"Holds the private key's password. Default: ${KEY_PASSWORD_VARIABLE}.", metavar="FILE"
    )
    kafka_sasl: Literal["plain", "scram-sha-256", "scram-sha-512"] | None = option(None, "Log in with SASL.")
    kafka_user: str | None = option(None, "The SASL user.", metavar="NAME")
    kafka_password_file: str | None = option(
        None, f"Holds the SASL password. Default: ${PASSWORD_VARIABLE}.", metavar="FILE"
    )
    kafka_option: tuple[str, ...] = option(
        (),
        "Any other client setting, by kafka-python's name. A VALUE of env:NAME is read from the environment.",
        metavar="NAME=VALUE",
        commas=False,
    )

    def __post_init__(self) -> None:
        start_timestamp(self.start)
        if sum(map(bool, (self.avro_schema, self.protobuf_schema, self.schema_registry))) > 1:
            raise UsageError("give only one of --avro-schema, --protobuf-schema and --schema-registry")
        if self.protobuf_subject and not self.schema_registry:
            raise UsageError("--protobuf-subject needs --schema-registry")
        if self.protobuf_message and not (self.protobuf_schema or self.schema_registry):
            raise UsageError("--protobuf-message needs --protobuf-schema or --schema-registry")
        if self.schema_registry and "@" in self.schema_registry:
            raise UsageError(
                f"--schema-registry must not hold a login; put USER:PASSWORD in ${REGISTRY_LOGIN_VARIABLE}"
            )
        if self.schema_registry and not re.match(r"https?://[^/]", self.schema_registry):
            raise UsageError(f"--schema-registry {quoted(self.schema_registry)} must start with http:// or https://")
        if bool(self.kafka_sasl) != bool(self.kafka_user):
            raise UsageError("--kafka-sasl and --kafka-user go together; give both")
        for tls in (self.broker_tls(), self.registry_tls()):
            if tls.key and not tls.cert:
                raise UsageError(f"{tls.prefix}-key needs {tls.prefix}-cert")
        is_secure = (self.schema_registry or "").startswith("https:")
        if (self.schema_registry_ca or self.schema_registry_cert) and not is_secure:
            raise UsageError("--schema-registry-ca and --schema-registry-cert need --schema-registry https://...")
        for setting in self.kafka_option:
            name, equals, value = setting.partition("=")
            if not equals:
                raise UsageError("write each --kafka-option as NAME=VALUE")
            if (re.search("password|secret|jaas", name) or re.search(":.*@", value)) and not value.startswith("env:"):
                raise UsageError(f"--kafka-option {quoted(name)} holds a secret; give its value as env:VARIABLE")

    def broker_tls(self) -> TlsFiles:
        files = self.kafka_ca, self.kafka_cert, self.kafka_key, self.kafka_key_password_file
        return TlsFiles("--kafka", *files, KEY_PASSWORD_VARIABLE)

    def registry_tls(self) -> TlsFiles:
        files = self.schema_registry_ca, self.schema_registry_cert, self.schema_registry_key
        password = self.schema_registry_key_password_file, REGISTRY_KEY_PASSWORD_VARIABLE
        return TlsFiles("--schema-registry", *files, *password)


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class KafkaUrl(NamedTuple):
    brokers: tuple[Address, ...]
    topics: tuple[str, ...]
    """Sorted, without repeats."""


def parse_url(url: str) -> KafkaUrl:
    form = "kafka://HOST:PORT[,HOST:PORT]/TOPIC[,TOPIC]"
    if "@" in url or "?" in url:  # Not repeated, as it may hold a password.
        raise UsageError(f"a Kafka URL is just {form}; log in with --kafka-user and ${PASSWORD_VARIABLE}")
    hosts, _, topics = url.removeprefix(SCHEME).partition("/")
    brokers = []
    for host in hosts.split(","):
        match = re.fullmatch(r"(?:\[([\w:.%]+)\]|([\w.-]+))(?::(\d{1,5}))?", host)
        if not url.startswith(SCHEME) or not match or not topics or not 0 < int(match[3] or 9092) < 65536:
            raise UsageError(f"{quoted(url)} is not a topic's address; write it as {form}")
        brokers.append(Address(match[1] or match[2], int(match[3] or 9092)))
    for topic in topics.split(","):
        if not re.fullmatch(r"[A-Za-z0-9._-]{1,249}", topic) or topic in (".", ".."):
            raise UsageError(f'{quoted(topic)} cannot name a topic; use letters, digits, ".", "_" and "-"')
    return KafkaUrl(tuple(brokers), tuple(sorted(set(topics.split(",")))))


def start_timestamp(start: str) -> int:
    """Unix milliseconds, `EARLIEST` or `LATEST`. A time without a zone is in UTC."""
    if start in ("earliest", "latest"):
        return EARLIEST if start == "earliest" else LATEST
    try:
        if start.endswith(tuple("smhd")):
            seconds = datetime.now(UTC).timestamp() - parse_duration(start)
        else:
            moment = datetime.fromisoformat(start)
            seconds = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        return round(max(0, seconds) * 1000)
    except ValueError:
        raise UsageError(
            f"--start {quoted(start)} is not earliest, latest, a time such as 2026-05-01T12:00Z, or an age such as 2h"
        ) from None
