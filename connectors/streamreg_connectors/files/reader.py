"""The contract of a reader of one file or pipe, which yields chunks and keeps the file's entry up to date."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from typing import Any, cast

import numpy as np

from streamreg_base.arrays import to_arrow
from streamreg_connectors.files.content import Content, Stamp
from streamreg_connectors.files.entry import Entry, ReaderState
from streamreg_connectors.files.fingerprint import Fingerprint
from streamreg_connectors.files.inodes import birth_time
from streamreg_connectors.files.settings import FileSettings
from streamreg_connectors.formats.cutter import no_columns
from streamreg_connectors.records import Decoded
from streamreg_connectors.source import Batch, Reading

Decode = Callable[[], Batch]

_RESUMED = "line", "rows", "hole", "sniffed", "state"


class Reader(ABC):
    def __init__(
        self,
        path: str,
        content: Content,
        settings: FileSettings,
        reading: Reading,
        entry: Entry | None,
        fingerprint: Fingerprint,
    ) -> None:
        self.path, self.content = path, content
        self.stamp: Stamp | None = None
        self.known = range(*entry.get("known", [0])) if entry else range(0)
        """The rows to skip, as they were read from another file."""
        self.description = ""
        self.earlier_header = tuple(entry.get("inherited", ())) if entry else ()
        """The previous file's header, which a table without one takes if it `may_inherit`."""
        self.may_inherit = True
        self.counted = 0
        """The lines that were counted in an earlier run, when the file had no record yet."""
        self.unread = entry["unread"] if entry else 0
        self._born = birth_time(content.file.fileno())
        self._settings, self._reading = settings, reading
        self._fingerprint = fingerprint
        self._state: ReaderState = {"line": 0, "rows": 0}
        if entry:
            self._state = cast(ReaderState, {name: value for name, value in entry.items() if name in _RESUMED})
        self._done = False

    @abstractmethod
    def read(self, final: bool = True, growing: bool = False) -> Iterator[Decode]:
        """Read what has arrived. If `final`, the end of the file is the end of its last record.

        Compressed data that stops short is a fault, unless the file may be `growing`.
        Raises `UsageError` if the file cannot be read as the options say.
        """

    @abstractmethod
    def first_mark(self, final: bool, growing: bool) -> int | None:
        """The first of a new file's `Fingerprint.marks`, if it has a record. The reader is of no use afterwards."""

    @property
    @abstractmethod
    def may_grow(self) -> bool:
        """Whether `read` can go on later, if the file gets longer."""

    @property
    def entry(self) -> Entry | None:
        """None until a record or the file's end has been read, as there is nothing to know the file by."""
        if not self._fingerprint.marks:
            return None
        entry = Entry(
            path=self.path,
            stamp=list(self.stamp or ()),
            born=self._born,
            unread=self.unread,
            done=self._done,
            **self._fingerprint.fields,
            **self._state,  # type: ignore[typeddict-item]  # mypy wants the optional keys too.
        )
        if self.rows < self.known.stop and not self._done:
            entry["known"] = [self.known.start, self.known.stop]
        return entry

    @property
    def rows(self) -> int:
        return self._state["rows"]

    @property
    def progress(self) -> float:
        return min(self.content.raw_offset / max(self._size, 1), 1)

    @property
    def _size(self) -> int:
        return self.stamp.size if self.stamp else 0


def no_rows(skipped: Mapping[str, int] | None = None) -> Batch:
    origin = {"file": "", "line": to_arrow(np.zeros(0, np.int64))}
    return Batch(no_columns(0), origin, lambda _: b"", skipped=skipped or {})


def batch_of(
    decoded: Decoded, origin: Any, raw: Callable[[int], bytes], has_header: bool, skipped: Mapping[str, int]
) -> Batch:
    has_header = has_header and decoded.columns.num_columns > 0
    return Batch(
        decoded.columns, origin, raw, decoded.faults, has_header=has_header, roles=decoded.roles, skipped=skipped
    )
