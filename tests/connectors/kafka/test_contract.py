from types import SimpleNamespace

import pytest

from streamreg_connectors.kafka.settings import KafkaSettings
from streamreg_connectors.kafka.source import KafkaSource
from tests.connectors.source_contract import SourceContract


class TestKafkaSource(SourceContract):
    @pytest.fixture
    def stream(self, broker):
        topic = broker.topic()
        return SimpleNamespace(
            append=lambda values: broker.produce(topic, values),
            source=lambda endless=False: KafkaSource(broker.url(topic), KafkaSettings(until_end=not endless), topic),
        )
