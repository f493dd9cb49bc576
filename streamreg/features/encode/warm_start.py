"""Starts a new encoder with the features and classes of another, as far as its own options allow."""

import numpy as np

from streamreg.features.encode.encoder import Encoder
from streamreg.features.read.terms import TIMES
from streamreg.features.roles import PLAIN, SPARSE, TEXT
from streamreg_base.errors import UsageError, listing
from streamreg_base.rows import Integers


def warm_start(new: Encoder, source: Encoder) -> tuple[Integers, Integers, list[int]]:
    """Returns the source's number for each column, slot and class; -1 for one that it lacks."""
    given = [name for name in source.dense.given if name not in new.columns]
    new.dense.warm_start(source.dense, [name for name in given if new.roles.kind(name) in (PLAIN, SPARSE)])
    if new.expansion and source.expansion:
        new.expansion.warm_start(source.expansion)
    new.health.widen(len(new.columns))
    for name in new.stages.keys() & source.stages.keys():
        new.stages[name].restore(source.stages[name].state())
    new.units.restore(source.units.state(), source.numeric_names)
    new.spellings.names = source.spellings.names
    bins = {name for own in source.expansion.choice.bins for name in own.names} if source.expansion else set()

    def keeps(name: str) -> bool:
        factors = name.split(TIMES) if source.expansion else [name]
        if len(factors) > 1 or name in bins:
            return new.expansion is not None and new.expansion.makes(factors, bins)
        now, before = (encoder.roles.kind(name.partition("=")[0]) for encoder in (new, source))
        is_now_column = before == SPARSE and "=" not in name and not new.is_sparse(name)
        return now >= PLAIN and (now == TEXT) == (before == TEXT) and not is_now_column

    slots = new.vocabulary.warm_start(source.vocabulary, keeps)
    if (source.columns or len(source.vocabulary)) and not (new.columns or len(slots)):
        names = listing([*source.columns, *source.vocabulary.names(np.arange(min(len(source.vocabulary), 20)))])
        raise UsageError(f"--init-from: the options leave out every feature of that model ({names})")
    columns = np.array([source.columns.get(name, -1) for name in new.columns], np.int64)
    return columns, slots, new.classes.warm_start(source.classes, bool(source.history and source.history.of_target))
