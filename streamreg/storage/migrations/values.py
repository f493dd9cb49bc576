"""Format 2 composes accents, reads amounts as numbers, and tells the class 1.10 from 1.1.

These steps let a model of format 1 find its weights under the names that it is now asked for.
"""

import collections
import itertools
import logging
import struct
import unicodedata
from typing import Any

import numpy as np

from streamreg_base.arrays import strings
from streamreg_base.errors import listing

log = logging.getLogger(__name__)

_MASK, _NAMED, _GROUPS, _TIMES = (1 << 64) - 1, 1 << 63, 4096, " × "
Tree = dict[str, Any]


def upgrade_values(tree: Tree) -> None:
    if not (model := tree.get("model")):
        return
    encoder, model["features"]["commas"] = model["encoder"], None
    vocabulary = encoder["vocabulary"]
    data = vocabulary["name_data"].tobytes()
    names = [data[start:end] for start, end in itertools.pairwise(vocabulary["name_ends"].tolist())]
    _compose_features(encoder, names)
    if model["keys"]:
        _compose_keys(model["keys"]["directory"], (tree.get("trainer") or {}).get("join"))
    categorical = _columns_of_amounts(names, encoder["columns"]["names"], model["features"])
    encoder["types"] = {"categorical": categorical, "first_values": [], "events": 0, "early_numbers": []}
    encoder["classes"]["waiting"] = [[_label_key(int(key)), seen] for key, seen in encoder["classes"]["waiting"]]


def _columns_of_amounts(names: list[bytes], numeric: list[str], options: Tree) -> list[str]:
    """Those that were learned as categories alone. As numbers they would lose all their weights, so they stay so."""
    from streamreg_base.amounts import COMMA, POINT, read_amounts  # Loads compiled code.

    doubtful = []
    for column, is_category, value in (name.decode(errors="replace").rpartition("=") for name in names):
        if is_category and _TIMES not in column and not value.isalnum() and not _is_plain_number(value):
            doubtful.append((column, value))
    if not doubtful:
        return []
    values = strings([value for _, value in doubtful])
    is_amount = ~np.isnan(np.fmax(read_amounts(values, POINT), read_amounts(values, COMMA)))
    found = {column for column, _ in itertools.compress(doubtful, is_amount)}
    columns = sorted(found - {*numeric, *options["categorical"], *options["text"]})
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
    return True


def _compose_features(encoder: Tree, names: list[bytes]) -> None:
    """A name stays as it is if the model has its composed form too, or if it was stored cut short."""
    vocabulary, columns = encoder["vocabulary"], set(encoder["columns"]["names"])
    keys, groups = vocabulary["keys"].tolist(), vocabulary["group_counts"].copy()
    taken, new_keys, moves = set(keys), {}, collections.Counter[tuple[int, int]]()
    for slot, name in enumerate(names):
        if name.isascii() or (new := _compose(old := name.decode(errors="replace"))) == old:
            continue
        for key_of in (_key, _cross_key):
            if key_of(old) == keys[slot] and key_of(new) not in taken:
                taken.add(key := key_of(new))
                new_keys[keys[slot]], keys[slot], names[slot] = key, key, new.encode()
                moves[_group(old), _group(new)] += key_of is _key and "=" in old
    for (source, target), count in moves.items():
        count = min(count, groups[source])
        groups[source] -= count
        groups[target] += count
    vocabulary.update(
        keys=np.array(keys, np.uint64),
        name_data=np.frombuffer(b"".join(names), np.uint8),
        name_ends=np.cumsum([0, *map(len, names)], dtype=np.int64),
        group_counts=groups,
    )

    def renamed(node: Any) -> Any:
        if isinstance(node, dict):
            return {key: renamed(value) for key, value in node.items()}
        if isinstance(node, list):
            return list(map(renamed, node))
        return _compose(node) if isinstance(node, str) and _compose(node) not in columns else node

    encoder["columns"], encoder["expansion"] = renamed(encoder["columns"]), renamed(encoder["expansion"])
    if encoder["expansion"] and new_keys:
        sample = encoder["expansion"]["sample"]
        sample["keys"] = np.vectorize(lambda key: new_keys.get(int(key), key), [np.uint64])(sample["keys"])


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
        if _key(old) == int(hashes[row]) and _key(new := _compose(old)) not in taken:
            size = names[row].nbytes
            hashes[row], names[row] = _key(new), np.frombuffer(new.encode().ljust(size, b"\0")[:size], np.uint64)


def _label_key(key: int) -> str:
    """A number's key was its bits, inverted. One with a fraction now goes by its spelling."""
    (number,) = struct.unpack("d", struct.pack("Q", key ^ _MASK))
    return str(_key(repr(number)) if 1e-9 < abs(number) < 1e9 and number % 1 else key)


def _compose(text: str) -> str:
    return unicodedata.normalize("NFC", text)


def _key(name: str) -> int:
    state = 0xCBF29CE484222325
    for byte in name.encode():
        state = (state ^ byte) * 0x100000001B3 & _MASK
    return _mix(state)


def _cross_key(name: str) -> int:
    return _mix(sum(map(_key, name.split(_TIMES, 1))) & _MASK)


def _group(name: str) -> int:
    return _key(name.partition("=")[0] + "=") % (_GROUPS - 2) + 2


def _mix(state: int) -> int:
    state = (state ^ state >> 32) * 0xD6E8FEB86659FD93 & _MASK
    return state ^ state >> 32 | _NAMED
