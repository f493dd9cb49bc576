"""Log lines, on stderr."""

import contextlib
import datetime
import json
import logging
import sys

from streamreg.job.options import LogSettings
from streamreg_base.errors import printable


class _Stderr(logging.Handler):
    """Looks stderr up at each line, since the live display replaces it to keep lines above itself."""

    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self.as_json = as_json

    def emit(self, record: logging.LogRecord) -> None:
        time = datetime.datetime.fromtimestamp(record.created, datetime.UTC).isoformat(timespec="seconds")
        level, message = record.levelname.lower(), record.getMessage()
        if record.exc_info and record.exc_info[1]:
            message += f" ({record.exc_info[1]!r})"
        if self.as_json:
            extra = getattr(record, "figures", {})
            line = json.dumps({"time": time, "level": level, "logger": record.name, "message": message, **extra})
        elif sys.stderr.isatty():
            line = printable(message if record.levelno <= logging.INFO else f"{level}: {message}")
        else:
            line = f"{time} {level} {printable(message)}"
        with contextlib.suppress(OSError):  # A full disk or a closed pipe must not stop the learning.
            print(line, file=sys.stderr, flush=True)


def set_up(settings: LogSettings) -> None:
    logging.basicConfig(handlers=[_Stderr(settings.log_format == "json")], level=logging.ERROR, force=True)
    logging.captureWarnings(True)
    for package in ("streamreg", "streamreg_connectors", "streamreg_base"):
        logging.getLogger(package).setLevel(settings.log_level.upper())
    # The client logs each failed try to connect; the source says it once.
    logging.getLogger("kafka").setLevel(logging.CRITICAL)


def is_json() -> bool:
    return any(isinstance(handler, _Stderr) and handler.as_json for handler in logging.root.handlers)
