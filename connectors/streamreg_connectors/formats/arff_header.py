"""The attributes that an ARFF header declares."""

import re
from typing import NamedTuple

from streamreg_base.errors import UsageError, quoted
from streamreg_connectors.formats.arff_tokens import words_of

_TYPES = dict.fromkeys(("numeric", "real", "integer"), "numeric") | {"string": "string", "date": "date"}
_DECLARATION = re.compile(rb"(?i)[ \t]*@(relation|attribute|data|inputs?|outputs?)(?![^\s%'\"])")
"""The last two come from KEEL, a tool that writes a dialect of ARFF."""
_OPEN, _CLOSE = b"{}"


class Attribute(NamedTuple):
    name: str
    type: str
    """numeric, nominal, string or date."""
    values: tuple[str, ...] = ()
    date_format: str = ""


def keyword_of(line: bytes) -> str:
    """Empty unless the line is a declaration."""
    found = _DECLARATION.match(line)
    return found[1].decode().lower() if found else ""


def read_header(header: bytes) -> list[Attribute]:
    """From the lines up to and including `@data`."""
    attributes = []
    for number, line in enumerate(header.splitlines(), 1):
        try:
            if (keyword := keyword_of(line)) == "attribute":
                attributes.append(read_attribute(line))
            elif keyword == "data" and len(words_of(line)) > 1:
                raise ValueError("@data must have the line to itself")
            elif not keyword and words_of(line):
                raise ValueError(f"{quoted(line)} is neither @relation, @attribute nor a comment")
        except ValueError as error:
            raise UsageError(f"line {number} of its ARFF header: {error}") from None
    if not attributes:
        raise UsageError("its ARFF header declares no @attribute")
    return attributes


def read_attribute(line: bytes) -> Attribute:
    """Raises `ValueError` with the cause."""
    try:
        words = [word if isinstance(word, int) else word.decode() for word in words_of(line)]
    except UnicodeDecodeError:
        raise ValueError("it is not UTF-8 text; name the encoding, as in --encoding cp1252") from None
    match words:
        case [_, str(name), int(brace), *rest] if brace == _OPEN and _CLOSE in rest:
            values = [value for value in rest[: rest.index(_CLOSE)] if isinstance(value, str)]
            return Attribute(name, "nominal", tuple(dict.fromkeys(values)))
        case [_, str(name), str(kind), *rest]:
            kind = kind.lower().partition("[")[0]  # A range may follow.
            if kind == "relational":
                raise ValueError(f"the attribute {quoted(name)} is relational, which is not supported; flatten it")
            if kind not in _TYPES:
                raise ValueError(
                    f"the attribute {quoted(name)} has the unknown type {quoted(kind)}; a name with spaces needs quotes"
                )
            has_format = kind == "date" and rest and isinstance(rest[0], str)
            return Attribute(name, _TYPES[kind], date_format=str(rest[0]) if has_format else "")
    raise ValueError(f"{quoted(line)} is not @attribute with a name and then a type or {{values}}")
