"""The `peek` command."""

import json
import logging
from collections.abc import Iterator
from typing import Any

import click

from streamreg.cli.flags import Command, json_flag, source_argument
from streamreg.cli.process import running
from streamreg.engine.settings import LabelSettings, UniqueSettings
from streamreg.features.settings import FeatureSettings
from streamreg.job.options import LogSettings, Options
from streamreg.learners.settings import ModelSettings
from streamreg_base.errors import printable
from streamreg_connectors.schemes import CONNECTOR_GROUPS

_MAX_SHOWN = 100


@click.command(
    cls=Command,
    groups=(FeatureSettings, ModelSettings, LabelSettings, UniqueSettings, *CONNECTOR_GROUPS, LogSettings),
    hidden_flags=("label_delay", "hold_events", "hold_for", "expired_label"),
)
@source_argument
@click.option(
    "--events", type=click.IntRange(1, 100_000), default=1000, metavar="N", help="Read at most N. Default: 1000."
)
@click.option("--wait", type=click.FloatRange(0), default=2, metavar="SECONDS", help="For a live source. Default: 2.")
@json_flag
def peek(source: str, options: Options, events: int, wait: float, as_json: bool) -> None:
    """Show how a source's first events, and the first of --labels, would be read. Nothing is learned or written."""
    with running(options) as stop:
        from streamreg.job.peek import peek_job

        logging.getLogger("streamreg.features").setLevel(logging.ERROR)  # The report says the same.
        report = peek_job(source, options, events, wait, stop)
    click.echo(json.dumps(report) if as_json else _as_text(report))


def _as_text(report: dict[str, Any], are_labels: bool = False) -> str:
    from streamreg.cli.report import table

    columns, kind = report["columns"], "records of --labels" if are_labels else "events"
    lines = [f"{report['events']:,} {kind} read, {len(columns):,} columns; {report['rejected']:,} would be rejected"]
    if report["filtered"]:
        lines[0] += f", {report['filtered']:,} are filtered"
    if report["repeats"]:
        lines[0] += f", {report['repeats']:,} are repeats"
    if "derived" in report:
        lines += ["", *map(printable, _stages(report, "--labels-" if are_labels else "--"))]
    rows = [
        (
            column["name"],
            column["read_as"],
            str(column["missing"] or ""),
            str(column["distinct"]),
            " | ".join(column["examples"]) + (f"  ({column['note']})" if column["note"] else ""),
        )
        for column in columns[:_MAX_SHOWN]
    ]
    if rows:
        lines += ["", table([("column", "read as", "missing", "distinct", "examples"), *rows], left=5)]
    if len(columns) > _MAX_SHOWN:
        lines.append(f"... and {len(columns) - _MAX_SHOWN:,} more, which --json lists")
    notes = [f"Classes: {', '.join(report['classes'][:_MAX_SHOWN])}"] if report.get("classes") else []
    notes += [f"A run would stop: {problem}" for problem in report["problems"]]
    notes += [f"Rejected {rejection['where']}: {rejection['detail']}" for rejection in report["rejections"]]
    lines += [""] * bool(notes) + list(map(printable, notes))
    if "labels" in report:
        lines += ["", _as_text(report["labels"], are_labels=True)]
    return "\n".join(lines)


def _stages(report: dict[str, Any], prefix: str) -> Iterator[str]:
    if unwrap := report["unwrap"]:
        yield f"{prefix}unwrap {unwrap['path']}: rejects {unwrap['without_event']:,} that have nothing there"
    for stage in report["derived"]:
        yield f"{stage['option']}: fails on {stage['failed']:,}"
        for example in stage["examples"]:
            inputs = ", ".join(f"{name} = {value or 'missing'}" for name, value in example["from"].items())
            yield f"  {example['value'] or 'missing'}" + (f"  from {inputs}" if inputs else "")
        yield from (f"  fails on {own['where']}: {own['record']}" for own in stage["failures"])
    if stage := report["where"]:
        yield f"{stage['option']}: filters {report['filtered']:,}, fails on {stage['failed']:,}"
        yield from (f"  filters {own['where']}: {own['record']}" for own in stage["examples"])
        yield from (f"  fails on {own['where']}: {own['record']}" for own in stage["failures"])
