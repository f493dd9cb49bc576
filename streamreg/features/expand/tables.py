"""Turns the bins and crosses that were named or chosen into the arrays that `crossing.expand_rows` reads."""

import functools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamreg.features.expand.choice import Choice, Field, column_of
from streamreg.features.expand.crossing import Derivations
from streamreg.features.expand.products import Factor
from streamreg.features.read.terms import TermFamilies, families_of
from streamreg.features.roles import matches
from streamreg.features.settings import MAX_CROSSES, FeatureSettings
from streamreg_base.hashing import finish

_RAW_NUMBERS = 1
"""All numbers share this OWNER, so that no two are crossed here: their product is a column, not a term."""

Rule = tuple[int, int, int]
"""IS, WANTS and OWNER, as `streamreg.features.expand.crossing` defines them."""


class Tables(NamedTuple):
    derivations: Derivations
    families: TermFamilies
    rules: NDArray[np.uint64]
    """Each bin and each crossed number is a family of its own, with a `Rule`."""
    places: dict[str, int]
    """Each name's family."""
    columns: int
    """The number of columns when these were made."""
    factors: list[Factor]


def make_tables(settings: FeatureSettings, choice: Choice, places: Mapping[str, int], inputs: Sequence[str]) -> Tables:
    """`places` numbers the dense columns. `inputs` are those of them that are no products."""
    chosen = _chosen_rules(choice.crosses)
    table, bounds, names, rules, known = [], list[float](), list[str](), list[Rule](), dict[str, int]()
    for bins in choice.bins:
        declared = _declared_rule(bins.column, settings.crosses) if matches(settings.bins, bins.column) else (0, 0)
        own, owner = chosen.get(bins, (0, 0)), _RAW_NUMBERS + 1 + places[bins.column]
        table.append((places[bins.column], len(bounds), len(bins.edges), len(names)))
        bounds += bins.edges
        for name in bins.names:
            first = known.setdefault(name, len(names))  # A bin that two levels share must not count twice.
            names.append(name if first == len(names) else "")
            rules.append((*declared, owner))
            rules[first] = rules[first][0] | own[0], rules[first][1] | own[1], owner
    factors = {
        Factor(column): rule
        for column in (inputs if settings.cross else ())
        if any(rule := _declared_rule(column, settings.crosses)) and not matches(settings.bins, column)
    }
    for field, own in chosen.items():
        if isinstance(field, Factor):
            declared = factors.get(field, (0, 0))
            factors[field] = declared[0] | own[0], declared[1] | own[1]
    for factor, rule in factors.items():
        table.append((places[factor.column], len(bounds), 0, len(names)))
        bounds.append(factor.centre)
        known[factor.name] = len(names)
        names.append(factor.name)
        rules.append((*rule, _RAW_NUMBERS))
    families = families_of(names)
    keys = np.where([bool(name) for name in names], finish(families.seeds), np.uint64(0))  # type: ignore[arg-type]
    derivations = Derivations(np.array(table, np.int64).reshape(-1, 4), np.array(bounds, float), keys)
    by_family = np.array(rules, np.uint64).reshape(-1, 3)
    return Tables(derivations, families, by_family, known, len(places), list(factors))


def _declared_rule(column: str, crosses: tuple[tuple[str, ...], ...]) -> tuple[int, int]:
    """A column's IS and WANTS. Each `--cross` has a bit, set in WANTS of its first side and IS of its second."""
    if not matches(sum(crosses, ()), column):
        return 0, 0
    first, second = (sum(matches((sides[at],), column) << bit for bit, sides in enumerate(crosses)) for at in (0, 1))
    return second, first


def _chosen_rules(crosses: Sequence[tuple[Field, Field]]) -> dict[Field, tuple[int, int]]:
    """The same for the fields that `--expand` has crossed. Each has a bit, after those of `--cross`."""
    bits = {field: 1 << MAX_CROSSES + at for at, field in enumerate(Choice([], list(crosses)).fields)}
    return {
        field: (bit, sum(bits[second] for first, second in crosses if first == field)) for field, bit in bits.items()
    }


@functools.lru_cache(maxsize=8)
def family_rules(
    prefixes: tuple[str, ...], declared: tuple[tuple[str, ...], ...], chosen: tuple[tuple[Field, Field], ...]
) -> NDArray[np.uint64]:
    """The rules of the events' own families of terms."""
    by_field, rules = _chosen_rules(chosen), []
    for prefix in prefixes:
        first, second = _declared_rule(column_of(prefix), declared), by_field.get(prefix, (0, 0))
        rules.append((first[0] | second[0], first[1] | second[1], 0))
    return np.array(rules, np.uint64).reshape(-1, 3)
