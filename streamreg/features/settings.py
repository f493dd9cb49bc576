"""Which columns play which part."""

from dataclasses import dataclass

from streamreg_connectors.errors import UsageError, quoted
from streamreg_connectors.options import flag, option

ROLES = ("target", "id", "time", "weight", "by")
"""Options that name one column, which is then no feature."""


@dataclass(frozen=True)
class FeatureSettings:
    """Columns and features"""

    target: str | None = option(None, "The column to predict.", metavar="NAME", fixed=True)
    features: tuple[str, ...] = option(
        (), "Use only these columns. * and ? are wildcards.", metavar="NAMES", fixed=True
    )
    ignore: tuple[str, ...] = option((), "Leave these columns out.", metavar="NAMES", fixed=True)
    categorical: tuple[str, ...] = option(
        (), "Columns whose values are categories even when they are numbers.", metavar="NAMES", fixed=True
    )
    classes: tuple[str, ...] = option(
        (), "Fix the labels; for logistic, negative then positive.", metavar="LABELS", fixed=True
    )
    id: str | None = option(None, "The column that identifies an event.", metavar="NAME", fixed=True)
    time: str | None = option(None, "The column that holds an event's time.", metavar="NAME", fixed=True)
    weight: str | None = option(None, "The column that holds an event's weight.", metavar="NAME", fixed=True)
    by: str | None = option(None, "Keep a model for each value of this column.", metavar="NAME", fixed=True)
    missing: tuple[str, ...] = option(
        (), "More spellings of a missing value, such as -200.", metavar="MARKERS", fixed=True
    )
    max_categories: int | None = option(
        None,
        "How many categories and words keep their names; later ones are hashed. Default: 262144, or 32768 for softmax.",
        metavar="N",
        fixed=True,
    )

    def __post_init__(self) -> None:
        if self.max_categories is not None and not 1 <= self.max_categories <= 1 << 26:
            raise UsageError(f"--max-categories is {self.max_categories}, not between 1 and {1 << 26}")
        for role, name in self.roles.items():
            if role != "target" and name == self.target:
                raise UsageError(f"{quoted(name)} is both --target and {flag(role)}; name another column for one")

    @property
    def roles(self) -> dict[str, str]:
        return {role: name for role in ROLES if (name := getattr(self, role)) is not None}
