"""Events from a file, a glob, a folder or standard input."""

import copy
import os
import threading
from collections.abc import Iterator
from pathlib import Path

from streamreg_base.errors import UsageError, printable
from streamreg_connectors.files.content import Stamp
from streamreg_connectors.files.following import FollowScan
from streamreg_connectors.files.location import Location, rotated_from
from streamreg_connectors.files.once import FileScan
from streamreg_connectors.files.pipe import PipeScan
from streamreg_connectors.files.registry import FileRegistry, finished_partitions
from streamreg_connectors.files.scan import Tally
from streamreg_connectors.files.settings import FileSettings
from streamreg_connectors.source import Chunk, Position, Reading, Source, Status


class FileSource(Source):
    """`share=(i, n)` reads the i-th of n disjoint shares of the files, and returns only that share's entries."""

    def __init__(self, location: str, settings: FileSettings, share: tuple[int, int] = (0, 1)) -> None:
        location = "-" if location == "/dev/stdin" else location
        self._name, self._settings, self._share = location, settings, share
        self._location = Location(location)
        self._tally = Tally()
        path = Path(self._location.path)
        self.is_pipe = location == "-" or path.is_fifo() or path.is_char_device() or path.is_socket()
        self.endless = settings.follow and not self.is_pipe
        self._files = {} if self.is_pipe else self._list()

    def chunks(self, position: Position, reading: Reading, stop: threading.Event) -> Iterator[Chunk]:
        common = self._settings, self._share, self._tally, FileRegistry(position), reading, stop
        if self.is_pipe:
            return PipeScan(*common, self._name).chunks()
        if self.endless:
            return FollowScan(*common, self._location).chunks()
        return FileScan(*common, self._location, self._files).chunks()

    @property
    def file_count(self) -> int:
        """As listed at the start."""
        return len(self._files)

    def for_share(self, share: tuple[int, int]) -> "FileSource":
        """Another share of the same listing, so that files which arrive meanwhile cannot shift the shares."""
        source = copy.copy(self)
        source._share, source._tally = share, Tally()
        return source

    def would_read(self, path: str | os.PathLike[str]) -> bool:
        """Whether this file, or the files in this folder, would be read as events."""
        if self._name == "-":
            return Stamp.of(0) is not None and Stamp.of(0) == Stamp.of(os.fspath(path))
        home = rotated_from(os.path.realpath(path)) if self.endless else None
        return self._location.would_read(path) or (home is not None and self._location.would_read(home))

    def finished(self, position: Position) -> list[int]:
        return finished_partitions(position)

    def status(self) -> Status:
        tally = self._tally
        return Status(progress=tally.progress, measures=tally.measures(), behind=self.endless and tally.behind)

    def _list(self) -> dict[str, Stamp]:
        """The regular files, each under just one of its names."""
        location, name = self._location, printable(self._name)
        paths = {stamp: path for path in reversed(location.files()) if (stamp := Stamp.of(path))}
        if not paths and not (location.is_folder or location.is_glob):
            # A followed file is briefly absent while it is rotated, but then a rotated one is beside it.
            path = Path(location.path)
            if not (self.endless and path.parent.is_dir() and any(path.parent.glob(f"{path.name}[._-][0-9]*"))):
                raise UsageError(f"there is no file {name}; check the path")
        elif not paths and not self.endless:
            raise UsageError(f"no file {'is in' if location.is_folder else 'matches'} {name}; --follow waits for some")
        return {path: stamp for stamp, path in sorted(paths.items(), key=lambda item: item[1])}
