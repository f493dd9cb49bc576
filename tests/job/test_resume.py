import base64
import errno

import pytest

from streamreg.job.rollback import roll_back
from streamreg.storage import folder
from streamreg_base.errors import StreamregError, UsageError
from tests.commands import read_lines
from tests.streams import learned, make_events, run, write_csv, write_jsonl


@pytest.fixture
def stream(tmp_path):
    return write_csv(tmp_path / "in.csv", make_events(2000))


@pytest.fixture
def state(tmp_path):
    return tmp_path / "state"


def test_the_same_command_learns_nothing_twice_and_a_new_file_continues(stream, state, tmp_path):
    first = learned(run(stream, checkpoint=state))
    assert learned(run(stream, checkpoint=state)) == first
    other = write_jsonl(tmp_path / "more.jsonl", make_events(100, seed=1))
    assert run(other, checkpoint=state, window=50, checkpoint_every="1m").counts["events"] == 2100
    assert run(stream, checkpoint=state).counts["events"] == 2100


def test_other_options_are_refused_and_init_from_carries_the_weights_over(stream, state, tmp_path):
    before = run(stream, checkpoint=state).description()
    with pytest.raises(UsageError, match=r'--ignore was unset and is now "city".*--init-from'):
        run(stream, checkpoint=state, ignore="city")
    after = run(stream, checkpoint=tmp_path / "new", ignore="city", init_from=state, keep_positions=True).description()
    assert after["events"] == 0
    assert after["weights"] == pytest.approx({name: before["weights"][name] for name in ("a", "b", "late")})
    assert run(stream, checkpoint=tmp_path / "again", init_from=state).counts["events"] == 2000


def test_init_from_matches_classes_by_name(tmp_path, state):
    stream = write_csv(tmp_path / "in.csv", make_events(1000, "softmax"))
    before = run(stream, model="softmax", checkpoint=state).description()
    classes = sorted(before["classes"], reverse=True)
    after = run(stream, model="softmax", classes=classes, init_from=state, keep_positions=True).description()
    for label in classes:
        assert after["weights"][label] == pytest.approx(before["weights"][label])


def test_a_wrong_job_leaves_nothing_in_the_way_of_the_right_one(tmp_path, state):
    stream = write_csv(tmp_path / "in.csv", make_events(1500, "logistic"))
    options = {"checkpoint": state, "checkpoint_every": 100, "dead_letter": tmp_path / "bad"}
    with pytest.raises(UsageError, match=r'in.csv line 2: target "y" is "\w+", not a number.*--model logistic'):
        run(stream, **options)
    counts = run(stream, model="logistic", **options).counts
    assert (counts["events"], counts["rejected"], read_lines(tmp_path / "bad")) == (1500, 0, [])


def test_once_a_job_has_learned_no_data_stops_it(tmp_path, state):
    run(write_csv(tmp_path / "1.csv", make_events(1)), checkpoint=state)
    write_csv(tmp_path / "2.csv", make_events(1500, "logistic"))
    write_csv(tmp_path / "3.csv", [{"a": 1, "b": 2}] * 3)
    counts = run(tmp_path / "*.csv", checkpoint=state).counts
    assert (counts["events"], counts["rejected"], counts["unlabelled"]) == (1, 1500, 3)


def test_a_bad_event_is_set_aside_with_its_place_bytes_and_reason(tmp_path, state):
    lines = [b'{"a":1,"y":2}', b'{"a":1,"y":"x"}', b"\xff\xfe", b'{"a":1e300,"y":2}', b'{"a":NaN,"y":3}']
    (tmp_path / "in").write_bytes(b"\n".join(lines) + b"\n")
    assert run(tmp_path / "in", checkpoint=state).counts["events"] == 2
    word, binary, huge = read_lines(state / "rejected.jsonl")
    assert (word["line"], word["reason"], word["event"]) == (2, "target_not_a_number", lines[1].decode())
    assert (binary["line"], base64.b64decode(binary["event_base64"])) == (3, lines[2])
    assert (huge["line"], huge["reason"]) == (4, "out_of_range")


def test_a_sink_is_not_overwritten_or_read_back(stream, tmp_path):
    (tmp_path / "mine").write_text("precious\n")
    with pytest.raises(UsageError, match="--overwrite"):
        run(stream, predictions=tmp_path / "mine")
    for source, sink in ((tmp_path / "mine", tmp_path / "mine"), (tmp_path / "*", tmp_path / "out")):
        with pytest.raises(UsageError, match="would read"):
            run(source, predictions=sink, overwrite=True)
    assert (tmp_path / "mine").read_text() == "precious\n"
    assert run(stream).counts["events"] == 2000


def test_a_full_disk_keeps_the_old_checkpoint_and_learning_goes_on(stream, state, monkeypatch, caplog):
    run(stream, checkpoint=state)
    write_csv(stream, make_events(1000, seed=1), "a")
    save, failures = folder.save, 3

    def failing(path, tree):
        nonlocal failures
        if (failures := failures - 1) >= 0:
            assert folder.read(state)["model"]["events"] <= tree["model"]["events"]
            raise OSError(errno.ENOSPC, "No space left on device")
        return save(path, tree)

    monkeypatch.setattr(folder, "save", failing)
    assert run(stream, checkpoint=state, checkpoint_every=100).counts["events"] == 3000
    assert caplog.text.count("No space left") == 3
    write_csv(stream, make_events(10, seed=2), "a")
    failures = 1
    with pytest.raises(StreamregError, match="No space left"):
        run(stream, checkpoint=state)
    assert folder.read(state)["model"]["events"] == 3000


@pytest.mark.parametrize("skip", [False, True])
def test_rollback(stream, state, tmp_path, skip):
    options = {"checkpoint": state, "predictions": tmp_path / "out"}
    good = run(stream, **options).description()
    number = folder.kept(state)[0].number
    write_csv(stream, [event | {"y": -event["y"]} for event in make_events(500, seed=1)], "a")
    bad, written = learned(run(stream, **options)), read_lines(tmp_path / "out")

    roll_back(state, number, skip)
    assert folder.read(state)["model"]["events"] == 2000
    after = learned(run(stream, **options))
    assert read_lines(tmp_path / "out") == written
    if skip:
        assert (after["weights"], after["rejected_by_reason"]) == (good["weights"], {"rolled_back": 500})
    else:
        assert after == bad
        assert read_lines(tmp_path / "out.rolled-back-1") == written[2000:]


def test_a_wrong_job_fails_again_and_a_corrected_one_reads_all(tmp_path, state):
    stream = tmp_path / "in.csv"
    stream.write_text("a;y\n" + "1;2,5\n" * 1500)
    for _ in range(2):
        with pytest.raises(UsageError, match="nothing was learned"):
            run(stream, checkpoint=state, checkpoint_every=100, decimal="point")
    assert run(stream, checkpoint=state, decimal="comma").counts["events"] == 1500


def test_init_from_is_heeded_until_a_job_has_learned_and_its_weights_are_then_kept(stream, state, tmp_path):
    weights = run(stream, checkpoint=tmp_path / "old").description()["weights"]
    with pytest.raises(UsageError):
        run(stream, checkpoint=state, target="city")
    for options in ({"init_from": tmp_path / "old", "keep_positions": True}, {}):
        found = run(stream, checkpoint=state, **options).description()
        assert (found["events"], found["weights"]) == (0, pytest.approx(weights))


def test_a_wrong_target_with_an_id_can_be_corrected(tmp_path, state, caplog):
    stream = write_csv(tmp_path / "in.csv", [event | {"id": n} for n, event in enumerate(make_events(50))])
    run(stream, checkpoint=state, id="id", target="yy")
    assert 'did you mean "y"' in caplog.text
    assert run(stream, checkpoint=state, id="id").counts["events"] == 50


def test_a_sink_is_continued_after_runs_without_it(stream, state, tmp_path):
    for seed, name in enumerate(["one", "two", "one"]):
        run(
            write_csv(stream, make_events(10, seed=seed), "a"),
            checkpoint=state,
            predictions=tmp_path / name,
            overwrite=True,
        )
    assert [len(read_lines(tmp_path / name)) for name in ("one", "two")] == [2020, 10]


def test_rollback_sets_aside_all_of_a_sink_that_began_later(stream, state, tmp_path):
    run(stream, checkpoint=state)
    number = folder.kept(state)[0].number
    run(write_csv(stream, make_events(30, seed=1), "a"), checkpoint=state, predictions=tmp_path / "out")
    roll_back(state, number, skip=False)
    run(stream, checkpoint=state, predictions=tmp_path / "out")
    assert len(read_lines(tmp_path / "out")) == len(read_lines(tmp_path / "out.rolled-back-1")) == 30


def test_a_skipping_rollback_counts_the_held_events_that_it_drops(tmp_path, state):
    stream = write_jsonl(tmp_path / "in", [{"id": 1, "a": 1}, {"id": 1, "y": 2}, {"id": 2, "a": 3}])
    run(stream, checkpoint=state, id="id")
    roll_back(state, folder.kept(state)[0].number, skip=True)
    join = run(stream, checkpoint=state, id="id").counts["join"]
    assert {name: count for name, count in join.items() if count} == dict.fromkeys(
        ("joined", "expired_event", "labels", "learned_late"), 1
    )


def test_the_options_that_the_log_advises_may_be_added_on_resume(tmp_path):
    events = [{"day": f"0{n % 9 + 1}/03/2030", "a": "none" if n == 7 else n % 5, "y": n % 5} for n in range(60)]
    path, state = write_csv(tmp_path / "in.csv", events[:30]), tmp_path / "state"
    run(path, checkpoint=state)
    resumed = run(write_csv(path, events[30:], "a"), checkpoint=state, date_order="dmy", missing="none")
    assert resumed.counts["events"] == 60
    assert any("weekday" in name for name in resumed.description()["weights"])
    with pytest.raises(UsageError, match=r"--missing was .*--date-order was"):
        run(path, checkpoint=state, date_order="mdy")


def test_a_skip_drops_the_held_events_and_the_join_goes_on(state, tmp_path):
    events = [event | {"id": n} for n, event in enumerate(make_events(300))]
    labels = [{"id": event["id"], "y": event.pop("y")} for event in events]
    path = write_jsonl(tmp_path / "in", events[:100] + labels[:50])
    run(path, id="id", checkpoint=state)
    good = folder.kept(state)[0]
    run(write_jsonl(path, events[100:200] + labels[50:150], "a"), id="id", checkpoint=state)
    roll_back(state, good.number, skip=True)
    counts = run(write_jsonl(path, events[200:] + labels[200:], "a"), id="id", checkpoint=state).counts
    assert (counts["events"], counts["rejected_by_reason"]) == (150, {"rolled_back": 100})
    assert (counts["join"]["expired_event"], counts["join"]["held_events"]) == (50, 0)


def test_a_new_job_that_finds_no_event_fails_and_a_resumed_one_does_not(stream, state, tmp_path):
    (tmp_path / "empty.csv").write_text("a,y\n")
    with pytest.raises(UsageError, match="holds no events"):
        run(tmp_path / "empty.csv", checkpoint=state)
    run(stream, checkpoint=state)
    assert run(tmp_path / "empty.csv", checkpoint=state).counts["events"] == 2000
