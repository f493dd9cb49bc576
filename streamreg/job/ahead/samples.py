"""Made-up events with every kind of cell, and files of them in each format."""

import csv
import json
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet

COUNT = 600
_ODD_NUMBERS = (None, "NA", "$1,234.50", "1,234", "word", "1e999")
_ODD_WORDS = (None, "7", "7.0", "1e5f", "Cafe\N{COMBINING ACUTE ACCENT}", "a\N{ZERO WIDTH SPACE}b", 'two\n"lines"')

OTHER_FORMATS = {
    "csv": "y;number;group\n" + "1;1.234,5;a\n0;2,5;b\n" * 10 + "Total;12.370,0;\n",
    "json": '[{"y": 1, "number": 2.5},\n{"y": 0, "group": "a"}]',
    "libsvm": "1 1:0.5 7:2\n0 2:1\n",
    "vw": "1 2 'a|first number:0.5 word |second other\n0 |first word\n",
    "arff": "@relation r\n@attribute number numeric\n@attribute group {a,b}\n@attribute y numeric\n@data\n"
    "1.5,a,1\n?,'b',0\n{0 2.5, 2 1}\n",
}
"""Short files, by their `--format`, for the readers that `write` does not reach."""


def events(first: int, classes: int) -> list[dict[str, Any]]:
    """They are clean at first, so that a job's start-up check passes, and later have odd cells."""
    made = []
    for at in range(first, first + COUNT):
        event = {
            "y": at % classes + (classes > 2),
            "id": f"event-{at}",
            "time": f"2030-01-01 {at // 3600:02}:{at // 60 % 60:02}:{at % 60:02}",
            "seen": f"2030-01-{at % 28 + 1:02} 12:00",
            "weight": 1 + at % 2,
            "offset": at % 5 / 10,
            "key": f"key-{at % 3 if at % 4 else at}",
            "number": at * 37 % 101 / 10,
            "other": at * 11 % 17,
            "code": at % 2,
            "digit": at % 10,
            "group": "abc"[at % 3],
            "visitor": f"visitor-{at // 2}",
            "text": f"Some words, and word {at % 7}",
            "tags": ["new", f"tag-{at % 3}"],
            "counts": {"usual": 1, f"word{at // 3}": 2},
            "digest": f"{at % 50 + 0xABCDEF00:x}" if at % 200 < 199 else "12345678",
            "amount": "2.5",
            "word": "plain",
        }
        if at - first > COUNT // 2:
            event |= {"amount": _ODD_NUMBERS[at % len(_ODD_NUMBERS)], "word": _ODD_WORDS[at % len(_ODD_WORDS)]}
            event |= {"y": None} if at % 5 == 0 else {}
        made.append(event)
    late_labels = [{"id": own["id"], "time": made[-1]["time"], "y": 1} for own in made[-50:] if own["y"] is None]
    return [*made, made[-1], *late_labels]


def write(path: Path, rows: list[dict[str, Any]]) -> str:
    """In the format that the suffix names. A file of text ends in a malformed record."""
    if path.suffix == ".parquet":
        table = pa.Table.from_pylist([{name: row[name] for name in row if name != "counts"} for row in rows])
        if "counts" in rows[0]:
            counts = pa.array([row.get("counts") for row in rows], pa.map_(pa.string(), pa.float64()))
            table = table.append_column("counts", counts)
        table = table.drop_columns("time").append_column("time", table["time"].cast(pa.timestamp("ms")))
        pyarrow.parquet.write_table(table, path)
        return str(path)
    with path.open("w", encoding="utf-8", newline="") as file:
        if path.suffix == ".csv":
            writer = csv.DictWriter(file, rows[0])
            writer.writeheader()
            writer.writerows(row | ({"counts": 2} if "counts" in row else {}) for row in rows)
        else:
            file.writelines(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
        file.write("{malformed\n")
    return str(path)
