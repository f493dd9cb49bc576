"""Kafka topics as sources and sinks. Only this package imports kafka-python."""
