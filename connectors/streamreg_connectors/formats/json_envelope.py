"""Tells a file whose events are wrapped in one object, as in `{"data": [...]}`, from a file of one event."""

import re
from collections.abc import Sequence

import msgspec

_MEMBERS = msgspec.json.Decoder(dict[str, msgspec.Raw])
_ELEMENTS = msgspec.json.Decoder(list[msgspec.Raw])
"""Both refuse the `NaN` that Python writes, so it is replaced first."""
_LIST_OF_OBJECTS = re.compile(rb'"\s*:\s*\[\s*\{')
_MAX_DEPTH = 4


def may_be_unfinished_envelope(text: bytes) -> bool:
    """Whether the text is the start of one object that holds a list of objects."""
    try:
        if _LIST_OF_OBJECTS.search(text):
            _MEMBERS.decode(text.replace(b"NaN", b"0"))
    except (ValueError, RecursionError) as error:
        return "truncated" in str(error)
    return False


def path_to_events(text: bytes, expected: Sequence[str], more: bool) -> list[str]:
    """The keys that lead to the list of events, if the text is one object around such a list.

    The options tell, if they name a key of the list's objects and nothing outside it. Failing that, the list must be
    nearly all of a file to which no `more` can come.
    """
    names = {name.strip().casefold().partition(".")[0] for name in expected}
    value, path = text.replace(b"NaN", b"0"), list[str]()
    try:
        while value.lstrip().startswith(b"{") and len(path) < _MAX_DEPTH:
            members = _MEMBERS.decode(value)
            if _has_any(members, names):
                return []
            path.append(max(members, key=lambda key: len(members[key])))
            value = bytes(members[path[-1]])
        elements = _ELEMENTS.decode(value)
        named = _has_any(_MEMBERS.decode(elements[0]), names)
    except (ValueError, IndexError, RecursionError):
        return []
    return path if named or (not more and len(elements) > 1 and len(value) > 0.9 * len(text)) else []


def _has_any(members: dict[str, msgspec.Raw], names: set[str]) -> bool:
    return any(key.strip().casefold().partition(".")[0] in names for key in members)
