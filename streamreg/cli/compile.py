"""`streamreg compile`."""

import logging
from pathlib import Path

import click

from streamreg.cli.flags import Command, source_argument
from streamreg.cli.process import running
from streamreg.engine.settings import CheckpointSettings
from streamreg.job.options import RUN_GROUPS, LogSettings, Options
from streamreg_base.errors import UsageError

log = logging.getLogger(__name__)


class CompileCommand(Command):
    """It takes the options of `run`, so its help does not list them again."""

    needs_source = False

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        pass


@click.command("compile", cls=CompileCommand, groups=(*RUN_GROUPS, LogSettings))
@source_argument
def compile_ahead(source: str | None, options: Options) -> None:
    """Compile ahead of time, for this processor, all that a job will need.

    Give it the SOURCE and options, or the --config, of a `run`. It opens none of the job's sources, sinks or
    checkpoints, so the job may be running. For `serve` and `predict`, give only --checkpoint, which is then read.
    """
    checkpoint = options[CheckpointSettings].checkpoint
    if not (source or checkpoint):
        raise UsageError("give the SOURCE and options of a job, its --config, or a --checkpoint")
    with running(options) as stop:
        from streamreg.job.ahead import rehearsal

        if source:
            rehearsal.compile_job(source, options, stop)
        else:
            rehearsal.compile_checkpoint(Path(checkpoint or ""), stop)
    log.info("All is compiled.")
