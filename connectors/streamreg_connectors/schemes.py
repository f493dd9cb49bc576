"""Picks the connector for an address."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from streamreg_connectors.buckets.endpoint import BucketEndpoint
from streamreg_connectors.buckets.settings import CLOUDS
from streamreg_connectors.endpoint import Endpoint
from streamreg_connectors.files.endpoint import FileEndpoint
from streamreg_connectors.kafka.endpoint import KafkaEndpoint

if TYPE_CHECKING:
    from streamreg_connectors.source import Source

SCHEMES: dict[str, type[Endpoint]] = {
    "": FileEndpoint,
    "kafka://": KafkaEndpoint,
    **{f"{scheme}://": BucketEndpoint for scheme in CLOUDS},
}
"""By how an address begins. Each imports its source and its sink only when it is asked for one."""
CONNECTOR_GROUPS = tuple(dict.fromkeys(kind.settings_type for kind in SCHEMES.values()))


def endpoint_of(location: "str | Source", settings_of: Callable[[type], Any]) -> Endpoint:
    if not isinstance(location, str):
        return _GivenSource(location)
    kind = SCHEMES[max((scheme for scheme in SCHEMES if location.startswith(scheme)), key=len)]
    return kind.of(location, settings_of)


class _GivenSource(Endpoint):
    """A source that a Python program made."""

    def __init__(self, source: "Source") -> None:
        super().__init__("", None)
        self._source = source

    @property
    def endless(self) -> bool:
        return self._source.endless

    def source(self, group: str | None = None, share: tuple[int, int] = (0, 1)) -> "Source":
        return self._source
