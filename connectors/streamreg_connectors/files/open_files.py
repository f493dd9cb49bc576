"""The followed files that are kept open, so that they can be read on, even once they have lost their names."""

import logging
import time

from streamreg_base.errors import printable
from streamreg_connectors.files.content import Stamp
from streamreg_connectors.files.reader import Reader

logger = logging.getLogger(__name__)

QUIET_SECONDS = 5.0
"""How long a rotated file's writer may take to notice. Until then, its last line may be half-written."""
MAX_OPEN = 32


class OpenFiles:
    def __init__(self) -> None:
        self.readers: dict[str, Reader] = {}
        """By key, from the one that was read longest ago."""
        self.leaving: dict[str, float] = {}
        """The files that have been rotated, and when each last grew."""
        self._reported: set[str] = set()
        """The files for which `report_unended` has warned."""

    def keep(self, key: str, reader: Reader, rotated: bool) -> None:
        self.readers.pop(key, None)
        self.readers[key] = reader
        if rotated or key in self.leaving:
            self.leave(key)
        if len(self.readers) > MAX_OPEN:
            self.report_unended()
            self.close(next(iter(self.readers)))

    def leave(self, key: str) -> None:
        if key in self.readers:
            self.leaving[key] = time.monotonic()

    def quiet(self) -> list[str]:
        """The rotated files that their writers have surely left."""
        return [key for key, grew in self.leaving.items() if time.monotonic() - grew > QUIET_SECONDS]

    def report_unended(self) -> None:
        """Warn of a last line that waits for its end. It is not read, as a writer may pause within a line."""
        for key, reader in self.readers.items():
            waits = reader.unread and reader.content.ended and key not in self.leaving and key not in self._reported
            if waits and reader.stamp and is_quiet(reader.stamp) and (entry := reader.entry):
                self._reported.add(key)
                message = "%s line %d has no line end, so it waits for one, or for a run without --follow."
                logger.warning(message, printable(reader.path), entry["line"] + 1)

    def close(self, key: str) -> None:
        if reader := self.readers.pop(key, None):
            reader.content.file.close()
            self.leaving.pop(key, None)
            self._reported.discard(key)


def is_quiet(stamp: Stamp) -> bool:
    return time.time() - stamp.modified_ns / 1e9 > QUIET_SECONDS
