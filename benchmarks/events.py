"""Generated events, written alike in every format."""

import functools
import string
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
import pyarrow.parquet as pq

_BLOCK_CELLS = 10_000_000
_LEVELS = (3, 12, 50, 400, 5000)
_FEWEST_IDS, _MOST_IDS, _ZIPF = 7, 300_000, 1.15


class Stream(NamedTuple):
    rows: int
    numbers: int = 20
    strings: int = 0
    classes: int = 0
    """0 for a regression."""
    positive: bool = False
    """The target of a regression is above 0."""
    words: int = 0
    """In a column `text`."""
    keys: int = 0
    """Distinct values of a column `key`."""
    bad: float = 0.0
    """The share of rows whose target is a word."""
    label_delay: int = 0
    """Each label is a record of its own, this many events later."""
    decimals: int = 4
    loose: bool = False
    """As JSON it is like a topic with several producers; see `_loose_lines`."""
    ids: int = 0
    """Columns `a`, `b` and so on of a click stream's ids. The first has 7 values and the last 300,000."""

    def file(self, folder: Path, format: str) -> Path:
        """Written if it is not there yet. The formats:

        csv, csv.gz, csv.zst, jsonl, parquet, arff, libsvm, vw and vw.json.
        """
        path = folder / f"{'-'.join(map(str, self))}.{format}"
        if not path.exists():
            partial = folder / f"partial.{format}"
            _write(self, partial, format)
            partial.rename(path)
        with path.open("rb") as file:  # So that neither side waits for the disk.
            while file.read(1 << 22):
                pass
        return path

    @property
    def id_names(self) -> str:
        return string.ascii_lowercase[: self.ids]

    def blocks(self) -> Iterator[pl.DataFrame]:
        rng = np.random.default_rng(0)
        outputs = max(self.classes, 1)
        theta = rng.normal(size=(self.numbers, outputs)) * 3 / np.sqrt(max(self.numbers, 1))
        effects = rng.normal(size=(max(_LEVELS), outputs)) / 2
        step = max(_BLOCK_CELLS // (self.numbers + self.strings + self.words + self.ids + outputs), self.label_delay)
        for first in range(0, self.rows, step):
            count = min(step, self.rows - first)
            x = rng.normal(size=(count, self.numbers)).round(self.decimals)
            margin = x @ theta
            columns = {f"x{j}": pl.Series(x[:, j]) for j in range(self.numbers)}
            for j in range(self.strings):
                level = _skewed(rng, _LEVELS[j % len(_LEVELS)], count)
                margin += effects[(level + j) % len(effects)]
                columns[f"s{j}"] = "value" + pl.Series(level).cast(pl.String)
            for name, levels in zip(self.id_names, np.geomspace(_FEWEST_IDS, _MOST_IDS, self.ids), strict=True):
                chances = np.cumsum(np.arange(1, round(levels) + 1) ** -_ZIPF)
                level = np.searchsorted(chances, rng.random(count) * chances[-1])
                margin += effects[(level + 97 * ord(name)) % len(effects)] / 2
                columns[name] = _id_texts(name, len(chances)).gather(level)
            if self.words:
                words = _skewed(rng, len(effects), (count, self.words))
                margin += effects[words[:, :4]].sum(axis=1)
                columns["text"] = pl.Series(words).cast(pl.List(pl.String)).list.eval("w" + pl.element()).list.join(" ")
            if self.keys:
                key = rng.integers(0, self.keys, count)
                margin += effects[key % len(effects)]
                columns["key"] = "k" + pl.Series(key).cast(pl.String)
            yield self._delayed(pl.DataFrame(columns | {"y": self._targets(rng, margin)}), first)

    def _targets(self, rng: np.random.Generator, margin: np.ndarray) -> pl.Series:
        if self.classes:
            return pl.Series((margin + rng.gumbel(size=margin.shape)).argmax(axis=1) + 1)
        y = margin[:, 0] + rng.normal(size=len(margin))
        targets = pl.Series((np.exp(y / 4) if self.positive else y).round(self.decimals))
        return (
            targets.cast(pl.String).scatter(np.flatnonzero(rng.random(len(y)) < self.bad), "oops")
            if self.bad
            else targets
        )

    def _delayed(self, frame: pl.DataFrame, first: int) -> pl.DataFrame:
        if not self.label_delay:
            return frame
        frame = frame.with_row_index("id", first)
        events = frame.drop("y").with_columns(at=pl.col("id"))
        labels = frame.select("id", "y", at=pl.col("id") + self.label_delay)
        return pl.concat([events, labels], how="diagonal").sort("at", maintain_order=True).drop("at")


@functools.cache
def _id_texts(column: str, count: int) -> pl.Series:
    """Eight characters each, as hashed ids have."""
    return pl.Series([f"{column}{level * 2654435761 % 16**7:07x}" for level in range(count)])


def _skewed(rng: np.random.Generator, levels: int, size: int | tuple[int, int]) -> np.ndarray:
    return (levels * rng.random(size) ** 2).astype(np.int64)


def _write(stream: Stream, path: Path, format: str) -> None:
    if format == "parquet":
        with pq.ParquetWriter(path, next(stream._replace(rows=1).blocks()).to_arrow().schema) as writer:
            for block in stream.blocks():
                writer.write_table(block.to_arrow())
        return
    with path.open("wb") as file:
        for number, block in enumerate(stream.blocks()):
            if format.startswith("csv"):
                codec = {"csv": "uncompressed", "csv.gz": "gzip", "csv.zst": "zstd"}[format]
                block.write_csv(file, include_header=not number, compression=codec, check_extension=False)
            elif format == "arff":
                attributes = "".join(f"@attribute {name} numeric\n" for name in block.columns)
                file.write(f"@relation events\n{attributes}@data\n".encode() * (not number))
                file.write(block.write_csv(include_header=False).encode())
            elif stream.loose and format in ("jsonl", "vw.json"):
                lines = _loose_lines(block, "y" if format == "jsonl" else "_label", number)
                lines.write_csv(file, include_header=False, quote_style="never")
            elif format == "jsonl":
                block.write_ndjson(file)
            elif format == "vw.json":
                block.with_columns(_vowpal_label(stream)).rename({"y": "_label"}).write_ndjson(file)
            else:
                _sparse_lines(stream, block, format).write_csv(file, include_header=False, quote_style="never")


def _vowpal_label(stream: Stream) -> pl.Expr:
    return 2 * pl.col("y") - 3 if stream.classes == 2 else pl.col("y")


def _loose_lines(block: pl.DataFrame, target: str, seed: int) -> pl.DataFrame:
    """JSON spaced as Python writes it, with two nested objects, escapes, nulls, absent keys and four orders of keys."""
    rng = np.random.default_rng(seed)
    members = []
    for name in block.drop("y").columns:
        chance = pl.lit(pl.Series(rng.random(len(block))))
        escape = pl.when(chance > 0.9).then(pl.lit("\\u00e9")).otherwise(pl.lit(""))
        value = pl.format('"{}{}"', name, escape) if block[name].dtype == pl.String else pl.col(name).cast(pl.String)
        value = pl.when(chance < 0.1).then(pl.lit("null")).otherwise(value)
        members.append(pl.when(chance > 0.05).then(f'"{name}": ' + value))

    def braced(parts: Iterable[pl.Expr]) -> pl.Expr:
        return "{" + pl.concat_str(parts, separator=", ", ignore_nulls=True) + "}"

    nested = ['"user": ' + braced(members[0::4]), '"item": ' + braced(members[1::4])]
    top = block.select(
        part.alias(str(place))
        for place, part in enumerate(
            [*nested, *members[2::4], *members[3::4], f'"{target}": ' + pl.col("y").cast(pl.String)]
        )
    )
    orders = [braced(map(pl.col, np.random.default_rng(order).permutation(top.columns).tolist())) for order in range(4)]
    return top.select(pl.concat_list(orders).list.get(pl.Series(rng.integers(0, len(orders), len(block)))))


def _sparse_lines(stream: Stream, block: pl.DataFrame, format: str) -> pl.DataFrame:
    names = [f"x{j}" for j in range(stream.numbers)]
    parts = [pl.format(f"{j + 1 if format == 'libsvm' else name}:{{}}", name) for j, name in enumerate(names)]
    parts += [pl.format(f"s{j}={{}}", f"s{j}") for j in range(stream.strings)] + [pl.col("text")] * bool(stream.words)
    parts = [pl.lit("|")] * (format == "vw" and bool(parts)) + parts
    parts += [pl.format(f"|{name} {{}}", name) for name in stream.id_names]  # Only namespaces can be crossed.
    return block.select(pl.concat_str(_vowpal_label(stream), *parts, separator=" "))
