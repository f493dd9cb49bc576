"""Keeps a lasting failure from filling the log."""

import logging
import time


class Outage:
    """Logs a failure when it starts, once a minute while it lasts, and when it is over."""

    def __init__(self, log: logging.Logger, subject: str) -> None:
        self._log = log
        self._subject = subject
        self._logged_at: float | None = None

    def __bool__(self) -> bool:
        return self._logged_at is not None

    def report(self, cause: object) -> None:
        if self._logged_at is None or time.monotonic() - self._logged_at > 60:
            self._logged_at = time.monotonic()
            self._log.warning("%s fails, and is being retried: %s", self._subject, cause)

    def end(self) -> None:
        if self:
            self._logged_at = None
            self._log.info("%s works again", self._subject)
