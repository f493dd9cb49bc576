"""What is known of a job at one moment, by name."""

import math
from collections.abc import Mapping

from streamreg.engine.scorekeeper import SERVED
from streamreg.server.view import View
from streamreg_base.measures import Measure

BASELINES = {
    "mean": "the running mean",
    "prior": "the class shares",
    "last": "the last label",
    "column": "the baseline column",
}


class Vitals:
    """Holds a snapshot, and so a copy of the model: keep none for long."""

    def __init__(self, view: View) -> None:
        assert view.snapshot
        self.view, self.snapshot, self.statuses = view, view.snapshot, dict(view.statuses())
        self._measures = [*self.snapshot.measures, *(m for own in self.statuses.values() for m in own.measures)]
        self.rolling = self.snapshot.scores[SERVED]["rolling"]
        self.loss_name = self.snapshot.loss_name
        self.loss = self.rolling[self.loss_name]

    def measures(self, name: str) -> list[Measure]:
        return [measure for measure in self._measures if measure.name == name]

    def total(self, name: str) -> float:
        """Over all its labels. NaN if the job has no such measure, so that every comparison with it is false."""
        found = self.measures(name)
        return sum(measure.value for measure in found) if found else math.nan

    @property
    def baselines(self) -> dict[str, float]:
        """Each one's rolling loss, by what a reader would call it."""
        losses = {name: self.rolling.get(f"baseline_{kind}_{self.loss_name}") for kind, name in BASELINES.items()}
        return {name: loss for name, loss in losses.items() if loss is not None}

    @property
    def best_baseline(self) -> tuple[str, float] | None:
        """Of the naive ones. A column may cover only some of the events, so its loss is compared by its skill."""
        naive = [(name, loss) for name, loss in self.baselines.items() if name != BASELINES["column"]]
        return min(naive, key=lambda named: named[1], default=None)

    @property
    def calibrates(self) -> bool:
        """Whether the sum predicted over the sum observed means much. It does not for a target of both signs."""
        return self.snapshot.model.settings.model in ("logistic", "softmax", "poisson", "gamma", "tweedie")

    @property
    def rivals(self) -> dict[str, float]:
        """The rolling loss of each model that does not serve."""
        return {
            name: loss
            for name, own in self.snapshot.scores.items()
            if name not in (SERVED, self.snapshot.model.serving)
            and (loss := own["rolling"][self.loss_name]) is not None
        }

    def counters(self) -> dict[str, float]:
        """What this process has done."""
        counts, traffic = self.snapshot.counts, self.view.traffic
        first: Mapping[str, int] = counts if self.view.replica else self.view.first_counts
        by_code = traffic.by_code.copy()
        losses = (self.total("kafka_gaps_skipped_total"), self.total("files_lost_total"))
        counters = {
            "read": counts["read"] - first["read"],
            "learned": counts["events"] - first["events"],
            "rejected": counts["rejected"] - first["rejected"],
            "answered": by_code[200],
            "refused": sum(count for code, count in by_code.items() if 400 <= code < 500),
            "failed": sum(count for code, count in by_code.items() if code >= 500),
            "answer_seconds": traffic.seconds,
            "failed_saves": self.total("checkpoint_failures_total"),
            "unreadable": self.total("files_unreadable_total"),
            "lost": sum(count for count in losses if count > 0),
        }
        return {name: 0 if math.isnan(count) else count for name, count in counters.items()}

    def gauges(self) -> dict[str, float]:
        gauges = {"loss": self.loss, "lag": self.total("kafka_lag_events")}
        gauges |= {f"baseline:{name}": loss for name, loss in self.baselines.items()}
        gauges |= {f"model:{name}": loss for name, loss in self.rivals.items()}
        gauges |= {name: self.rolling.get(name) for name in ("calibration", "coverage")}
        return {name: value for name, value in gauges.items() if value is not None and math.isfinite(value)}
