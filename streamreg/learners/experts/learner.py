"""Sets the lanes up, and cares for their state between events."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from streamreg.learners.averaging import Changes
from streamreg.learners.base import BaseState
from streamreg.learners.contract import Places, State
from streamreg.learners.covariance import COVERED, MAX_COVERED, covered_room
from streamreg.learners.experts.judging import memo_size
from streamreg.learners.experts.lanes import CLASSIFIER_LANES, REGRESSION_LANES, SLOW_LANES
from streamreg.learners.experts.reservoir import Replacements, Reservoir
from streamreg.learners.experts.rule import experts_rule, served_shares
from streamreg.learners.experts.stacker import EXPERT, NEAR, STACKER, StackerState
from streamreg.learners.experts.state import MEMO, ExpertsState, by_position, first_covariance
from streamreg.learners.experts.step import MEMORY
from streamreg.learners.influence import ERROR_FIELDS
from streamreg.learners.linear import LinearLearner
from streamreg.learners.online import within
from streamreg.learners.penalties import typical_curvature
from streamreg.learners.renumbering import renumber_rows
from streamreg.learners.review import FIRST_SCALED
from streamreg.learners.settings import ModelSettings
from streamreg.learners.state.fields import Axis
from streamreg_base.measures import Measure
from streamreg_base.rows import Floats, Integers
from streamreg_base.vector import WIDTH

REGRESSION_PRIOR, CLASSIFIER_PRIOR, UNCOVERED_PRIOR = 0.1, 1.0, 0.1
"""Variances of a column's standardised weight: in the shared covariance, and where that does not reach."""
REVERSION_PER_NOISE, MOST_REVERSION = 10.0, 1 / 64
"""Under a link, the curvature depends on the label, so a lane's terms would drift away from its intercept for good."""
STEADY_USE = 2.0
"""How far the steady lane steps along the covariance at first."""
RUINED = 4.0
"""A lane is ruined if its intercept is this many typical margins from both the mixture's and the constant's."""
LATEST_CLASSES = 32
"""A new class starts from the mean of so many classes' terms. Reading them all, for each, would take minutes."""
IDLE_EVENTS = 1000
"""A variance that no event informs stops growing after this many."""
_WEIGHTS, _VARIANCES = ("weights", "term_weights"), ("variances", "intercept_variances", "term_variances")
_SHARES = (*(StackerState.stored_fields().keys() - BaseState.fields.keys()), "constants", "lift")
_SCORES = (*ERROR_FIELDS, "mean_leverage", *_SHARES)


class ExpertsLearner(LinearLearner):
    struct: ExpertsState

    def __init__(self, settings: ModelSettings) -> None:
        self._lanes = REGRESSION_LANES if settings.task == "regression" else CLASSIFIER_LANES
        self._reservoir = Reservoir()
        self._reservoir.load(None, 0, 0)
        super().__init__(settings, experts_rule)
        self.memo_size = memo_size(settings.task)

    def _configure(self) -> None:
        super()._configure()
        s, columns = self.struct, np.array([lane[1:] for lane in self._lanes]).T
        column_prior, term_prior, intercept_noise, column_noise, term_noise, memory = columns[:-2]
        s.plausible, s.derived_size = columns[-2:]
        whitened, floor = memory > 0, MEMORY**-2
        rate = whitened / np.maximum(memory, 1)
        s.least_use, s.use_per_event = whitened * np.where(rate > 0, 1, STEADY_USE), rate
        s.covered_prior, s.covered_noise = column_prior, column_noise
        # Where the covariance does not reach, a whitened lane needs a variance per weight like the others.
        s.uncovered_prior = column_prior + whitened * UNCOVERED_PRIOR
        s.uncovered_noise = column_noise + (rate / 10) ** 2 + floor
        s.term_prior, s.term_noise = term_prior, term_noise + floor
        s.intercept_prior = self.recipe.penalised | ~whitened
        s.intercept_noise = intercept_noise + self.recipe.penalised * s.uncovered_noise
        for kind in ("intercept", "covered", "uncovered", "term"):
            setattr(s, f"{kind}_ceiling", getattr(s, f"{kind}_prior") + IDLE_EVENTS * getattr(s, f"{kind}_noise"))
        s.column_prior = REGRESSION_PRIOR if self.settings.task == "regression" else CLASSIFIER_PRIOR
        has_link = self.settings.link in ("log", "logit") and not self.recipe.penalised
        s.term_reversion = has_link * np.minimum(REVERSION_PER_NOISE * term_noise, MOST_REVERSION)
        # The constant model would undo a penalty's zeros.
        s.near_eligible = np.arange(WIDTH) >= self.recipe.penalised
        s.far_eligible = [lane.name in SLOW_LANES for lane in self._lanes]
        s.reservoir_address = self._reservoir.address

    def _covered(self, width: int) -> int:
        # A penalty acts on each weight alone, which a step along the covariance would undo.
        return 0 if self.recipe.penalised else min(width, MAX_COVERED)

    def _axes(self, width: int, terms: int, outputs: int) -> dict[Axis, int]:
        own = {COVERED: covered_room(self._covered(width)), MEMO: memo_size(self.settings.task)}
        return super()._axes(width, terms, outputs) | own | {STACKER: 2, EXPERT: WIDTH}

    def _set_sizes(self) -> None:
        super()._set_sizes()
        self.struct.covered = self._covered(self.columns + 1)
        self.struct.covered_stride = covered_room(self._covered(self._capacity.width))

    def _after_rewrite(self) -> None:
        if not self.struct.offered and self._reservoir.rows:
            self._reservoir.load(None, self.columns, self.columns)
        self._reservoir.widen(self.columns)
        self._replay_work = self.new_work()
        self.struct.replay_work_address = self._replay_work.address

    def _free_values(self, shares: Floats | None = None) -> list[Floats]:
        s, shares = self.struct, served_shares(self.struct) if shares is None else shares
        by_column, by_term = (np.einsum("...l,l", weights, shares) for weights in (s.weights, s.term_weights))
        by_column[:, 0] += (1 - shares.sum()) * (s.constants - s.origin) + (1 - shares[0]) * s.lift
        return [by_column, by_term]

    def lane_weights(self) -> dict[str, float]:
        """Each lane's share in the next prediction, and the constant model's."""
        shares = served_shares(self.struct).tolist()
        return dict(zip((lane.name for lane in self._lanes), shares, strict=True)) | {
            "constant": max(1 - sum(shares), 0.0)
        }

    def measures(self) -> list[Measure]:
        delay, shares = self.struct.label_delay, [(own, (("lane", name),)) for name, own in self.lane_weights().items()]
        return [
            *super().measures(),
            Measure("label_delay_events", "The mean events learned between a prediction and its label.", delay),
            *(Measure("lane_weight", "A lane's share in the prediction.", *own) for own in shares),
        ]

    def _take_evidence(self) -> None:
        s, curvature = self.struct, typical_curvature(self.settings.task)
        if self.settings.task == "multiclass":
            curvature = min(curvature, 0.5 / max(self.outputs, 1))
        information = curvature * np.minimum([s.events, *(s.count * (s.deviation > 0))[1:]], MEMORY)
        s.covariance = first_covariance(s, s.covered, information[: s.covered])
        prior, noise = (
            by_position(s, s.covered_prior, s.uncovered_prior),
            by_position(s, s.covered_noise, s.uncovered_noise),
        )
        s.variances = _variance(prior[: s.width], noise[: s.width], information[:, None])
        s.intercept_variances = _variance(s.intercept_prior, s.intercept_noise, information[0])
        seen = s.term_count[:, None, None]
        s.term_variances = _variance(s.term_prior, s.term_noise, curvature * seen) * (seen > 0)
        s.reset(_SHARES)

    def reserve(self, columns: int, terms: int, classes: int) -> None:
        """Softmax ignores what all classes' weights share, so that drifts. A new class must start from it."""
        known, s = self.classes, self.struct
        super().reserve(columns, terms, classes)
        if not 0 < known < self.classes or self.outputs == 1:
            return
        drifting = slice(1 if self.recipe.penalised else None)
        s.weights[known:, drifting] = s.weights[:known, drifting].mean(0)
        if not self.recipe.penalised:
            seen, latest = np.flatnonzero(s.term_count), s.term_weights[:, max(known - LATEST_CLASSES, 0) : known]
            s.term_weights[seen, known:] = np.einsum("skl->sl", latest)[seen, None] / latest.shape[1]

    def renumber_terms(self, places: Integers) -> None:
        sample = self._reservoir.sample()
        renumber_rows(sample["starts"], sample["slots"], sample["values"], places)
        self._reservoir.load(sample, self.columns, self.columns)
        super().renumber_terms(places)

    def mark_derived(self, slots: Integers) -> None:
        self.struct.is_derived[slots] = 1.0
        self.struct.has_derived = self.struct.has_derived or len(slots) > 0

    def _restart(self, j: int, finding: float) -> None:
        """The column's weights are to be learned anew. Lanes that its change has ruined start from the mixture."""
        super()._restart(j, finding)
        if j == 0 or finding == FIRST_SCALED:
            return
        s, mixture = self.struct, self._free_values(self.struct.shares[NEAR])[0]
        s.variances[j] = s.first("variances")[j]
        if j < s.covered:
            s.covariance[j] = s.covariance[:, j] = s.first("covariance")[j, : s.covered]
        apart = s.weights[:, 0] - np.array([mixture[:, 0], s.constants - s.origin])[..., None]
        distances = np.abs(apart - apart.mean(1, keepdims=True) * (self.outputs > 1)).max(1)
        lost = distances.min(0) > RUINED * self._unit()
        s.weights[..., lost] = mixture[..., None]
        self._restart_variances(lost, ("variances", "intercept_variances"))
        if lost[0]:
            s.reset(["covariance", "errors_seen", "offered", *(name for name in _SHARES if name != "constants")])
            self._after_rewrite()

    def _restart_variances(self, lanes: NDArray[np.bool_], names: tuple[str, ...]) -> None:
        for name in names:
            own = getattr(self.struct, name)
            np.copyto(own, np.atleast_2d(self.struct.first(name))[: max(len(own), 1)], where=lanes)

    def changes_since(self, base: State) -> tuple[Changes, Replacements]:
        return super().changes_since(base), self._reservoir.changes_since(base["arrays"]["events"])

    def merge(self, changes: Sequence[tuple[Changes, Replacements]], places: Sequence[Places]) -> None:
        super().merge([own for own, _ in changes], places)
        self.struct.has_derived = self.struct.is_derived.max(initial=0)
        classifies = self.settings.task != "regression"
        self._reservoir.merge(
            [
                own.renumbered(to.columns, to.slots, to.classes if classifies else None, self.columns)
                for (_, own), to in zip(changes, places, strict=True)
            ]
        )

    def state(self) -> State:
        return super().state() | {"reservoir": self._reservoir.sample()}

    def restore(self, state: State) -> None:
        self._reservoir.load(state.get("reservoir"), state["columns"], state["columns"])
        super().restore(state)
        self.struct.has_derived = self.struct.is_derived.max(initial=0)
        if bool(state["arrays"]["covariance"].size) == self.recipe.penalised:
            # A penalty was added or dropped, and with it the covariance. The weights stay, and their variances restart.
            s = self.struct
            s.weights, s.term_weights = (own[..., None] for own in self._free_values(s.shares[NEAR]))
            self._take_evidence()

    def _heal(self, limit: float) -> int:
        """A lane whose weights are not sound is copied from the best one that is."""
        s, arrays = self.struct, self.struct.arrays()
        unsound = {name for name in (*_WEIGHTS, *_VARIANCES, *_SCORES, "covariance") if not within(arrays[name], limit)}
        if not unsound:
            return 0
        by_lane = [(np.abs(arrays[name]) <= limit).reshape(-1, WIDTH).all(0) for name in (*_WEIGHTS, *_VARIANCES)]
        sound = np.all(by_lane, axis=0)
        donor = int(np.argmax(np.where(sound, np.nan_to_num(s.shares[NEAR]), -1)))
        for name in _WEIGHTS:
            arrays[name][..., ~sound] = arrays[name][..., donor, None] if sound.any() else 0.0
        self._restart_variances(~sound, _VARIANCES)
        if "covariance" in unsound or not sound[0]:
            s.reset(["covariance"])
        if unsound.intersection(_SCORES):
            s.reset(_SCORES)
        return max(int((~sound).sum()), 1)


def _variance(prior: Floats, noise: Floats, information: Floats) -> Floats:
    """Where a lane's variance would be by now: what the evidence leaves of the prior, or what the noise keeps up."""
    return np.asarray(np.maximum(prior / (1 + prior * information), np.minimum(np.sqrt(noise), prior)))
