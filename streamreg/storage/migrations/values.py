"""Format 2 composes accents, drops invisible characters, reads amounts as numbers, and tells 1.10 from 1.1.

These steps let a model of format 1 find its weights under the names that it is now asked for.
"""

import collections
import itertools
import logging
import re
import struct
import unicodedata
from typing import Any

import numpy as np

from streamreg.storage.migrations.renaming import MASK, TIMES, Tree, group_of, key_of, rename_features, term_names
from streamreg_base.arrays import strings
from streamreg_base.errors import listing

log = logging.getLogger(__name__)

_INVISIBLE = re.compile("[\u00ad\u061c\u180e\u200b\u200e\u200f\ufeff\u202a-\u202e\u2060-\u206f]")
_SPACES = re.compile("[\u00a0\u202f\u205f\u3000\u2000-\u200a]")
_IDLE_JOINERS = re.compile("(?<![^\0-\x7f])[\u200c\u200d]+")
_DIGIT_OR_DASH = re.compile(r"[\d\u2212-]")


def upgrade_values(tree: Tree) -> None:
    model, encoder = tree["model"], tree["model"]["encoder"]
    categorical = _columns_of_amounts(term_names(encoder["vocabulary"]), encoder["columns"]["names"], model["features"])
    _compose_features(encoder)
    if model["keys"]:
        _compose_keys(model["keys"]["directory"], (tree.get("trainer") or {}).get("join"))
    encoder["types"] = {"categorical": categorical, "first_values": [], "events": 0, "early_numbers": []}
    encoder["classes"]["waiting"] = [[_label_key(int(key)), seen] for key, seen in encoder["classes"]["waiting"]]


def _columns_of_amounts(names: list[bytes], numeric: list[str], options: Tree) -> list[str]:
    """The columns whose amounts were learned as categories. They stay so, or they would lose all their weights."""
    from streamreg_base.amounts import COMMA, POINT, read_amounts  # Loads compiled code.

    doubtful = []
    for column, is_category, value in (name.decode(errors="replace").rpartition("=") for name in names):
        if is_category and TIMES not in column and _DIGIT_OR_DASH.search(value) and not _is_plain_number(value):
            doubtful.append((column, value))
    if not doubtful:
        return []
    values = strings([value for _, value in doubtful])
    is_amount = ~np.isnan(np.fmax(read_amounts(values, POINT), read_amounts(values, COMMA)))
    found = {column for column, _ in itertools.compress(doubtful, is_amount)}
    columns = sorted(map(_compose, found - {*numeric, *options["categorical"], *options["text"]}))
    if columns:
        log.warning(
            "This model learned the amounts in %s as categories, and goes on doing so. A new model reads them as "
            "numbers.",
            listing(columns),
        )
    return columns


def _is_plain_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return text.isascii()


def _compose_features(encoder: Tree) -> None:
    columns, groups = set(encoder["columns"]["names"]), encoder["vocabulary"]["group_counts"].copy()
    renamed = rename_features(encoder, _term, lambda name: name if _compose(name) in columns else _compose(name))
    moves = collections.Counter((_group(old), _group(new)) for old, new in renamed if "=" in old)
    for (source, target), count in moves.items():
        count = min(count, groups[source])
        groups[source] -= count
        groups[target] += count
    encoder["vocabulary"]["group_counts"] = groups


def _compose_keys(directory: Tree, join: Tree | None) -> None:
    """The keys of `--by`, and those of the events that wait for labels. Each is a hash, and a name padded with NULs."""
    hashes, names = directory["entries"]["hash"].copy(), directory["names"].copy()
    _compose_tags(hashes, names, set(hashes.tolist()))
    directory["entries"]["hash"], directory["names"] = hashes, names
    if join and join["tags"] is not None:
        tags = join["tags"] = join["tags"].copy()
        _compose_tags(tags[:, 0], tags[:, 1:], set())


def _compose_tags(hashes: Any, names: Any, taken: set[int]) -> None:
    for row in np.flatnonzero((names & np.uint64(0x8080808080808080)).any(axis=1)).tolist():
        old = names[row].tobytes().rstrip(b"\0").decode(errors="replace")
        if key_of(old) == int(hashes[row]) and key_of(new := _compose(old).strip(" ")) not in taken:
            size = names[row].nbytes
            hashes[row], names[row] = key_of(new), np.frombuffer(new.encode().ljust(size, b"\0")[:size], np.uint64)


def _label_key(key: int) -> str:
    """A number's key was its bits, inverted. One with a fraction now goes by its spelling."""
    (number,) = struct.unpack("d", struct.pack("Q", key ^ MASK))
    return str(key_of(repr(number)) if 1e-9 < abs(number) < 1e9 and number % 1 else key)


def _compose(text: str) -> str:
    if text.isascii():
        return text
    return unicodedata.normalize("NFC", _IDLE_JOINERS.sub("", _SPACES.sub(" ", _INVISIBLE.sub("", text))))


def _term(name: str) -> str:
    """A value is trimmed of the spaces that an invisible character had kept inside it."""
    if (new := _compose(name)) == name:
        return name
    return TIMES.join(re.sub("= +", "=", factor, count=1).rstrip(" ") for factor in new.split(TIMES))


def _group(name: str) -> int:
    return group_of(name.partition("=")[0] + "=")
