"""Options for reading files. Whatever is left unset is found from each file's content."""

from dataclasses import dataclass
from typing import Literal

from streamreg_base.errors import UsageError, quoted
from streamreg_base.options import option

DELIMITER_NAMES = {"comma": ",", "semicolon": ";", "tab": "\t", "\\t": "\t", "bar": "|", "space": " "}


@dataclass(frozen=True)
class FileSettings:
    """Reading files"""

    follow: bool = option(False, "Keep reading files as they grow, rotate and arrive.")
    format: Literal["auto", "csv", "jsonl", "json", "parquet", "libsvm", "vw", "arff"] = option(
        "auto", "The files' format. `json` is one array, or objects that span lines."
    )
    delimiter: str | None = option(
        None, "What separates a table's cells: one character, `tab` or `space`.", metavar="CHARACTER"
    )
    decimal: Literal["auto", "point", "comma"] = option("auto", "The decimal mark of a table's numbers.")
    header: Literal["auto", "yes", "no"] = option(
        "auto", "Whether a table's first row names its columns. If not, they are named 1, 2, ..."
    )
    skip_rows: int | None = option(None, "The number of lines above a table's header or first row.", metavar="N")
    encoding: str = option("utf-8", "The files' text encoding, such as cp1252 or utf-16.", metavar="NAME")
    repeated_files: Literal["skip", "read"] = option(
        "skip", "What to do with rows that are, byte for byte, a copy of a file that was read."
    )
    replaced_files: Literal["refuse", "read"] = option(
        "refuse",
        "What to do without --follow if a file that was read now has other content. With `read`, all its rows are new.",
    )

    def __post_init__(self) -> None:
        separator = self.separator
        if separator is not None and (len(separator) != 1 or not separator.isascii() or separator in '"\r\n\0'):
            raise UsageError(f"--delimiter {quoted(separator)} must be one ASCII character, `tab` or `space`")
        if self.skip_rows is not None and self.skip_rows < 0:
            raise UsageError(f"--skip-rows {self.skip_rows} must be 0 or more")
        try:
            "".encode(self.encoding)
        except LookupError:
            raise UsageError(f"--encoding {quoted(self.encoding)} is unknown; try cp1252, latin-1 or utf-16") from None

    @property
    def separator(self) -> str | None:
        return None if self.delimiter is None else DELIMITER_NAMES.get(self.delimiter, self.delimiter)
