import datetime
import decimal
import gzip
import json
import os

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest

from streamreg_base.errors import UsageError
from tests.connectors.files.reading import batches, rows, source
from tests.connectors.source_contract import Running, numbers_in, read_chunks, read_numbers


@pytest.fixture
def write(tmp_path):
    def write(columns, **options):
        pyarrow.parquet.write_table(pa.table(columns), tmp_path / "data", **options)
        return tmp_path / "data"

    return write


@pytest.mark.parametrize("group", [4, 25, 1000])
def test_each_position_resumes_at_its_row(write, group):
    path, seen = write({"n": range(60)}, row_group_size=group), 0
    for chunk in read_chunks(source(path), batch_size=10):
        seen += len(chunk.decode())
        rest = [chunk.decode() for chunk in read_chunks(source(path), chunk.position, batch_size=7)]
        assert numbers_in(rest) == list(range(seen, 60))
        assert [row for batch in rest if batch for row in batch.origin["row"].to_pylist()] == [*range(seen + 1, 61)]
        assert all(len(batch) <= 7 for batch in rest)
    assert seen == 60


def test_nested_and_unusual_types_become_flat_plain_columns(write):
    path = write(
        {
            "user": [{"age": 3, "home": {"city": "Oslo"}}, None],
            "vector": [[1.5, 2.5], [3.5]],
            "fixed": pa.array([[1, 2], [3, 4]], pa.list_(pa.int8(), 2)),
            "tags": pa.array([["a", "b"], None], pa.large_list(pa.large_string())),
            "counts": pa.array([[("k", 2)], None], pa.map_(pa.string(), pa.int32())),
            "kind": pa.array(["x", None]).dictionary_encode(),
            "price": [decimal.Decimal("1.50"), None],
            "day": [datetime.date(2024, 1, 2), None],
            "wait": [datetime.timedelta(seconds=90), None],
            "key": [b"\xff\x00", b"ok"],
            "__index_level_0__": [7, 8],
        }
    )
    first = {"user.age": 3, "user.home.city": "Oslo", "vector.0": 1.5, "vector.1": 2.5, "fixed.0": 1, "fixed.1": 2}
    first |= {"tags": ["a", "b"], "counts": [("k", 2.0)], "kind": "x", "price": "1.50", "wait": 90, "key": "ff00"}
    first["day"] = datetime.datetime(2024, 1, 2)
    assert rows(path) == [first, {"vector.0": 3.5, "fixed.0": 3, "fixed.1": 4, "key": "ok"}]
    assert rows(path, batch_size=1) == rows(path)
    assert json.loads(batches(path)[0].raw(1))["vector"] == [3.5]


@pytest.mark.parametrize(("wanted", "row"), [("b", {"a": None, "b": 2}), ("c", {"a": None, "b": None})])
def test_unwanted_columns_are_null(write, wanted, row):
    (chunk,) = read_chunks(source(write({"a": [1], "b": [2]})), wanted=wanted.__eq__)
    assert chunk.decode().columns.to_pylist() == [row]


def test_too_long_a_vector_is_a_fault(write):
    assert rows(write({"v": [[1], [0] * 10_001, [2]]})) == [{"v.0": 1}, "too_large", {"v.0": 2}]


def test_one_long_vector_does_not_widen_every_row(write):
    vectors = [[1.0]] * 15_000 + [[2.0] * 2000] + [[3.0], None] * 2500
    found = batches(write({"n": range(len(vectors)), "s": [{"v": vector} for vector in vectors]}))
    assert numbers_in(found) == list(range(len(vectors)))
    assert [row for batch in found for row in batch.origin["row"].to_pylist()] == [*range(1, len(vectors) + 1)]
    assert sum(len(batch) * batch.columns.num_columns for batch in found) < 5_000_000
    last = [cell for batch in found if batch.columns.num_columns > 2 for cell in batch.columns["s.v.1999"].drop_null()]
    assert [cell.as_py() for cell in last] == [2.0]


def test_an_element_of_a_tensor_may_be_chosen(write):
    tensors = pa.FixedShapeTensorArray.from_numpy_ndarray(np.array([[1.0, 2.0]]))
    (chunk,) = read_chunks(source(write({"t": tensors})), wanted="t.1".__eq__)
    assert chunk.decode().columns["t.1"].to_pylist() == [2.0]


@pytest.mark.parametrize("batch_size", [3, 100])
def test_a_damaged_row_group_is_rejected_and_the_others_are_read(write, batch_size):
    path = write({"n": range(30)}, row_group_size=10, use_dictionary=False)
    with path.open("r+b") as file:
        file.seek(pyarrow.parquet.read_metadata(path).row_group(1).column(0).data_page_offset)
        file.write(b"\xff" * 12)
    assert read_numbers(source(path), batch_size=batch_size) == [*range(10), *[None] * 10, *range(20, 30)]


def test_a_truncated_or_replaced_file_is_refused(write):
    path = write({"n": range(30)})
    position = read_chunks(source(path))[-1].position
    with pytest.raises(UsageError, match="not the file"):
        read_chunks(source(write({"n": range(31)})), position)
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(UsageError, match="damaged Parquet"):
        rows(path)


def test_it_may_be_compressed_or_piped(write, tmp_path):
    data = write({"n": range(50_000)}).read_bytes()
    (tmp_path / "packed").write_bytes(gzip.compress(data))
    assert read_numbers(source(tmp_path / "packed")) == list(range(50_000))
    os.mkfifo(tmp_path / "pipe")
    with Running(source(tmp_path / "pipe")) as running:
        (tmp_path / "pipe").write_bytes(data)
        assert numbers_in(running.take(50_000)) == list(range(50_000))


def test_it_may_be_redirected_to_standard_input(write):
    stdin = os.dup(0)
    try:
        with write({"n": range(50_000)}).open("rb") as file:
            os.dup2(file.fileno(), 0)
        assert read_numbers(source("-")) == list(range(50_000))
    finally:
        os.dup2(stdin, 0)
        os.close(stdin)


@pytest.mark.parametrize("batch_size", [3, 100])
def test_a_page_that_fails_its_checksum_is_rejected(write, batch_size):
    options = {"row_group_size": 10, "use_dictionary": False, "compression": "none", "write_statistics": False}
    path = write({"n": range(1000, 1030)}, write_page_checksum=True, **options)
    path.write_bytes(path.read_bytes().replace((1015).to_bytes(8, "little"), (9).to_bytes(8, "little")))
    expected = [{"n": n} if not 1010 <= n < 1020 else "damaged_file" for n in range(1000, 1030)]
    assert rows(path, batch_size=batch_size) == expected


@pytest.mark.parametrize("batch_size", [3, 100])
def test_row_groups_count_and_not_the_total_in_the_footer(write, batch_size):
    path = write({"n": range(30)}, row_group_size=10)
    path.write_bytes(path.read_bytes().replace(b"\x16\x3c\x19", b"\x16\x00\x19"))  # Thrift doubles the number.
    assert pyarrow.parquet.read_metadata(path).num_rows == 0
    assert read_numbers(source(path), batch_size=batch_size) == list(range(30))


def test_only_declared_categories_stay_dictionaries(write, tmp_path):
    pandas = pytest.importorskip("pandas")
    columns = {"shop": pandas.Categorical([3, None]), "region": pandas.Categorical(["NA", "1"]), "n": [1, 1]}
    pandas.DataFrame(columns).to_parquet(tmp_path / "frame")
    (batch,) = batches(tmp_path / "frame")
    assert [pa.types.is_dictionary(kind) for kind in batch.columns.schema.types] == [True, True, False]
    assert batch.columns.to_pydict() == {"shop": [3, None], "region": ["NA", "1"], "n": [1, 1]}
    digits = pa.array(["1"]).dictionary_encode()
    schema = pa.schema([("a", digits.type), pa.field("b", digits.type, metadata={"_PL_CATEGORICAL2": "0;0;u32;"})])
    (batch,) = batches(write(pa.table([digits, digits], schema=schema.with_metadata({"pandas": "{"}))))
    assert [pa.types.is_dictionary(kind) for kind in batch.columns.schema.types] == [False, True]


def test_an_unnamed_index_is_read_unless_it_numbers_the_rows(write):
    day = datetime.datetime(2024, 1, 2)
    assert rows(write({"n": [1], "__index_level_0__": [day]})) == [{"n": 1, "index": day}]


def test_maps_of_words_and_of_nested_values_are_read_as_objects(write):
    words = pa.array([[("os", "linux")], None], pa.map_(pa.string(), pa.string()))
    nested = pa.array([None, [(7, {"v": [1.5]})]], pa.map_(pa.int8(), pa.struct([("v", pa.list_(pa.float64()))])))
    path = write({"n": [1, 2], "labels": words, "m": nested})
    assert rows(path) == rows(path, batch_size=1) == [{"n": 1, "labels.os": "linux"}, {"n": 2, "m.7.v.0": "1.5"}]
