"""Short ways to read files in tests."""

import gzip
import shutil
import zlib

from streamreg_connectors.files.settings import FileSettings
from streamreg_connectors.files.source import FileSource
from tests.connectors.source_contract import Running, numbers_in, read_chunks, rows_of


def source(location, share=(0, 1), **settings):
    return FileSource(str(location), FileSettings(**settings), share)


def end_of(location, position=None, **settings):
    return read_chunks(source(location, **settings), position)[-1].position


def follow(location, position=None, share=(0, 1), **settings):
    return Running(source(location, share, follow=True, **settings), position, expected=("n",))


def exactly(running, count):
    return numbers_in(running.take(count) + running.settle(0.08))


def table(start, end, header=True):
    """CSV whose column `n` counts from `start`."""
    return ("n,word\n" * header + "".join(f"{n},w{n % 7}\n" for n in range(start, end))).encode()


def varied(start, end, header=True):
    """As `table`, but with rows that no other file would have by chance."""
    return ("n,word\n" * header + "".join(f"{n},w{zlib.crc32(b'%d' % n)}\n" for n in range(start, end))).encode()


def compress(path, keep_time=True):
    """As logrotate does it."""
    packed = path.with_name(f"{path.name}.gz")
    packed.write_bytes(gzip.compress(path.read_bytes()))
    if keep_time:
        shutil.copystat(path, packed)
    path.unlink()


ROTATIONS = ["rename", "copy", "rename gzip", "copy gzip"]


def rotate(log, how, header=b"n,word\n"):
    for age in range(25, 0, -1):
        for suffix in ["", ".gz"]:
            if (older := log.with_name(f"{log.name}.{age}{suffix}")).exists():
                older.rename(log.with_name(f"{log.name}.{age + 1}{suffix}"))
    if "late" in how and (older := log.with_name(f"{log.name}.2")).exists():
        compress(older, "fresh" not in how)
    rotated = log.with_name(f"{log.name}.1")
    if "copy" in how:
        shutil.copy(log, rotated)
    else:
        log.rename(rotated)
    log.write_bytes(header)
    if "gzip" in how:
        compress(rotated, "fresh" not in how)


def append(path, data):
    with path.open("ab") as file:
        file.write(data)


def batches(path, *expected, batch_size=65_536, **settings):
    return [chunk.decode() for chunk in read_chunks(source(path, **settings), expected=expected, batch_size=batch_size)]


def rows(path, *expected, **settings):
    """As the engine sees them: a cell's outer spaces do not count."""
    return [
        row if isinstance(row, str) else {name: c.strip(" ") if isinstance(c, str) else c for name, c in row.items()}
        for batch in batches(path, *expected, **settings)
        for row in rows_of(batch)
    ]


def lines(found):
    return [line for batch in found for line in batch.origin["line"].to_pylist()]


def measure(of, name):
    return next(measure.value for measure in of.status().measures if measure.name == name)
