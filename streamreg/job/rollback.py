"""Takes a stopped job back to one of its kept checkpoints."""

import logging
import time
from pathlib import Path

from streamreg.engine.join.join import emptied
from streamreg.storage.folder import Folder, Saved, kept, read
from streamreg.storage.format import Tree
from streamreg_base.errors import UsageError
from streamreg_connectors.files.sink import FileSink

log = logging.getLogger(__name__)


def choices(path: Path) -> list[Saved]:
    if not path.is_dir() or not kept(path):
        raise UsageError(f"{path} is not a folder of checkpoints")
    return kept(path)


def roll_back(path: Path, number: int, skip: bool) -> Saved:
    """The job then replays what followed that checkpoint or, with `skip`, reads on from where it had got to."""
    choices(path)
    with Folder(path) as folder:
        saved = choices(path)
        chosen = next((one for one in saved if one.number == number), None)
        if chosen is None:
            raise UsageError(f"{path} keeps no checkpoint {number}; `streamreg rollback {path}` lists them")
        tree, newest = read(chosen.path), read(path)
        if "progress" in newest:
            tree["progress"] = newest["progress"] if skip else _replaying(tree, newest)
            if skip and "trainer" in tree:
                events = newest["model"]["events"]
                _skip(tree["trainer"], newest["trainer"], events, events - tree["model"]["events"])
        # Saved as the newest, so that replicas and a restart both take it.
        folder.save(tree | {"time": time.time()}, chosen.events, undoes=[one for one in saved if one.number > number])
    return chosen


def _replaying(tree: Tree, newest: Tree) -> Tree:
    """The earlier progress. Whatever the sinks got after it is moved aside, as it will be written again."""
    progress: Tree = tree.get("progress") or newest["progress"] | {"positions": {}, "sinks": {}}
    marks = {sink["file"]: sink["mark"] for sink in progress["sinks"].values()}
    for name, later in newest["progress"]["sinks"].items():
        if later["file"] and later["mark"]:
            mark = marks.get(later["file"]) or later["mark"] | {"length": 0}  # All of a file that began later.
            if aside := FileSink(later["file"]).set_aside_tail(mark):
                log.info("What was written since is now in %s", aside)
            later = later | {"mark": mark}
        progress["sinks"][name] = later
    return progress


def _skip(trainer: Tree, newest: Tree, events: int, unlearned: int) -> None:
    """Takes the newest counts, with the `unlearned` events as rejected. The newest model had learned `events`."""
    counts = newest["counts"]
    rejected = counts["rejected"] | {"rolled_back": counts["rejected"].get("rolled_back", 0) + unlearned}
    trainer["counts"] = counts | {"rejected": rejected, "read": counts["read"] + events - newest["events"]}
    trainer["events"] = events - unlearned
    trainer["before_end"] = None
    trainer["unique"] = newest["unique"]  # So a repeat of a skipped event is skipped too.
    # The labels of the events held then are in the stretch that is skipped, so they would wrongly expire.
    trainer["join"] = newest["join"] and emptied(newest["join"])
