"""Sets the lanes up, and cares for their state between events."""

import numpy as np
from numpy.typing import NDArray

from streamreg.learners.contract import State
from streamreg.learners.covariance import COVERED, MAX_COVERED, covered_room
from streamreg.learners.experts.lanes import CLASSIFIER_LANES, REGRESSION_LANES
from streamreg.learners.experts.mixer import MAX_LASTING, MixerState
from streamreg.learners.experts.rule import MEMORY, experts_rule
from streamreg.learners.experts.state import COLUMN_PRIOR, ExpertsState, by_position, first_covariance
from streamreg.learners.influence import ERROR_FIELDS, InfluenceState
from streamreg.learners.linear import LinearLearner
from streamreg.learners.online import within
from streamreg.learners.penalties import typical_curvature
from streamreg.learners.review import FIRST_SCALED
from streamreg.learners.settings import ModelSettings
from streamreg.learners.state.fields import Axis
from streamreg_base.measures import Measure
from streamreg_base.rows import Floats
from streamreg_base.vector import WIDTH

STEADY_USE = 2.0
"""How far the steady lane steps along the covariance at first."""
LOST_SHARE = 0.05
"""A lane with less than this share has lost its say."""
LATEST_CLASSES = 32
"""A new class starts from the mean of so many classes' terms. Reading them all, for each, would take minutes."""
IDLE_EVENTS = 1000
"""A variance that no event informs stops growing after this many."""
_WEIGHTS, _VARIANCES = ("weights", "term_weights"), ("variances", "intercept_variances", "term_variances")
_SCORES = (*ERROR_FIELDS, "burstiness", "mean_leverage", *(MixerState.fields.keys() - InfluenceState.fields.keys()))


class ExpertsLearner(LinearLearner):
    struct: ExpertsState

    def __init__(self, settings: ModelSettings) -> None:
        self._lanes = REGRESSION_LANES if settings.task == "regression" else CLASSIFIER_LANES
        super().__init__(settings, experts_rule)

    def _configure(self) -> None:
        super()._configure()
        s, columns = self.struct, np.array([lane[1:] for lane in self._lanes]).T
        column_prior, term_prior, intercept_noise, column_noise, term_noise, memory, s.plausible = columns
        whitened, floor = memory > 0, MEMORY**-2
        rate = whitened / np.maximum(memory, 1)
        s.least_use, s.use_per_event = whitened * np.where(rate > 0, 1, STEADY_USE), rate
        s.covered_prior, s.covered_noise = column_prior, column_noise
        # Where the covariance does not reach, a whitened lane needs a variance per weight like the others.
        s.uncovered_prior = column_prior + whitened * COLUMN_PRIOR
        s.uncovered_noise = column_noise + (rate / 10) ** 2 + floor
        s.term_prior, s.term_noise = term_prior, term_noise + floor
        s.intercept_prior = self.recipe.penalised | ~whitened
        s.intercept_noise = intercept_noise + self.recipe.penalised * s.uncovered_noise
        for kind in ("intercept", "covered", "uncovered", "term"):
            setattr(s, f"{kind}_ceiling", getattr(s, f"{kind}_prior") + IDLE_EVENTS * getattr(s, f"{kind}_noise"))

    def _covered(self, width: int) -> int:
        # A penalty acts on each weight alone, which a step along the covariance would undo.
        return 0 if self.recipe.penalised else min(width, MAX_COVERED)

    def _axes(self, width: int, terms: int, outputs: int) -> dict[Axis, int]:
        return super()._axes(width, terms, outputs) | {COVERED: covered_room(self._covered(width))}

    def _set_sizes(self) -> None:
        super()._set_sizes()
        self.struct.covered = self._covered(self.columns + 1)
        self.struct.covered_stride = covered_room(self._covered(self._capacity.width))

    def _mix(self, weights: Floats) -> Floats:
        return np.asarray(np.einsum("...l,l", weights, self.struct.shares))

    def lane_weights(self) -> dict[str, float]:
        """Each lane's share in the next prediction."""
        return dict(zip((lane.name for lane in self._lanes), self.struct.shares.tolist(), strict=True))

    def measures(self) -> list[Measure]:
        about, shares = "A lane's share in the prediction.", self.lane_weights().items()
        return super().measures() + [Measure("lane_weight", about, share, (("lane", name),)) for name, share in shares]

    def _take_evidence(self) -> None:
        s, curvature = self.struct, typical_curvature(self.settings.task)
        if self.settings.task == "multiclass":
            curvature = min(curvature, 0.5 / max(self.outputs, 1))
        information = curvature * np.minimum([s.events, *(s.count * (s.deviation > 0))[1:]], MEMORY)
        s.covariance = first_covariance(s.covered, information[: s.covered])
        prior, noise = (
            by_position(s, s.covered_prior, s.uncovered_prior),
            by_position(s, s.covered_noise, s.uncovered_noise),
        )
        s.variances = _variance(prior[: s.width], noise[: s.width], information[:, None])
        s.intercept_variances = _variance(s.intercept_prior, s.intercept_noise, information[0])
        seen = s.term_count[:, None, None]
        s.term_variances = _variance(s.term_prior, s.term_noise, curvature * seen) * (seen > 0)
        # A θ that was good for so long is trusted at first, and the faster lanes must earn their share.
        s.recent, s.lasting = 0.0, min(s.events / 100, MAX_LASTING) * (np.arange(WIDTH) > 0)
        s.shares = np.exp(-s.lasting) / np.exp(-s.lasting).sum()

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

    def _restart(self, j: int, finding: float) -> None:
        """If a column's change has cost the steady lane its say, the lanes that lost theirs start from the mixture."""
        super()._restart(j, finding)
        s = self.struct
        lost = s.shares < LOST_SHARE
        if j > 0 and finding != FIRST_SCALED and lost[0]:
            s.weights[..., lost] = self._mix(s.weights)[..., None]
            self._restart_variances(lost, ("variances", "intercept_variances"))
            s.reset(["covariance", "errors_seen"])
            s.burstiness = 1.0

    def _restart_variances(self, lanes: NDArray[np.bool_], names: tuple[str, ...]) -> None:
        for name in names:
            own = getattr(self.struct, name)
            np.copyto(own, np.atleast_2d(self.struct.first(name))[: len(own)], where=lanes)

    def restore(self, state: State) -> None:
        super().restore(state)
        if bool(state["arrays"]["covariance"].size) == self.recipe.penalised:
            # A penalty was added or dropped, and with it the covariance. The weights stay, and their variances restart.
            for weights in (self.struct.weights, self.struct.term_weights):
                weights[...] = self._mix(weights)[..., None]
            self._take_evidence()

    def _heal(self, limit: float) -> int:
        """A lane whose weights are not sound is copied from the best one that is."""
        s, arrays = self.struct, self.struct.arrays()
        unsound = {name for name in (*_WEIGHTS, *_VARIANCES, *_SCORES, "covariance") if not within(arrays[name], limit)}
        if not unsound:
            return 0
        by_lane = [(np.abs(arrays[name]) <= limit).reshape(-1, WIDTH).all(0) for name in (*_WEIGHTS, *_VARIANCES)]
        sound = np.all(by_lane, axis=0)
        donor = int(np.argmax(np.where(sound, np.nan_to_num(s.shares), -1)))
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
