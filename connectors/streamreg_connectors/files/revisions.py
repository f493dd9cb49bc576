"""Tells whether a file with unknown bytes holds the rows of one that was read, as a correction or a re-save does.

Rows may also be equal by chance, where they hold no time or id. To take such a file for a revision would lose its
events, so in doubt it is new, and its name must speak for it too.
"""

import os
import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamreg_connectors.files.registry import Entry
from streamreg_connectors.files.samples import Hashes, Sample

_REVISION_SHARE, _REVISION_ROWS = 0.8, 10
"""A revision holds at least this share of the sampled rows, and so many different ones."""
_DOUBT_SHARE, _DOUBT_ROWS = 0.5, 4
"""A new file that holds so many is warned of."""
_ALIKE_SHARE, _ALIKE_ROWS = 0.2, 2
"""A new file that holds so many shows that rows are equal by chance."""
_ALIKE_DOUBT_SHARE = 0.95


class Likeness(NamedTuple):
    """How a file compares with one that was read."""

    key: str
    path: str
    original: str
    """The path of the first version."""
    found: int
    """The sampled rows that it holds, among the `sought` that a revision of its length would."""
    sought: int
    distinct: int
    in_place: bool
    """Each of those is at its old row number."""
    known: range
    """As a revision, it would have these rows from the other file, but for some that were `added` among them."""
    added: int
    by_chance: bool
    """Earlier files were found to share rows though they were new."""
    is_namesake: bool
    is_shorter: bool
    """As a copy is while it is being written."""

    @property
    def repeats(self) -> bool:
        holds_most = not self.by_chance and self._holds(_REVISION_SHARE, _REVISION_ROWS)
        return (self.in_place or holds_most) if self.is_namesake else self.in_place and self.is_shorter

    @property
    def repeated_rows(self) -> int:
        return len(self.known) - self.added if self.repeats else 0

    @property
    def is_doubtful(self) -> bool:
        return self._holds(_ALIKE_DOUBT_SHARE if self.by_chance else _DOUBT_SHARE, _DOUBT_ROWS)

    @property
    def is_alike(self) -> bool:
        return self._holds(_ALIKE_SHARE, _ALIKE_ROWS)

    def _holds(self, share: float, rows: int) -> bool:
        return self.found >= share * self.sought and self.distinct >= rows


def closest(path: str, pieces: Iterable[Hashes], relatives: Mapping[str, Entry]) -> Likeness | None:
    """Given the hashes of a file's rows: of the relatives that it repeats, the one that covers the most of it."""
    samples = [Sample.of(entry) for entry in relatives.values()]
    places, rows = _locate(pieces, samples)
    by_chance = any("alike" in entry for entry in relatives.values())
    likenesses = [
        _likeness(path, key, entry, sample, at, rows, by_chance)
        for (key, entry), sample, at in zip(relatives.items(), samples, places, strict=True)
        if (at >= 0).any()
    ]
    return max(likenesses, key=lambda one: (one.repeated_rows, one.found / one.sought), default=None)


def _locate(pieces: Iterable[Hashes], samples: list[Sample]) -> tuple[list[NDArray[np.int64]], int]:
    """Where each sampled row is now, or -1; and the rows seen. One that has moved counts only if it is there once."""
    sought = np.concatenate([sample.hashes for sample in samples])
    before = np.concatenate([sample.places for sample in samples])
    distinct, slot_of = np.unique(sought, return_inverse=True)
    counts, places = np.zeros(len(distinct), np.int64), np.zeros(len(distinct), np.int64)
    stayed, rows = np.zeros(len(sought), np.bool_), 0
    for hashes in pieces:
        slots = np.minimum(np.searchsorted(distinct, hashes), len(distinct) - 1)
        hits = np.flatnonzero(distinct[slots] == hashes)
        counts += np.bincount(slots[hits], minlength=len(distinct))
        places[slots[hits]] = rows + hits
        here = (rows <= before) & (before < rows + len(hashes))
        stayed[here] = hashes[before[here] - rows] == sought[here]
        rows += len(hashes)
    now = np.where(stayed, before, np.where(counts[slot_of] == 1, places[slot_of], -1))
    return np.split(now, np.cumsum([len(sample.hashes) for sample in samples[:-1]], dtype=np.int64)), rows


def _likeness(
    path: str, key: str, entry: Entry, sample: Sample, at: NDArray[np.int64], rows: int, by_chance: bool
) -> Likeness:
    found, before = at >= 0, sample.places
    old, new = before[found], at[found]
    first_shift, last_shift = int(new[0] - old[0]), int(new[-1] - old[-1])
    if not (np.diff(new) > 0).all():  # It was sorted anew, so unless its end stayed, an old row may be anywhere.
        first_shift, last_shift = 0, max(rows - entry["rows"], 0) if last_shift else 0
        sought = found | (before < rows)
    else:  # An export of the last few days has dropped its start, and a file that is being written lacks its end.
        sought = found | ((before + first_shift >= 0) & (before + last_shift < rows))
    original = entry.get("original", entry["path"])
    return Likeness(
        key,
        entry["path"],
        original,
        found=len(old),
        sought=int(sought.sum()),
        distinct=len(set(sample.hashes[found].tolist())),
        in_place=rows <= entry["rows"] and bool((at == before)[before < rows].all()),
        known=range(max(first_shift, 0), entry["rows"] + last_shift),
        added=max(last_shift - first_shift, 0),
        by_chance=by_chance,
        is_namesake=any(_is_named_after(path, own) or _is_named_after(own, path) for own in (entry["path"], original)),
        is_shorter=rows < entry["rows"],
    )


def _is_named_after(path: str, other: str) -> bool:
    """As `day 1.csv`, `day 1 fixed.csv` and `Copy of day 1.tsv` are after `day 1.csv`, but not `day 10.csv`."""
    (folder, name), (other_folder, other_name) = os.path.split(path), os.path.split(other)
    stem = re.sub(r"(?<=.)(\.[A-Za-z]\w*)+$", "", other_name)
    return folder == other_folder and bool(re.search(rf"(?<![^\W_]){re.escape(stem)}(?![^\W_])", name))
