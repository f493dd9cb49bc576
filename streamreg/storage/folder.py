"""A job's checkpoints on disk: written atomically, read beside a running job, and thinned out with age."""

import contextlib
import datetime
import fcntl
import logging
import os
import re
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Self

from streamreg.storage.format import DamagedError, Tree, load, save
from streamreg_base.errors import UsageError
from streamreg_base.syncing import sync_folder

log = logging.getLogger(__name__)

KEEP_RECENT, KEEP_RESUMED, KEEP_HOURLY, KEEP_DAILY = 3, 3, 24, 7
_RESUMED = "-resumed"
_NAME = re.compile(rf"(\d+)-(\d{{8}}T\d{{6}}Z)-(\d+)(?:{_RESUMED})?\.safetensors")
_TIME = "%Y%m%dT%H%M%SZ"


class Saved(NamedTuple):
    number: int
    time: datetime.datetime
    events: int
    path: Path

    @property
    def was_resumed(self) -> bool:
        """A process went on from it, perhaps with new options or a new version, which one may want to undo."""
        return self.path.stem.endswith(_RESUMED)


def kept(folder: Path) -> list[Saved]:
    """Newest first, by number, since clocks may go back."""
    matches = filter(None, (_NAME.fullmatch(path.name) for path in folder.iterdir()))
    found = [Saved(int(m[1]), datetime.datetime.fromisoformat(m[2]), int(m[3]), folder / m[0]) for m in matches]
    return sorted(found, reverse=True)


def read(path: Path) -> Tree:
    """A checkpoint file, or the newest whole one in a folder."""
    if not path.exists():
        raise UsageError(f"there is no checkpoint at {path}")
    tree = _newest(path)[0] if path.is_dir() else load(path)
    if tree is None:
        raise UsageError(f"there is no checkpoint in {path}; `streamreg run --checkpoint {path}` writes them")
    return tree


def write(path: Path, tree: Tree) -> None:
    """The file is either as it was, or whole and durable."""
    # A folder, as safetensors first writes a file of its own naming, which a crash would leave behind.
    partial = path.with_name(f".{path.name}.partial")
    partial.mkdir(exist_ok=True)
    try:
        save(written := partial / path.name, tree)
        with written.open("rb") as file:
            os.fsync(file.fileno())
        with contextlib.suppress(OSError):  # It is private whatever the umask, and some file systems have no modes.
            written.chmod(partial.stat().st_mode & 0o666)
        written.replace(path)
    finally:
        shutil.rmtree(partial, ignore_errors=True)
    sync_folder(path.parent)


class Folder:
    """The right to write a folder's checkpoints, which one process holds at a time."""

    def __init__(self, path: Path) -> None:
        self.path, self._has_saved = path, False
        try:
            path.mkdir(parents=True, exist_ok=True)
            self._lock = (path / "lock").open("a")
        except OSError as error:
            raise UsageError(f"--checkpoint {path} must be a folder that can be written: {error.strerror}") from None
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self._lock.close()
            raise UsageError(
                f"another process is using {path}; stop it, or give this job its own --checkpoint"
            ) from None
        sync_folder(path.absolute().parent)
        for leftover in path.glob(".*.partial"):
            shutil.rmtree(leftover, ignore_errors=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._lock.close()

    def load(self) -> Tree | None:
        """The newest whole checkpoint, or None in a new folder."""
        tree, damaged = _newest(self.path)
        for path in damaged:
            # Out of the way, so that they take no whole checkpoint's place among those kept.
            path.rename(path.with_suffix(".damaged"))
        return tree

    def save(self, tree: Tree, events: int, undoes: Sequence[Saved] = ()) -> None:
        """The checkpoints that this one `undoes` move to `rolled-back/`, where no fallback will find them."""
        earlier = kept(self.path)
        number, now = earlier[0].number + 1 if earlier else 1, datetime.datetime.now(datetime.UTC)
        saved = Saved(number, now, events, self.path / f"{number:08d}-{now:{_TIME}}-{events}.safetensors")
        write(saved.path, tree)
        if earlier and not (self._has_saved or undoes or earlier[0].was_resumed):
            marked = earlier[0].path.with_stem(earlier[0].path.stem + _RESUMED)
            earlier[0] = earlier[0]._replace(path=earlier[0].path.rename(marked))
        self._has_saved = True
        for undone in undoes:
            (self.path / "rolled-back").mkdir(exist_ok=True)
            undone.path.rename(self.path / "rolled-back" / undone.path.name)
            earlier.remove(undone)
        for old in set(earlier) - worth_keeping([saved, *earlier]):
            old.path.unlink(missing_ok=True)


def worth_keeping(saved: Sequence[Saved]) -> set[Saved]:
    """The latest few, the latest few that were resumed, and the first of each recent hour and day."""
    if saved[0].events:  # An empty model is nothing to fall back to.
        saved = [one for one in saved if one.events]
    keep = {*saved[:KEEP_RECENT], *[one for one in saved if one.was_resumed][:KEEP_RESUMED]}
    for period, count in (("%Y%m%d%H", KEEP_HOURLY), ("%Y%m%d", KEEP_DAILY)):
        firsts = {f"{one.time:{period}}": one for one in saved}
        keep.update(list(firsts.values())[:count])
    return keep


def _newest(folder: Path) -> tuple[Tree | None, list[Path]]:
    """The newest whole checkpoint, and the damaged ones after it."""
    damaged: list[Path] = []
    for saved in kept(folder):
        try:
            tree = load(saved.path)
        except FileNotFoundError:
            if saved not in kept(folder):  # The running job has just replaced it with newer ones.
                return _newest(folder)
            raise
        except DamagedError as error:
            log.error("%s.", error)
            damaged.append(saved.path)
        else:
            if damaged:
                log.error("Falling back to the earlier checkpoint %s, of %d events.", saved.path, saved.events)
            return tree, damaged
    if damaged:
        raise DamagedError(
            f"every checkpoint in {folder} is damaged; restore one, or move the folder away to start anew"
        )
    return None, damaged
