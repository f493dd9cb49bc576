"""An object, a folder of them or a glob, as a job sees it."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from streamreg_base.errors import UsageError, printable
from streamreg_connectors.buckets.settings import BucketSettings, BucketUrl
from streamreg_connectors.endpoint import Endpoint
from streamreg_connectors.files.settings import FileSettings

if TYPE_CHECKING:
    from streamreg_connectors.source import Source


class BucketEndpoint(Endpoint):
    settings_type = BucketSettings

    def __init__(self, address: str, settings: BucketSettings, files: FileSettings) -> None:
        super().__init__(address, settings)
        self._url, self._files = BucketUrl.of(address), files

    @classmethod
    def of(cls, address: str, settings_of: Callable[[type], Any]) -> Endpoint:
        return cls(address, settings_of(BucketSettings), settings_of(FileSettings))

    @property
    def endless(self) -> bool:
        return self._files.follow

    @property
    def is_live(self) -> bool:
        return self.endless

    @property
    def state_name(self) -> str | None:
        return str(self._url).rstrip("/") if self.endless else None

    def source(self, group: str | None = None, share: tuple[int, int] = (0, 1)) -> "Source":
        from streamreg_connectors.buckets.source import BucketSource

        return BucketSource(self.address, self.settings, self._files, share)

    def would_read(self, sink: Endpoint) -> bool:
        return False

    def check_shareable(self, workers: int) -> None:
        """Objects can always be shared out."""

    def refuse_empty(self) -> None:
        raise UsageError(f"{printable(self.address)} holds no events, so nothing was learned")
