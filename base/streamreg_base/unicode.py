"""One spelling for text that looks the same. What looks different, as case and width do, stays different."""

import re
import unicodedata


def _span(first: int, last: int) -> str:
    return "".join(map(chr, range(first, last + 1)))


INVISIBLE = "\u00ad\u061c\u180e\u200b\u200e\u200f\ufeff" + _span(0x202A, 0x202E) + _span(0x2060, 0x206F)
"""The soft hyphen, the zero-width spaces, and the marks of direction."""
JOINERS = "\u200c\u200d"
"""They shape a letter or an emoji before them, and show nothing after ASCII."""
SPACES = "\u00a0\u202f\u205f\u3000" + _span(0x2000, 0x200A)

_HIDDEN = re.compile(f"[{INVISIBLE}{JOINERS}{SPACES}]")
_SHOWN = str.maketrans(SPACES, " " * len(SPACES), INVISIBLE)
_IDLE_JOINERS = re.compile(f"(?<![^\0-\x7f])[{JOINERS}]+")


def compose(text: str) -> str:
    """Without invisible characters, with plain spaces, and with accents in Unicode's composed form (NFC)."""
    if text.isascii():
        return text
    if _HIDDEN.search(text):
        text = _IDLE_JOINERS.sub("", text.translate(_SHOWN))
    return unicodedata.normalize("NFC", text)
