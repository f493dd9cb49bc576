"""The contract of a reader of one file or pipe, which yields chunks and keeps the file's entry up to date."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from streamreg_base.arrays import to_arrow
from streamreg_connectors.files.content import Content, Stamp
from streamreg_connectors.files.registry import Entry, Fingerprint
from streamreg_connectors.files.samples import Hashes, Sample
from streamreg_connectors.files.settings import FileSettings
from streamreg_connectors.formats.cutter import no_columns
from streamreg_connectors.records import Decoded, Records
from streamreg_connectors.source import Batch, Reading

Decode = Callable[[], Batch]

_CARRIED = "line", "rows", "lot", "sample", "known", "original", "alike", "sniffed", "state"


class Reader(ABC):
    def __init__(
        self,
        path: str,
        content: Content,
        settings: FileSettings,
        reading: Reading,
        entry: Entry,
        fingerprint: Fingerprint,
    ) -> None:
        self.path, self.content = path, content
        self.stamp: Stamp | None = None
        self._known = range(*entry.get("known", (0, 0)))
        self._settings, self._reading = settings, reading
        self._inherited = tuple(entry.get("inherited", ()))
        self._fingerprint = fingerprint
        self._fields: dict[str, Any] = {"rows": 0} | {name: entry[name] for name in _CARRIED if name in entry}
        self._sample = Sample.of(entry)
        self.unread: int = entry.get("unread", 0)
        self._done = False

    @abstractmethod
    def read(self, final: bool = True, growing: bool = False) -> Iterator[Decode]:
        """Read what has arrived. If `final`, the end of the file is the end of its last record.

        Compressed data that stops short is a fault, unless the file may be `growing`.
        Raises `UsageError` if the file cannot be read as the options say.
        """

    @abstractmethod
    def hashes(self, final: bool, growing: bool) -> Iterator[Hashes]:
        """In place of reading a new file: the hashes of its rows, at least of those that a sample is taken from."""

    @property
    @abstractmethod
    def may_grow(self) -> bool:
        """Whether `read` can go on later, if the file gets longer."""

    @property
    def entry(self) -> Entry | None:
        """None until a record has been read, as there is nothing to know the file by."""
        if not self._fingerprint.marks:
            return None
        progress = {"stamp": list(self.stamp or ()), "unread": self.unread, "done": self._done}
        return {"path": self.path, **self._fingerprint.fields, **self._fields, **progress}

    @property
    def rows(self) -> int:
        """Those that have been read; once `hashes` has ended, all that the file has."""
        return int(self._fields["rows"])

    @property
    def progress(self) -> float:
        return min(self.content.raw_offset / max(self._size, 1), 1)

    @property
    def _size(self) -> int:
        return self.stamp.size if self.stamp else 0

    def _add_to_sample(self, records: Records) -> None:
        self._sample = sample = self._sample.extended(records)
        self._fields |= {"sample": sample.to_json(), "lot": int(sample.hashes[0]) if sample.rows else 0}


def no_rows() -> Batch:
    return Batch(no_columns(0), {"file": "", "line": to_arrow(np.zeros(0, np.int64))}, lambda _: b"")


def batch_of(decoded: Decoded, origin: Any, raw: Callable[[int], bytes], has_header: bool) -> Batch:
    columns, faults, roles = decoded
    return Batch(columns, origin, raw, faults, has_header=has_header and columns.num_columns > 0, roles=roles)
