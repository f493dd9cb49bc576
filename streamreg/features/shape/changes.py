"""Which changes to `--derive` a job can resume across."""

from streamreg.features.roles import fold
from streamreg.features.settings import FeatureSettings
from streamreg.features.shape.expression import Expression, formula_of
from streamreg_base.errors import quoted


def changed_derivations(old: FeatureSettings, new: FeatureSettings) -> list[str]:
    """Those after which a column would mean something else than it did when its weight was learned.

    No weight depends on how the id, the time or an event's weight is found. A column that is new, or that earlier
    records brought ready-made, may come to be derived, though not from itself.
    """
    before, after, changes = _derivations(old), _derivations(new), []
    free = {fold(name) for name in (new.id, new.time, new.weight) if name}
    free -= {fold(column) for name, (_, own) in after.items() if name not in free for column in own.columns}
    for name in (name for name in before | after if name not in free):
        (was, earlier), (now, later) = (own.get(name, ("unset", None)) for own in (before, after))
        if earlier != later and (earlier or (later and name in map(fold, later.columns))):
            changes.append(f"--derive {quoted(name)} was {was} and is now {now}")
    return changes


def _derivations(settings: FeatureSettings) -> dict[str, tuple[str, Expression]]:
    """Expressions are compared as parsed, so spacing does not count."""
    return {
        fold(name): (quoted(text, 200), formula_of(name, text).expression) for name, text in settings.shaping.derive
    }
