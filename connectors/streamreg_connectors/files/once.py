"""Reads files that are not followed, each to its end, in name order; or a pipe."""

import contextlib
import fcntl
import logging
from collections.abc import Iterator
from dataclasses import dataclass

from streamreg_connectors.errors import UsageError, printable
from streamreg_connectors.files.content import PARQUET, RewrittenError, Stamp
from streamreg_connectors.files.readers import open_content
from streamreg_connectors.files.scan import Scan
from streamreg_connectors.source import Chunk

logger = logging.getLogger(__name__)

_TICK_SECONDS = 0.1
_HEAD_SECONDS = 0.02
"""How long a pipe may pause while its first bytes, which tell its format, are gathered."""


@dataclass
class FileScan(Scan):
    files: dict[str, Stamp]

    def chunks(self) -> Iterator[Chunk]:
        index, count = self.share
        keys = self._recognise()
        own = dict(list(self.files.items())[index::count])
        fresh = not self.ledger.entries and not self.ledger.foreign
        owners = {keys[path]: place % count for place, path in enumerate(self.files) if path in keys}
        self.keep_share(lambda key: owners.get(key, 0))
        if not fresh:
            yield self.chunk()
        total, passed = max(sum(stamp.size for stamp in own.values()), 1), 0
        for path, stamp in own.items():
            try:
                for chunk, progress in self._read(path, keys.get(path)):
                    self.tally.progress = (passed + progress * stamp.size) / total
                    yield chunk
                    fresh = fresh and not self.ledger.entries
                    if self.stop.is_set():
                        return
            except (UsageError, OSError) as error:
                self.give_up(path, error, fatal=fresh or len(self.files) == 1)
            except RewrittenError:
                raise UsageError(f"{printable(path)} was rewritten while it was being read; use --follow") from None
            passed += stamp.size
        self.tally.progress = 1.0

    def _recognise(self) -> dict[str, str]:
        """The entry of each file that was read before. An entry stands for one file, so twins are both learned."""
        ledger, keys = self.ledger, dict[str, str]()
        for path, stamp in self.files.items():
            key = ledger.at(path)
            if key and (ledger.entries[key]["stamp"] == list(stamp) or key in self._matches(path, key)):
                keys[path] = key
        claimed = set(keys.values())
        for path in self.files if ledger.entries else ():
            if path not in keys and (key := next((key for key in self._matches(path) if key not in claimed), None)):
                logger.info("%s goes on from where %s was left", *map(printable, (path, ledger.entries[key]["path"])))
                keys[path] = key
                claimed.add(key)
        for path in self.files:
            if path not in keys and (key := ledger.at(path)) and key not in claimed:
                raise UsageError(
                    f"{printable(path)} is not the file that this checkpoint read under that name: its content has "
                    "changed. To learn it as further events, rename it; to start again, use a new --checkpoint folder, "
                    "with --init-from to keep the weights; for a file that rotates, use --follow"
                )
        return keys

    def _matches(self, path: str, key: str | None = None) -> list[str]:
        try:
            content = open_content(path, self.settings)
        except OSError:  # This is reported when the file's turn comes.
            return [key] if key else []
        with content.file:
            matches = [self.ledger.match(key, content)] if key else self.ledger.matches(content)
            return [match.key for match in matches if match and match.whole]

    def _read(self, path: str, key: str | None) -> Iterator[tuple[Chunk, float]]:
        entry = self.ledger.entries[key] if key else None
        if entry and entry["done"] and entry["path"] == path and entry["stamp"] == list(Stamp.of(path) or ()):
            return
        content = open_content(path, self.settings)
        with content.file:
            match = self.ledger.match(key, content) if key else None
            if key and not (match and match.whole):
                raise RewrittenError
            reader = self.reader(path, content, match)
            self.tally.files += 1
            for decode in reader.read():
                if entry := reader.entry:
                    key = key or self.ledger.new_key(entry)
                    self.ledger.put(key, entry)
                yield self.chunk(decode), reader.progress
            if key and reader.entry and reader.entry != entry:
                self.ledger.put(key, reader.entry)
                yield self.chunk(), 1.0


@dataclass
class PipeScan(Scan):
    """A pipe cannot be read again, so it has no entry."""

    name: str

    def chunks(self) -> Iterator[Chunk]:
        if self.share[0]:
            yield Chunk(self.chunk().decode, {})
            return
        try:
            yield from self._read()
        except (UsageError, OSError) as error:
            self.give_up("standard input" if self.name == "-" else self.name, error, fatal=True)

    def _read(self) -> Iterator[Chunk]:
        content = open_content(0 if self.name == "-" else self.name, self.settings)
        with content.file:
            with contextlib.suppress(OSError, AttributeError):  # Only Linux lets a pipe hold a whole chunk.
                fcntl.fcntl(content.file, fcntl.F_SETPIPE_SZ, 1 << 20)
            while PARQUET.startswith(head := content.peek(len(PARQUET))) and head != PARQUET and not content.ended:
                if content.damage or (not content.wait(_TICK_SECONDS) and self.stop.is_set()):
                    break
            for _ in range(3):
                if len(content.peek(1 << 16)) < 1 << 16:
                    content.wait(_HEAD_SECONDS)
            reader = self.reader(self.name, content)
            while not self.stop.is_set():
                for decode in reader.read():
                    self.tally.progress = reader.progress if content.regular else None
                    yield self.chunk(decode)
                    if self.stop.is_set():
                        return
                if content.regular or content.ended or content.damage:
                    return
                while not content.wait(_TICK_SECONDS) and not self.stop.is_set():
                    pass
