"""What `--lag` and `--rolling` ask for. Settings import this, so it imports nothing heavy."""

from typing import NamedTuple

from streamreg_base.errors import UsageError, quoted
from streamreg_base.options import flag, parse_span

MAX_SPANS = 256


class Lookback(NamedTuple):
    option: str
    """`lag` or `rolling`."""
    column: str
    written: str
    """The length, as the option has it."""
    length: float
    """In events, or in whole milliseconds."""
    is_time: bool

    @classmethod
    def parse(cls, option: str, text: str) -> "Lookback":
        column, _, written = (part.strip() for part in text.rpartition(":"))
        if not column:
            raise UsageError(f"write {flag(option)} {quoted(text)} as NAME:N or NAME:TIME, such as sales:1 or sales:7d")
        length, is_time = parse_span(f"the span of {flag(option)} {quoted(text)}", written)
        length = float(round(1000 * min(length, 1e12))) if is_time else length
        if not length:
            raise UsageError(f"{flag(option)} {quoted(text)} must reach back at least one event or one millisecond")
        return cls(option, column, written, length, is_time)

    @property
    def name(self) -> str:
        """Of the feature. A dot would make it a part of the column, and a colon could not be named in `--cross`."""
        return f"{'lag' if self.option == 'lag' else 'mean'}_{self.written}({self.column})"

    def __str__(self) -> str:
        return f"{flag(self.option)} {quoted(f'{self.column}:{self.written}')}"
