"""Events from the objects in a bucket."""

import threading
from collections.abc import Iterator

from streamreg_base.measures import Measure
from streamreg_connectors.buckets.scan import BucketScan
from streamreg_connectors.buckets.settings import BucketSettings, BucketUrl
from streamreg_connectors.buckets.store import Store
from streamreg_connectors.files.registry import FileRegistry, finished_partitions
from streamreg_connectors.files.scan import Tally
from streamreg_connectors.files.settings import FileSettings
from streamreg_connectors.source import Chunk, Position, Reading, Source, Status


class BucketSource(Source):
    """`share=(i, n)` reads the i-th of n disjoint shares of the objects, and returns only that share's entries."""

    def __init__(
        self, address: str, settings: BucketSettings, files: FileSettings, share: tuple[int, int] = (0, 1)
    ) -> None:
        self.endless = files.follow
        self._url, self._settings, self._files, self._share = BucketUrl.of(address), settings, files, share
        self._tally = Tally()
        self._store: Store | None = None

    def chunks(self, position: Position, reading: Reading, stop: threading.Event) -> Iterator[Chunk]:
        self._store = Store(self._url, self._settings, self._files.encoding, stop)
        common = self._files, self._share, self._tally, FileRegistry(position), reading, stop
        return BucketScan(*common, self._store, str(self._url), self._settings.list_every).chunks()

    def finished(self, position: Position) -> list[int]:
        return finished_partitions(position)

    def status(self) -> Status:
        tally, ready = self._tally, bool(self._store and self._store.ready)
        measures = [*tally.measures(), Measure("bucket_reachable", "Whether the object store answers.", ready)]
        return Status(ready, tally.progress, measures, behind=self.endless and (tally.behind or not ready))
