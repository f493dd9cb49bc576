"""Kafka topics, as a job sees them."""

from typing import TYPE_CHECKING, Any

from streamreg_connectors.endpoint import Endpoint
from streamreg_connectors.kafka.settings import KafkaSettings, parse_url

if TYPE_CHECKING:
    import threading

    from streamreg_connectors.sink import Sink
    from streamreg_connectors.source import Source


class KafkaEndpoint(Endpoint):
    settings_type, needs_target, has_timestamps, how_to_end = KafkaSettings, True, True, "--until-end"
    takes_many_writers = has_partitions = True
    settings: KafkaSettings

    @staticmethod
    def start_options(settings: KafkaSettings) -> dict[str, Any]:
        found = {"start": settings.start, "avro": bool(settings.avro_schema or settings.schema_registry)}
        protobuf = [bool(settings.protobuf_schema), settings.protobuf_message, settings.protobuf_subject]
        return found | {"protobuf": protobuf} if any(protobuf) else found

    @property
    def endless(self) -> bool:
        return not self.settings.until_end

    @property
    def state_name(self) -> str:
        """Without the brokers, which may change."""
        return "+".join(parse_url(self.address).topics)

    def source(self, group: str | None = None, share: tuple[int, int] = (0, 1)) -> "Source":
        from streamreg_connectors.kafka.source import KafkaSource

        return KafkaSource(self.address, self.settings, group, share)

    def sink(self, overwrite: bool, max_bytes: int | None = None) -> "Sink":
        from streamreg_connectors.kafka.sink import KafkaSink

        return KafkaSink(self.address, self.settings)

    def rehearse(self) -> None:
        from streamreg_connectors.kafka.rehearsal import rehearse

        rehearse()

    def would_read(self, sink: Endpoint) -> bool:
        topics = set(parse_url(self.address).topics)
        return isinstance(sink, KafkaEndpoint) and not topics.isdisjoint(parse_url(sink.address).topics)

    def partition_counts(self, stop: "threading.Event") -> dict[str, int]:
        from streamreg_connectors.kafka.source import KafkaSource

        return KafkaSource(self.address, self.settings, None).partition_counts(stop)

    def check_shareable(self, workers: int) -> None:
        """Partitions can always be shared out."""
