"""Version 1 named a value of MongoDB's Extended JSON with its wrapper, so `price` was `price.$numberDecimal`."""

import itertools
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from streamreg_base.hashing import combine, key_of

_WRAPPER = r"\.\$(?:numberInt|numberLong|numberDouble|numberDecimal|oid|uuid|symbol|date(?=\.hour|\.weekday|=))"
_AT_END_OF_NAME = re.compile(rf"(?<!\.\$date){_WRAPPER}(?![\w$])")
"""A date in milliseconds was a number, so its weight means nothing for the hour and weekday that it now gives."""
_TIMES = " × "


def drop_json_wrappers(tree: dict[str, Any]) -> None:
    encoder, options = tree["model"]["encoder"], tree["model"]["features"]
    vocabulary, columns = encoder["vocabulary"], encoder["columns"]["names"]
    data = vocabulary["name_data"].tobytes()
    if b".$" not in data and not any(".$" in name for name in columns):
        return
    named = [name for value in options.values() for name in (value if isinstance(value, list) else [value])]
    spelled_out = [side for name in named if isinstance(name, str) for side in name.split(":") if ".$" in side]
    # A column that came both bare and wrapped has two weights, and the bare one goes on.
    bare = {*columns, *(options[role] for role in ("target", "id", "time", "weight", "by"))}
    twins = [name for name in columns if name != (own := _AT_END_OF_NAME.sub("", name)) and own in bare]
    kept = tuple(re.sub(r"\.(hour|weekday)$", "", name.strip().casefold()) for name in (*spelled_out, *twins))

    def renamed(name: str) -> str:
        return _AT_END_OF_NAME.sub(lambda end: end[0] * name[: end.end()].casefold().endswith(kept), name)

    for part in "columns", "expansion":
        encoder[part] = _with_texts(encoder[part], renamed)

    names = [data[start:end] for start, end in itertools.pairwise(vocabulary["name_ends"].tolist())]
    keys, new_keys = vocabulary["keys"].tolist(), dict[int, int]()
    taken = set(keys)
    for slot in [slot for slot, name in enumerate(names) if b".$" in name]:
        old = names[slot].decode(errors="replace")
        new = renamed(old)
        for key in key_of, _key_of_cross:
            if key(old) == keys[slot] and key(new) not in taken:
                new_keys[keys[slot]] = keys[slot] = key(new)
                names[slot] = new.encode()
                taken.add(keys[slot])
    vocabulary["keys"] = np.array(keys, np.uint64)
    vocabulary["name_data"] = np.frombuffer(b"".join(names), np.uint8)
    vocabulary["name_ends"] = np.cumsum([0, *map(len, names)], dtype=np.int64)
    if encoder["expansion"]:
        sampled = encoder["expansion"]["sample"]["keys"]
        distinct, places = np.unique(sampled, return_inverse=True)
        moved = np.array([new_keys.get(key, key) for key in distinct.tolist()], sampled.dtype)
        encoder["expansion"]["sample"]["keys"] = moved[places].reshape(sampled.shape)


def _key_of_cross(name: str) -> int:
    first, _, second = name.partition(_TIMES)
    with np.errstate(over="ignore"):
        return int(combine(np.uint64(key_of(first)), np.uint64(key_of(second))))


def _with_texts(tree: Any, change: Callable[[str], str]) -> Any:
    if isinstance(tree, dict):
        return {key: _with_texts(value, change) for key, value in tree.items()}
    if isinstance(tree, list):
        return [_with_texts(value, change) for value in tree]
    return change(tree) if isinstance(tree, str) else tree
