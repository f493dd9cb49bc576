"""What all ways of going through files share: the ledger, the counts, and turning a reader's output into chunks."""

import logging
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from streamreg_connectors.errors import UsageError, printable
from streamreg_connectors.files.content import Content
from streamreg_connectors.files.ledger import Fingerprint, Ledger, Match
from streamreg_connectors.files.location import Location
from streamreg_connectors.files.readers import Decode, Reader, no_rows, reader_for
from streamreg_connectors.files.settings import FileSettings
from streamreg_connectors.source import Chunk, Reading

logger = logging.getLogger(__name__)


@dataclass
class Tally:
    progress: float | None = None
    behind: bool = True
    files: int = 0
    unreadable_files: int = 0
    lost_files: int = 0
    lost_bytes: int = 0


@dataclass
class Scan(ABC):
    location: Location
    settings: FileSettings
    share: tuple[int, int]
    tally: Tally
    ledger: Ledger
    reading: Reading
    stop: threading.Event

    @abstractmethod
    def chunks(self) -> Iterator[Chunk]: ...

    def keep_share(self, owner: Callable[[str], int]) -> None:
        """Drop the entries that other shares return. Those of other kinds of source stay with the first."""
        for key in [key for key in self.ledger.entries if owner(key) != self.share[0]]:
            self.ledger.remove(key)
        if self.share[0]:
            self.ledger.foreign = {}

    def reader(self, path: str, content: Content, match: Match | None = None) -> Reader:
        """A reader that starts afresh, or goes on from the entry that the content matches."""
        if match:
            entry, fingerprint = self.ledger.entries[match.key], match.fingerprint
        else:
            entry, fingerprint = {"inherited": self.ledger.header}, Fingerprint()
        return reader_for(path, content, self.settings, self.reading, entry, fingerprint)

    def chunk(self, decode: Decode = no_rows) -> Chunk:
        return Chunk(decode, self.ledger.position())

    def give_up(self, path: str, error: Exception, fatal: bool) -> None:
        """A file that cannot be read at all stops a job that is just starting, and is passed over by any other."""
        cause = error.strerror if isinstance(error, OSError) else str(error)
        if fatal:
            raise UsageError(f"cannot read {printable(path)}: {cause}") from None
        logger.error("%s is passed over: %s", printable(path), cause)
        self.tally.unreadable_files += 1
