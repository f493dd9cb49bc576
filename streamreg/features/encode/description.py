"""What another program must know, beside the weights, to make the model's features of an event."""

from typing import Any

import numpy as np

from streamreg.features.encode.encoder import Encoder
from streamreg.features.encode.slots import bucket_count
from streamreg.features.expand.products import Factor
from streamreg.features.roles import MAX_COLUMNS, PARTS
from streamreg_base.options import as_values


def describe_encoding(encoder: Encoder, weighted_terms: int) -> dict[str, Any]:
    """As docs/reproducing.md gives it. Only the first so many slots have weights."""
    vocabulary, dense, first_values = encoder.vocabulary, encoder.dense, sorted(encoder.types.first_values.items())
    bins = encoder.expansion.choice.bins if encoder.expansion else []
    return {
        "options": {name: _listed(value) for name, value in as_values(encoder.settings).items()},
        "categorical": sorted(encoder.types.categorical),
        "among_words": [name for name, known in first_values if known.holds_words],
        "among_hex": [name for name, known in first_values if known.holds_hex],
        "among_codes": [name for name, known in first_values if known.holds_codes],
        "calendar": [part for part in PARTS if encoder.roles.full_calendar or part != "month"],
        "time_parts": list(encoder.roles.time_parts),
        "columns": list(dense.inputs),
        "sparse_prefixes": [""] if len(dense.places) >= MAX_COLUMNS else sorted(dense.open_prefixes),
        "products": [{"name": name, "factors": list(map(_factor, factors))} for name, *factors in dense.products],
        "bins": [{"column": own.column, "edges": list(own.edges), "names": own.names} for own in bins],
        "factors": [_factor(own) | {"name": own.name} for own in encoder.expansion.factors]
        if encoder.expansion
        else [],
        "crosses": encoder.expansion.sides() if encoder.expansion else [],
        "buckets": bucket_count(vocabulary.limit),
        "full_groups": vocabulary.full_groups(),
        "unweighted": vocabulary.names(np.arange(weighted_terms, len(vocabulary))),
    }


def _factor(factor: Factor) -> dict[str, Any]:
    """JSON has no infinity."""
    return {name: None if value in (-np.inf, np.inf) else value for name, value in factor._asdict().items()}


def _listed(value: Any) -> Any:
    return list(value) if isinstance(value, tuple) else value
