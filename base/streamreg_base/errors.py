"""Failures that are told to the user in one message, without a traceback."""

from collections.abc import Sequence


class StreamregError(Exception):
    """The job cannot go on, through no fault in its options or input. Exit status 1."""


class UsageError(StreamregError, ValueError):
    """The options or the input are wrong. The message names the cause and the fix. Exit status 2."""


def quoted(text: str | bytes, limit: int = 80) -> str:
    """A user's text made safe for a message: quoted, shortened, with control characters spelled out."""
    if isinstance(text, bytes):
        text = text[: 4 * limit + 4].decode(errors="replace")
    return f'"{printable(text[:limit])}{"..." if len(text) > limit else ""}"'


def listing(names: Sequence[str]) -> str:
    return ", ".join(map(quoted, names[:20])) + (", ..." if len(names) > 20 else "")


def printable(text: str) -> str:
    """The text with whatever could steer a terminal or forge a log line spelled as an escape."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
