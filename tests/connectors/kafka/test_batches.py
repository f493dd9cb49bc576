import contextlib
import io
import os
import random
import struct
import subprocess
import sys
from pathlib import Path

import cramjam
import google_crc32c
import numpy as np
import pytest
from kafka.record import MemoryRecords
from kafka.record.default_records import DefaultRecordBatchBuilder
from kafka.record.legacy_records import LegacyRecordBatchBuilder
from kafka.record.util import decode_varint

from streamreg_connectors.kafka.batches import HEADER, MAX_BATCH_BYTES, Batches, Cursor, DamagedBatchError
from streamreg_connectors.kafka.compression import CODECS, compress
from streamreg_connectors.kafka.partition import ENDLESS
from streamreg_connectors.kafka.rows import SOUND, TOMBSTONE, UNREADABLE, MergedRows


def sealed(batch, body=None, **fields):
    """The batch with another body or header fields, and the length and checksum to match."""
    header = np.frombuffer(batch, HEADER, 1).copy()
    body = batch[HEADER.itemsize :] if body is None else body
    for name, value in {"length": 49 + len(body), **fields}.items():
        header[name] = value
    header["crc"] = google_crc32c.value(header.tobytes()[21:] + body)
    return header.tobytes() + body


def built(base, records, **fields):
    """By kafka-python, of (delta, timestamp, key, value, headers)."""
    builder = DefaultRecordBatchBuilder(2, 0, False, -1, -1, -1, 1 << 30)
    for record in records:
        builder.append(*record)
    return sealed(bytes(builder.build()), base_offset=base, **fields)


def plain(base, *values, **fields):
    return built(base, [(delta, 1000, None, value, []) for delta, value in enumerate(values)], **fields)


def packed(batch, codec):
    attributes = np.frombuffer(batch, HEADER, 1)["attributes"][0] | codec
    return sealed(batch, compress(codec, np.frombuffer(batch[HEADER.itemsize :], np.uint8)), attributes=attributes)


def random_log(rng):
    def blob():
        return rng.choice([None, b"", b"\n", rng.randbytes(rng.choice([1, 63, 64, 200, 9000]))])

    batches, base = [], rng.choice([0, 1 << 40])
    for _ in range(rng.randint(1, 6)):
        deltas = sorted(rng.sample(range(300), rng.choice([1, 1, 2, 20])))
        headers = [("header", blob()) for _ in range(rng.randrange(3))]
        records = [(delta, rng.randrange(1 << 42), blob(), blob(), headers) for delta in deltas]
        last_delta = deltas[-1] + rng.randrange(3)
        batches.append(built(base, records, last_delta=last_delta, attributes=rng.choice([0, 8]), epoch=len(batches)))
        base += last_delta + rng.randint(1, 3)
    return batches


def taken(batches, budget=1 << 20):
    """The offset, timestamp, epoch, flaw and value of each record of the next piece."""
    if not (piece := batches.take(budget)):
        return []
    rows = MergedRows([piece], np.zeros(len(piece.table), np.int64))
    data, offsets = rows.values()
    values = map(bytes, np.split(data, offsets[1:-1]))
    return list(
        zip(*(rows.column(name).tolist() for name in ("offset", "timestamp", "epoch", "flaw")), values, strict=True)
    )


def offsets_of(rows):
    return [row[0] for row in rows]


def ours(data, offset=0, budget=1 << 20, end=ENDLESS, aborted=()):
    """Fetches again from where it got to, as a last batch that follows a hole is left for the next fetch."""
    cursor, rows = Cursor(offset), []
    while batches := Batches(data, cursor, end, aborted):
        while batches:
            rows += taken(batches, budget)
        cursor = batches.cursor
    return rows, cursor


def theirs(data, offset=0):
    return [
        (r.offset, r.timestamp, batch.leader_epoch, TOMBSTONE if r.value is None else SOUND, (r.value or b"") + b"\n")
        for batch in iter(MemoryRecords(data).next_batch, None)
        for r in batch
        if r.offset >= offset
    ]


@pytest.mark.parametrize("seed", range(60))
def test_equals_kafka_python(seed):
    rng = random.Random(seed)
    log = random_log(rng)
    offset = rng.choice(theirs(b"".join(log)))[0]
    expected = theirs(b"".join(log), offset)
    cut_off = plain(1 << 50, b"late")[: rng.randrange(70)]
    last = MemoryRecords(log[-1]).next_batch()
    for batches in (log, [packed(batch, rng.randrange(5)) for batch in log]):
        rows, cursor = ours(b"".join(batches) + cut_off, offset, rng.choice([1, 500, 1 << 20]))
        assert rows == expected
        assert cursor == Cursor(last.next_offset, last.leader_epoch)


def has_high_attributes(batch):
    """A record's attributes are one byte, but kafka-python reads them as a varint."""
    at = HEADER.itemsize
    with contextlib.suppress(IndexError, ValueError):
        while True:
            length, at = decode_varint(batch, at)
            if batch[at] >= 128:
                return True
            at += max(length, 0)
    return False


def fuzz(rounds):
    """Run by the next test. Checksums are mended, or little would get past them."""
    rng, outcomes = random.Random(1), {SOUND: 0, TOMBSTONE: 0, UNREADABLE: 0, "damaged": 0, "compared": 0}
    logs = [random_log(rng)[:3] for _ in range(40)]
    extremes = [b"\xff" * 9 + b"\x01", b"\xfe" + b"\xff" * 8 + b"\x01", b"\xff" * 12, b"\x01", b"\x03", b"\x00"]
    for _ in range(rounds):
        log = list(rng.choice(logs))
        index, codec = rng.randrange(len(log)), rng.choice([0, 0, 0, 1, 2, 3, 4])
        batch = bytearray(packed(log[index], codec))
        for _ in range(rng.randint(1, 3)):
            at = rng.choice([rng.randrange(len(batch)), rng.randrange(61, min(75, len(batch) + 1)), rng.randrange(61)])
            patch = rng.choice([rng.randbytes(1), rng.randbytes(4), rng.choice(extremes), b""])
            batch[at : at + (len(patch) if at < 61 or rng.random() < 0.7 else rng.randrange(9))] = patch
            batch += bytes(max(0, 62 - len(batch)))
        log[index] = sealed(bytes(batch)) if rng.random() < 0.9 else bytes(batch)
        try:
            batches = Batches(b"".join(log), Cursor(0), ENDLESS, [(-1, 0)])
        except DamagedBatchError:
            outcomes["damaged"] += 1
            continue
        rows = []
        while batches:
            rows += taken(batches, rng.choice([1, 1 << 20]))
        assert (np.diff([-1, *offsets_of(rows), batches.cursor.offset]) > 0).all()
        flaws = {row[3] for row in rows}
        for flaw in flaws:
            outcomes[flaw] += 1
        if UNREADABLE not in flaws and not (codec == 0 and has_high_attributes(log[index])):
            try:
                reference = {(row[0], row[4]) for row in theirs(b"".join(log))}
            except Exception:  # It also refuses faults in record headers, which are never read here.
                continue
            assert {(row[0], row[4]) for row in rows} <= reference
            outcomes["compared"] += 1
    assert min(outcomes.values()) > rounds / 50, outcomes


def test_fuzz_with_bounds_checks(tmp_path):
    # In a process of its own, with an empty cache, as cached code has no checks.
    environment = os.environ | {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(tmp_path)}
    program = """
import numpy as np, pytest
from streamreg_connectors.kafka import batches
from tests.connectors.kafka.test_batches import fuzz, plain
with pytest.raises(IndexError):
    batches._frame(batches.view(plain(0, b"x"), np.uint8), np.empty(1, np.int64))
fuzz(4000)
"""
    subprocess.run([sys.executable, "-c", program], env=environment, check=True, cwd=Path(__file__).parents[3])


def test_a_flipped_bit_is_never_read():
    first, second = plain(0, b"a", b"b"), plain(2, b"c")
    for at in range(16, len(first)):
        damaged = first[:at] + bytes([first[at] ^ 4]) + first[at + 1 :]
        with pytest.raises(DamagedBatchError):
            ours(damaged + second)
    batches = Batches(first + second[:-2] + b"x\0" + plain(3, b"d"), Cursor(0), ENDLESS)
    assert (offsets_of(taken(batches)), batches.cursor) == ([0, 1], Cursor(2, 0))


@pytest.mark.parametrize("moved", range(4))
def test_a_flipped_bit_of_a_base_offset_ends_the_rows_before_its_batch(moved):
    for bit in range(64):
        log = [plain(1000 + 4 * index, b"a", b"b", b"c", b"d") for index in range(5)]
        log[moved + 1] = (1004 + 4 * moved ^ 1 << bit).to_bytes(8) + log[moved + 1][8:]
        batches = Batches(b"".join(log), Cursor(1000), ENDLESS, log_end=1020)
        assert offsets_of(taken(batches)) == list(range(1000, 1004 + 4 * moved))
        with pytest.raises(DamagedBatchError, match="base offset") as damage:
            Batches(b"".join(log[moved:]), batches.cursor, ENDLESS, log_end=1020)
        assert damage.value.resume_at == 1008 + 4 * moved


@pytest.mark.parametrize("codec", range(1, len(CODECS)))
def test_a_bomb_is_rejected_and_the_next_batch_read(codec):
    small = plain(0, b"a", b"b")
    bomb = sealed(small, compress(codec, np.zeros(MAX_BATCH_BYTES + 1, np.uint8)), attributes=codec)
    rows, _ = ours(bomb + packed(plain(2, b"c"), codec))
    assert [(row[0], row[3], row[4]) for row in rows] == [
        (0, UNREADABLE, b"\n"),
        (1, UNREADABLE, b"\n"),
        (2, SOUND, b"c\n"),
    ]


@pytest.mark.parametrize("codec", range(1, len(CODECS)))
def test_the_cap_is_on_the_decompressed_size(codec):
    for size, flaw in [(MAX_BATCH_BYTES - 100, SOUND), (MAX_BATCH_BYTES, UNREADABLE)]:
        rows = taken(Batches(packed(plain(0, bytes(size)), codec), Cursor(0), ENDLESS), 1)
        assert [row[3] for row in rows] == [flaw]


def test_snappy_in_blocks():
    batch = plain(0, b"a" * 100, b"b" * 100)
    body, framed = io.BytesIO(batch[61:]), b"\x82SNAPPY\x00" + struct.pack(">ii", 1, 1)
    while block := body.read(50):
        block = bytes(cramjam.snappy.compress_raw(block))
        framed += struct.pack(">i", len(block)) + block
    assert ours(sealed(batch, framed, attributes=2))[0] == theirs(batch)


def test_an_abort_ends_at_its_marker_and_spares_other_producers():
    log = [
        plain(0, b"aborted", producer=7, attributes=16),
        plain(1, b"other", producer=8, attributes=16),
        plain(2, b"aborted", producer=7, attributes=16),
        plain(3, b"marker", producer=7, attributes=48),
        plain(4, b"committed", producer=7, attributes=16),
        plain(5, b"marker", producer=7, attributes=48),
    ]
    rows, cursor = ours(b"".join(log), budget=1, aborted=[(7, 0)])
    assert [row[4] for row in rows] == [b"other\n", b"committed\n"]
    assert cursor.offset == 6


def test_stops_at_the_end_even_if_compaction_took_the_last_records():
    assert ours(plain(0, b"a") + plain(9, b"b", epoch=3), end=5) == (theirs(plain(0, b"a")), Cursor(5, start_epoch=3))


def test_the_old_format_is_named():
    builder = LegacyRecordBatchBuilder(1, 0, 1 << 20)
    builder.append(0, 1000, None, b"x" * 100)
    with pytest.raises(DamagedBatchError, match=r"before Kafka 0\.11"):
        ours(bytes(builder.build()))
