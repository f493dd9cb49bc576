import datetime
import resource
from pathlib import Path

import numpy as np
import pytest

from streamreg.storage import format as checkpoint_format
from streamreg.storage.folder import Folder, Saved, kept, read, worth_keeping, write
from streamreg.storage.format import DamagedError
from streamreg_base.errors import UsageError
from tests.storage.in_memory import parse, serialise

TREE = {"name": "é", "parts": [{"strided": np.arange(12.0).reshape(3, 4).T[::2]}, np.zeros((0, 2), np.int32)]}


def test_a_tree_comes_back_whole():
    tree = parse(serialise(TREE), "here")
    assert tree["parts"][0]["strided"].flags.writeable
    np.testing.assert_array_equal(tree["parts"][0]["strided"], [[0, 4, 8], [2, 6, 10]])
    assert (tree["name"], tree["parts"][1].shape, tree["parts"][1].dtype) == ("é", (0, 2), np.int32)


def test_no_flipped_bit_and_no_cut_loads_as_other_content():
    data = serialise(TREE)
    for at in range(len(data)):
        with pytest.raises(DamagedError):
            parse(data[:at], "here")
        for bit in range(8):
            try:
                tree = parse(data[:at] + bytes([data[at] ^ 1 << bit]) + data[at + 1 :], "here")
            except DamagedError:
                continue
            assert repr(tree) == repr(parse(data, "here"))


def test_a_newer_format_is_refused_and_not_passed_over(tmp_path, monkeypatch):
    with Folder(tmp_path) as folder:
        folder.save({"n": 1}, 1)
        with monkeypatch.context() as patch:
            patch.setattr(checkpoint_format, "VERSION", checkpoint_format.VERSION + 1)
            folder.save({"n": 2}, 2)
        with pytest.raises(UsageError, match="upgrade"):
            folder.load()


def test_a_damaged_checkpoint_falls_back_loudly_but_never_to_an_empty_model(tmp_path, caplog):
    with Folder(tmp_path) as folder:
        for events in (0, 10, 20):
            folder.save({"events": events}, events)
        kept(tmp_path)[0].path.write_bytes(b"")
        assert read(tmp_path) == folder.load() == {"events": 10}
        assert "Falling back" in caplog.text
        kept(tmp_path)[0].path.write_bytes(b"")
        for _ in range(2):
            with pytest.raises(DamagedError, match="every checkpoint"):
                folder.load()


def test_a_write_that_fails_leaves_the_old_file_and_says_why(tmp_path):
    path, limits = tmp_path / "model", resource.getrlimit(resource.RLIMIT_FSIZE)
    write(path, {"n": 1})
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, limits[1]))
    try:
        with pytest.raises(OSError, match="File too large"):
            write(path, {"n": np.zeros(1 << 20)})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (read(path), list(tmp_path.iterdir())) == ({"n": 1}, [path])
    (tmp_path / "plain").touch()
    assert path.stat().st_mode == (tmp_path / "plain").stat().st_mode


def test_a_folder_has_one_writer(tmp_path):
    with Folder(tmp_path), pytest.raises(UsageError, match="another process"):
        Folder(tmp_path)
    with Folder(tmp_path) as folder:
        assert folder.load() is None


def test_the_checkpoints_that_the_last_runs_began_from_are_kept(tmp_path):
    for run in range(6):
        with Folder(tmp_path) as folder:
            for events in range(10 * run + 1, 10 * run + 11):
                folder.save({}, events)
    assert [one.events for one in kept(tmp_path) if one.was_resumed] == [50, 40, 30]


def test_recent_hourly_and_daily_checkpoints_are_kept():
    start, saved = datetime.datetime(2030, 1, 1, tzinfo=datetime.UTC), []
    for number in range(1, 6 * 24 * 10):
        newest = Saved(number, start + datetime.timedelta(minutes=10 * number), number, Path())
        saved = sorted(worth_keeping([newest, *saved]), reverse=True)
    times = [f"{one.time:%d %H:%M}" for one in saved]
    hourly, daily = [f"10 {hour:02}:00" for hour in range(23, -1, -1)], [f"0{day} 00:00" for day in range(9, 3, -1)]
    assert times == ["10 23:50", "10 23:40", "10 23:30", *hourly, *daily]
