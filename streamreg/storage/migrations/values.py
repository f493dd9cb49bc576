"""Format 2 composes accents, drops invisible characters, reads amounts as numbers, and tells 1.10 from 1.1.

These steps let a model of format 1 find its weights under the names that it is now asked for.
"""

import collections
import itertools
import logging
import re
import struct
import unicodedata

import numpy as np

from streamreg.storage.migrations.renaming import (
    MASK,
    TIMES,
    Tree,
    group_of,
    key_of,
    rename_features,
    rename_keys,
    term_names,
)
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
    rename_keys(tree, lambda name: _compose(name).strip(" "))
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
