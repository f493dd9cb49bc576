"""Renames the features of a model of format 1, so that it finds its weights under the names that events now give."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

Tree = dict[str, Any]
Rename = Callable[[str], str]

MASK, TIMES = (1 << 64) - 1, " × "
_GROUPS = 4096


def term_names(vocabulary: Tree) -> list[bytes]:
    data = vocabulary["name_data"].tobytes()
    return [data[start:end] for start, end in itertools.pairwise(vocabulary["name_ends"].tolist())]


def rename_features(encoder: Tree, rename_term: Rename, rename_column: Rename) -> list[tuple[str, str]]:
    """Returns the old and the new name of each renamed term that is no cross.

    A term stays as it is if the model has its new name too, or if its name was stored cut short.
    """
    vocabulary, renamed = encoder["vocabulary"], []
    names, keys = term_names(vocabulary), vocabulary["keys"].tolist()
    taken, new_keys = set(keys), {}
    for slot, name in enumerate(names):
        if (new := rename_term(old := name.decode(errors="replace"))) == old:
            continue
        for hashed in key_of, _key_of_cross:
            if hashed(old) == keys[slot] and (key := hashed(new)) not in taken:
                taken.add(key)
                new_keys[keys[slot]], keys[slot], names[slot] = key, key, new.encode()
                if hashed is key_of:
                    renamed.append((old, new))
    vocabulary["keys"] = np.array(keys, np.uint64)
    vocabulary["name_data"] = np.frombuffer(b"".join(names), np.uint8)
    vocabulary["name_ends"] = np.cumsum([0, *map(len, names)], dtype=np.int64)
    for part in "columns", "expansion":
        encoder[part] = _with_texts_renamed(encoder[part], rename_column)
    if encoder["expansion"] and new_keys:
        sample = encoder["expansion"]["sample"]
        sample["keys"] = np.vectorize(lambda key: new_keys.get(int(key), key), [np.uint64])(sample["keys"])
    return renamed


def rename_keys(tree: Tree, rename: Rename) -> None:
    """The keys of `--by`, and those of the events that wait for labels. Each is a hash, and a name padded with NULs."""
    if not tree["model"]["keys"]:
        return
    directory, join = tree["model"]["keys"]["directory"], (tree.get("trainer") or {}).get("join")
    hashes, names = directory["entries"]["hash"].copy(), directory["names"].copy()
    _rename_tags(hashes, names, rename, set(hashes.tolist()))
    directory["entries"]["hash"], directory["names"] = hashes, names
    if join and join["tags"] is not None:
        tags = join["tags"] = join["tags"].copy()
        _rename_tags(tags[:, 0], tags[:, 1:], rename, set())


def _rename_tags(hashes: Any, names: Any, rename: Rename, taken: set[int]) -> None:
    size = names.shape[1] * names.itemsize
    for row, padded in enumerate(np.ascontiguousarray(names).view(f"S{size}")[:, 0].tolist()):
        new = rename(old := padded.decode(errors="replace"))
        if new != old and key_of(old) == int(hashes[row]) and key_of(new) not in taken:
            hashes[row], names[row] = key_of(new), np.frombuffer(new.encode().ljust(size, b"\0")[:size], np.uint64)


def key_of(name: str) -> int:
    state = 0xCBF29CE484222325
    for byte in name.encode():
        state = (state ^ byte) * 0x100000001B3 & MASK
    return _mix(state)


def group_of(prefix: str) -> int:
    """Where the vocabulary counts the terms that begin with this `column=`."""
    return key_of(prefix) % (_GROUPS - 2) + 2


def _key_of_cross(name: str) -> int:
    return _mix(sum(map(key_of, name.split(TIMES, 1))) & MASK)


def _mix(state: int) -> int:
    state = (state ^ state >> 32) * 0xD6E8FEB86659FD93 & MASK
    return state ^ state >> 32 | 1 << 63


def _with_texts_renamed(tree: Any, rename: Rename) -> Any:
    if isinstance(tree, dict):
        return {key: _with_texts_renamed(value, rename) for key, value in tree.items()}
    if isinstance(tree, list):
        return [_with_texts_renamed(value, rename) for value in tree]
    return rename(tree) if isinstance(tree, str) else tree
