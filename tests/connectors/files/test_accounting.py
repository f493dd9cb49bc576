"""Each line of a source is in the job's summary once, and each event is learned once, whatever the restarts."""

import collections
import gzip
import itertools
import json
import random
import shutil
import threading

import pyarrow as pa
import pyarrow.parquet
import pytest

from streamreg_connectors.files import open_files
from streamreg_connectors.files.settings import FileSettings
from streamreg_connectors.files.source import FileSource
from tests.connectors.files.reading import ROTATIONS, append, rotate
from tests.streams import accounted, run

pytestmark = pytest.mark.usefixtures("quick")


class Interrupted(FileSource):
    """Ends after so many chunks or, if it is followed, once it has nothing left to do."""

    def __init__(self, location, chunks=None, follow=False):
        super().__init__(str(location), FileSettings(follow=follow))
        self._most = chunks

    def chunks(self, position, reading, stop):
        idle = threading.Event()
        idle.is_set = lambda: self.endless and not self.status().behind
        return itertools.islice(super().chunks(position, reading, idle), self._most)


class Writer:
    """Makes files' content, and counts what it puts in them."""

    def __init__(self, seed):
        self.random, self.counts = random.Random(seed), collections.Counter()

    def line(self, kind, text):
        self.counts[kind] += 1
        return [text]

    def number(self):
        return round(self.random.uniform(-9, 9), 4)

    def rows(self, count, quiet=False):
        lines = []
        for row in range(count):
            x, y = (0, 0) if quiet else (self.number(), self.number())
            dirt = self.random.randrange(14) if row > 3 and not quiet else None
            if dirt == 0:
                lines += self.line("blank", self.random.choice(["", "  ", ",,"]))
            elif dirt == 1:
                lines += self.line("header", "x,word,y")
            elif dirt == 2:
                lines += self.line("rejected", f"{x},a,{y},b,c,d")
            elif dirt == 3:
                lines += self.line("unlabelled", f"{x},a,")
            elif dirt == 4:
                lines += self.line("events", f'{x},"a') + self.line("continuation", f'b",{y}')
            lines += self.line("events", f"{x},a,{y}")
        return lines

    def table(self, count):
        title = self.line("title", "Sales report") + self.line("blank", "") if self.random.random() < 0.3 else []
        return title + self.line("header", "x,word,y") + self.rows(count + 5)

    def quiet_table(self, count):
        return self.line("header", "x,word,y") + self.rows(20, quiet=True)

    def header_only(self, count):
        return self.line("header", "x,word,y")

    def blank(self, count):
        return self.line("blank", "") + self.line("blank", " ")

    def json_lines(self, count):
        lines = []
        for row in range(count + 3):
            if row > 2 and self.random.random() < 0.2:
                lines += self.line(*self.random.choice([("blank", ""), ("rejected", '{"x": 1')]))
            lines += self.line("events", json.dumps({"x": self.number(), "y": self.number()}))
        return lines

    def json_array(self, count):
        lines = json.dumps([{"x": self.number(), "y": self.number()} for _ in range(count)], indent=1).splitlines()
        self.counts.update(events=count, continuation=len(lines) - count)
        return lines

    def write(self, path):
        choose, before, count = self.random.choice, self.counts.copy(), self.random.randrange(1, 60)
        kind = choose(
            [self.table] * 4 + [self.quiet_table, self.header_only, self.blank, self.json_lines, self.json_array, None]
        )
        if kind is None:
            pyarrow.parquet.write_table(pa.table({name: [self.number() for _ in range(count)] for name in "xy"}), path)
            self.counts["events"] += count
        else:
            end = choose(["\n", "\r\n"])
            data = (end.join(kind(count)) + choose([end, ""])).encode()
            path.write_bytes(choose([bytes, gzip.compress])(choose([b"", b"", b"\0" * 99]) + data))
        if count > 20 and kind in (self.table, self.json_lines, self.json_array, None) and choose([True, False]):
            shutil.copy(path, path.with_name(f"{path.name} copy"))
            for kind, lines in (self.counts - before).items():
                self.counts["already_read" if kind in ("events", "rejected", "unlabelled") else kind] += lines


def assert_counted(counts, writer):
    rejected = counts["rejected"] if isinstance(counts["rejected"], int) else sum(counts["rejected"].values())
    found = {"events": counts["events"], "unlabelled": counts["unlabelled"], "rejected": rejected, **counts["skipped"]}
    assert +collections.Counter(found) == +writer.counts
    assert accounted(counts) == counts["lines"] == writer.counts.total()


def run_in_steps(location, state, writer, follow):
    for chunks in writer.random.randrange(2, 9), writer.random.randrange(2, 30), None:
        source = Interrupted(location, chunks, follow)
        counts = run(source, checkpoint=state, batch_size=writer.random.choice([3, 11, 1000])).counts
    return counts


@pytest.mark.parametrize("seed", range(8))
def test_a_folder_of_dirty_files_and_copies(tmp_path, seed):
    writer, folder = Writer(seed), tmp_path / "data"
    folder.mkdir()
    (folder / "0").write_text("\n".join(writer.table(40)))
    for round in range(1, 3):
        for number in range(6):
            writer.write(folder / f"{round}{number}")
        assert_counted(run_in_steps(folder, tmp_path / "state", writer, follow=False), writer)


@pytest.mark.parametrize("seed", range(12))
def test_a_rotated_log(tmp_path, seed, monkeypatch):
    monkeypatch.setattr(open_files, "QUIET_SECONDS", -1)
    writer, log = Writer(seed), tmp_path / "data" / "app.csv"
    location, follow = [(log.parent, False), (log.parent, True), (log, True)][seed % 3]
    log.parent.mkdir()
    log.write_text("\n".join([*writer.quiet_table(0), ""]))
    for round in range(3):
        for _ in range(writer.random.randrange(1, 4) if round else 0):
            rotate(log, writer.random.choice(ROTATIONS), "".join([*writer.header_only(0), "\n"]).encode())
            append(
                log, "".join(f"{row}\n" for row in writer.rows(writer.random.choice([0, 20, 30]), seed % 2)).encode()
            )
        append(log, "".join(f"{row}\n" for row in writer.rows(10, seed % 2)).encode())
        assert_counted(run_in_steps(location, tmp_path / "state", writer, follow), writer)
