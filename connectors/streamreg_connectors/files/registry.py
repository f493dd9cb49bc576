"""What has been read of each file, looked up by name, by inode or by content."""

import os
from collections import ChainMap, defaultdict
from collections.abc import Collection, Hashable, Iterator, Mapping
from typing import Any, NamedTuple, cast

from streamreg_connectors.files.content import Content, Stamp
from streamreg_connectors.files.entry import Entry, stamp_of
from streamreg_connectors.files.fingerprint import Fingerprint
from streamreg_connectors.files.location import uncompressed_name
from streamreg_connectors.source import Position

_Groups = dict[tuple[int, str], dict[str, None]]
"""Keys, by the number of bytes that were read and their checksum."""
_INDEXED_MARKS = 12


class Match(NamedTuple):
    """Entries that have read equal bytes, and a file that agrees with them."""

    keys: Collection[str]
    entry: Entry
    """The first key's."""
    whole: bool
    """The file starts with all those bytes. If not, it is shorter, and only its marks are known to agree."""
    length: int
    check: str
    """The checksum of the `length` bytes that were compared."""


class FileRegistry:
    def __init__(self, position: Position) -> None:
        self.entries: dict[str, Entry] = {}
        self.gone: set[str] = set()
        self._by_path: dict[str, str] = {}
        self._by_identity: defaultdict[Hashable, dict[str, None]] = defaultdict(dict)
        self._by_content: dict[int, dict[int, dict[tuple[int, ...], _Groups]]] = {}
        """By a `Fingerprint`'s `first`, then by its first mark, then by its first `_INDEXED_MARKS` marks."""
        self._others: set[str] = set()
        """The keys of the files that other workers read."""
        self._base: dict[str, Entry] | None = None
        self._recent: dict[str, Entry] = {}
        self._latest = ""
        """The key of the one entry that holds a `header`."""
        self.header: tuple[str, ...] = ()
        """The last table's column names, for a file that goes on without one."""
        self.has_rows = False
        self.resumed = bool(position)
        for key, entry in _file_entries(position).items():
            self.put(key, entry)
        # Another kind of source may have fed this model before, and may again.
        self.foreign = {key: entry for key, entry in position.items() if key not in self.entries}
        self.has_rows |= bool(self.foreign)

    def position(self) -> Position:
        """A snapshot. It shares all but the recent entries with the last, so that many files do not slow it."""
        if self._base is None or len(self._recent) ** 2 > len(self._base):
            self._base, self._recent = {**self.foreign, **self.entries}, {}
        return ChainMap(dict(self._recent), self._base)

    def new_key(self, entry: Entry) -> str:
        key = stem = f"{entry['path']}#{entry['marks'][0]:08x}"
        if key in self.entries or key in self._others:
            key = f"{stem}-{stamp_of(entry).modified_ns:x}"
        while key in self.entries or key in self._others:
            key += "+"
        return key

    def put(self, key: str, entry: Entry) -> None:
        if "header" in entry:
            if self._latest != key and (latest := self.entries.get(self._latest)):
                latest = self.entries[self._latest] = self._recent[self._latest] = latest.copy()
                latest.pop("header", None)
            self._latest, self.header = key, tuple(entry["header"])
        if key in self.entries:
            self._unindex(key)
        self.entries[key] = self._recent[key] = entry
        for identity in _identities(entry["path"], stamp_of(entry)):
            self._by_identity[identity][key] = None
        if entry["rows"]:
            self.has_rows = True
            branch: dict[Any, Any] = self._by_content
            for name in _content_of(entry):
                branch = branch.setdefault(name, {})
            branch[key] = None
        if "gone" in entry:
            self.gone.add(key)
        else:
            self._by_path[entry["path"]] = key

    def forget(self, key: str) -> None:
        self._unindex(key)
        del self.entries[key]
        self._base = None

    def disown_inode(self, key: str) -> None:
        """An entry's inode holds another file now, which may yet grow to have the same bytes."""
        entry = self.entries[key]
        self.put(key, {**entry, "stamp": list(stamp_of(entry)._replace(inode=0))})

    def hand_over(self, key: str) -> None:
        """Leave an entry to another worker."""
        self.forget(key)
        self._others.add(key)

    def at(self, path: str) -> str | None:
        """The key of the file that was last seen at this path."""
        return self._by_path.get(path)

    def with_inode(self, path: str, stamp: Stamp) -> list[str]:
        return list(self._by_identity.get(_identities(path, stamp)[0], ()))

    def with_name_and_time(self, path: str, stamp: Stamp) -> Collection[str]:
        """The entries with this file's name, in any folder and compression, and changed in the same second."""
        return self._by_identity.get(_identities(path, stamp)[1], ())

    def knows_start(self, entry: Entry) -> bool:
        return entry["marks"][0] in self._by_content.get(entry["first"], ())

    def matches(self, content: Content, beyond: int = 0) -> list[Match]:
        """Of the entries that have read past `beyond`, those that this content agrees with, the longest first."""
        found, start = list[Match](), Fingerprint()
        for first in sorted(self._by_content):
            if not start.read_to(content, first):
                break
            if by_marks := self._by_content[first].get(start.crc):
                groups = _with_marks_of(content, first, by_marks)
                found += self._matches(content, first, [groups[read] for read in sorted(groups) if read[0] > beyond])
        return sorted(found, key=lambda match: -match.entry["offset"])

    def _matches(self, content: Content, first: int, groups: list[dict[str, None]]) -> Iterator[Match]:
        """The groups come shortest first, so one pass over the content serves them all."""
        fingerprint = Fingerprint(first)
        for keys in groups:
            entry = self.entries[next(iter(keys))]
            if fingerprint.follow(content, entry):
                whole = fingerprint.is_of(content, entry)
                if whole or fingerprint.offset < entry["offset"]:
                    yield Match(keys, entry, whole, fingerprint.offset, fingerprint.check)

    def _unindex(self, key: str) -> None:
        entry = self.entries[key]
        self.gone.discard(key)
        if self._by_path.get(entry["path"]) == key:
            del self._by_path[entry["path"]]
        for identity in _identities(entry["path"], stamp_of(entry)):
            _remove(self._by_identity, identity, key)
        if entry["rows"]:
            _remove(self._by_content, *_content_of(entry), key)


def finished_partitions(position: Position) -> list[int]:
    """The first marks of the finished files, less any that an unfinished file shares."""
    entries = _file_entries(position).values()
    begun = {entry["marks"][0] for entry in entries if not (entry["done"] or "gone" in entry)}
    return sorted({entry["marks"][0] for entry in entries} - begun)


def _file_entries(position: Position) -> dict[str, Entry]:
    return {
        key: cast(Entry, entry) for key, entry in position.items() if isinstance(entry, Mapping) and "marks" in entry
    }


def _identities(path: str, stamp: Stamp) -> tuple[Hashable, Hashable]:
    return stamp.inode, (uncompressed_name(path).rpartition(os.sep)[2], stamp.modified_ns // 10**9)


def _content_of(entry: Entry) -> tuple[Hashable, ...]:
    read = entry["offset"], str(entry["spans"] if "spans" in entry else entry["check"])
    return entry["first"], entry["marks"][0], tuple(entry["marks"][:_INDEXED_MARKS]), read


def _with_marks_of(content: Content, first: int, by_marks: Mapping[tuple[int, ...], _Groups]) -> _Groups:
    """The groups whose indexed marks agree with the content's, as far as both reach."""
    fingerprint = Fingerprint(first)
    fingerprint.read_to(content, first << (_INDEXED_MARKS - 1))
    own, count = tuple(fingerprint.marks), len(fingerprint.marks)
    agreeing = [own[:length] for length in range(1, count + 1)]
    if 0 < count < _INDEXED_MARKS:
        agreeing += [marks for marks in by_marks if len(marks) > count and marks[count - 1] == own[-1]]
    return {read: keys for marks in agreeing for read, keys in by_marks.get(marks, {}).items()}


def _remove(tree: dict[Any, Any], branch: Hashable, *rest: Hashable) -> None:
    """Remove a leaf from nested dicts, and the dicts that it leaves empty."""
    if rest:
        _remove(tree[branch], *rest)
    if not tree[branch]:
        del tree[branch]
