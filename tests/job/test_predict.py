import threading

import pytest

from streamreg.engine.settings import OutputSettings
from streamreg.job.options import PREDICT_GROUPS, Options
from streamreg.job.predict import predict_job
from streamreg_base.errors import UsageError
from tests.commands import read_lines
from tests.streams import make_events, run, write_csv, write_jsonl


@pytest.fixture
def predict(tmp_path):
    run(write_csv(tmp_path / "taught.csv", make_events(200)), by="city", features="a,b", checkpoint=tmp_path / "state")

    def lines(source, keep=()):
        options = Options(PREDICT_GROUPS, {"predictions": tmp_path / "out", "overwrite": True})
        predict_job(str(tmp_path / "state"), str(source), options, threading.Event(), keep)
        return read_lines(tmp_path / "out")

    return lines


@pytest.mark.parametrize("write", [write_csv, write_jsonl])
def test_lines_have_the_key_and_the_kept_columns_and_unknown_keys_are_counted(tmp_path, predict, write, caplog):
    events = [{"city": "Paris", "a": 1.5, "b": 1, "sku": "007"}, {"city": "paris", "a": 2, "b": 1, "sku": None}]
    path = write(tmp_path / "new", events)
    lines = predict(path, ("SKU", "a"))
    assert [line.pop("kept") for line in lines] == [{"a": "1.5", "sku": "007"}, {"a": "2"}]
    assert [line["key"] for line in lines] == ["Paris", "paris"]
    assert 'predicted 1 events whose key is missing or has no model, such as "paris"' in caplog.text
    assert lines == predict(path)


def test_the_header_of_every_file_is_checked(tmp_path, predict):
    (tmp_path / "in").mkdir()
    write_csv(tmp_path / "in" / "1.csv", [{"city": "Paris", "a": 1, "b": 1}])
    with pytest.raises(UsageError, match='no column "sku" for --keep'):
        predict(tmp_path / "in", ("sku",))
    write_csv(tmp_path / "in" / "2.csv", [{"city": "Paris", "c": 1, "d": 1}])
    with pytest.raises(UsageError, match="none of the model's columns"):
        predict(tmp_path / "in")


def test_a_sink_named_as_a_table_is_refused():
    with pytest.raises(UsageError, match="JSON Lines"):
        OutputSettings(predictions="out.CSV")


def test_events_with_none_of_the_model_s_features_are_refused(tmp_path, predict):
    with pytest.raises(UsageError, match="any feature of the model"):
        predict(write_jsonl(tmp_path / "new", [{"data": {"a": 1, "b": 2}}]))


@pytest.mark.parametrize("batch_size", [1, 100])
def test_a_line_has_the_same_fields_whatever_else_is_in_its_batch(tmp_path, batch_size):
    def written(source, **options):
        run(source, predictions=tmp_path / "out", overwrite=True, batch_size=batch_size, **options)
        return [{name: line[name] for name in line.keys() & {"id", "key"}} for line in read_lines(tmp_path / "out")]

    events = write_jsonl(tmp_path / "in.jsonl", [{"n": 1, "city": "Oslo", "a": 1, "y": 2}, {"a": 2, "y": 3}])
    assert written(events, id="n", by="city") == [{"id": "1", "key": "Oslo"}, {"id": None, "key": None}]
    (tmp_path / "in.vw").write_text("1 'first|a b:1\n0 |a b:2\n")
    assert written(tmp_path / "in.vw", target=None) == [{"id": "first"}, {}]
