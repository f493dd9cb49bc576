"""Measures in Prometheus's text format."""

from collections.abc import Callable, Iterable

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, CollectorRegistry, Metric, ProcessCollector, generate_latest
from prometheus_client.core import HistogramMetricFamily
from prometheus_client.registry import Collector

from streamreg.server.traffic import Traffic
from streamreg_base.errors import printable
from streamreg_base.measures import Measure

CONTENT_TYPE = CONTENT_TYPE_PLAIN_0_0_4
PREFIX = "streamreg_"


class Exporter(Collector):
    def __init__(self, measures: Callable[[], Iterable[Measure]], traffic: Traffic) -> None:
        self._measures, self._traffic = measures, traffic
        self._registry = CollectorRegistry()
        self._registry.register(self)
        ProcessCollector(registry=self._registry)

    def collect(self) -> Iterable[Metric]:
        families: dict[str, Metric] = {}
        seen = set()
        for measure in self._measures():
            name = PREFIX + measure.name
            if name not in families:
                kind = "counter" if measure.is_counter else "gauge"
                families[name] = Metric(name.removesuffix("_total"), measure.help, kind)
            labels = tuple((label, printable(value)) for label, value in measure.labels)
            if (name, labels) not in seen:  # Prometheus refuses a series that comes twice.
                seen.add((name, labels))
                families[name].add_sample(name, dict(labels), float(measure.value))
        buckets = [(str(bound).replace("inf", "+Inf"), count) for bound, count in self._traffic.buckets()]
        about = "How long /predict took to answer, from the request's headers on."
        latency = HistogramMetricFamily(f"{PREFIX}predict_duration_seconds", about, buckets, self._traffic.seconds)
        return [*families.values(), latency]

    def scrape(self) -> bytes:
        return generate_latest(self._registry)
