"""DuckDB, which parses and evaluates the expressions. It is set up to see nothing but the arrays that it is given."""

import functools
import json
import re
import threading
from collections.abc import Iterator
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamreg.features.shape.columns import masked
from streamreg_base.arrays import strings, to_arrow, valid_of
from streamreg_base.errors import UsageError

Node = dict[str, Any]
"""Of DuckDB's syntax tree."""

_SETTINGS: dict[str, Any] = {
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
    "temp_directory": "",
    "threads": 1,  # Batches already go side by side.
}
_ALLOWED = {"BETWEEN", "CASE", "CAST", "COLLATE", "COLUMN_REF", "COMPARISON", "CONJUNCTION", "CONSTANT", "FUNCTION"}
_ALLOWED |= {"OPERATOR", "TYPE"}
_NOT_OF_THE_EVENT = re.compile(r"current_.*|localtime(stamp)?|ago|pg_.*|get(env|variable)|json_(de)?serialize_.*")
_CLOCK_KEYWORDS = re.compile(r"current_(date|time|timestamp)|localtime(stamp)?")
_MAX_QUERIES = 64
_FEW_ROWS = 256


class _InputSlot:
    """The table that a query reads, which holds another batch each time."""

    def __init__(self, schema: pa.Schema) -> None:
        self._schema, self.batches = schema, list[pa.RecordBatch]()

    def __arrow_c_schema__(self) -> object:
        return self._schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return pa.Table.from_batches(self.batches, self._schema).__arrow_c_stream__()


class _Query:
    """Expressions over inputs of one schema, for one thread.

    DuckDB plans a relation anew at each run, which is most of a small batch's cost. A prepared statement is planned
    once, but gives numpy arrays rather than Arrow, with an object for each text. So only small batches use it.
    """

    def __init__(self, expressions: list[str], schema: pa.Schema) -> None:
        self._slot = _InputSlot(schema)
        self._columns = ", ".join(f"{expression} AS v{at}" for at, expression in enumerate(expressions))
        self._relation = _thread.connection.from_arrow(self._slot).project(self._columns)
        self._is_flat = all(kind.id not in ("list", "struct", "null") for kind in self._relation.types)

    def run(self, inputs: pa.RecordBatch) -> list[pa.Array]:
        self._slot.batches = [inputs]
        try:
            if self._is_flat and 0 < len(inputs) <= _FEW_ROWS:
                connection, statement = self._prepared
                return list(map(_from_numpy, connection.execute(statement).fetchnumpy().values()))
            table = self._relation.to_arrow_table()
        finally:
            self._slot.batches = []
        chunks = (column.chunks or [pa.nulls(0, column.type)] for column in table.columns)
        return [own[0] if len(own) == 1 else pa.concat_arrays(own) for own in chunks]

    @functools.cached_property
    def _prepared(self) -> tuple[duckdb.DuckDBPyConnection, duckdb.Statement]:
        """On a connection of its own, so that its names need not be unique and are freed with it."""
        connection = _new_connection().register("inputs", self._slot)
        connection.execute(f"PREPARE query AS SELECT {self._columns} FROM inputs")
        return connection, connection.extract_statements("EXECUTE query")[0]


def _from_numpy(column: Any) -> pa.Array:
    """Numbers or text. DuckDB gives a masked array if any is NULL."""
    values, valid = (column, None) if type(column) is np.ndarray else (column.data, ~np.ma.getmaskarray(column))
    if values.dtype != object:
        return to_arrow(values, valid)
    texts = strings([text or "" for text in column.tolist()])
    return texts if valid is None else masked(texts, valid)


@functools.cache
def _database() -> duckdb.DuckDBPyConnection:
    database = duckdb.connect(config=_SETTINGS)
    database.execute("SET GLOBAL TimeZone = 'UTC'; SET GLOBAL Calendar = 'gregorian'")
    return database


def _new_connection() -> duckdb.DuckDBPyConnection:
    return _database().cursor().execute("PRAGMA disable_optimizer")  # It takes longer than it saves on one batch.


class _ThisThread(threading.local):
    def __init__(self) -> None:
        self.connection = _new_connection()
        self.queries: dict[tuple[str, ...], _Query] = {}


_thread = _ThisThread()


def _call(function: str, text: str) -> str:
    """The text goes as a literal, as a parameter would make DuckDB import pandas."""
    literal = text.replace("'", "''")
    try:
        return str(_thread.connection.execute(f"SELECT {function}('{literal}')").fetchall()[0][0])
    except duckdb.Error as error:
        raise _refusal(error) from None


@functools.cache
def _empty_select() -> Node:
    return json.loads(_call("json_serialize_sql", "SELECT 1"))["statements"][0]["node"]  # type: ignore[no-any-return]


def parse(text: str) -> Node:
    """One expression whose value depends on one event alone."""
    if re.search("[\0\ud800-\udfff]", text):
        raise UsageError("it holds a character that is not text")
    tree = json.loads(_call("json_serialize_sql", f"SELECT {text}"))
    if tree["error"]:
        hint = "; put a column's name in double quotes if it has spaces or is a word of SQL"
        raise UsageError(tree["error_message"].splitlines()[0] + hint)
    select = tree["statements"][0]["node"]
    found = select.get("select_list", [])
    is_bare = select.get("from_table", {}).get("type") == "EMPTY" and all(
        select.get(part) == value
        for part, value in _empty_select().items()
        if part not in ("select_list", "from_table")
    )
    if len(tree["statements"]) > 1 or len(found) != 1 or not is_bare or found[0]["alias"]:
        raise UsageError("it is not one expression; put a column's name in double quotes if it has spaces")
    for node in walk(found[0]):
        _check(node)
    return found[0]  # type: ignore[no-any-return]


def _check(node: Node) -> None:
    if node["class"] not in _ALLOWED:
        raise UsageError(f"an expression sees one event's columns, so it can hold no {node['class'].lower()}")
    if node["class"] == "FUNCTION":
        name, count = node["function_name"].lower(), len(node["arguments"])
        is_outside = bool(_NOT_OF_THE_EVENT.fullmatch(name)) or (name, count) == ("age", 1)
        is_outside = is_outside or (not count and name not in ("pi", "count_star", "list_value"))
    else:
        name = column_name(node).lower() if node["class"] == "COLUMN_REF" else ""
        is_outside = bool(_CLOCK_KEYWORDS.fullmatch(name))
    if is_outside:
        raise UsageError(f"{name} does not depend on the event alone, so a replay would give another result")


def column_name(node: Node) -> str:
    return ".".join(node["column_names"])


def children(node: Any) -> Iterator[Node]:
    for part in node.values() if isinstance(node, dict) else node:
        if isinstance(part, dict) and "class" in part:
            yield part
        elif isinstance(part, dict | list):
            yield from children(part)


def walk(node: Node) -> Iterator[Node]:
    yield node
    for child in children(node):
        yield from walk(child)


def to_text(node: Node) -> str:
    tree = {"error": False, "statements": [{"node": _empty_select() | {"select_list": [node]}, "named_param_map": []}]}
    return _call("json_deserialize_sql", json.dumps(tree)).removeprefix("SELECT ")


def type_of(expression: str, inputs: dict[str, str]) -> str:
    """`inputs` gives each column's type. WHERE refuses aggregates, and TRY refuses functions such as `random`."""
    columns = ", ".join(["1", *(f"NULL::{kind} AS {name}" for name, kind in inputs.items())])
    query = f"SELECT {expression} FROM (SELECT {columns}) WHERE TRY({expression}) IS NULL"
    try:
        return str(_thread.connection.sql(query).types[0])
    except duckdb.Error as error:
        raise _refusal(error) from None


def check_runs(expression: str, inputs: pa.RecordBatch) -> None:
    """With no rows, whatever fails is the expression's own fault, such as a malformed pattern."""
    try:
        _select([expression], inputs)
    except duckdb.Error as error:
        raise _refusal(error) from None


def _refusal(error: duckdb.Error) -> UsageError:
    cause = " ".join(str(error).partition("\n\n")[0].partition("\tCandidate")[0].split()).partition("Error: ")[2]
    return UsageError(cause.replace("WHERE clause", "an expression of one event"))


def evaluate(expressions: list[str], inputs: pa.RecordBatch) -> list[tuple[pa.Array, NDArray[np.bool_]]]:
    """Each expression's values, and the rows in which it raises an error. Most batches have none, and go quicker."""
    try:
        return [(values, np.zeros(len(inputs), np.bool_)) for values in _select(expressions, inputs)]
    except duckdb.InterruptException:
        raise
    except duckdb.Error:
        return [(result.flatten()[0], ~valid_of(result)) for result in _select_guarded(expressions, inputs)]


def _select_guarded(expressions: list[str], inputs: pa.RecordBatch) -> list[pa.Array]:
    """For each expression a struct of its value, which is null in the rows where it fails."""
    try:
        return _select([f"TRY(struct_pack(v := {expression}))" for expression in expressions], inputs)
    except duckdb.InterruptException:
        raise
    except duckdb.Error:  # TRY lets a few errors through. Halving finds their rows, and spares the others.
        if len(expressions) > 1:
            return [_select_guarded([expression], inputs)[0] for expression in expressions]
        if len(inputs) == 1:
            return [pa.nulls(1, _select([f"struct_pack(v := {expressions[0]})"], inputs.slice(0, 0))[0].type)]
        halves = inputs.slice(0, len(inputs) // 2), inputs.slice(len(inputs) // 2)
        return [pa.concat_arrays([_select_guarded(expressions, half)[0] for half in halves])]


def _select(expressions: list[str], inputs: pa.RecordBatch) -> list[pa.Array]:
    queries, key = _thread.queries, (*expressions, *inputs.schema.names)
    if key not in queries:
        if len(queries) >= _MAX_QUERIES:
            queries.clear()
        queries[key] = _Query(expressions, inputs.schema)
    return queries[key].run(inputs)
