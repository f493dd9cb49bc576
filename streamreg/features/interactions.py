"""Chooses the crosses of `--expand`."""

from typing import NamedTuple

from streamreg.features.products import Product


class Field(NamedTuple):
    name: str
    level: int | None = None
    centre: float | None = None


class Choice(NamedTuple):
    fields: list[Field]
    pairs: list[tuple[int, int]]
    products: list[tuple[str, str]]


def choose_crosses(*_: object) -> list[Product]:
    return []
