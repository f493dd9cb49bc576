"""Format 1 gave a large float of Parquet or of a data frame an exponent: 12345678901 was 1.2345678901e+10."""

import re

import msgspec

from streamreg.storage.migrations.positions import file_entries
from streamreg.storage.migrations.renaming import TIMES, Tree, rename_features, rename_keys

_WITH_EXPONENT = re.compile(r"-?[1-9](\.\d*[1-9])?e\+[1-9]\d\d?", re.ASCII)


def respell_large_floats(tree: Tree) -> None:
    """A job that read only text is left alone: its source wrote the exponent, and still does."""
    if tree.get("progress") and all(
        "sniffed" in entry or not entry["rows"] for entry in file_entries(tree["progress"])
    ):
        return
    rename_features(tree["model"]["encoder"], _term, lambda column: column)
    rename_keys(tree, _value)


def _term(name: str) -> str:
    factors = (factor.rpartition("=") for factor in name.split(TIMES))
    return TIMES.join(column + sign + (_value(value) if sign else value) for column, sign, value in factors)


def _value(text: str) -> str:
    return msgspec.json.encode(float(text)).decode().removesuffix(".0") if _WITH_EXPONENT.fullmatch(text) else text
