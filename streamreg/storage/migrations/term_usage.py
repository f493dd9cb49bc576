"""Format 2 evicts terms, so it knows of each which column it is from and when it last came."""

import functools
from typing import Any

import numpy as np

from streamreg.storage.migrations.renaming import TIMES, group_of, term_names

_SPARSE, _CROSSES, _BUCKET = 0, 1, -1
_NEVER, _MOST_USES = 1 << 62, 15


def track_terms(tree: dict[str, Any]) -> None:
    """Every term starts as one that has come often, and just now."""
    encoder = tree["model"]["encoder"]
    vocabulary, has_crosses = encoder["vocabulary"], bool(encoder["expansion"])
    counts, keys = vocabulary["group_counts"], vocabulary["keys"].tolist()
    group_of_prefix = functools.cache(group_of)

    def group_of_term(name: str) -> int:
        if has_crosses and TIMES in name and counts[_CROSSES]:
            return _CROSSES
        end = 0
        while end := name.find("=", end) + 1:  # A column's own name may hold one.
            if counts[group := group_of_prefix(name[:end])]:
                return group
        return _SPARSE

    names = zip(term_names(vocabulary), keys, strict=True)
    groups = [group_of_term(name.decode(errors="replace")) if key >> 63 else _BUCKET for name, key in names]
    vocabulary["groups"], vocabulary["usage"] = np.array(groups, np.int16), np.full(len(keys), _MOST_USES)
    vocabulary["counts"] = np.append(vocabulary["counts"], [0, 0, _NEVER, _NEVER, 0])
