"""What all ways of going through files share: the ledger, the counts, and what is learned of a file that is new."""

import dataclasses
import itertools
import logging
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from streamreg_base.errors import UsageError, printable
from streamreg_connectors.files.content import PARQUET, Content
from streamreg_connectors.files.location import Location
from streamreg_connectors.files.reader import Decode, Reader, no_rows
from streamreg_connectors.files.registry import Entry, FileRegistry, Fingerprint, Match
from streamreg_connectors.files.revisions import Likeness, closest
from streamreg_connectors.files.settings import FileSettings
from streamreg_connectors.files.text_reader import TextReader
from streamreg_connectors.source import Chunk, Reading

logger = logging.getLogger(__name__)


@dataclass
class Tally:
    progress: float | None = None
    behind: bool = True
    files: int = 0
    repeated_files: int = 0
    unreadable_files: int = 0
    lost_files: int = 0
    lost_bytes: int = 0


class Survey(NamedTuple):
    """A first look at a file whose bytes match no entry."""

    likeness: Likeness | None = None
    rows: int = 0
    """How many it has, given a `likeness`."""
    blank: bool = False
    """It showed no row, so it could not be compared."""

    @property
    def is_partial(self) -> bool:
        """It holds only some of the rows of the file that it is like."""
        likeness = self.likeness
        return bool(likeness and likeness.repeats and not likeness.known.start and self.rows < likeness.known.stop)


@dataclass
class Scan(ABC):
    location: Location
    settings: FileSettings
    share: tuple[int, int]
    tally: Tally
    ledger: FileRegistry
    reading: Reading
    stop: threading.Event
    reported: dict[str, int] = field(default_factory=dict, init=False)
    """The files that were said to repeat others, and at which level of the log."""

    @abstractmethod
    def chunks(self) -> Iterator[Chunk]: ...

    @property
    def skips_repeats(self) -> bool:
        return self.reading.learning and self.settings.repeated_files == "skip"

    def keep_share(self, owner: Callable[[str], int]) -> None:
        """Drop the entries that other shares return. Those of other kinds of source stay with the first."""
        for key in [key for key in self.ledger.entries if owner(key) != self.share[0]]:
            self.ledger.hand_over(key)
        if self.share[0]:
            self.ledger.foreign = {}

    def resume(self, path: str, content: Content, match: Match) -> Reader:
        return self._reader(path, content, self.reading, self.ledger.entries[match.key], match.fingerprint)

    def survey(self, path: str, content: Content, final: bool = True, growing: bool = False) -> Survey:
        if not self.ledger.has_samples:
            return Survey()
        reader = self._surveyor(path, content)
        pieces = reader.hashes(final, growing)
        if (opening := next(pieces, None)) is None:
            return Survey(blank=True)
        offset, relatives = content.offset, self.ledger.relatives(content, opening)
        if not relatives:
            return Survey()
        content.seek(offset)
        rest = itertools.takewhile(lambda _: not self.stop.is_set(), pieces)
        return Survey(closest(path, itertools.chain([opening], rest), relatives), reader.rows)

    def lot_of(self, path: str, content: Content, final: bool = True, growing: bool = False) -> int | None:
        """The hash of a file's first row, which its copies and most of its revisions share."""
        opening = next(self._surveyor(path, content, batch_size=1).hashes(final, growing), None)
        return None if opening is None else int(opening[0])

    def begin(self, path: str, content: Content, survey: Survey) -> Reader | None:
        """A reader of the rows that a new file adds. None for a partial one, which is surveyed again if it changes."""
        entry: dict[str, object] = {"inherited": self.ledger.header}
        likeness = survey.likeness
        if self.stop.is_set():  # The survey may have been broken off.
            return None
        if likeness and survey.is_partial and likeness.in_place:
            self.report_copy(path, likeness.path)
            return None
        if likeness and likeness.repeats and self.skips_repeats:
            self._report(path, logging.WARNING, _describe_revision(path, likeness, survey.rows))
            if survey.is_partial:
                return None
            entry |= {"known": [likeness.known.start, likeness.known.stop], "original": likeness.original}
        elif likeness and likeness.is_alike:
            entry["alike"] = True
            if likeness.is_doubtful and self.skips_repeats:
                logger.warning("%s", _describe_doubt(path, likeness))
        return self._reader(path, content, self.reading, entry, Fingerprint())

    def report_copy(self, path: str, original: str) -> None:
        message = f"{printable(path)} is passed over: it repeats rows that were read from {_other(path, original)}."
        self._report(path, logging.INFO, message)

    def chunk(self, decode: Decode = no_rows) -> Chunk:
        return Chunk(decode, self.ledger.position())

    def give_up(self, path: str, error: Exception, fatal: bool) -> None:
        """A file that cannot be read at all stops a job that is just starting, and is passed over by any other."""
        cause = error.strerror if isinstance(error, OSError) else str(error)
        if fatal:
            raise UsageError(f"cannot read {printable(path)}: {cause}") from None
        logger.error("%s is passed over: %s", printable(path), cause)
        self.tally.unreadable_files += 1

    def _report(self, path: str, level: int, message: str) -> None:
        """A file that is being written is looked at many times, but reported once."""
        if self.reported.get(path, 0) < level:
            self.tally.repeated_files += path not in self.reported
            self.reported[path] = level
            logger.log(level, "%s", message)

    def _surveyor(self, path: str, content: Content, batch_size: int = Reading.batch_size) -> Reader:
        """Nothing is decoded, and the job is not shown a header that it may never read."""
        reading = dataclasses.replace(self.reading, respell=list, batch_size=batch_size)
        return self._reader(path, content, reading, {"inherited": self.ledger.header}, Fingerprint())

    def _reader(self, path: str, content: Content, reading: Reading, entry: Entry, fingerprint: Fingerprint) -> Reader:
        content.seek(0)
        format = self.settings.format
        if format == "parquet" or (format == "auto" and content.peek(len(PARQUET)) == PARQUET):
            from streamreg_connectors.files.parquet_reader import ParquetFileReader

            return ParquetFileReader(path, content, self.settings, reading, entry, fingerprint)
        return TextReader(path, content, self.settings, reading, entry, fingerprint)


def _describe_revision(path: str, likeness: Likeness, rows: int) -> str:
    first, last = likeness.known.start + 1, min(likeness.known.stop, rows)
    added = f"About {likeness.added:,} of them are new, but which is unknown: put those in a file of their own. "
    return (
        f"{_compared(path, likeness)}, so it is taken for a revision: its rows {first:,} to {last:,} are passed over, "
        f"and any others are learned. {added if likeness.added else ''}To apply a correction, keep only this version, "
        "go back with `streamreg rollback`, and resume. If these are other events, go back and add "
        "--repeated-files read."
    )


def _describe_doubt(path: str, likeness: Likeness) -> str:
    return (
        f"{_compared(path, likeness)}. That does not prove it a revision, so all of it is learned. If it is one, keep "
        "only one version, go back with `streamreg rollback`, and resume."
    )


def _compared(path: str, likeness: Likeness) -> str:
    other = _other(path, likeness.path)
    return f"{printable(path)} has {likeness.found} of {likeness.sought} rows sampled from {other}"


def _other(path: str, other: str) -> str:
    return "its earlier version" if other == path else printable(other)
