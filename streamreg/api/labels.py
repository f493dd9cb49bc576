"""A model knows its classes as text. This ties that text to the objects that the user gave."""

import enum
import functools
import sys
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamreg.api.batches import number_column
from streamreg.features.encode.classes import Classes, keys_of
from streamreg.features.read.columns import Identifiers, as_text, read_labels
from streamreg_base.arrays import strings, texts_of, to_arrow, values_of
from streamreg_base.errors import UsageError
from streamreg_connectors.source import Fault

Objects = dict[str, Any]
"""By a class's text, the first object that stood for it."""


def spell(label: Any) -> str:
    """As a file would hold it. Empty is missing."""
    if isinstance(label, enum.Enum):
        return spell(label.value)
    if isinstance(label, np.number | np.bool_):
        return spell(label.item())
    if isinstance(label, bytes):
        return label.decode(errors="backslashreplace")
    if label is None or (isinstance(label, float) and label != label) or type(label).__name__ in ("NAType", "NaTType"):
        return ""
    return str(label).lower() if isinstance(label, bool) else str(label)


def as_vector(values: Any, name: str, rows: int) -> NDArray[Any]:
    """Targets or weights, one for each row, by position."""
    if isinstance(values, pa.Array | pa.ChunkedArray) and values.null_count:
        values = values.to_pylist()
    is_list = isinstance(values, list | tuple)
    vector = np.fromiter(values, object, len(values)) if is_list else np.asarray(values)
    if np.ma.isMaskedArray(values):
        vector = np.where(np.ma.getmaskarray(values), None, vector)  # type: ignore[call-overload]
    if vector.shape not in ((rows,), (rows, 1)):
        raise UsageError(f"{name} has the shape {vector.shape}; give one value for each of the {rows} rows of X")
    return vector.reshape(rows)


def is_categorical(values: Any) -> bool:
    """Whether these labels are of a categorical type of pandas, polars or Arrow."""
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return bool(pa.types.is_dictionary(values.type))
    return is_categorical_type(getattr(values, "dtype", None))


def is_categorical_type(dtype: object) -> bool:
    """Tells without importing pandas or polars."""
    return type(dtype).__name__ in ("CategoricalDtype", "Categorical", "Enum")


def as_column(vector: NDArray[Any]) -> pa.Array:
    return number_column(vector) if vector.dtype.kind in "biuf" else strings(list(map(spell, vector)))


def read_classes(vector: NDArray[Any], missing: tuple[str, ...], classes: tuple[str, ...] | None) -> Identifiers:
    """As `read_labels`, but each different label is read once."""
    if vector.dtype.kind == "b":
        distinct, which = strings(["false", "true"]), vector.astype(np.int32)
    else:
        encoded = as_column(vector).dictionary_encode()
        distinct, which = as_text(encoded.dictionary), values_of(encoded.indices, np.int32)
    return Identifiers(
        read_labels(distinct, missing, classes).keys.take(which), texts_of(distinct.take(to_arrow(which)))
    )


def unhashable(labels: NDArray[Any]) -> list[Fault]:
    """Faults for labels such as lists, which could not be keys of `predict_proba_one`'s dict."""
    rows = (row for row, label in enumerate(labels) if type(label).__hash__ is None) if labels.dtype == object else ()
    return [
        Fault(row, "not_one_value", f"the label is of type {type(labels[row]).__name__}, not one value") for row in rows
    ]


def matched(classes: Classes, labels: Iterable[Any]) -> Objects:
    """Those of the labels that name a known class, however they are spelled: 1 stands for "1.0" too."""
    known = dict(zip(keys_of(classes.labels), classes.labels, strict=True))
    given = list(labels)[::-1]
    return {known[key]: label for key, label in zip(keys_of([*map(spell, given)]), given, strict=True) if key in known}


def stored(objects: Objects) -> list[list[Any]]:
    """As JSON. An object that JSON cannot describe is left out, and so comes back as its text."""
    described = ([text, _describe(label)] for text, label in objects.items())
    return [pair for pair in described if pair[1] is not None]


def restored(pairs: Sequence[Sequence[Any]]) -> Objects:
    return {text: label for text, description in pairs if (label := _rebuild(description)) is not None}


def _describe(label: Any) -> Any:
    if isinstance(label, enum.Enum):
        return {"enum": [type(label).__module__, type(label).__qualname__, label.name]}
    if isinstance(label, np.generic):
        label = label.item()
    if isinstance(label, bytes):
        return {"bytes": label.hex()}
    if isinstance(label, tuple):
        parts = [_describe(part) for part in label]
        return None if None in parts else parts
    return label if isinstance(label, bool | int | float | str) else None


def _rebuild(description: Any) -> Any:
    match description:
        case {"enum": [module, path, member]}:
            # A checkpoint must not run code, so its module is looked up and never imported.
            kind = functools.reduce(_member, path.split("."), sys.modules.get(module))
            return kind.__members__.get(member) if isinstance(kind, enum.EnumType) else None
        case {"bytes": digits}:
            return bytes.fromhex(digits)
        case list():
            parts = tuple(map(_rebuild, description))
            return None if None in parts else parts
    return description


def _member(owner: Any, name: str) -> Any:
    return getattr(owner, "__dict__", {}).get(name)
