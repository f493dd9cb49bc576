"""Finds the file that each entry stands for: the same one, though it may have been moved, rotated or compressed.

The file must start with all the bytes that the entry has read. That alone proves nothing, as two files may be equal by
chance, so it must also be one of these, and each entry stands for one file at most:

1. The same inode, with the same time of creation.
2. Once that inode has gone or holds other content, a file with the same name and modification time, as `mv` to another
   disk, `cp -p` and compressors leave; or a newer file that is named as the old one rotated or compressed.
3. Failing these, a file whose rows are too varied for chance.
"""

import contextlib
import functools
import logging
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from streamreg_base.errors import UsageError, printable
from streamreg_connectors.files.content import Content, RewrittenError, Stamp
from streamreg_connectors.files.entry import Entry, home_of, is_in_place, stamp_of
from streamreg_connectors.files.fingerprint import Fingerprint
from streamreg_connectors.files.inodes import birth_time
from streamreg_connectors.files.location import earlier_names, is_named_as_rotated, rotation_order, uncompressed_name
from streamreg_connectors.files.registry import FileRegistry

logger = logging.getLogger(__name__)

_TIME_SLACK_NS = 1_000_000
"""A modification time that is copied may be rounded."""


class Recognised(NamedTuple):
    key: str
    stamp: Stamp | None = None
    fingerprint: Fingerprint | None = None
    """Of the bytes that were read, while the file has that `stamp`. None if the file could not be opened."""


class Recogniser:
    """Pairs files with entries. `is_varied` tells whether a number of a file's first rows are too varied for chance."""

    def __init__(
        self, registry: FileRegistry, encoding: str, is_varied: Callable[[str, Content, int], bool], any_name: bool
    ) -> None:
        self.found: dict[str, Recognised] = {}
        self.claimed: set[str] = set()
        self.links: set[str] = set()
        """Further names of files that are still where they were read."""
        self._registry, self._encoding, self._is_varied = registry, encoding, is_varied
        self._any_name = any_name
        """Whether varied rows identify a file even under an unrelated name."""

    def by_inode(self, files: Mapping[str, Stamp]) -> None:
        registry = self._registry
        for path, stamp in files.items():
            key = registry.at(path)
            if key and stamp_of(registry.entries[key]) == stamp:
                self._claim(path, Recognised(key, stamp, Fingerprint.stored(registry.entries[key])))
        for path, stamp in files.items():
            if path in self.found or not (registry.at(path) or registry.with_inode(path, stamp)):
                continue
            try:
                with Content(path, self._encoding) as content:
                    self._by_inode(path, content, files)
            except (FileNotFoundError, RewrittenError):
                pass
            except OSError:  # This is reported when the file's turn comes.
                if (key := registry.at(path)) and key not in self.claimed:
                    self._claim(path, Recognised(key))

    def by_succession(self, files: Mapping[str, Stamp], missing: Iterable[str]) -> None:
        """Rules 2 and 3, for files with new inodes. `missing` are the entries whose inodes have just gone."""
        registry, entries = self._registry, self._registry.entries
        for path, content, stamp in self._unknown(files, lambda path: registry.with_name_and_time(path, files[path])):
            for key in list(registry.with_name_and_time(path, stamp)):
                timed = key not in self.claimed and _has_time_of(stamp, entries[key])
                if timed and not is_in_place(entries[key]) and self._try(path, content, stamp, key):
                    break
        # Rotation keeps files in order, so the oldest entry is in the oldest file that can hold it.
        sought = sorted(missing, key=lambda key: ("gone" in entries[key], stamp_of(entries[key]).modified_ns))
        by_name: dict[str, list[str]] = {}
        for key in sought:
            by_name.setdefault(Path(home_of(entries[key])).name, []).append(key)

        def named_before(path: str) -> list[str]:
            return [key for name in earlier_names(path) for key in by_name.get(name, ())]

        for path, content, stamp in self._unknown(files, named_before):
            for key in named_before(path):
                named = key not in self.claimed and _may_succeed(path, content, stamp, entries[key])
                if named and self._try(path, content, stamp, key):
                    break
        left = set(sought) - self.claimed
        for path, content, stamp in self._unknown(files, lambda _: left):
            with contextlib.suppress(UsageError, OSError, RewrittenError):
                self._by_variety(path, content, stamp, left)

    def _by_inode(self, path: str, content: Content, files: Collection[str]) -> None:
        stamp, born = content.stamp(), birth_time(content.file.fileno())
        for key in reversed(self._registry.with_inode(path, stamp)) if stamp else ():
            entry = self._registry.entries[key]
            if not stamp or not _has_birth_of(path, stamp, born, entry):
                continue
            renamed = entry["path"] != path
            if key in self.claimed or (renamed and entry["path"] in files and is_in_place(entry)):
                self.links.add(path)
                return
            if renamed and stamp.equals_but_for_rename(stamp_of(entry)) and "spans" not in entry:
                self._claim(path, Recognised(key, stamp, Fingerprint.stored(entry)))
            if path in self.found or self._try(path, content, stamp, key):
                if not renamed and stamp.size == stamp_of(entry).size and not _has_time_of(stamp, entry):
                    self._note_same_bytes(path, content, entry["rows"])
                return
            self._registry.disown_inode(key)

    def _note_same_bytes(self, path: str, content: Content, rows: int) -> None:
        """Varied rows would be a copy in any case, but others may be new events."""
        with contextlib.suppress(UsageError):
            if rows and not self._is_varied(path, content, rows):
                _warn_of_same_bytes(path)

    def _by_variety(self, path: str, content: Content, stamp: Stamp, left: set[str]) -> None:
        for match in self._registry.matches(content):
            for key in sorted(left.intersection(match.keys)) if match.whole else ():
                entry = self._registry.entries[key]
                related = entry["path"] == path or is_named_as_rotated(path, home_of(entry))
                # An entry from format 1 has no time of creation, so its name and bytes are all there is to go by.
                trusted = "spans" in entry and entry["path"] == path
                if trusted or ((related or self._any_name) and self._is_varied(path, content, entry["rows"])):
                    if self._try(path, content, stamp, key):
                        left.remove(key)
                    return

    def _unknown(
        self, files: Mapping[str, Stamp], candidates: Callable[[str], Collection[str]]
    ) -> Iterator[tuple[str, Content, Stamp]]:
        """Open each file that has no entry yet but has candidates, the oldest first."""
        for path in sorted(files, key=lambda path: (files[path].modified_ns, rotation_order(path))):
            if path in self.found or path in self.links or not candidates(path):
                continue
            try:
                content = Content(path, self._encoding)
            except OSError:
                continue
            with content:
                # A name that has changed hands since `by_inode` is left for the next poll.
                if (stamp := content.stamp()) and stamp.inode == files[path].inode:
                    yield path, content, stamp

    def _try(self, path: str, content: Content, stamp: Stamp, key: str) -> bool:
        with contextlib.suppress(RewrittenError):
            if fingerprint := Fingerprint.verified(content, self._registry.entries[key]):
                self._claim(path, Recognised(key, stamp, fingerprint))
        return path in self.found

    def _claim(self, path: str, recognised: Recognised) -> None:
        self.found[path] = recognised
        self.claimed.add(recognised.key)


@functools.lru_cache(100)
def _warn_of_same_bytes(path: str) -> None:
    logger.warning(
        "%s was touched or written again, with the same bytes, so it is not read again. If those were new events, "
        "give each file a name of its own.",
        printable(path),
    )


def is_no_older(stamp: Stamp, entry: Entry) -> bool:
    return stamp.modified_ns >= stamp_of(entry).modified_ns or _has_time_of(stamp, entry)


def _has_time_of(stamp: Stamp, entry: Entry) -> bool:
    """Some compressors and archives keep only whole seconds."""
    then = stamp_of(entry).modified_ns
    return abs(stamp.modified_ns - then) < _TIME_SLACK_NS or stamp.modified_ns == then - then % 10**9


def _has_birth_of(path: str, stamp: Stamp, born: int, entry: Entry) -> bool:
    """Without times of creation, an inode is trusted only if it is unchanged, or has its old name or a rotated one."""
    if born and entry["born"]:
        return born == entry["born"]
    named = path == entry["path"] or is_named_as_rotated(path, home_of(entry))
    return _has_time_of(stamp, entry) or (named and "gone" not in entry)


def _may_succeed(path: str, content: Content, stamp: Stamp, entry: Entry) -> bool:
    """Whether name and time fit a file that was made from an entry's by rotating or compressing it."""
    old, home = entry["path"], home_of(entry)
    if path == old or not is_no_older(stamp, entry):
        return False
    if old == home:
        return is_named_as_rotated(path, home)
    # A file that was already rotated gets a new inode only by compression. It may also have been deleted as the oldest,
    # and must not then be taken for a later one.
    if uncompressed_name(old) != old or uncompressed_name(path) == path or not is_named_as_rotated(path, home):
        return False
    kept_time = stamp.modified_ns < birth_time(content.file.fileno())
    return not kept_time or _has_time_of(stamp, entry) or uncompressed_name(path) == old or not entry["done"]
