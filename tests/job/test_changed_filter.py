"""A job that resumes under a filter which no record has passed yet goes on saving, and can still go back."""

import pytest

import streamreg
from tests.commands import read_lines
from tests.streams import write_jsonl


@pytest.fixture
def run_on(tmp_path):
    """Runs a job after adding these events, and these labels of one kind."""
    job = {"target": "y", "id": "id", "labels": str(tmp_path / "labels"), "checkpoint": tmp_path / "state"}
    (tmp_path / "events").mkdir()

    def run(where, events, labels, kind="sale"):
        if events:
            write_jsonl(tmp_path / "events" / str(events[0]), [{"id": n, "x": n % 7} for n in events])
        write_jsonl(tmp_path / "labels", [{"id": n, "kind": kind, "y": n % 7 * 2} for n in labels], "a")
        return streamreg.run(str(tmp_path / "events"), **job, labels_where=where, predictions=tmp_path / "out")

    assert run("kind = 'sale'", range(50), range(50)).model.events == 50
    return run


def test_events_that_came_before_a_rare_label_are_not_lost_with_their_file(tmp_path, run_on):
    run_on("kind <> 'view'", range(50, 100), range(5), "view")
    (tmp_path / "events" / "50").unlink()
    summary = run_on("kind <> 'view'", [], range(50, 100)).summary
    assert (summary["events"], summary["filtered"], len(read_lines(tmp_path / "out"))) == (100, 5, 100)
    assert run_on("kind = 'sale'", [], []).summary["read"] == summary["read"]


def test_a_mistake_that_lasts_several_runs_is_undone_whole(tmp_path, run_on):
    run_on("kind = 'Sale'", range(50, 100), range(50, 100))
    run_on("kind = 'Sale'", range(100, 150), range(100, 150))
    run_on("kind = 'SALE'", [], [])
    summary = run_on("kind = 'sale'", [], []).summary
    assert (summary["events"], summary["filtered"], summary["read"]) == (150, 0, 300)
    assert sorted(int(line["id"]) for line in read_lines(tmp_path / "out")) == list(range(150))
