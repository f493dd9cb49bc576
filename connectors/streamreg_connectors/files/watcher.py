"""Notices which files have changed, by polling, which also works on network and container mounts."""

import contextlib
import heapq
import os
import time
from collections.abc import Iterable

from streamreg_connectors.files.content import Stamp
from streamreg_connectors.files.location import Location, rotated_from

_RECENT = 12
"""This many of the most recently changed files, and folders, are looked at in every poll."""
_SWEEP_SHARE = 0.003
"""The share of a core spent on looking at all the others."""
_CLOCK_STEP_NS = 20_000_000


class FolderWatcher:
    def __init__(self, location: Location) -> None:
        self._location = location
        self.stamps: dict[str, Stamp | None] = {}
        """Of every watched file. None makes the next poll report the file, changed or not."""
        self._recent: list[str] = []
        self._folders: dict[str, int | None] = {}
        self._next_sweep = 0.0
        self._neighbours: dict[str, bool] = {}

    def add(self, path: str) -> None:
        """Watch a file until it is gone, even if it is outside the location."""
        if path not in self.stamps:
            self.stamps[path] = None
            self._recent.append(path)

    def poll(self) -> list[str]:
        """The files that have appeared, changed or gone since the last call."""
        if time.monotonic() >= self._next_sweep:
            began = time.thread_time()
            changed = self._check({*self._list(), *self.stamps})
            self._next_sweep = time.monotonic() + (time.thread_time() - began) / _SWEEP_SHARE
        elif any(_modified(folder) != modified for folder, modified in self._folders.items()):
            changed = self._check({*(set(self._list()) ^ self.stamps.keys()), *self._recent})
        else:
            changed = self._check(self._recent)
        if changed:
            stamps = {path: stamp for path in (*self._recent, *changed) if (stamp := self.stamps.get(path))}
            self._recent = heapq.nlargest(_RECENT, stamps, key=lambda path: stamps[path].modified_ns)
        return changed

    def rotated_outside(self) -> list[str]:
        """The files beside the location that are named as if rotated out of it."""
        return [path for path in self._list() if self._neighbours.get(path)]

    def _list(self) -> list[str]:
        now = time.time_ns()
        files, folders = self._location.listing()
        times = {folder: _modified(folder) for folder in folders}
        # A folder that changed just now may have changed again since it was listed, with no trace in its time.
        self._folders = {
            folder: None if now - _CLOCK_STEP_NS < times[folder] < time.time_ns() else times[folder]
            for folder in heapq.nlargest(_RECENT, times, key=times.__getitem__)
        }
        listed, names = set(files), []
        for folder in () if self._location.is_folder else folders:
            with contextlib.suppress(OSError):
                names += [path for name in os.listdir(folder) if (path := os.path.join(folder, name)) not in listed]  # noqa: PTH118, PTH208
        known = self._neighbours
        self._neighbours = {path: known[path] if path in known else self._is_rotated(path) for path in names}
        return files + [path for path, rotated in self._neighbours.items() if rotated]

    def _is_rotated(self, path: str) -> bool:
        home = rotated_from(path)
        return home is not None and self._location.covers(home)

    def _check(self, paths: Iterable[str]) -> list[str]:
        changed = []
        for path in paths:
            stamp = Stamp.of(path)
            if stamp is None and path in self.stamps:
                del self.stamps[path]
                changed.append(path)
            elif stamp != self.stamps.get(path):
                self.stamps[path] = stamp
                changed.append(path)
        return changed


def _modified(folder: str) -> int:
    try:
        return os.stat(folder).st_mtime_ns  # noqa: PTH116
    except OSError:
        return 0
