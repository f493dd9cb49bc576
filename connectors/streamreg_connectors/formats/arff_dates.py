"""ARFF declares a date's format as a pattern of Java's `SimpleDateFormat`."""

import datetime
import re

from streamreg_base.errors import UsageError, quoted

_ISO_8601 = re.compile(r"(yyyy-MM-dd(('T'| )HH:mm(:ss(\.SSS)?)?(Z|X+|'Z')?)?)?")
_PART = re.compile(r"'((?:[^']|'')+)'|''|([A-Za-z])\2*|.", re.DOTALL)
_BY_LETTER = {"y": "%Y", "M": "%m", "d": "%d", "D": "%j", "E": "%a", "H": "%H", "h": "%I", "a": "%p", "m": "%M"}
_BY_LETTER |= {"s": "%S", "S": "%f", "Z": "%z", "X": "%z", "z": "%Z"}
_BY_RUN = {"yy": "%y", "MMM": "%b", "MMMM": "%B", "EEEE": "%A"}


def strptime_format(pattern: str, attribute: str) -> str:
    """The pattern for `strptime`. Empty for ISO 8601, which needs no conversion."""

    def translated(part: re.Match[str]) -> str:
        if not part[2]:
            return (part[1] or part[0]).replace("''", "'").replace("%", "%%")
        if part[2] not in _BY_LETTER:
            raise UsageError(f"the date format of {quoted(attribute)} has {quoted(part[0])}, which is not supported")
        return _BY_RUN.get(part[0], _BY_LETTER[part[2]])

    return "" if _ISO_8601.fullmatch(pattern) else _PART.sub(translated, pattern)


def as_iso(text: str, format: str) -> str | None:
    """As ISO 8601 with only the parts that the format has, or None if the text does not fit it."""
    try:
        time = datetime.datetime.strptime(text, format)
    except (ValueError, re.error):  # The second is for a format that repeats a part.
        return None
    if "%H" not in format and "%I" not in format:
        return time.date().isoformat()
    return time.isoformat() if "%y" in format.lower() else time.time().isoformat()
