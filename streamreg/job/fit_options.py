"""Which options `fit` takes. Light enough for `--help`."""

from streamreg.engine.settings import CheckpointSettings, LabelSettings, OutputSettings
from streamreg.features.settings import FeatureSettings
from streamreg.job.options import SOURCE_GROUPS
from streamreg.learners.batch.settings import FitSettings
from streamreg.learners.settings import ModelSettings
from streamreg.metrics.settings import MetricSettings

FIT_GROUPS: tuple[type, ...] = (
    FeatureSettings,
    ModelSettings,
    FitSettings,
    MetricSettings,
    CheckpointSettings,
    OutputSettings,
    LabelSettings,
    *SOURCE_GROUPS,
)

RUN_ONLY = {
    "follow": "it needs all the events before it starts; fit the history, then `run --follow` from its --checkpoint",
    "checkpoint_every": "it writes one checkpoint, at the end",
    "init_from": "its answer does not depend on where it starts",
    "keep_positions": "it reads the source from the start",
    "predictions": "use `streamreg predict` with its --checkpoint",
    "anomalies": "use `streamreg evaluate` with its --checkpoint",
    "label_delay": "it predicts no event before it has all the labels; backtest with `run`",
    "trees": "it solves for a line; grow trees with `run`",
    "bandwidth": "it is for --model local",
    "neighbours": "it is for --model local",
}
"""Options of those groups that mean nothing to `fit`, and why."""

ONLINE = ("optimizer", "step_size", "step_decay", "mini_batch", "momentum", "forgetting", "init")
"""Options that `fit` only stores in its checkpoint, for the run that goes on from it."""
