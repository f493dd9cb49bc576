"""The expressions of one source, and their evaluation on a batch."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa

from streamreg.features.roles import Roles, fold
from streamreg.features.shape import sql
from streamreg.features.shape.columns import Cells, Mask
from streamreg.features.shape.expression import Formula, formula_of
from streamreg.features.shape.inputs import read_input
from streamreg.features.shape.settings import Shaping
from streamreg_base.arrays import to_arrow, valid_of, values_of
from streamreg_base.errors import UsageError


def formulas_of(shaping: Shaping, roles: Roles) -> list[Formula]:
    """In the order of evaluation. A wrong one is refused."""
    found = []
    for name, text in [*shaping.derive, *[("", shaping.where)] * bool(shaping.where)]:
        formula = formula_of(name, text, shaping.prefix)
        try:
            nothing = dict.fromkeys(formula.expression.columns, Cells(None, None))
            sql.check_runs(formula.expression.sql, _inputs([formula], nothing, 0, roles)[0])
        except UsageError as error:
            raise UsageError(f"{formula.option}: {error}") from None
        found.append(formula)
    return found


def waves_of(formulas: Sequence[Formula]) -> list[list[Formula]]:
    """Groups of consecutive formulas that do not read each other's columns, and so can share one query."""
    waves: list[list[Formula]] = []
    for formula in formulas:
        reads = set(map(fold, formula.expression.columns))
        if not waves or any(fold(own.name) in reads for own in waves[-1]):
            waves.append([])
        waves[-1].append(formula)
    return waves


def evaluate(
    wave: Sequence[Formula], cells: Mapping[str, Cells], rows: int, roles: Roles
) -> Iterator[tuple[Formula, Cells, Mask]]:
    """Each formula's values, and the rows where it failed: by an error, a wrong kind of cell or an infinity."""
    asked = [formula for formula in wave if not formula.expression.is_copy]
    inputs, unreadable = _inputs(asked, cells, rows, roles)
    results = iter(sql.evaluate([formula.expression.sql for formula in asked], inputs) if asked else ())
    for formula in wave:
        if formula.expression.is_copy:
            yield formula, cells[formula.expression.columns[0]], np.zeros(rows, np.bool_)
            continue
        values, failed = next(results)
        if values.type == pa.float64():
            numbers, known = values_of(values, np.float64), valid_of(values)
            if (wild := known & ~np.isfinite(numbers)).any():
                values, failed = to_arrow(numbers, known & ~wild), failed | wild
        for own in formula.expression.inputs if values.null_count else ():
            failed |= unreadable[own.alias] & ~valid_of(values)
        yield formula, Cells.of(values), failed


def _inputs(
    formulas: Sequence[Formula], cells: Mapping[str, Cells], rows: int, roles: Roles
) -> tuple[pa.RecordBatch, dict[str, Mask]]:
    arrays, unreadable = {}, {}
    for own in dict.fromkeys(own for formula in formulas for own in formula.expression.inputs):
        holds_names = roles.holds_names(own.column)
        arrays[own.alias], unreadable[own.alias] = read_input(cells[own.column], own.read_as, rows, roles, holds_names)
    arrays = arrays or {"rows": to_arrow(np.zeros(rows, np.int8))}  # A constant needs the number of rows too.
    return pa.RecordBatch.from_arrays(list(arrays.values()), list(arrays)), unreadable
