"""`streamreg evaluate`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING

import click

from streamreg.cli.flags import Command, has_sink_on_stdout, json_flag, source_argument
from streamreg.cli.plot import check_plot, save_evaluation_plot
from streamreg.cli.process import running
from streamreg.engine.settings import OutputSettings
from streamreg.job.options import EVALUATE_GROUPS, LogSettings, Options

if TYPE_CHECKING:
    from streamreg.job.evaluate import Evaluated


@click.command(cls=Command, groups=(*EVALUATE_GROUPS, LogSettings), unconfigured=(OutputSettings,))
@click.argument("checkpoint")
@source_argument
@click.option("--plot", type=Path, metavar="FILE", help="Draw the loss along the source, calibration and segments.")
@json_flag
def evaluate(checkpoint: str, source: str, options: Options, plot: Path | None, as_json: bool) -> None:
    """Score a saved model against a source's labels, without learning."""
    to_stdout = has_sink_on_stdout(options, as_json)
    if plot:
        check_plot(plot)
    with running(options) as stop:
        from streamreg.job.evaluate import evaluate_job
        from streamreg.job.predict import saved_model

        evaluated = evaluate_job(saved_model(checkpoint), source, options, stop)
    click.echo(json.dumps(evaluated.summary) if as_json else _report(evaluated), err=to_stdout)
    if plot:
        save_evaluation_plot(evaluated, plot)


def _report(evaluated: "Evaluated") -> str:
    from streamreg.cli.report import number, passed_over, rejections, reliability_table, segments_table, table

    summary, settings = evaluated.summary, evaluated.evaluator.model.settings
    counts = f"{summary['scored']:,} events scored, {rejections(summary)}"
    counts += f", {summary['unlabelled']:,} without a label" * bool(summary["unlabelled"]) + passed_over(summary)
    title = f"for {summary['positive']}" if summary.get("positive") else ""
    parts = [counts, table([(title, "overall"), *((name, number(own)) for name, own in summary["overall"].items())])]
    parts.append(reliability_table(summary["reliability"], "by prediction"))
    parts += [segments_table(column, segments, settings) for column, segments in summary["segments"].items()]
    if summary["ranked"] < summary["scored"]:
        parts.append(f"The table by prediction, and any AUC, are of a random {summary['ranked']:,} of the events.")
    return "\n\n".join(filter(None, parts))
