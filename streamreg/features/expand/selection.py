"""Chooses the bins and crosses of `--expand`: those that clearly explain the residuals of a fit to the sample."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from streamreg.features.expand.bins import Bins, levels_of
from streamreg.features.expand.choice import Choice, Field, column_of
from streamreg.features.expand.products import Factor, Product
from streamreg.features.expand.significance import CodedFeatures, ScoreTest, residuals_of
from streamreg_base.hashing import Keys
from streamreg_base.rows import Floats, Integers

MAX_BINS, MAX_CHOSEN_CROSSES, MAX_FIELDS, MAX_PRODUCTS = 64, 64, 32, 96
"""With these, an event gains at most 128 terms and 96 columns."""
CROSSED_COLUMNS = 16
"""The most numeric columns, and the most of categories, whose crosses are tried at one review."""
MAX_OUTPUTS = 32

Candidate = tuple[Field, ...]
"""A column's bins, or two fields to cross."""


class Selection:
    """One review. `choice` and `products` hold what was chosen before, and are added to."""

    def __init__(
        self,
        numbers: Mapping[str, Floats],
        terms: Mapping[str, tuple[Keys, Floats]],
        choice: Choice,
        products: list[Product],
    ) -> None:
        self._numbers, self._terms, self._choice, self._products = numbers, terms, choice, products
        self._coded_fields: dict[Field, CodedFeatures] = {}
        crossed = {field.column: field for field in choice.fields if isinstance(field, Factor)}
        bounded = {factor.column: factor for product in products for factor in product[1:] if factor.low > -math.inf}
        found = {name: own for name, values in numbers.items() if (own := _factor(name, values))}
        self._bounded = {name: bounded.get(name, own) for name, own in found.items()}
        self._linear = {name: crossed.get(name, Factor(name, own.centre)) for name, own in self._bounded.items()}

    def choose(self, targets: Floats, strata: Sequence[Integers], classifies: bool) -> None:
        """Each stratum has an intercept, so that neither drift nor the offset is taken for a feature's effect."""
        outputs, choice = _outputs(targets, classifies), self._choice
        mains: list[Field] = [*self._bounded.values(), *self._terms]
        chosen = [*((bins,) for bins in choice.bins), *choice.crosses, *(product[1:] for product in self._products)]
        known = [own for own in chosen if all(map(self._is_sampled, own))]
        features = [CodedFeatures(codes, np.full(len(codes), 10.0)) for codes in strata]
        features += [*map(self._coded, mains), *map(self._coded_candidate, known)]
        test, marginal = ScoreTest(residuals_of(outputs, features)), ScoreTest(outputs)
        ranked = sorted(mains, key=lambda field: -marginal.score(self._coded(field)).z_score)
        candidates = [own for own in self._candidates(ranked, test) if self._fits(own)]
        # The threshold is about the highest z-score that noise would give among this many candidates.
        unlisted = max(math.comb(len(self._bounded) + 1, 2) - 2 * MAX_PRODUCTS, 0)
        threshold = math.sqrt(2 * math.log(len(candidates) + unlisted + 2))
        scored = [(test.score(self._coded_candidate(own)), own) for own in candidates]
        for score, own in sorted(scored, key=lambda pair: pair[0], reverse=True):
            if not (score.z_score > threshold and self._fits(own)):
                continue
            # The candidates taken before this one may have explained its part of the residuals.
            coded = self._coded_candidate(own)
            if test.score(coded).z_score > threshold and test.recurs(coded):
                self._take(own)
                test = test.after(coded)

    def _candidates(self, ranked: Sequence[Field], test: ScoreTest) -> Iterator[Candidate]:
        columns = [field.column for field in ranked if isinstance(field, Factor)]
        categories = sorted([field for field in ranked if isinstance(field, str)][:CROSSED_COLUMNS])
        levels = {name: list(levels_of(name, self._numbers[name], self._choice.bins)) for name in columns}
        yield from ((bins,) for own in levels.values() for bins in own)
        yield from itertools.combinations(categories, 2)
        yield from itertools.product(categories, [self._linear[name] for name in columns[:CROSSED_COLUMNS]])
        for level in (4, 16):
            own = [bins for name in sorted(columns[:CROSSED_COLUMNS]) for bins in levels[name] if bins.level == level]
            yield from itertools.combinations(own, 2)
            yield from itertools.product(categories, own)
        factors = [self._bounded[name] for name in columns]
        if not factors:
            return
        firsts, seconds = np.triu_indices(len(factors))
        scores = test.products(np.column_stack([self._coded(factor).values for factor in factors]))
        order = np.argsort(-scores[firsts, seconds], kind="stable")
        for at in order[: 2 * MAX_PRODUCTS].tolist():
            if firsts[at] != seconds[at] or levels[columns[firsts[at]]]:  # A flag is its own square.
                yield factors[firsts[at]], factors[seconds[at]]

    def _fits(self, candidate: Candidate) -> bool:
        """Whether it is new, and there is room for it."""
        choice = self._choice
        if factors := _factors_of(candidate):
            columns = {factor.column for factor in factors}
            is_new = all({a.column, b.column} != columns for _, a, b in self._products)
            return is_new and len(self._products) < MAX_PRODUCTS
        new_bins = sum(isinstance(field, Bins) and field not in choice.bins for field in candidate)
        if new_bins and len(choice.bins) + new_bins > MAX_BINS:
            return False
        if len(candidate) == 1:
            return new_bins > 0
        known = candidate in choice.crosses or candidate[::-1] in choice.crosses
        return (
            not known and len(choice.crosses) < MAX_CHOSEN_CROSSES and len({*choice.fields, *candidate}) <= MAX_FIELDS
        )

    def _take(self, candidate: Candidate) -> None:
        if factors := _factors_of(candidate):
            self._products.append(Product.of(*factors))
            return
        known = self._choice.bins
        known += [field for field in candidate if isinstance(field, Bins) and field not in known]
        if len(candidate) == 2:
            self._choice.crosses.append((candidate[0], candidate[1]))

    def _is_sampled(self, field: Field) -> bool:
        return field in self._terms if isinstance(field, str) else column_of(field) in self._numbers

    def _coded_candidate(self, candidate: Candidate) -> CodedFeatures:
        first = self._coded(candidate[0])
        if len(candidate) == 1:
            return first
        coded = first.times(self._coded(candidate[1]))
        return coded._replace(values=coded.values - coded.values.mean()) if _factors_of(candidate) else coded

    def _coded(self, field: Field) -> CodedFeatures:
        if field not in self._coded_fields:
            if isinstance(field, str):
                keys, values = self._terms[field]
                coded = CodedFeatures(np.unique(keys, return_inverse=True)[1], values / (np.abs(values).max() or 1.0))
            elif isinstance(field, Bins):
                values = self._numbers[field.column]
                coded = CodedFeatures(np.searchsorted(field.edges, values, side="right"), ~np.isnan(values) * 1.0)
            else:
                bounded = self._bounded.get(field.column, field)
                values = np.nan_to_num(np.clip(self._numbers[field.column], bounded.low, bounded.high) - field.centre)
                values /= np.abs(values).max() or 1.0
                coded = CodedFeatures(np.zeros(len(values), np.int64), values / (math.sqrt(np.mean(values**2)) or 1.0))
            self._coded_fields[field] = coded
        return self._coded_fields[field]


def net_of_offsets(targets: Floats, offsets: Floats, link: str) -> Floats:
    """Under a log link, Pearson's residuals of a constant rate. Classes stay as they are, and rely on strata."""
    if link == "log":
        exposures = np.exp(np.clip(offsets - np.median(offsets), -100, 100))
        return np.asarray((targets - exposures * targets.sum() / exposures.sum()) / np.sqrt(exposures))
    return targets if link == "logit" else (np.log(targets) if link == "log-label" else targets) - offsets


def _factors_of(candidate: Candidate) -> list[Factor]:
    """Those of a product of two numbers; else none."""
    factors = [field for field in candidate if isinstance(field, Factor)]
    return factors if len(factors) == 2 else []


def _factor(column: str, values: Floats) -> Factor | None:
    """The column centred on its median, and clipped, as a product would square an outlier. None if it is constant."""
    values = np.sort(values[~np.isnan(values)])
    if len(values) < 8 or values[0] == values[-1]:
        return None
    if np.isin(values, (0, 1)).all():
        return Factor(column)
    skipped, centre = 1 + len(values) // 200, float(values[len(values) // 2])
    reach = float(max(centre - values[skipped], values[-1 - skipped] - centre) or values[-1] - values[0])
    digits = 1 - math.floor(math.log10(reach))
    return Factor(column, *(round(value, digits) for value in (centre, centre - 2 * reach, centre + 2 * reach)))


def _outputs(targets: Floats, classifies: bool) -> Floats:
    """Rows by outputs, centred: the commonest classes as flags, or the target with its outliers clipped."""
    if classifies:
        classes, counts = np.unique(targets, return_counts=True)
        common = classes[np.argsort(-counts, kind="stable")[: MAX_OUTPUTS if len(classes) > 2 else 1]]
        outputs = (targets[:, None] == common) * 1.0
    else:
        bounds = _factor("", targets) or Factor("")
        outputs = np.clip(targets, bounds.low, bounds.high)[:, None]
    outputs -= outputs.mean(axis=0)
    return outputs / (np.abs(outputs).max() or 1.0)  # type: ignore[no-any-return]
