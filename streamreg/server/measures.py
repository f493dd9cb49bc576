"""The figures that Prometheus is given."""

from collections.abc import Iterator

from streamreg.engine.snapshot import Snapshot
from streamreg.models.weights import largest
from streamreg.server.scores import score_measures
from streamreg_base.measures import Measure

LARGEST_WEIGHTS = 15


def measures_of(snapshot: Snapshot, personal: bool) -> Iterator[Measure]:
    """Counters cover the job's whole life. Without `personal`, the largest weights are of numeric columns only."""
    yield from _counts(snapshot)
    yield from score_measures(snapshot, personal)
    yield from _model(snapshot, personal)
    yield from _keys(snapshot)
    yield from snapshot.measures


def is_personal(measure: Measure, snapshot: Snapshot | None) -> bool:
    """The keys of an object with open-ended keys come from the data too, though they name columns."""
    names = [value for label, value in measure.labels if label in ("feature", "column")]
    return measure.personal or (snapshot is not None and any(map(snapshot.model.encoder.is_sparse, names)))


def _counts(snapshot: Snapshot) -> Iterator[Measure]:
    counts = snapshot.counts
    yield Measure("events_read_total", "Records read.", counts["read"])
    yield Measure("events_learned_total", "Events learned.", counts["events"])
    yield Measure("events_unlabelled_total", "Events predicted without a label.", counts["unlabelled"])
    yield Measure("events_repeated_total", "Records passed over as repeats, by --unique.", counts["repeats"])
    yield Measure("events_filtered_total", "Records that --where or --labels-where left out.", counts["filtered"])
    for label, count in counts["failed_by_expression"].items():
        yield Measure(
            "expression_failures_total", "Records on which an expression failed.", count, (("expression", label),)
        )
    yield Measure("predictions_no_estimate_total", "Predictions made before any label.", counts["no_estimate"])
    yield Measure("predictions_bounded_total", "Predictions that were held within the bounds.", counts["bounded"])
    yield Measure("long_texts_total", "Texts whose words past the limit were not learned.", counts["long_texts"])
    yield Measure("events_uncrossed_total", "Events with more terms than are crossed.", counts["uncrossed"])
    yield Measure("lines_read_total", "Records read, and lines that held none.", counts["lines"])
    for kind, count in counts["skipped"].items():
        yield Measure("lines_skipped_total", "Lines that held no record, by kind.", count, (("kind", kind),))
    yield Measure("overall_events_read", "Records read in the job's whole life.", counts["read"])
    yield Measure("overall_events_learned", "Events learned in the job's whole life.", counts["events"])
    yield Measure("overall_events_rejected", "Events set aside in the job's whole life.", counts["rejected"])
    # A counter that first appears at 1 has no rate, so the commonest reasons are there from the start.
    usual = dict.fromkeys(("malformed", "out_of_range", "target_not_a_number", "unknown_class"), 0)
    for reason, count in (usual | counts["rejected_by_reason"]).items():
        yield Measure("events_rejected_total", "Events set aside, by reason.", count, (("reason", reason),))
    join = dict(counts.get("join", {}))
    if join:
        yield Measure("held_events", "Events that wait for their labels.", join.pop("held_events"))
        yield Measure("held_labels", "Labels that wait for their events.", join.pop("held_labels"))
        yield Measure("labels_total", "Labels accepted for the join, whatever became of them.", join.pop("labels"))
        yield Measure("events_learned_late_total", "Events learned after they were held.", join.pop("learned_late"))
        for outcome, count in join.items():
            yield Measure(
                "join_outcomes_total", "What became of held events and labels.", count, (("outcome", outcome),)
            )


def _keys(snapshot: Snapshot) -> Iterator[Measure]:
    if keys := snapshot.counts.get("keys"):
        yield Measure("keys", "Keys that have a model of their own.", keys["count"])
        yield Measure("keys_limit", "How many keys --max-keys and --key-memory leave room for.", keys["limit"])
        yield Measure("key_evictions_total", "Keys that lost their model to a newer key.", keys["evictions"])
    for key in snapshot.worst_keys:
        about_key = "The recent mean squared error or log-loss of the keys that do worst."
        yield Measure("worst_key_loss", about_key, key.loss or 0.0, (("key", key.key),), personal=True)
        if key.loss_ratio is not None:
            about_ratio = "That loss over the loss of the key's own baseline, which is what ranks them."
            yield Measure("worst_key_loss_ratio", about_ratio, key.loss_ratio, (("key", key.key),), personal=True)


def _model(snapshot: Snapshot, personal: bool) -> Iterator[Measure]:
    model = snapshot.model
    size, change = snapshot.theta_size()
    yield Measure("has_estimate", "Whether the model has learned a label, and so can predict.", model.has_estimate)
    yield Measure("theta_norm", "The length of the standardised weights.", size)
    yield Measure(
        "theta_change_norm", "How far the standardised weights moved over at least the last window of events.", change
    )
    for name, learner in model.learners.items():
        own = (("model", name),)
        about = (*own, ("kind", learner.settings.model), ("target", model.features.target or ""))
        yield Measure(
            "model_serving", "1 for the model that serves, 0 for its challengers.", name == model.serving, about
        )
        measures = learner.measures() + (model.trees[name].measures() if name in model.trees else [])
        yield from (measure._replace(labels=(*own, *measure.labels)) for measure in measures)
    for weight in largest(model, LARGEST_WEIGHTS, terms=personal):
        label = weight.label if personal or weight.label is None else f"#{model.labels.index(weight.label)}"
        labels = (("feature", weight.name), *([] if label is None else [("class", label)]))
        yield Measure("weight", "The largest standardised weights.", weight.effect, labels, weight.is_term)
    yield from model.encoder.measures()
