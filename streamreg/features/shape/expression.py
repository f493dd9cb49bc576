"""Gives a SQL expression's columns their types.

SQL needs a type for each column, but cells have none: a format may spell a number, and the next event may hold a word.
So the expression alone decides how each mention of a column is read, and no batch has a say.
"""

import enum
import functools
import itertools
import re
from typing import NamedTuple

from streamreg.features.shape import sql
from streamreg.features.shape.sql import Node
from streamreg_base.errors import UsageError, quoted


class ReadAs(enum.Enum):
    """How cells are given to SQL. A cell that cannot be read so is NULL."""

    TEXT = enum.auto()
    VALUE = enum.auto()
    """As text, to be passed on. NA and the like are missing, as they are for features."""
    PRESENCE = enum.auto()
    """For IS NULL: true if the cell has a `VALUE` or a set, and else NULL."""
    NUMBER = enum.auto()
    WHOLE = enum.auto()
    EXACT = enum.auto()
    """A decimal, for ids too long for a float."""
    TRUTH = enum.auto()
    TIME = enum.auto()
    SET = enum.auto()
    ORDERED = enum.auto()
    """To be compared with another column: numbers by value, and words by their text."""


SQL_TYPES = {
    ReadAs.TEXT: "VARCHAR",
    ReadAs.VALUE: "VARCHAR",
    ReadAs.PRESENCE: "BOOLEAN",
    ReadAs.NUMBER: "DOUBLE",
    ReadAs.WHOLE: "BIGINT",
    ReadAs.EXACT: "DECIMAL(38,12)",
    ReadAs.TRUTH: "BOOLEAN",
    ReadAs.TIME: "TIMESTAMP",
    ReadAs.SET: "VARCHAR[]",
    ReadAs.ORDERED: "STRUCT(n DOUBLE, t VARCHAR)",
}
_ARGUMENTS = ReadAs.TEXT, ReadAs.NUMBER, ReadAs.WHOLE, ReadAs.TIME, ReadAs.SET
"""What a function is offered, in this order, until it takes one."""
_MAX_OFFERS = 625
_OPERANDS = {"%": ReadAs.EXACT, "mod": ReadAs.EXACT} | dict.fromkeys(("//", "&", "|", "<<", ">>"), ReadAs.WHOLE)
_INTEGER = re.compile(r"U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER")
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d.*)?")


class Input(NamedTuple):
    column: str
    read_as: ReadAs

    @property
    def alias(self) -> str:
        """Its name in the query."""
        return f"{self.read_as.name.lower()}_{self.column.encode().hex()}"


class Expression(NamedTuple):
    sql: str
    """In terms of its inputs' aliases. Its value is a number, text or a list of text."""
    inputs: tuple[Input, ...]
    is_copy: bool
    """It is just a column's name."""

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(own.column for own in self.inputs))


class Formula(NamedTuple):
    """An option's expression."""

    name: str
    """Of the column that it makes. Empty for a condition."""
    expression: Expression
    label: str
    """By which its failures are counted, such as `derive size`."""
    option: str
    """For messages."""

    def numbers(self, is_verbatim: bool) -> list[str]:
        """The columns that it reads as numbers, or passes on to a column that is read so."""
        kinds = {ReadAs.NUMBER, ReadAs.EXACT, ReadAs.WHOLE, ReadAs.ORDERED, *([] if is_verbatim else [ReadAs.VALUE])}
        return [own.column for own in self.expression.inputs if own.read_as in kinds]


def formula_of(name: str, text: str, prefix: str = "--") -> Formula:
    flag = prefix + ("derive" if name else "where")
    option = f"{flag} {quoted(f'{name}={text}' if name else text, 200)}"
    try:
        return Formula(name, compile_expression(text, not name), f"{flag[2:]} {name}".strip(), option)
    except UsageError as error:
        raise UsageError(f"{option}: {error}") from None


@functools.lru_cache(maxsize=256)
def compile_expression(text: str, is_condition: bool = False) -> Expression:
    try:
        tree, inference = sql.parse(text), _TypeInference()
        is_copy = tree["class"] == "COLUMN_REF" and not is_condition
        inference.infer(tree, ReadAs.TRUTH if is_condition else ReadAs.VALUE)
    except RecursionError:
        raise UsageError("it is nested too deeply") from None
    kind = inference.type_of(tree)
    if is_condition and kind != "BOOLEAN":
        raise UsageError(f"it gives {kind}, not true or false")
    return Expression(_as_cell(sql.to_text(tree), kind), tuple(inference.inputs_of(tree)), is_copy)


def _as_cell(expression: str, kind: str) -> str:
    """The expression, cast to a type that a column can hold. Long numbers become text, which keeps an id exact."""
    if kind == "BOOLEAN":
        return f"CAST({expression} AS TINYINT)"
    if kind.endswith("[]") and not re.search(r"\]\[|STRUCT|MAP", kind):
        return f"CAST({expression} AS VARCHAR[])"
    if kind.endswith("]") or kind.startswith(("STRUCT", "MAP", "UNION", "TUPLE", "BLOB")):
        raise UsageError(f"it gives {kind}, and a column holds a number, text, a time or a list of text")
    if kind == "INTERVAL":
        return f"epoch({expression})"
    if digits := re.fullmatch(r"DECIMAL\((\d+),.*", kind):
        long = rf"regexp_replace(CAST({expression} AS VARCHAR), '\.0*$|(\.\d*?)0+$', '\1')"
        return long if int(digits[1]) > 15 else f"CAST({expression} AS DOUBLE)"
    if kind in ("DOUBLE", "FLOAT"):
        return f"CAST({expression} AS DOUBLE)"
    return expression if _INTEGER.fullmatch(kind) and "HUGE" not in kind else f"CAST({expression} AS VARCHAR)"


class _TypeInference:
    """Replaces each mention of a column, in place, by the alias of an `Input`."""

    def __init__(self) -> None:
        self._inputs: dict[str, Input] = {}

    def inputs_of(self, node: Node) -> list[Input]:
        aliases = (sql.column_name(own) for own in sql.walk(node) if own["class"] == "COLUMN_REF")
        return [self._inputs[alias] for alias in dict.fromkeys(aliases)]

    def type_of(self, node: Node) -> str:
        return sql.type_of(sql.to_text(node), {own.alias: SQL_TYPES[own.read_as] for own in self.inputs_of(node)})

    def infer(self, node: Node, wanted: ReadAs | None) -> None:
        """`wanted` is what the place of this node asks for, if anything. A node may be inferred again."""
        kind, parts = node["class"], list(sql.children(node))
        if kind == "COLUMN_REF":
            name = sql.column_name(node)
            own = Input(self._inputs[name].column if name in self._inputs else name, wanted or ReadAs.TEXT)
            self._inputs[own.alias], node["column_names"] = own, [own.alias]
        elif choices := _choices(node):
            for condition in (part for part in parts if not any(part is choice for choice in choices)):
                self.infer(condition, ReadAs.TRUTH)
            self._infer_choices(node, choices, wanted)
        elif kind in ("COMPARISON", "BETWEEN") or node["type"] in ("COMPARE_IN", "COMPARE_NOT_IN"):
            self._infer_alike(parts, ReadAs.ORDERED if all(map(_is_column, parts)) else ReadAs.NUMBER)
        elif kind == "CAST":
            self.infer(node["child"], _reading_for(self.type_of(node | {"child": sql.parse("NULL")}), exact=True))
        elif kind == "CONJUNCTION" or node["type"] == "OPERATOR_NOT":
            self._infer_all(parts, ReadAs.TRUTH)
        elif node["type"] in ("OPERATOR_IS_NULL", "OPERATOR_IS_NOT_NULL"):
            self._infer_all(parts, ReadAs.PRESENCE if _is_column(parts[0]) else None)
        elif _function(node) in _OPERANDS:
            self._infer_all(parts, _OPERANDS[_function(node)])
        elif _function(node) in ("+", "-", "*", "abs") and wanted in (ReadAs.WHOLE, ReadAs.EXACT):
            self._infer_all(parts, wanted)
        elif kind not in ("CONSTANT", "TYPE"):
            self._infer_arguments(node, parts)

    def _infer_all(self, nodes: list[Node], wanted: ReadAs | None) -> None:
        for node in nodes:
            self.infer(node, wanted)

    def _infer_choices(self, node: Node, choices: list[Node], wanted: ReadAs | None) -> None:
        if _function(node) in ("least", "greatest"):
            self._infer_alike(choices, ReadAs.TIME if wanted == ReadAs.TIME else ReadAs.NUMBER)
        elif wanted == ReadAs.VALUE and _function(node) != "nullif" and any(map(_is_untyped, choices)):
            for choice in choices:  # All become text, so that the column that is chosen stays as it came.
                self.infer(choice, wanted)
                _cast(choice, "VARCHAR")
        else:
            self._infer_alike(choices, wanted or ReadAs.VALUE)

    def _infer_alike(self, nodes: list[Node], otherwise: ReadAs) -> None:
        """Columns are read as the type of the other operands, or as `otherwise` if all are columns."""
        typed = [node for node in nodes if not (_is_untyped(node) or _literal(node)[0] == "NULL_LITERAL")]
        self._infer_all(typed, None)
        readings = [self._reading_beside(node) for node in typed]
        is_exact = ReadAs.EXACT in readings or (otherwise == ReadAs.EXACT and ReadAs.NUMBER in readings)
        wanted = ReadAs.EXACT if is_exact else readings[0] if readings else otherwise
        self._infer_all([node for node in nodes if _is_untyped(node)], wanted)
        if wanted == ReadAs.TIME and any(map(_is_untyped, nodes)):
            for node in (node for node in typed if _literal(node)[0] == "STRING"):
                _cast(node, "TIMESTAMPTZ")  # A plain TIMESTAMP would drop an offset such as +01:00.
                _cast(node, "TIMESTAMP")

    def _reading_beside(self, node: Node) -> ReadAs:
        kind, text = _literal(node)
        if kind == "STRING":
            return ReadAs.TIME if _ISO_DATE.fullmatch(text) else ReadAs.TEXT
        found = self.type_of(node)
        is_long = abs(int(text)) >= 2**53 if kind == "INTEGER" and text.lstrip("-").isdigit() else False
        return _reading_for(found, exact=is_long or (not kind and bool(re.search("BIGINT|HUGEINT", found))))

    def _infer_arguments(self, node: Node, parts: list[Node]) -> None:
        """Columns are read as the first type that the function takes."""
        columns = [part for part in parts if _is_untyped(part)]
        self._infer_all([part for part in parts if not _is_untyped(part)], None)
        alike = [(reading,) * len(columns) for reading in _ARGUMENTS]
        mixed = itertools.islice(itertools.product(_ARGUMENTS, repeat=len(columns)), _MAX_OFFERS)
        refusals = []
        for readings in dict.fromkeys([*alike, *mixed]) if columns else ():
            try:
                for column, reading in zip(columns, readings, strict=True):
                    self.infer(column, reading)
                self.type_of(node)
            except UsageError as error:
                refusals.append(error)
            else:
                return
        if refusals:  # Any other error says more than that the types fit no function.
            raise min(refusals, key=lambda error: "No function matches" in str(error))


def _cast(node: Node, kind: str) -> None:
    cast = sql.parse(f"CAST(NULL AS {kind})") | {"child": dict(node)}
    node.clear()
    node.update(cast)


def _reading_for(kind: str, exact: bool) -> ReadAs:
    if _INTEGER.fullmatch(kind) or kind.startswith("DECIMAL"):
        return ReadAs.EXACT if exact else ReadAs.NUMBER
    if kind.startswith(("TIMESTAMP", "DATE")):
        return ReadAs.TIME
    if kind.endswith("[]"):
        return ReadAs.SET
    return {"DOUBLE": ReadAs.NUMBER, "FLOAT": ReadAs.NUMBER, "BOOLEAN": ReadAs.TRUTH}.get(kind, ReadAs.TEXT)


def _function(node: Node) -> str:
    return str(node.get("function_name", "")).lower()


def _literal(node: Node) -> tuple[str, str]:
    """A literal's kind and text. For any other node both are empty."""
    return node.get("literal", {}).get("kind", ""), node.get("literal", {}).get("text", "")


def _choices(node: Node) -> list[Node]:
    """For CASE, `coalesce` and the like, the parts among which it chooses its value."""
    if node["class"] == "CASE":
        return [*(check["then_expr"] for check in node["case_checks"]), node["else_expr"]]
    if _function(node) == "if":
        return list(sql.children(node))[1:]
    is_choice = node["type"] == "OPERATOR_COALESCE" or _function(node) in ("ifnull", "nullif", "least", "greatest")
    return list(sql.children(node)) if is_choice else []


def _is_column(node: Node) -> bool:
    return bool(node["class"] == "COLUMN_REF")


def _is_untyped(node: Node) -> bool:
    """Whether nothing in it gives it a type: it is a column, or chooses among columns."""
    choices = [choice for choice in _choices(node) if _literal(choice)[0] != "NULL_LITERAL"]
    return _is_column(node) or (bool(choices) and all(map(_is_untyped, choices)))
