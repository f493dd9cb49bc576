"""Which options each kind of job takes. Light enough for `--help`."""

import contextlib
import decimal
import itertools
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeVar, cast

from streamreg.cluster.settings import ClusterSettings
from streamreg.engine.settings import (
    AnswerSettings,
    BatchSettings,
    CheckpointSettings,
    LabelSettings,
    OutputSettings,
    PredictSettings,
    RecordSettings,
    UniqueSettings,
    WatchSettings,
)
from streamreg.features.settings import FeatureSettings
from streamreg.learners.batch.settings import FitSettings
from streamreg.learners.per_key.settings import KeySettings
from streamreg.learners.settings import ModelSettings
from streamreg.metrics.settings import EvaluationSettings, MetricSettings
from streamreg.server.settings import ServerSettings
from streamreg_base.errors import UsageError, quoted
from streamreg_base.options import build, fields, option, refuse_unknown, split_at_commas
from streamreg_connectors.endpoint import Endpoint
from streamreg_connectors.schemes import CONNECTOR_GROUPS, endpoint_of

if TYPE_CHECKING:
    from streamreg_connectors.source import Source

T = TypeVar("T")


@dataclass(frozen=True)
class LogSettings:
    """Logs"""

    log_format: Literal["text", "json"] = option("text", "How log lines are written to stderr.")
    log_level: Literal["debug", "info", "warning", "error"] = option("info", "The least that is logged.")


SOURCE_GROUPS: tuple[type, ...] = (BatchSettings, UniqueSettings, *CONNECTOR_GROUPS)
RUN_GROUPS: tuple[type, ...] = (
    FeatureSettings,
    ModelSettings,
    MetricSettings,
    CheckpointSettings,
    OutputSettings,
    AnswerSettings,
    ServerSettings,
    LabelSettings,
    KeySettings,
    WatchSettings,
    ClusterSettings,
    *SOURCE_GROUPS,
)
PREDICT_GROUPS: tuple[type, ...] = (OutputSettings, AnswerSettings, PredictSettings, RecordSettings, *SOURCE_GROUPS)
EVALUATE_GROUPS = (EvaluationSettings, *PREDICT_GROUPS)
ALL_GROUPS = (*RUN_GROUPS, FitSettings, PredictSettings, LogSettings)
"""One config file serves every command; each takes from it what it knows."""


class Options:
    """Settings by their class, all checked at once."""

    def __init__(self, groups: Sequence[type], values: Mapping[str, object]) -> None:
        refuse_unknown(values, names(groups), "options")
        self.values = dict(values)
        self._settings: dict[type, object] = {group: build(group, values) for group in groups}

    def __getitem__(self, group: type[T]) -> T:
        return cast(T, self._settings[group])

    def __contains__(self, group: type) -> bool:
        return group in self._settings

    def changed(self, names: Collection[str]) -> list[str]:
        """Those of these options that are not at their defaults."""
        settings = ((own, field) for own in self._settings.values() for field in fields(own) if field.name in names)
        return [field.name for own, field in settings if getattr(own, field.name) != field.default]

    def endpoint(self, location: "str | Source") -> Endpoint:
        return endpoint_of(location, self.__getitem__)

    def check_labels(self, has_timestamps: bool) -> None:
        """Refuse late labels that the job's columns, and its source's own timestamps, cannot serve."""
        features, labels = self[FeatureSettings], self[LabelSettings]
        if features.id is None and labels.label_delay is None and labels != LabelSettings():
            raise UsageError("late labels are joined to their events by id; name its column with --id")
        if labels.delay and features.spans and features.derive:
            from streamreg.features.history.leaks import refuse_early_targets

            refuse_early_targets(features)
        models = [self[ModelSettings], *(self.challengers().values() if WatchSettings in self._settings else ())]
        for name, span in (("--label-delay", labels.delay), *(("--horizon", own.parsed_horizon) for own in models)):
            if span and span[1] and features.time is None and not has_timestamps:
                raise UsageError(f"{name} is a time, and the events have none; name their column with --time")

    def challengers(self, standalone: Collection[str] = ()) -> dict[str, ModelSettings]:
        """Each inherits the job's options but for those it names. A `standalone` one takes only the kind of model."""
        main, found = self[ModelSettings], {}
        for text in self[WatchSettings].challenger:
            name, _, rest = text.partition(":")
            pairs = [item.partition("=") for item in split_at_commas([rest])]
            if not re.fullmatch(r"[\w.-]+", name) or name == "main" or name in found or not all(p[1] for p in pairs):
                raise UsageError(f"write --challenger {quoted(text)} as NAME:OPTION=VALUE,... with a name of its own")
            truths = {"true": True, "false": False}
            values = {key.lstrip("-").replace("-", "_"): truths.get(value, value) for key, _, value in pairs}
            try:
                refuse_unknown(values, names([ModelSettings]), "among a model's options")
                found[name] = _inheriting(ModelSettings(main.model) if name in standalone else main, values)
            except UsageError as error:
                raise UsageError(f"--challenger {name}: {error}") from None
            if "interval" in values:
                raise UsageError(f"--challenger {name} has the job's --interval, and cannot be given another")
            if found[name].task != main.task or "threshold" in values:
                raise UsageError(
                    f"--challenger {name} must predict the same kind of thing as --model {main.model}; "
                    "for a penalty, give it penalty= and l1-ratio="
                )
        if self[WatchSettings].auto_promote and not found:
            raise UsageError("--auto-promote needs a --challenger")
        return found


def _inheriting(main: ModelSettings, named: Mapping[str, object]) -> ModelSettings:
    """A challenger's settings: the `named` options, and as many of the job's as are valid beside them.

    The job's step size is dropped, for example, if the challenger's optimizer has none.
    """
    given = {f.name: getattr(main, f.name) for f in fields(main) if getattr(main, f.name) != f.default}
    needed = {"model": main.model, "loss": None if "model" in named else main.loss} | dict(named)
    optional = [name for name in given if name != "model" and name not in named]
    for count in range(len(optional), 0, -1):
        for kept in itertools.combinations(optional, count):
            with contextlib.suppress(UsageError):
                return build(ModelSettings, needed | {name: given[name] for name in kept})
    return build(ModelSettings, needed)


def names(groups: Sequence[type]) -> list[str]:
    return [field.name for group in groups for field in fields(group)]


def read_config(path: str | Path) -> dict[str, Any]:
    """A TOML file's options, and its `source`. Keys may have dashes or underscores."""
    import tomllib

    try:
        # A class or a marker such as 1.10 must keep its spelling.
        table = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"), parse_float=decimal.Decimal)
    except OSError as error:
        raise UsageError(f"cannot read --config {path}: {error.strerror}") from None
    except UnicodeError:
        raise UsageError(f"{path} is not UTF-8 text, which TOML must be; save it as that") from None
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{path} is not TOML: {error}") from None
    values = {key.replace("-", "_"): value for key, value in table.items()}
    if twice := [key for key, value in table.items() if value is not values[key.replace("-", "_")]]:
        raise UsageError(f"{path} sets {quoted(twice[0])} twice, with dashes and with underscores")
    refuse_unknown(values, ["source", *names(ALL_GROUPS)], str(path))
    return values
