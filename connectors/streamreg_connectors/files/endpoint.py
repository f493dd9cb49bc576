"""A file, a glob, a folder or a standard stream, as a job sees it."""

import functools
import logging
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from streamreg_base.errors import UsageError, printable
from streamreg_base.options import as_values
from streamreg_connectors.endpoint import Endpoint
from streamreg_connectors.files.settings import FileSettings

if TYPE_CHECKING:
    from streamreg_connectors.files.sink import FileSink
    from streamreg_connectors.files.source import FileSource

log = logging.getLogger(__name__)


class FileEndpoint(Endpoint):
    settings_type = FileSettings
    settings: FileSettings

    @staticmethod
    def start_options(settings: FileSettings) -> dict[str, Any]:
        return as_values(settings) | {"follow": None}

    @property
    def endless(self) -> bool:
        return self.settings.follow and self.address != "-"

    @property
    def is_live(self) -> bool:
        return self.endless or self._whole.is_pipe

    @property
    def state_name(self) -> str | None:
        return self.file if self.endless else None

    @property
    def file(self) -> str:
        return os.path.abspath(self.address)  # noqa: PTH100

    def source(self, group: str | None = None, share: tuple[int, int] = (0, 1)) -> "FileSource":
        return self._whole.for_share(share)

    def sink(self, overwrite: bool, max_bytes: int | None = None) -> "FileSink":
        from streamreg_connectors.files.sink import FileSink

        return FileSink(self.address, overwrite, max_bytes)

    def check_shareable(self, workers: int) -> None:
        if self._whole.is_pipe:
            super().check_shareable(workers)
        if Path(self.address).is_file() and workers != 1:
            log.warning("A file is read by one worker, so the others will be idle. Split it, and name the folder.")
        elif not self.endless and (files := self._whole.file_count) < workers:
            log.warning(
                "A file is read by one worker, so at least %d of the %d will be idle. Use --workers %d, or more files.",
                workers - files,
                workers,
                files,
            )

    def refuse_empty(self) -> None:
        where = "standard input" if self.address == "-" else printable(self.address)
        raise UsageError(f"{where} holds no events, so nothing was learned")

    @functools.cached_property
    def _whole(self) -> "FileSource":
        """It lists the files, once for all the shares."""
        from streamreg_connectors.files.source import FileSource

        return FileSource(self.address, self.settings)
