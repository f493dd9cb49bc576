"""Reads standard input, or another pipe."""

import contextlib
import fcntl
from collections.abc import Iterator
from dataclasses import dataclass

from streamreg_base.errors import UsageError
from streamreg_connectors.files.content import PARQUET, Content
from streamreg_connectors.files.scan import Scan
from streamreg_connectors.source import Chunk

_TICK_SECONDS = 0.1
_HEAD_SECONDS = 0.02
"""How long a pipe may pause while its first bytes, which tell its format, are gathered."""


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
        with Content(0 if self.name == "-" else self.name, self.settings.encoding) as content:
            with contextlib.suppress(OSError, AttributeError):  # Only Linux lets a pipe hold a whole chunk.
                fcntl.fcntl(content.file, fcntl.F_SETPIPE_SZ, 1 << 20)
            while PARQUET.startswith(head := content.peek(len(PARQUET))) and head != PARQUET and not content.ended:
                if content.damage or (not content.wait(_TICK_SECONDS) and self.stop.is_set()):
                    break
            for _ in range(3):
                if len(content.peek(1 << 16)) < 1 << 16:
                    content.wait(_HEAD_SECONDS)
            reader = self.begin(self.name, content)
            while not self.stop.is_set():
                for decode in reader.read():
                    self.describe(reader)
                    self.tally.progress = reader.progress if content.regular else None
                    yield self.chunk(decode)
                    if self.stop.is_set():
                        return
                if content.regular or content.ended or content.damage:
                    return
                while not content.wait(_TICK_SECONDS) and not self.stop.is_set():
                    pass
