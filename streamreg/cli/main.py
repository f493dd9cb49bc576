"""The commands. Each imports its job only when it runs, so that `--help` is quick."""

import functools
import json
import logging
import math
from pathlib import Path
from typing import TYPE_CHECKING

import click

from streamreg.cli.compile import compile_ahead
from streamreg.cli.evaluate import evaluate
from streamreg.cli.fit import fit
from streamreg.cli.flags import Command, has_sink_on_stdout, json_flag, source_argument
from streamreg.cli.peek import peek
from streamreg.cli.plot import check_plot, plot_flag, save_plot
from streamreg.cli.process import end_start_up, exit_with, running
from streamreg.engine.settings import OutputSettings
from streamreg.job.options import PREDICT_GROUPS, RUN_GROUPS, LogSettings, Options
from streamreg.server.settings import ServerSettings
from streamreg_base.errors import UsageError, listing, quoted
from streamreg_base.options import split_at_commas
from streamreg_connectors.files.settings import FileSettings
from streamreg_connectors.kafka.settings import KafkaSettings

if TYPE_CHECKING:
    from streamreg_connectors.source import Source

log = logging.getLogger(__name__)


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
@click.version_option(package_name="streamreg")
def streamreg() -> None:
    """Learn a linear model from a stream, one event at a time.

    A SOURCE is a file, a glob, a folder, - for stdin, s3://BUCKET/KEY (or gs:// or az://) or kafka://HOST:PORT/TOPIC.
    A CHECKPOINT is a file or its folder.
    """


@streamreg.command(cls=Command, groups=(*RUN_GROUPS, LogSettings))
@source_argument
@plot_flag
@json_flag
def run(source: str, options: Options, plot: Path | None, as_json: bool) -> None:
    """Predict, score, then learn, one event at a time."""
    _learn(source, options, as_json, plot)


@streamreg.command(cls=Command, groups=(ServerSettings, LogSettings))
@click.option("--rate", type=click.FloatRange(0, min_open=True), default=125, help="Events a second. Default: 125.")
@json_flag
def demo(options: Options, rate: float, as_json: bool) -> None:
    """Learn a small real stream, replayed live, with a page to watch it on."""
    from streamreg.job import demo

    options = Options((*RUN_GROUPS, LogSettings), demo.OPTIONS | options.values)
    log.info(demo.ABOUT)
    _learn(demo.DemoSource(rate), options, as_json, lingers=True)


def _learn(
    source: "str | Source", options: Options, as_json: bool, plot: Path | None = None, lingers: bool = False
) -> None:
    to_stdout = has_sink_on_stdout(options, as_json)
    if plot:
        check_plot(plot)
    with running(options) as stop:
        from streamreg.cli.progress import watching
        from streamreg.cli.report import report
        from streamreg.job.ahead.loops import compiling_beside
        from streamreg.job.run import Watcher, run_job
        from streamreg.job.workers import job_for

        job = functools.partial(run_job, lingers=True) if lingers else job_for(options)
        with watching(options[LogSettings], plain=to_stdout) as watcher, compiling_beside(options):
            snapshot = job(source, options, stop, [watcher, Watcher(end_start_up, math.inf)])
    click.echo(json.dumps(snapshot.summary()) if as_json else report(snapshot, 10), err=to_stdout)
    if plot:
        save_plot(snapshot, plot)


@streamreg.command(cls=Command, groups=(*PREDICT_GROUPS, LogSettings), unconfigured=(OutputSettings,))
@click.argument("checkpoint")
@source_argument
@click.option("--keep", multiple=True, metavar="NAMES", help="Copy these columns to each line, as text under `kept`.")
@json_flag
def predict(checkpoint: str, source: str, keep: tuple[str, ...], options: Options, as_json: bool) -> None:
    """Score events without learning. JSON Lines go to stdout."""
    if as_json and (has_sink_on_stdout(options, as_json) or not options[OutputSettings].predictions):
        raise UsageError("--json and the predictions would both write to stdout; add --predictions FILE")
    with running(options) as stop:
        from streamreg.cli.report import passed_over
        from streamreg.job.predict import predict_job

        kept = tuple(split_at_commas(keep))
        counts = predict_job(checkpoint, source, options, stop, kept).summary()
        predicted, rejected = counts.pop("unlabelled"), counts["rejected"]
        log.info("%s events predicted, %s rejected%s", f"{predicted:,}", f"{rejected:,}", passed_over(counts))
    if as_json:
        click.echo(json.dumps({"predicted": predicted, **counts}))
    if rejected:
        raise UsageError(f"{rejected} of the events were rejected, and have no prediction")


@streamreg.command(cls=Command)
@click.argument("checkpoint", type=Path)
@click.option("--top", type=click.IntRange(0), default=30, metavar="N", help="Weights and keys to list. Default: 30.")
@click.option("--key", metavar="KEY", help="Show the weights of this value of --by, not the global ones.")
@json_flag
def inspect(checkpoint: Path, top: int, key: str | None, as_json: bool) -> None:
    """Show the weights in the input's units, the metrics and the positions."""
    from streamreg.cli.report import key_report, positions_table, report
    from streamreg.engine.snapshot import Snapshot
    from streamreg.storage.folder import read

    snapshot = Snapshot.from_checkpoint(read(checkpoint))
    if as_json:
        click.echo(json.dumps(snapshot.description(key)))
    elif key is not None:
        click.echo(key_report(snapshot, top, key))
    else:
        click.echo(f"{report(snapshot, top)}\n\n{positions_table(snapshot)}".rstrip())


@streamreg.command(cls=Command, groups=(ServerSettings, LogSettings))
@click.argument("checkpoint")
def serve(checkpoint: str, options: Options) -> None:
    """Answer /predict from a checkpoint, and from each newer one."""
    with running(options) as stop:
        from streamreg.job.serve import serve_job

        end_start_up()
        serve_job(checkpoint, options, stop)


@streamreg.command(cls=Command, groups=(FileSettings, KafkaSettings, LogSettings))
@click.argument("file")
@click.argument("topic")
@click.option("--rate", type=float, metavar="N", help="Events a second. Default: as fast as possible.")
def replay(file: str, topic: str, rate: float | None, options: Options) -> None:
    """Feed kafka://HOST:PORT/TOPIC from a file, as JSON events."""
    with running(options) as stop:
        from streamreg.job.replay import replay

        log.info("Wrote %d events.", replay(file, topic, rate, options[FileSettings], options[KafkaSettings], stop))


@streamreg.command(cls=Command)
@click.argument("folder", type=Path)
@click.option("--to", "number", type=int, metavar="N", help="Go back to this checkpoint. Stop the job first.")
@click.option("--skip", is_flag=True, help="Leave out the events since then, rather than learn them again.")
@json_flag
def rollback(folder: Path, number: int | None, skip: bool, as_json: bool) -> None:
    """List a job's kept checkpoints, or go back to one."""
    from streamreg.cli.report import table
    from streamreg.job.rollback import choices, roll_back

    if skip and number is None:
        raise UsageError("--skip needs --to N")
    saved = choices(folder) if number is None else [roll_back(folder, number, skip)]
    rows = [{"number": one.number, "time": one.time.isoformat(), "events": one.events} for one in saved]
    if as_json:
        click.echo(json.dumps({"checkpoints": rows}))
    elif number is None:
        click.echo(table([list(rows[0]), *([str(value) for value in row.values()] for row in rows)], left=2))
    else:
        then = "skip what came since" if skip else "replay what came since"
        click.echo(
            f"Back at checkpoint {number}, of {saved[0].events:,} events. Start the job again and it will {then}."
        )


@streamreg.command(cls=Command)
@click.argument("folder", type=Path)
@click.argument("model")
def promote(folder: Path, model: str) -> None:
    """Have a job serve one of its challengers, or `main` again."""
    from streamreg.storage.folder import read
    from streamreg.storage.requests import request_promotion

    known = list(read(folder)["model"]["learners"])
    if not folder.is_dir() or len(known) < 2:
        raise UsageError(f"{folder} is not the folder of a job that has saved a --challenger")
    if model not in known:
        raise UsageError(f"{folder} has no model {quoted(model)}; it has {listing(known)}")
    request_promotion(folder, model)
    click.echo(f"{model} serves from now on if the job is running, and otherwise from its next start.")


streamreg.add_command(compile_ahead)
streamreg.add_command(evaluate)
streamreg.add_command(fit)
streamreg.add_command(peek)


def main() -> None:
    exit_with(lambda: streamreg.main(prog_name="streamreg", standalone_mode=False))
