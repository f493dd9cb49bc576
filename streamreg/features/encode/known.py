"""What some input has in common with a model. If nothing, it is probably the wrong input."""

import itertools
from collections.abc import Iterable, Sequence

import numpy as np

from streamreg.features.encode.encoder import Encoder
from streamreg.features.read.events import Events
from streamreg.features.read.unicode import compose_header
from streamreg.features.roles import ROLE
from streamreg_base.unicode import compose


def absent_columns(encoder: Encoder, names: Sequence[str]) -> list[str]:
    """The model's numeric columns that a header lacks."""
    return sorted((encoder.filled_columns().keys() & encoder.dense.given) - set(compose_header(names)))


def knows_any_column(encoder: Encoder, names: Iterable[str]) -> bool:
    """Whether any of these columns, or a part of one, has given the model a feature."""
    known = set(map(compose, names))
    if encoder.history and (not encoder.dense.given or any(encoder.roles.kind(name) == ROLE for name in known)):
        return True
    if not (known.isdisjoint(encoder.columns) and known.isdisjoint(encoder.types.first_values)):
        return True
    prefixes = tuple(name + mark for name in known for mark in "=.")
    slots = np.arange(len(encoder.vocabulary))
    terms = map(encoder.vocabulary.names, (slots[:100], slots[100:]))  # The first few nearly always settle it.
    features = itertools.chain(encoder.columns, itertools.chain.from_iterable(terms))
    return any(own in known or own.startswith(prefixes) for own in features)


def knows_any_feature(encoder: Encoder, events: Events) -> bool:
    """Whether the model has a weight under any name in these events."""
    names = [*events.names, *(name for entries in events.entries for name in entries.names)]
    if any(name in encoder.columns or name in encoder.types.categorical or encoder.is_sparse(name) for name in names):
        return True
    return bool(encoder.vocabulary.arrays.group_counts[events.terms.families.groups].any())
