"""Version 1 stored each learner as blocks of unnamed floats, and the keys' corrections apart from their learners."""

from typing import Any

import numpy as np

Tree = dict[str, Any]

_LANES = 8
_HEADER = (
    "events origin has_origin weights_seen mean_weight errors_seen error_reach mean_error mean_slope mean_loss "
    "gradient_scale class_total - - mean_leverage"
)
_STATISTICS = (
    "count mean variance deviation inverse_scale reach last_value changes review_due low high widest_range "
    "reviewed_deviation strays_until - frame_mean frame_inverse_scale checked_deviation"
)
_OWN_HEADER = 24
"""Where the floats of the learner's own kind began."""
_KEY_FACTS = "events cohort mean_loss mean_error disagreement origin"
_KEY_FIGURES = "all_events all_mean_loss mean_leverage error_reach tolerance first_disagreement"
_LOG_LINK = ("poisson", "gamma", "tweedie")
_SEPARATE = np.array([0, 0, 0, 0, 0, 0, 1, 1.0])
_REGRESSION_PRIORS = {
    "level": [0, 0.1, 5, 3, 10, 3, 300, 100],
    "gain": [0, 0.02, 0.01, 0.3, 1, 0.3, 0, 0],
    "column": [0, 0.003, 0, 0.05, 2, 0.1, 10, 0.03],
    "term": [0, 0.02, 0, 0.3, 3, 0.3, 10, 1],
}
_LOG_LINK_PRIORS = _REGRESSION_PRIORS | {
    "level": [0, 0.1, 5, 3, 10, 3, 10, 10],
    "column": [0, 0.003, 0, 0.05, 2, 0.1, 0.3, 0.03],
    "term": [0, 0.02, 0, 0.3, 3, 0.3, 0.3, 0.3],
}
_CLASSIFIER_PRIORS = {
    "level": [0, 0.2, 3, 1, 3, 3, 2, 3],
    "gain": [0, 0.01, 0.01, 0.1, 0.3, 0.1, 0, 0],
    "column": [0, 0.005, 0, 0.1, 1, 0.3, 0.5, 0.3],
    "term": [0, 0.03, 0, 0.3, 2, 0.3, 1, 1],
}
"""The keys' variances were stored less these."""


def name_fields(tree: Tree) -> None:
    keys = tree["model"]["keys"]
    corrections = keys.pop("corrections") if keys else {}
    for name, learner in tree["model"]["learners"].items():
        model, optimizer = learner["settings"].get("model"), learner["settings"].get("optimizer", "auto")
        arrays = _learner(learner["state"]["arrays"], "local" if model == "local" else optimizer)
        learner["state"]["arrays"] = arrays
        if keys:
            by_model = dict.fromkeys(_LOG_LINK, _LOG_LINK_PRIORS)
            by_model |= dict.fromkeys(("logistic", "softmax"), _CLASSIFIER_PRIORS)
            own = _corrections(corrections[name], keys["room"], by_model.get(model, _REGRESSION_PRIORS))
            learner["state"] = {"global": learner["state"], "room": keys["room"], **own}
        if arrays["count"][0]:
            _estimate_labels(arrays, own["keys"] if keys else None, model in _LOG_LINK)


def _estimate_labels(model: Tree, keys: Tree | None, log_link: bool) -> None:
    """Give a regression what its bounds go by. Version 1 did not keep the labels' range.

    The recent labels lie within their reach. Earlier ones, as of a shop that a sorted file left behind, have left their
    trace only in the weights of their terms and keys.
    """
    mean, reach, margins = model["mean"][0], max(model["reach"][0], model["widest_range"][0]), []
    if "term_weights" in model:
        weights = model["term_weights"][:, 0]
        effects = (weights @ model["shares"][0] if "shares" in model else weights) * model["term_scale"]
        margins.append(effects + (np.log(max(mean, 1e-300)) if log_link else mean))
    if keys:  # Their steady separate lane owes nothing to the global model.
        level, columns, terms = (keys[name][:, 0, ..., 6] for name in ("level", "column_weights", "term_weights"))
        centres = keys["origin"] + level + (columns * keys["own_mean"][:, 1:]).sum(1)
        spreads = 4 * np.sqrt((columns**2 * keys["own_variance"][:, 1:]).sum(1)) + np.abs(terms).max(1, initial=0)
        margins += [(centres + sign * spreads)[keys["events"] > 0] for sign in (-1, 1)]
    labels = [np.exp(np.minimum(own, 200)) if log_link else own for own in margins]
    known = np.hstack([mean - reach, mean + reach, *labels])
    spread = model["deviation"][0] / 1.25  # A normal variable's mean distance from its mean.
    values = np.nanmin(known), np.nanmax(known), model["count"][0] // 1, model["mean_error"], spread
    model |= _named("lowest_label highest_label bounded_labels lasting_error label_spread", values)


def _named(names: str, values: Any) -> Tree:
    return {name: np.asarray(value) for name, value in zip(names.split(), values, strict=False) if name != "-"}


def _learner(old: Tree, method: str) -> Tree:
    new = (
        _named(_HEADER, old["header"]) | _named(_STATISTICS, old["statistics"]) | {"class_counts": old["class_counts"]}
    )
    new |= _named("term_count term_scale", old["term_statistics"].T)
    own, matrix, cells, term_cells = old["header"][_OWN_HEADER:], old["matrix"], old["weights"], old["term_weights"]
    if method == "local":
        new |= {"stored_events": np.asarray(own[0]), "neighbour_numbers": cells[0]}
        new |= _named("neighbour_weights neighbour_terms", matrix.T)
        return new | {"neighbour_slots": matrix[:, 2::2], "neighbour_values": matrix[:, 3::2]}
    new["covariance"] = matrix[:, : len(matrix)]
    if method == "auto":
        # Its one θ is both the live and the lasting one, until it learns again.
        new |= {"shares": np.tile(own[:_LANES], (2, 1))}
        new |= {name: old[name] for name in ("weights", "variances", "intercept_variances")}
        return new | {"term_weights": term_cells[..., :_LANES], "term_variances": term_cells[..., _LANES:]}
    names = "weights - precisions" if method in ("rls", "newton") else "weights first_moments second_moments gradients"
    new |= _named(names, np.moveaxis(cells, -1, 0)) | _named("batched_events steps", own)
    new |= {f"term_{name}": array for name, array in _named(names, np.moveaxis(term_cells, -1, 0)).items()}
    return new | {"term_is_batched": np.sign(old["term_statistics"][:, 3])}


def _corrections(old: Tree, room: list[int], priors: dict[str, Any]) -> Tree:
    def variances(stored: Any, kind: str) -> Any:
        return np.where(stored == 0, 0.0, np.maximum(stored + priors[kind], 1e-300))

    (columns, terms, outputs), blocks, shared, pooled = room, old["blocks"], old["shared"], old["pooled"]
    count, part_size = len(blocks), 6 + columns + 2 * terms
    parts = blocks[:, 4 : 4 + outputs * part_size].reshape(count, outputs, part_size, _LANES)
    new = _named(_KEY_FACTS, blocks[:, 0].T) | _named("- recent lasting fallback_shares", blocks.swapaxes(0, 1))
    new |= {"last_sketch": parts[:, :, 0], "level": parts[:, :, 1], "gain": parts[:, :, 2] - _SEPARATE}
    new |= {
        f"{kind}_variance": variances(parts[:, :, 3 + at], kind) for at, kind in enumerate(("level", "gain", "column"))
    }
    by_term, moments = parts[:, :, 6 + columns :], blocks[:, 4 + outputs * part_size :]
    new |= {"column_weights": parts[:, :, 6 : 6 + columns], "term_weights": by_term[:, :, ::2]}
    new["term_variances"] = variances(by_term[:, :, 1::2], "term")
    for at, name in enumerate(("own_mean", "own_variance")):
        new[name] = moments[:, at::2].reshape(count, moments.shape[1] // 2 * _LANES)[:, : columns + 1]

    scores, events, figures, by_output = np.split(shared, [128, 144, 152])
    new |= {"cohort_scores": scores.reshape(-1, _LANES), "cohort_events": events} | _named(_KEY_FIGURES, figures)
    new["tolerance"], by_output = np.asarray(1 + new["tolerance"]), by_output.reshape(outputs, 2 * _LANES)
    new |= {
        "sketch": by_output[:, :_LANES],
        "lasting_sketch": by_output[:, :_LANES],
        "mean_margin": by_output[:, _LANES],
    }
    new["lasting_tolerance"] = new["tolerance"]
    return {"keys": new, "pooled": {"weights": pooled[:, :, 0], "variances": variances(pooled[:, :, 1], "term")}}
