"""Collinear features: a stable basis for those that nearly are, and one defined answer for those that are.

Among weights that predict alike, the answer is the one of least norm, which is also where ridge tends as its penalty
vanishes. So the weights of a column's categories add up to 0, and so do a feature's weights over the classes.
"""

import math

import numpy as np

from streamreg.learners.batch.design import Design
from streamreg.learners.batch.moments import inverse
from streamreg_base.rows import Floats

_RANK_TOLERANCE = 1e-12
"""Of the Gram matrix's eigenvalues, relative to the largest."""
_ROUNDING = 200 * float(np.finfo(np.float64).eps)
_INVOLVED = 1e-6
_PLAINLY_REGULAR = 1e4


class Geometry:
    def __init__(self, design: Design, worst_condition: float) -> None:
        """Gives the design a basis if the Gram matrix of its columns has a worse condition than this."""
        self.gram = (design.sample or design).gram()
        """XᵀX / n. The sample's will do if it already shows that no features are collinear."""
        if design.sample and not _is_surely_within(_PLAINLY_REGULAR, self.gram):
            self.gram = design.gram()
        redundant = np.zeros(design.dense - 1, np.bool_)
        varying = 1 + np.flatnonzero(design.moments.deviations)
        if not _is_surely_within(worst_condition, columns := self.gram[np.ix_(varying, varying)]):
            spectrum = np.linalg.eigvalsh(columns)
            if max(spectrum[0], 1e-300) < spectrum[-1] / worst_condition:
                redundant = _orthonormalise(design, varying)
                self.gram = design.gram()

        present = np.diag(self.gram) > 0
        scales = np.where(present, inverse(np.sqrt(np.diag(self.gram))), 1.0)
        null = _null_space(self.gram * scales * scales[:, None])
        null[np.linalg.norm(null, axis=1) < _INVOLVED] = 0.0
        self.rank = design.size - null.shape[1]
        self._null = null * scales[:, None]
        """The directions in which θ can move and change no margin."""
        sizes = design.penalty_sizes()
        sizes[~present] = 1.0
        self._pinned = np.linalg.qr(self._null * sizes[:, None] ** 2)[0]
        """The answer of least norm has no part in these directions."""
        self._outputs = design.outputs

        parts = np.linalg.norm(design.by_feature(self._null), axis=1)
        self.collinear = parts > _INVOLVED * parts.max(initial=0)
        """Whether the data leave a weight open: the intercept's, each column's, and each term's."""
        self.collinear[1 : 1 + len(redundant)] |= redundant

    def movement(self, step: Floats) -> float:
        """The root mean square of a step's change to the margins. What all classes share changes no probability."""
        felt = step - step.mean(axis=1, keepdims=True) if self._outputs > 1 else step
        return math.sqrt(max(float(np.vdot(felt, self.gram @ felt)), 0.0))

    def null_penalty(self, outputs: int | None = None) -> Floats:
        """Added to a Hessian, it keeps steps to the answer of least norm, and so makes the Hessian invertible."""
        each, outputs = self._pinned @ self._pinned.T, outputs or self._outputs
        if outputs == 1:
            return np.asarray(each)
        return np.kron(np.eye(outputs), each) + np.kron(np.full((outputs, outputs), 1 / outputs), np.eye(len(each)))

    def least_norm(self, theta: Floats) -> Floats:
        """The weights of least norm that predict as θ does."""
        return np.asarray(theta - self._null @ np.linalg.solve(self._pinned.T @ self._null, self._pinned.T @ theta))


def _is_surely_within(condition: float, gram: Floats) -> bool:
    """By Cholesky's factorisation, a tenth of the work of the eigenvalues. No eigenvalue exceeds every row's sum."""
    try:
        np.linalg.cholesky(gram - np.abs(gram).sum(axis=1).max(initial=0) / condition * np.eye(len(gram)))
    except np.linalg.LinAlgError:
        return False
    return True


def _null_space(gram: Floats) -> Floats:
    if _is_surely_within(1 / _RANK_TOLERANCE, gram):
        return np.empty((len(gram), 0))
    spectrum, vectors = np.linalg.eigh(gram)
    return np.asarray(vectors[:, spectrum < _RANK_TOLERANCE * spectrum[-1]])


def _orthonormalise(design: Design, varying: np.ndarray) -> np.ndarray:
    """By QR in blocks (Demmel et al., 2012), which does not square the condition. Returns the redundant columns."""
    moments, triangle = design.moments, np.zeros((0, 1 + len(varying)))
    design.passes += 1
    for index in range(len(design.spill)):
        part = design.part(index)
        block = part.rows.numbers[part.weights > 0][:, np.append(0, varying)]
        triangle = np.asarray(np.linalg.qr(np.vstack([triangle, block]), mode="r"))
    # Without the intercept's row it is the factor of the exactly centred columns.
    square = np.pad(triangle[1:, 1:], ((0, 1 + len(varying) - len(triangle)), (0, 0)))
    _, singular, directions = np.linalg.svd(square / np.sqrt(moments.events))
    # A number is only known to its last digit, which is a large part of its spread if its mean is large.
    rounding = _ROUNDING * (singular[0] + np.abs(moments.means[varying - 1]) / moments.deviations[varying - 1])
    kept = singular > np.linalg.norm(directions * rounding, axis=1)
    basis = np.zeros((len(moments.means), np.count_nonzero(kept)))
    basis[varying - 1] = directions[kept].T / singular[kept]
    design.use_basis(basis)
    redundant = np.ones(len(basis), np.bool_)
    redundant[varying - 1] = np.linalg.norm(directions[~kept], axis=0) > _INVOLVED
    return redundant
