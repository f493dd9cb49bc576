"""The `fit` command."""

import json
import logging

import click

from streamreg.cli.flags import Command, has_sink_on_stdout, json_flag, source_argument
from streamreg.cli.process import running
from streamreg.job.fit_options import FIT_GROUPS, RUN_ONLY
from streamreg.job.options import LogSettings, Options

log = logging.getLogger(__name__)


@click.command(cls=Command, groups=(*FIT_GROUPS, LogSettings), hidden_flags=RUN_ONLY)
@source_argument
@click.option("--top", type=click.IntRange(0), default=50, metavar="N", help="Weights to list. Default: 50.")
@json_flag
def fit(source: str, options: Options, top: int, as_json: bool) -> None:
    """Solve for the weights of a whole file. `run` goes on from its checkpoint."""
    to_stdout = has_sink_on_stdout(options, as_json)
    with running(options) as stop:
        from streamreg.cli.fit_report import fit_report
        from streamreg.job.fit import fit_job
        from streamreg.learners.batch.spill import StoppedError

        try:
            fitted = fit_job(source, options, stop)
        except StoppedError:
            log.warning("Stopped before the fit had ended. No state was written.")
            return
    click.echo(json.dumps(fitted.description()) if as_json else fit_report(fitted, top), err=to_stdout)
