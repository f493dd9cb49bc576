"""What has been read of each file, and knowing a file again by that content, under any name and compression."""

import operator
import zlib
from collections import ChainMap, Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from streamreg_connectors.files.content import Content
from streamreg_connectors.files.samples import Hashes, Sample
from streamreg_connectors.source import Position

Entry = Mapping[str, Any]
"""A file's entry in a position. Offsets count bytes of content, after decompression.

- `path`: where it was last seen; `home`: where it was before it was rotated, if it was
- `offset`, `line`, `rows`: the bytes, the line ends (in Parquet, the rows) and the records that have been read
- `sniffed`, `state`: the bytes that its format was told from, and its cutter's state
- `first`, `marks`, `check`: its `Fingerprint`; `lot`: a hash of its first record, which picks its share
- `sample`: a `Sample` of its rows; `alike`: it was learned as new though an earlier file has some of its rows
- `known`: the range of its rows that is passed over, as it is a revision of the `original`
- `revised`: another file is a revision of it
- `stamp`: the file's, when it was last read; `unread`: the bytes known to follow `offset`; `done`: none follow
- `gone`: when it was found to be gone; `since`: the time before which its rotated selves are not this job's
- `header`: a table's column names, in the latest entry only; `inherited`: those that it took from the file before
"""

_HEAD_BYTES = 1 << 20
_TAIL_BYTES = 4096
_MARKS = 8
_INDEXED_ROWS = 8
"""A file is looked up by so many of its sampled rows."""
_OPENING_ROWS = 4096


class Fingerprint:
    """Checksums of the content that has been read: of its start, at doubling lengths, and of its last bytes.

    The first mark reaches the end of the first record, since files that merely share a header are not the same.
    """

    def __init__(self, first: int = 0) -> None:
        self.first = first
        self.offset = 0
        self.marks: list[int] = []
        self._head = 0
        self._tail = b""

    @classmethod
    def of(cls, content: Content, first: int, offset: int) -> "Fingerprint":
        """That of the content up to `offset`, or up to its end if that comes sooner. It is left at that place."""
        fingerprint = cls(first)
        content.seek(0)
        fingerprint.add(content.read(min(offset, max(first, _HEAD_BYTES))))
        if fingerprint.offset >= _HEAD_BYTES and offset - fingerprint.offset > _TAIL_BYTES:
            content.seek(offset - _TAIL_BYTES)
            fingerprint.offset = content.offset
        fingerprint.add(content.read(min(offset - fingerprint.offset, _TAIL_BYTES)))
        return fingerprint

    def add(self, data: bytes | memoryview) -> None:
        start, reach = self.offset, max(self.first, _HEAD_BYTES)
        self.offset += len(data)
        at, end = start, min(self.offset, reach)
        while self.first and len(self.marks) < _MARKS and (mark := self.first << len(self.marks)) <= end:
            self._head = zlib.crc32(data[at - start : mark - start], self._head)
            self.marks.append(self._head)
            at = mark
        if at < end:
            self._head = zlib.crc32(data[at - start : end - start], self._head)
        self._tail = (self._tail + data[-_TAIL_BYTES:])[-_TAIL_BYTES:]

    @property
    def fields(self) -> Entry:
        check = f"{self._head:08x}{zlib.crc32(self._tail):08x}"
        return {"offset": self.offset, "first": self.first, "marks": list(self.marks), "check": check}


class Match(NamedTuple):
    key: str
    whole: bool
    """The file holds all that was read. If not, it holds just the start of that, as an early copy does."""
    fingerprint: Fingerprint


class FileRegistry:
    def __init__(self, position: Position) -> None:
        self.entries: dict[str, Entry] = {}
        self.gone: set[str] = set()
        self._by_mark: defaultdict[int, dict[int, list[str]]] = defaultdict(dict)
        self._by_path: dict[str, str] = {}
        self._by_row: dict[int, tuple[str, Entry]] = {}
        """The latest file that has a row."""
        self._base: dict[str, Entry] | None = None
        self._recent: dict[str, Entry] = {}
        self._latest = ""
        self.header: tuple[str, ...] = ()
        """That of the last table, for a file that goes on without one."""
        for key, entry in position.items():
            if isinstance(entry, Mapping) and "marks" in entry:
                self.put(key, entry)
        # Another kind of source may have fed this model before, and may again.
        self.foreign = {key: entry for key, entry in position.items() if key not in self.entries}

    def position(self) -> Position:
        """A snapshot. It shares all but the recent entries with the last, so that many files do not slow it."""
        if self._base is None or len(self._recent) ** 2 > len(self._base):
            self._base, self._recent = {**self.foreign, **self.entries}, {}
        return ChainMap(dict(self._recent), self._base)

    def new_key(self, entry: Entry) -> str:
        key = f"{entry['path']}#{entry['lot']:08x}"
        while key in self.entries:
            key += "+"
        return key

    def put(self, key: str, entry: Entry) -> None:
        if "header" in entry:
            if self._latest != key and (latest := self.entries.get(self._latest)):
                latest = {name: value for name, value in latest.items() if name != "header"}
                self.entries[self._latest] = self._recent[self._latest] = latest
            self._latest, self.header = key, tuple(entry["header"])
        if key in self.entries:
            self._unlist(key)
            self._unindex(key)
        else:
            self._by_mark[entry["first"]].setdefault(entry["marks"][0], []).append(key)
        self.entries[key] = self._recent[key] = entry
        self._by_row |= dict.fromkeys(_indexed_rows(entry), (key, entry))
        if "gone" in entry:
            self.gone.add(key)
        else:
            self._by_path[entry["path"]] = key

    def forget(self, key: str) -> None:
        self._unindex(key)
        self.hand_over(key)

    def hand_over(self, key: str) -> None:
        """Leave an entry to another share. It stays among the `relatives`, as it is now."""
        self._unlist(key)
        entry = self.entries.pop(key)
        marks = self._by_mark[entry["first"]]
        marks[entry["marks"][0]].remove(key)
        if not marks[entry["marks"][0]]:
            del marks[entry["marks"][0]]
        if not marks:
            del self._by_mark[entry["first"]]
        self._base = None

    def at(self, path: str) -> str | None:
        """The key of the file that was last seen at this path."""
        return self._by_path.get(path)

    def knows_start(self, entry: Entry) -> bool:
        return entry["marks"][0] in self._by_mark.get(entry["first"], ())

    def match(self, key: str, content: Content) -> Match | None:
        entry = self.entries[key]
        fingerprint = Fingerprint.of(content, entry["first"], entry["offset"])
        if fingerprint.offset == entry["offset"]:
            return Match(key, True, fingerprint) if fingerprint.fields["check"] == entry["check"] else None
        agrees = fingerprint.marks and fingerprint.marks == entry["marks"][: len(fingerprint.marks)]
        return Match(key, False, fingerprint) if agrees else None

    def matches(self, content: Content) -> Iterator[Match]:
        """The entries that this content agrees with, those that were read furthest first."""
        for key in sorted(self._starting_like(content), key=lambda key: -self.entries[key]["offset"]):
            if match := self.match(key, content):
                yield match

    @property
    def has_samples(self) -> bool:
        return bool(self._by_row)

    def relatives(self, content: Content, opening: Hashes) -> dict[str, Entry]:
        """The entries that a file may be a revision of, given the hashes of its first rows. It moves the content."""
        counts = Counter(opening[:_OPENING_ROWS].tolist())
        # A row that repeats within a file says nothing, and would have every such file compared.
        telling = [row for row in counts if row in self._by_row and (counts[row] == 1 or row == opening[0])]
        return dict(map(self._by_row.__getitem__, telling)) | {k: self.entries[k] for k in self._starting_like(content)}

    def _starting_like(self, content: Content) -> list[str]:
        """The entries whose marks the content has, as far as both reach."""
        content.seek(0)
        head = memoryview(content.read(max(self._by_mark, default=0)))
        keys, checksum, at = [], 0, 0
        for first in sorted(first for first in self._by_mark if first <= len(head)):
            checksum, at = zlib.crc32(head[at:first], checksum), first
            if alike := self._by_mark[first].get(checksum):
                marks = Fingerprint.of(content, first, first << (_MARKS - 1)).marks
                keys += [key for key in alike if all(map(operator.eq, marks, self.entries[key]["marks"]))]
        return keys

    def _unlist(self, key: str) -> None:
        self.gone.discard(key)
        path = self.entries[key]["path"]
        if self._by_path.get(path) == key:
            del self._by_path[path]

    def _unindex(self, key: str) -> None:
        for row in _indexed_rows(self.entries[key]):
            if row in self._by_row and self._by_row[row][0] == key:
                del self._by_row[row]


def _indexed_rows(entry: Entry) -> list[int]:
    """Spread from the first row to the last."""
    hashes = Sample.of(entry).hashes.tolist()
    return [hashes[n * (len(hashes) - 1) // (_INDEXED_ROWS - 1)] for n in range(_INDEXED_ROWS)] if hashes else []
