"""What any part tells Prometheus of itself."""

from typing import NamedTuple


class Measure(NamedTuple):
    """A figure for Prometheus. The name has no prefix; one that ends in `_total` is a counter."""

    name: str
    help: str
    value: float
    labels: tuple[tuple[str, str], ...] = ()
    personal: bool = False
    """A label holds a value from the data, such as a category or a key."""

    @property
    def is_counter(self) -> bool:
        return self.name.endswith("_total")
