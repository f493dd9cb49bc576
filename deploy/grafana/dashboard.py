"""Writes streamreg.json, the Grafana dashboard: `python -m deploy.grafana.dashboard`."""

import json
import string
from pathlib import Path
from typing import TypeVar

from grafana_foundation_sdk.builders import bargauge, common, dashboard, prometheus, stat, timeseries
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models import common as look
from grafana_foundation_sdk.models import dashboard as schema

PATH = Path(__file__).with_name("streamreg.json")
SOURCE = schema.DataSourceRef(type_val="prometheus", uid="${datasource}")
JOB = 'job=~"$job"'
MODEL = 'model=~"$model"'
FEATURE = "{{feature}} {{class}}"

Panel = TypeVar("Panel", timeseries.Panel, stat.Panel, bargauge.Panel)
Queries = dict[str, str]
"""By what the legend says after the job's name."""


def series(name: str, *matchers: str) -> str:
    return f"streamreg_{name}{{{', '.join([JOB, *matchers])}}}"


def rate(name: str) -> str:
    return f"rate({series(name)}[$__rate_interval])"


def rolling(**names: str) -> Queries:
    return {legend.replace("_", " "): series(f"rolling_{name}") for legend, name in names.items()}


def filled(panel: Panel, title: str, about: str, queries: Queries, instant: bool) -> Panel:
    for letter, (legend, expression) in zip(string.ascii_uppercase, queries.items(), strict=False):
        query = prometheus.Dataquery().expr(expression).legend_format(f"{{{{job}}}} {legend}".strip()).ref_id(letter)
        panel.with_target(query.instant() if instant else query.range())
    return panel.title(title).description(about).datasource(SOURCE)


def colours(first: str, **later: float) -> dashboard.ThresholdsConfig:
    steps = [schema.Threshold(None, first), *(schema.Threshold(value, colour) for colour, value in later.items())]
    return dashboard.ThresholdsConfig().mode(schema.ThresholdsMode.ABSOLUTE).steps(steps)


def figure(title: str, about: str, query: str, unit: str, thresholds: dashboard.ThresholdsConfig) -> stat.Panel:
    panel = filled(stat.Panel(), title, about, {"": query}, instant=True).unit(unit).thresholds(thresholds)
    return panel.reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"])).span(4).height(5)


def graph(title: str, about: str, queries: Queries, unit: str = "short", empty: str = "No data") -> timeseries.Panel:
    legend = common.VizLegendOptions().show_legend(True).display_mode(look.LegendDisplayMode.LIST)
    panel = filled(timeseries.Panel(), title, about, queries, instant=False).legend(legend)
    return panel.unit(unit).no_value(empty).show_points(look.VisibilityMode.NEVER).span(8).height(8)


def bars(title: str, about: str, query: str, empty: str = "No data", name: str = FEATURE) -> bargauge.Panel:
    panel = filled(bargauge.Panel(), title, about, {name: query}, instant=True)
    panel.reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"])).thresholds(colours("blue"))
    return panel.orientation(look.VizOrientation.HORIZONTAL).no_value(empty).span(8).height(8)


def health() -> list[stat.Panel]:
    against = (
        f"{series('rolling_mse')} / {series('rolling_baseline_mean_mse')}"
        f" or {series('rolling_log_loss')} / {series('rolling_baseline_prior_log_loss')}"
    )
    ready = f"{series('ready')} or up{{{JOB}}} == 0"
    lag = f"sum by (job) ({series('kafka_lag_events')})"
    age = f"time() - {series('checkpoint_timestamp_seconds')}"
    alerts = f'count by (job) (ALERTS{{{JOB}, alertstate="firing"}}) or 0 * max by (job) (up{{{JOB}}})'
    return [
        figure("Ready", "The model, the sources and the sinks are at work.", ready, "bool", colours("red", green=1)),
        figure("Alerts firing", "docs/runbook.md says what to do.", alerts, "short", colours("green", red=1)),
        figure(
            "Loss against the baseline",
            "Of the loss of always predicting the mean, or the classes' shares. Over 100% the model is useless.",
            against,
            "percentunit",
            colours("green", orange=0.95, red=1.05),
        ),
        figure("Learned", "Events a second.", rate("events_learned_total"), "cps", colours("orange", green=1e-9)),
        figure("Lag", "Offsets not yet read.", lag, "short", colours("green", orange=100_000)),
        figure("Checkpoint age", "An idle job saves none.", age, "s", colours("green", orange=600)),
    ]


def accuracy() -> list[timeseries.Panel]:
    baselines = "Over the latest events, beside two naive baselines."
    regressions, classifiers = "Regressions only", "Classifiers only"
    mse = rolling(model="mse", running_mean="baseline_mean_mse", last_label="baseline_last_mse")
    log_loss = rolling(model="log_loss", class_shares="baseline_prior_log_loss", last_label="baseline_last_log_loss")
    hits = rolling(model="accuracy", commonest_class="baseline_prior_accuracy", last_label="baseline_last_accuracy")
    mse |= {"saved model": series("lasting_rolling_mse")}
    log_loss |= {"saved model": series("lasting_rolling_log_loss")}
    r2 = rolling(model="r2") | {
        "last label": f"1 - {series('rolling_baseline_last_mse')} * {series('rolling_rss')}"
        f" / {series('rolling_mse')} / {series('rolling_tss')}"
    }
    logarithmic = common.ScaleDistributionConfig().type(look.ScaleDistribution.LOG).log(10)
    names = "mae|log_mse|log_mae|deviance|.*(huber|pinball|insensitive|hinge|perceptron)_loss"
    named = f'{{__name__=~"streamreg_rolling_({names})", __name__!~".*baseline.*", {JOB}}}'
    own = {"{{score}}": f'label_replace({named}, "score", "$1", "__name__", "streamreg_rolling_(.*)")'}
    return [
        graph("Rolling MSE", baselines, mse, empty=regressions).scale_distribution(logarithmic),
        graph("Rolling R²", "0 is the window's own mean.", r2, empty=regressions).max(1),
        graph("Other losses", "The mean absolute error, and the loss that the model minimises.", own),
        graph("Rolling log-loss", baselines, log_loss, empty=classifiers),
        graph("Rolling accuracy", baselines, hits, "percentunit", classifiers),
        graph(
            "Window",
            "The events that the rolling scores cover. Rare positives lengthen it.",
            {"": series("window_events")},
        ),
    ]


def trust() -> list[timeseries.Panel]:
    intervals = "Jobs with --interval only"
    meant = 'kind=~"logistic|softmax|poisson|gamma|tweedie"'
    ratio = f"{series('rolling_calibration')} and ignoring (model, kind, target) {series('model_serving', meant)} == 1"
    gaps = {"decile {{bin}}": f"{series('reliability_observed')} - {series('reliability_predicted')}"}
    coverage = rolling(covered="coverage") | {"aim": series("interval_probability")}
    areas = rolling(ROC="roc_auc", precision_and_recall="pr_auc")
    skill = rolling(skill="baseline_column_skill", events_with_a_value="baseline_column_share")
    saved = "The share of the --baseline column's loss that the model saves. Below 0 the column wins."
    return [
        graph(
            "Calibration",
            "The sum predicted over the sum observed. 1 is right.",
            {"": ratio},
            empty="Not for linear models",
        ),
        graph("Reliability", "Observed less predicted, in each decile of the predictions. 0 is right.", gaps),
        graph("Ranking", "The areas under both curves.", areas, "percentunit", "Classifiers only"),
        graph("Coverage", "The share of labels within their intervals.", coverage, "percentunit", intervals),
        graph("Interval width", "In the target's units.", rolling(mean="interval_width"), empty=intervals),
        graph("Against the baseline column", saved, skill, "percentunit", "Jobs with --baseline only"),
    ]


def groups() -> list[timeseries.Panel | bargauge.Panel]:
    private = "Off loopback they need --expose-values."
    against = (
        f"{series('segment_rolling_mse')} / {series('segment_rolling_baseline_mean_mse')}"
        f" or {series('segment_rolling_log_loss')} / {series('segment_rolling_baseline_prior_log_loss')}"
    )
    segment, segmented, about = (
        "{{column}}={{value}}",
        "Jobs with --segment only",
        f"Loss over its own baseline's. {private}",
    )
    calibration = {segment: series("segment_rolling_calibration")}
    keys = f"sort_desc({series('worst_key_loss_ratio')})"
    return [
        bars("Worst segments", about, f"sort_desc(topk(10, {against}))", segmented, segment).unit("percentunit"),
        graph("Calibration by segment", f"1 is right. {private}", calibration, empty=segmented),
        bars("Worst keys", about, keys, "Jobs with --by only", "{{key}}").unit("percentunit"),
    ]


def requests() -> list[timeseries.Panel]:
    buckets = f"sum by (job, le) ({rate('predict_duration_seconds_bucket')})"
    latency = {name: f"histogram_quantile({q}, {buckets})" for name, q in (("median", 0.5), ("99th percentile", 0.99))}
    codes = {"{{code}}": f"sum by (job, code) ({rate('predict_requests_total')})"}
    return [
        graph("Requests to /predict", "By status code.", codes, "reqps").span(12),
        graph("Time to answer", "Of the answers with status 200.", latency, "s", "No requests").span(12),
    ]


def stream() -> list[timeseries.Panel]:
    flow = {name: rate(f"events_{name}_total") for name in ("read", "learned", "unlabelled")}
    lags = {"{{topic}}/{{partition}}": series("kafka_lag_events")}
    rejects = {"{{reason}}": rate("events_rejected_total")}
    held = {"events": series("held_events"), "labels": series("held_labels")}
    alarms, joining = {"{{cause}}": series("label_alarm")}, "Jobs with --id only"
    flow |= {"bounded": rate("predictions_bounded_total")}
    joins = {"{{outcome}}": rate("join_outcomes_total")}
    return [
        graph("Throughput", "Events a second.", flow, "cps"),
        graph("Lag by partition", "Absent while the broker is away.", lags, empty="Topics only"),
        graph("Rejects by reason", "The dead-letter sink has each one.", rejects, "cps"),
        graph("Held", "Events and labels that wait for each other.", held, empty=joining),
        graph("Late labels", "What became of those held.", joins, "cps", joining),
        graph("Label alarms", "1 while labels have stopped, or are all alike.", alarms, empty=joining).decimals(0),
    ]


def drift() -> list[timeseries.Panel | bargauge.Panel]:
    found = {
        legend: f"round(increase({series(name)}[5m]))"
        for legend, name in (("rises in the loss", "drifts_total"), ("shifts of an input", "shifts_total"))
    }
    anomalies = {"": rate("anomalies_total")}
    scale = "0 is as before, 1 is wholly different; 0.25 counts as a shift."
    return [
        graph("Drift", "Found in the last five minutes.", found),
        graph("Shift score by feature", scale, {"{{feature}}": series("shift_score")}).min(0).max(1),
        bars("Features that shifted last", scale, series("last_shift_score"), "None yet").min(0).max(1),
        graph(
            "Anomalies", "Labels far outside their intervals, a second.", anomalies, "cps", "Jobs with --interval only"
        ),
        graph("Terms", "Categories, words and sparse features in the model.", {"": series("terms")}),
        graph(
            "Evicted terms",
            "Idle terms that made way for new ones, a second.",
            {"": rate("term_evictions_total")},
            "cps",
        ),
    ]


def models() -> list[timeseries.Panel | bargauge.Panel]:
    losses = {"{{model}}": f"{series('model_rolling_mse', MODEL)} or {series('model_rolling_log_loss', MODEL)}"}
    serving = {"{{model}}": series("model_serving", MODEL)}
    lanes = {"{{model}} {{lane}}": series("lane_weight", MODEL)}
    theta = {"length": series("theta_norm"), "recent change": series("theta_change_norm")}
    effect = "The change in the margin for a typical change in the feature."
    return [
        graph("Challengers", "Each model's rolling MSE or log-loss.", losses, empty="Jobs with --challenger only"),
        graph("Serving", "1 for the model that answers.", serving).decimals(0),
        graph("Lanes", "Each step size's share. Fast lanes take over under drift.", lanes, "percentunit"),
        bars("Largest weights", f"{effect} Without its sign.", f"sort_desc(abs({series('weight')}))"),
        graph("Weights over time", effect, {"{{feature}} {{class}}": series("weight")}),
        graph("θ", "The standardised weights.", theta),
    ]


def process() -> list[timeseries.Panel]:
    saves = {
        "age": f"time() - {series('checkpoint_timestamp_seconds')}",
        "time to save": series("checkpoint_duration_seconds"),
    }
    return [
        graph("Checkpoints", "The newest one's age, and how long it took.", saves, "s"),
        graph("Memory", "Resident.", {"": f"process_resident_memory_bytes{{{JOB}}}"}, "bytes"),
        graph("CPU", "Cores in use.", {"": f"rate(process_cpu_seconds_total{{{JOB}}}[$__rate_interval])"}),
    ]


def variable(name: str, query: str) -> dashboard.QueryVariable:
    everything = schema.VariableOption(selected=True, text="All", value="$__all")
    chooser = dashboard.QueryVariable(name).label(name.title()).datasource(SOURCE).query(query)
    return (
        chooser.multi(True).include_all(True).current(everything).refresh(schema.VariableRefresh.ON_TIME_RANGE_CHANGED)
    )


def render() -> str:
    board = (
        dashboard.Dashboard("streamreg")
        .uid("streamreg")
        .description("Generated by deploy/grafana/dashboard.py.")
        .refresh("10s")
        .time("now-30m", "now")
        .tooltip(schema.DashboardCursorSync.CROSSHAIR)
        .with_variable(dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus"))
        .with_variable(variable("job", "label_values(streamreg_ready, job)"))
        .with_variable(variable("model", f"label_values({series('model_serving')}, model)"))
    )
    for row in (health, accuracy, trust, groups, stream, drift, models, requests, process):
        board.with_row(dashboard.Row(row.__name__.title()))
        for panel in row():
            board.with_panel(panel)
    built = json.loads(JSONEncoder().encode(board.build()))
    for number, panel in enumerate(built["panels"], 1):
        panel["id"] = number
    return json.dumps(built, indent=2, sort_keys=True) + "\n"


if __name__ == "__main__":
    PATH.write_text(render())
