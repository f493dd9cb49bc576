"""Refuses a backtest in which a target would reach the history early, under another column's name."""

from streamreg.features.roles import fold
from streamreg.features.settings import FeatureSettings
from streamreg.features.shape.expression import formula_of
from streamreg_base.errors import UsageError


def refuse_early_targets(settings: FeatureSettings) -> None:
    """`--label-delay` holds back the target alone: not what it is derived from, nor what is derived from either."""
    inputs = {
        fold(name): set(map(fold, formula_of(name, text).expression.columns)) for name, text in settings.shaping.derive
    }
    target = fold(settings.target or "")
    tied = {target}
    for name in reversed(inputs):
        tied |= inputs[name] if name in tied else set()
    for name in inputs:
        tied |= {name} if inputs[name] & tied else set()
    for span in settings.spans:
        if fold(span.column) in tied - {target}:
            raise UsageError(
                f"{span} is tied to the target by --derive, and would be known before --label-delay has passed; "
                "name the target itself"
            )
