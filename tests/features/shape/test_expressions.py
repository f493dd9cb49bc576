import json
import math
import random
import re
import subprocess
import sys

import duckdb
import pyarrow as pa
import pytest

from streamreg.api.batches import batch_of
from streamreg.features.encode.encoder import Encoder
from streamreg.features.settings import FeatureSettings
from streamreg.features.shape.columns import find, split
from streamreg.features.shape.expression import compile_expression
from streamreg_base.errors import UsageError
from streamreg_connectors.source import Batch, Reading

LONG = 2**53 + 1


def shaper(learning=True, **options):
    return Encoder(FeatureSettings(**options), "regression").shaper(learning)


def cells(batch, name):
    singles, sets = find(split(batch.columns), [name], False)
    columns = [[None] * len(batch) if own is None else own.to_pylist() for own in (singles, sets)]
    return [many if one is None else one for one, many in zip(*columns, strict=True)]


def derived(expression, events, **options):
    own = shaper(derive=(f"out={expression}",), **options)
    is_table = isinstance(events, dict)
    batch = Batch(pa.record_batch(events), {}, bytes) if is_table else batch_of(events, own.added_to(Reading()))
    shaped = own.shape(batch)
    return cells(shaped.batch, "out"), list(shaped.failed.get("derive out", []))


@pytest.mark.parametrize(
    ("expression", "values", "expected", "failed"),
    [
        ("ln(x)", [1, "2", "big", None, "NA", 0, -1, ["a"]], [0, math.log(2), *[None] * 6], [2, 5, 6, 7]),
        ("x > 9", [10, "10", 9.0, " 8 ", "word"], [1, 1, 0, 0, None], [4]),
        ("x = 1", [1, 1.0, True, 1.4, "+1"], [1, 1, 1, 0, 1], []),
        ("x = 'NA'", ["NA", " NA", "US", ""], [1, 1, 0, None], []),
        ("x IS NULL", ["NA", None, 0, "word", ["a"]], [1, 1, 0, 0, 0], []),
        ("NOT x", [True, False, 2, "yes"], [0, 1, 0, None], [3]),
        ("x", [LONG, "007", ["a", "b"], None], [str(LONG), "007", ["a", "b"], None], []),
        ("coalesce(x, 0)", [LONG, "word", None, "NA"], [str(LONG), "word", "0", "0"], []),
        ("if(x > 0, x, -1)", [LONG, -3], [str(LONG), "-1"], []),
        (f"x = {LONG}", [LONG, LONG - 1, 5], [1, 0, 0], []),
        ("x % 10", [LONG, 2**64 - 1, 12.5, "a"], ["3", "5", "2.5", None], [3]),
        ("x // 6", [23, LONG, 1.5, 2**70], [3, LONG // 6, None, None], [2, 3]),
        ("CAST(x AS BIGINT) + 1", [LONG, 2**63 - 1, "a"], [LONG + 1, None, None], [1, 2]),
        ("CAST(split_part(x, '-', 2) AS INT)", ["a-1", "a-b", "a-3"], [1, None, 3], [1]),
        ("hour(x)", ["2024-03-10T18:30:00+02:00", 3600, 1710095400000, "soon"], [16, 1, 18, None], [3]),
        ("x >= '2024-03-10 18:00'", ["2024-03-10T17:00:00Z", "2024-03-10 19:00:00"], [0, 1], []),
        ("x >= '2024-03-10T18:00:00+02:00'", ["2024-03-10 15:59:00", "2024-03-10 16:00:00"], [0, 1], []),
        ("list_contains(x, 'a')", [["a", "b"], ["b"], "a", None], [1, 0, None, None], [2]),
        ("string_split(x, '|')", ["a|b", None], [["a", "b"], None], []),
        ("upper(x)", ["'); DROP TABLE t; --"], ["'); DROP TABLE T; --"], []),
    ],
)
def test_each_cell_is_judged_alone(expression, values, expected, failed):
    events = [{"x": value} for value in values]
    assert derived(expression, events) == (expected, failed)
    assert [derived(expression, [event])[0][0] for event in events] == expected


def test_two_columns_compare_as_numbers_or_else_as_text():
    pairs = [(10, 9), (1.5, "1.50"), (LONG, LONG - 1), ("b", "a"), ("007", 7), ("a", "a"), (1, None)]
    events = [{"a": a, "b": b} for a, b in pairs]
    assert derived("a = b", events)[0] == [0, 1, 0, 0, 0, 1, None]
    assert derived("a > b", events[:4])[0] == [1, 0, 1, 1]


@pytest.mark.parametrize(
    "expression", ["x * 2", "x = '7'", "x || 'a'", "x % 4", "coalesce(x, 1)", "x IS NULL", "x = y"]
)
def test_the_format_changes_nothing(expression):
    text = pa.array(["7", None, "-200", "10000000000000000"])
    numbers = text.cast(pa.int64())
    columns = text, text.dictionary_encode(), numbers, text.cast(pa.float64())
    found = [derived(expression, {"x": own, "y": numbers}, missing=("-200",)) for own in columns]
    assert all(own == found[0] for own in found)
    assert found[0][0][1] == found[0][0][2]


def test_a_failure_in_a_long_batch_spoils_one_row_of_one_expression():
    own, text = shaper(derive=("a=CAST(trim(x) AS INT)", "b=x*2", "c=1")), list(map(str, range(5000)))
    for bad in ([3000], [], [0, 4999]):
        column = pa.array(["1e99" if row in bad else cell for row, cell in enumerate(text)])
        shaped = own.shape(Batch(pa.record_batch({"x": column}), {}, bytes))
        assert cells(shaped.batch, "a") == [None if row in bad else row for row in range(5000)]
        assert cells(shaped.batch, "b") == [2e99 if row in bad else 2 * row for row in range(5000)]
        assert {label: list(rows) for label, rows in shaped.failed.items()} == ({"derive a": bad} if bad else {})


def test_bytes_that_are_not_text_leave_their_neighbours_alone():
    column = pa.array([b"ok", b"caf\xe9"]).view(pa.string())
    assert derived("upper(x)", {"x": column}) == (["OK", "CAF\ufffd"], [])


def test_wild_records_are_shaped_alike_in_batches_of_any_size():
    rng, values = random.Random(0), [1, 2.5, "3", "word", None, ["a"], LONG, True, {"deep": 1}]

    def fields(names):
        return {name: rng.choice(values) for name in rng.sample(names, rng.randint(0, len(names)))}

    def record(number):
        rare = {f"rare{number}.{at}": at for at in range(150)}  # So many names go into nested maps.
        return fields(["a", "b", "id", "c"]) | ({"data": fields(["a", "A", "b", "id"]) | rare} if number % 5 else {})

    def spelled(cell):
        return f"{cell:.17g}" if isinstance(cell, float) and cell % 1 == 0 else str(cell)

    def shaped(own, batches):
        rows = []
        for batch in (own.shape(batch_of(events, own.added_to(Reading()))).batch for events in batches):
            columns = [cells(batch, name) for name in ("a", "b", "c", "d", "id", "rare7.3")]
            faults = {fault.row for fault in batch.faults}
            rows += [
                (batch.raw(row), row in faults or [spelled(own[row]) for own in columns]) for row in range(len(batch))
            ]
        return rows

    records = list(map(record, range(60)))
    for learning in (True, False):
        own = shaper(learning, unwrap="data", derive=("c=a*2", "d=b", "b=c+1"), where="a IS NULL OR a<>1", id="id")
        whole = shaped(own, [records])
        assert 20 < len(whole) < 60
        assert whole == shaped(own, [[record] for record in records])


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ("ln(", "syntax error"),
        ("lnn(x)", 'Did you mean "ln"'),
        ("unit price", "double quotes"),
        ("1; SELECT 2", "not one expression"),
        ("x FROM 'secrets.csv'", "not one expression"),
        ("(SELECT count(*) FROM read_csv('secrets.csv'))", "no subquery"),
        ("read_text('secrets.csv')", "table function"),
        pytest.param("+".join("x" * 150), "depth", id="deep"),
        ("sum(x)", "aggregates"),
        ("lag(x) OVER ()", "no window"),
        ("unnest([1, 2])", "UNNEST"),
        ("regexp_matches(x, '(')", "missing"),
        *((clock, "event alone") for clock in ("now()", "current_date", "age(x)", "ago(INTERVAL 1 day)", "random()")),
    ],
)
def test_a_wrong_expression_is_refused_with_its_cause(expression, cause):
    with pytest.raises(UsageError, match=f"^--derive .*{re.escape(cause)}"):
        shaper(derive=(f"out={expression}",))


def test_a_condition_must_be_true_or_false():
    with pytest.raises(UsageError, match=r"--where .* gives DOUBLE, not true or false"):
        shaper(where="x + 1")


def test_no_macro_of_the_library_reads_the_clock():
    query = "SELECT function_name, len(parameters) FROM duckdb_functions() WHERE regexp_matches(macro_definition, "
    macros = duckdb.connect().execute(query + r"'current_(time|date|local)|\bnow\(|today\(')").fetchall()
    assert macros
    for name, count in macros:
        with pytest.raises(UsageError, match="event alone"):
            compile_expression(f"{name}({', '.join(['x'] * count)})")


def test_the_library_is_loaded_only_for_an_expression(tmp_path):
    (tmp_path / "a.jsonl").write_text(json.dumps({"data": {"x": 1, "y": 2}}))
    run = "streamreg.run('a.jsonl', target='y', unwrap='data'{}); print(*({{'duckdb', 'pandas'}} & {{*sys.modules}}))"
    script = "import sys, streamreg\n" + run.format("") + "\n" + run.format(", where='x > 0'")
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert done.stdout == "\nduckdb\n"


@pytest.mark.parametrize("expression", ["-x", "x > 1", "x // 1", "x || '\u00e9'", "nullif(x, '2')", "NULL", "'a'"])
def test_a_small_batch_and_a_large_one_give_the_same_values(expression):
    events = [{"x": value} for value in (0, 2, None, "word", LONG)]
    few, many = derived(expression, events)[0], derived(expression, events * 100)[0]
    assert repr(few * 100) == repr(many)
