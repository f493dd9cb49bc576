"""Refuses a table whose column names cannot be the ones that were meant, which would otherwise all count as missing."""

from collections.abc import Sequence

from streamreg.features.encode.encoder import Encoder
from streamreg.features.encode.known import knows_any_column
from streamreg.features.roles import IGNORED, PLAIN
from streamreg_base.errors import UsageError, listing, quoted
from streamreg_base.options import suggestion

_MUST_EXIST = ("features", "categorical", "text", "cross", "poly", "bins", "by", "offset", "lag", "rolling")
_MANY_DICTS = 100


def check_known(encoder: Encoder, names: Sequence[str], learning: bool) -> None:
    """A model may learn new columns, but not the same ones by name and by position."""
    if not (names and (encoder.columns or encoder.shape.terms)) or knows_any_column(encoder, names):
        return
    known = list(encoder.dense.inputs or dict.fromkeys(name.partition("=")[0] for name in encoder.vocabulary.names()))
    was_array, is_array = (all(map(str.isdigit, own)) for own in (known, names))
    if learning and was_array == is_array:
        return
    advice = ""
    if was_array != is_array:
        advice = ". An array's columns have no names, so give " + ("an array" if was_array else "the data frame itself")
    raise UsageError(f"X has none of the model's columns ({listing(known)}). It has: {listing(names)}{advice}")


def check_options(encoder: Encoder, names: Sequence[str], dicts: int | None) -> None:
    """Refuse options that name what a model's first table lacks. `dicts` is its length, if it is a list of dicts.

    A dict's key may yet come, and a column to ignore may have been dropped. Those are refused only as a likely typo.
    """
    roles = encoder.roles
    if dicts is not None and dicts < _MANY_DICTS and any(roles.kind(name) >= PLAIN for name in names):
        return
    for option in (*_MUST_EXIST, "ignore") if dicts is None else ("features",):
        for name in roles.absent(option, names):
            hint = suggestion(name, [own for own in names if (roles.kind(own) == IGNORED) == (option == "features")])
            if (dicts is None and option in _MUST_EXIST) or hint:
                raise UsageError(f"X has no column {quoted(name)} for {option}{hint or '.'} It has: {listing(names)}")
