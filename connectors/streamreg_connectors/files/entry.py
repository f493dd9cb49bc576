"""A file's entry in a stored position. Offsets count bytes of content, after decompression."""

from typing import NotRequired, TypedDict

from streamreg_connectors.files.content import Stamp
from streamreg_connectors.formats.cutter import CutterState


class ReaderState(TypedDict):
    """How far a file has been read, and what it takes to read on in the same way."""

    line: int  # The line ends that have been read; in Parquet, the rows.
    rows: int
    hole: NotRequired[int]  # How many NULs it starts with, as a file does that is truncated while it is written.
    sniffed: NotRequired[list[int]]  # How many bytes the format was told from, and whether that was the whole file.
    state: NotRequired[CutterState]
    header: NotRequired[list[str]]  # A table's column names. Only the latest entry keeps them.
    inherited: NotRequired[list[str]]  # The names that a table without a header took from the file before.


class Checksums(TypedDict):
    """A stored `Fingerprint`. The first mark also picks the worker that reads the file."""

    offset: int
    first: int
    marks: list[int]
    check: str


class Entry(ReaderState, Checksums):
    path: str  # Where the file was last seen.
    home: NotRequired[str]  # Its path before it was rotated, if it was.
    stamp: list[int]  # Its `Stamp` when last seen. The inode is 0 once other content has been found in it.
    born: int  # Its `birth_time`.
    spans: NotRequired[list[list[int]]]  # From format 1, in place of `check`: the start, end and CRC-32 of some bytes.
    known: NotRequired[list[int]]  # The range of its rows that is skipped, as they were read from another file.
    unread: int  # The bytes known to follow `offset`.
    done: bool
    gone: NotRequired[float]  # When it was found to be gone, in Unix seconds.
    since: NotRequired[int]  # Rotated files modified before this many Unix nanoseconds are from before the job.


def stamp_of(entry: Entry) -> Stamp:
    return Stamp(*entry["stamp"])


def home_of(entry: Entry) -> str:
    """The path that the file was written under."""
    return entry.get("home", entry["path"])


def with_home(entry: Entry, home: str) -> Entry:
    return entry if home == entry["path"] else {**entry, "home": home}


def is_in_place(entry: Entry) -> bool:
    """Whether the file's inode still has the name under which it was last seen."""
    stamp = Stamp.of(entry["path"])
    return stamp is not None and stamp.inode == stamp_of(entry).inode
