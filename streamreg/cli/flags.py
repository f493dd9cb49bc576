"""Makes a command's flags from settings dataclasses, and merges them with the config file."""

import contextlib
import dataclasses
import itertools
import typing
from collections.abc import Collection, Sequence
from typing import Any, Literal

import click

from streamreg.engine.settings import OutputSettings
from streamreg.job.options import Options, names, read_config
from streamreg_base.errors import UsageError
from streamreg_base.options import SECONDS_PER, Duration, fields, flag, split_at_commas, without_none

_GENERAL = "Options"

source_argument = click.argument("source", required=False)
json_flag = click.option("--json", "as_json", is_flag=True, help="Print one JSON object on stdout.")


class Flag(click.Option):
    """Takes its value as text: a config file's values are converted by the same code."""

    def __init__(self, field: dataclasses.Field[Any], hint: Any, heading: str) -> None:
        self.heading, self.commas = heading, field.metadata["commas"]
        self._is_off = field.default is False
        hint, name, text = without_none(hint), flag(field.name), field.metadata["help"]
        if hint is bool:
            super().__init__([f"{name}/--no-{name[2:]}", field.name], is_flag=True, default=None, help=text)
            return
        if typing.get_origin(hint) is Literal:
            text += f" One of: {', '.join(typing.get_args(hint))}."
        if field.default not in (None, ()):
            text += f" Default: {_spelled(field.default, hint)}."
        metavar = field.metadata["metavar"] or "NAME"
        super().__init__([name, field.name], multiple=typing.get_origin(hint) is tuple, metavar=metavar, help=text)

    def get_help_record(self, ctx: click.Context) -> tuple[str, str] | None:
        """A switch that is off anyway needs its `--no-` only against a config file, so that is not listed."""
        record = super().get_help_record(ctx)
        return (self.opts[0], record[1]) if record and self._is_off else record


class Command(click.Command):
    """Its function gets the flags of its groups, merged with `--config`, as one `options` argument."""

    needs_source = True

    def __init__(
        self,
        *args: Any,
        groups: Sequence[type] = (),
        unconfigured: Sequence[type] = (),
        hidden_flags: Collection[str] = (),
        **more: Any,
    ) -> None:
        """The file's values for `unconfigured` groups and `hidden_flags` are meant for `run`, and are ignored."""
        super().__init__(*args, **more)
        self.groups, self._hidden_flags = groups, hidden_flags
        self._configured = set(names([group for group in groups if group not in unconfigured])) - set(hidden_flags)

    def get_params(self, ctx: click.Context) -> list[click.Parameter]:
        """The flags are made here, so that only the command that is run pays for its own."""
        if self.groups and not any(isinstance(param, Flag) for param in self.params):
            help = "A TOML file whose keys are these options, and `source`. A flag beats the file."
            self.params.append(click.Option(["--config"], metavar="FILE", help=help))
            for group in self.groups:
                hints, heading = typing.get_type_hints(group), (group.__doc__ or "").partition("\n")[0].rstrip(".")
                for field in fields(group):
                    self.params.append(made := Flag(field, hints[field.name], heading))
                    made.hidden = field.name in self._hidden_flags
        return super().get_params(ctx)

    def invoke(self, ctx: click.Context) -> Any:
        if self.groups:
            config = ctx.params.pop("config")
            stored = read_config(config) if config else {}
            values = {name: value for name, value in stored.items() if name in self._configured}
            for param in self.params:
                if isinstance(param, Flag) and (value := ctx.params.pop(str(param.name))) not in (None, ()):
                    values[str(param.name)] = split_at_commas(value) if param.multiple and param.commas else value
            if "source" in ctx.params:
                ctx.params["source"] = ctx.params["source"] or stored.get("source")
                if not isinstance(ctx.params["source"], str if self.needs_source else str | None):
                    raise UsageError(
                        "name a SOURCE: a file, a glob, a folder, -, s3://BUCKET/KEY or kafka://HOST:PORT/TOPIC"
                    )
            ctx.params["options"] = Options(self.groups, values)
        with contextlib.suppress(BrokenPipeError):  # As under `| head`. click would make it a silent failure.
            return super().invoke(ctx)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        ordered = sorted(self.get_params(ctx), key=lambda param: isinstance(param, Flag))
        for heading, params in itertools.groupby(ordered, lambda param: getattr(param, "heading", _GENERAL)):
            rows = [row for param in params if isinstance(param, click.Option) and (row := param.get_help_record(ctx))]
            with formatter.section(heading):
                formatter.write_dl(rows)


def has_sink_on_stdout(options: Options, as_json: bool) -> bool:
    """Whether a sink is `-`, in which case the report goes to stderr."""
    sinks = options[OutputSettings]
    taken = "-" in (sinks.predictions, sinks.dead_letter, sinks.anomalies)
    if taken and as_json:
        raise UsageError("--json and a sink named - would both write to stdout; send the sink to a file")
    return taken


def _spelled(default: Any, hint: Any) -> str:
    if hint is Duration:
        unit = max((unit for unit in SECONDS_PER if default >= SECONDS_PER[unit]), key=SECONDS_PER.__getitem__)
        return f"{default / SECONDS_PER[unit]:g}{unit}"
    return str(default)
