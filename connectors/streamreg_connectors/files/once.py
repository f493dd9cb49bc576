"""Reads files that are not followed, each to its end, in name order."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass

from streamreg_base.errors import UsageError, printable
from streamreg_connectors.files.content import Content, RewrittenError, Stamp
from streamreg_connectors.files.departures import Departures
from streamreg_connectors.files.reader import Reader
from streamreg_connectors.files.scan import Scan, Survey
from streamreg_connectors.source import Chunk

logger = logging.getLogger(__name__)


@dataclass
class FileScan(Scan):
    files: dict[str, Stamp]

    def chunks(self) -> Iterator[Chunk]:
        fresh = not self.ledger.entries and not self.ledger.foreign
        keys = self._recognise()
        self._part_with_replaced(keys)
        own = self._take_share(keys)
        if not fresh:
            yield self.chunk()
        total, passed = max(sum(self.files[path].size for path in own), 1), 0
        # A file that was begun comes first, or its copy or revision would deliver its unread rows too.
        for path in sorted(own, key=lambda path: path not in keys):
            size = self.files[path].size
            try:
                for chunk, progress in self._read(path, keys.get(path)):
                    self.tally.progress = (passed + progress * size) / total
                    yield chunk
                    fresh = fresh and not self.ledger.entries
                    if self.stop.is_set():
                        return
            except (UsageError, OSError) as error:
                self.give_up(path, error, fatal=fresh or len(self.files) == 1)
            except RewrittenError:
                raise UsageError(f"{printable(path)} was rewritten while it was being read; run again") from None
            if self.stop.is_set():
                return
            passed += size
        self.tally.progress = 1.0

    def _recognise(self) -> dict[str, str]:
        """The entry of each file that was read before. An entry stands for one file, and not for its copies."""
        ledger, keys = self.ledger, dict[str, str]()
        for path, stamp in self.files.items():
            key = ledger.at(path)
            if key and (ledger.entries[key]["stamp"] == list(stamp) or key in self._matches(path, key)):
                keys[path] = key
        claimed = set(keys.values())
        for path in self.files if len(claimed) < len(ledger.entries) else ():
            if path not in keys and (key := next((key for key in self._matches(path) if key not in claimed), None)):
                logger.info("%s goes on from where %s was left", *map(printable, (path, ledger.entries[key]["path"])))
                keys[path] = key
                claimed.add(key)
        return keys

    def _matches(self, path: str, key: str | None = None) -> list[str]:
        try:
            content = Content(path, self.settings.encoding)
            with content.file:
                matches = [self.ledger.match(key, content)] if key else self.ledger.matches(content)
                return [match.key for match in matches if match and match.whole]
        except (OSError, RewrittenError):  # This is reported when the file's turn comes.
            return [key] if key else []

    def _part_with_replaced(self, keys: dict[str, str]) -> None:
        claimed, departures = set(keys.values()), Departures(self.ledger, self.tally)
        for path in self.files:
            if (key := self.ledger.at(path)) and key not in claimed:
                if self.settings.replaced_files == "refuse" and path not in keys:
                    raise UsageError(
                        f"{printable(path)} is not the file that this checkpoint read under that name: its content has "
                        "changed. To go on, add --replaced-files read: new content is learned, and a revision's old "
                        "rows are not. To apply a correction, go back with `streamreg rollback`. To start again, use a "
                        "new --checkpoint folder, with --init-from to keep the weights"
                    )
                departures.add(key, may_be_unfinished=False)
        departures.forget_oldest(claimed)

    def _take_share(self, keys: dict[str, str]) -> list[str]:
        """Files are dealt out in turn, but one that starts like an earlier one goes with it, to be compared."""
        index, count = self.share
        if count == 1:
            return list(self.files)
        turns: dict[int, int] = {}
        owners: dict[str, int] = {}
        for place, path in enumerate(self.files):
            lot = self._lot(path, keys.get(path)) if self.skips_repeats else None
            owners[path] = place % count if lot is None else turns.setdefault(lot, place % count)
        of_key = {key: owners[path] for path, key in keys.items()}
        self.keep_share(lambda key: of_key.get(key, turns.get(self.ledger.entries[key]["lot"], 0)))
        return [path for path in self.files if owners[path] == index]

    def _lot(self, path: str, key: str | None) -> int | None:
        if key:
            return int(self.ledger.entries[key]["lot"])
        try:
            content = Content(path, self.settings.encoding)
            with content.file:
                return self.lot_of(path, content)
        except (UsageError, OSError, RewrittenError):  # This is reported when the file's turn comes.
            return None

    def _read(self, path: str, key: str | None) -> Iterator[tuple[Chunk, float]]:
        entry = self.ledger.entries[key] if key else None
        if entry and entry["done"] and entry["path"] == path and entry["stamp"] == list(Stamp.of(path) or ()):
            return
        content = Content(path, self.settings.encoding)
        with content.file:
            key, reader = self._open(path, content, key)
            if reader is None:
                return
            self.tally.files += 1
            for decode in reader.read():
                if entry := reader.entry:
                    key = key or self.ledger.new_key(entry)
                    self.ledger.put(key, entry)
                yield self.chunk(decode), reader.progress
            if key and reader.entry and reader.entry != entry:
                self.ledger.put(key, reader.entry)
                yield self.chunk(), 1.0
            if not key and not reader.rows:
                logger.warning("%s holds no events.", printable(path))

    def _open(self, path: str, content: Content, key: str | None) -> tuple[str | None, Reader | None]:
        """The entry that a file goes on from, if any, and its reader, unless it has nothing to add."""
        if key:
            match = self.ledger.match(key, content)
            if not (match and match.whole):
                raise RewrittenError
            return key, self.resume(path, content, match)
        if not self.skips_repeats:
            return None, self.begin(path, content, Survey())
        match = next((match for match in self.ledger.matches(content) if match.whole), None)
        if match is None:
            return None, self.begin(path, content, self.survey(path, content))
        entry = self.ledger.entries[match.key]
        if content.exceeds(entry["offset"] + entry["unread"]):
            logger.info("%s goes on from where %s was left", printable(path), printable(entry["path"]))
            return match.key, self.resume(path, content, match)
        self.report_copy(path, entry["path"])
        return None, None
