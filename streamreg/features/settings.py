"""Which columns play which part."""

from dataclasses import dataclass
from typing import Literal

from streamreg.features.history.spans import MAX_SPANS, Lookback
from streamreg.features.shape.settings import Shaping
from streamreg_base.errors import UsageError, quoted
from streamreg_base.options import flag, option

ROLES = ("target", "id", "time", "weight", "offset", "by")
"""Options that name a column, which is then no feature."""
MAX_CROSSES, MAX_DEGREE = 32, 9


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
    text: tuple[str, ...] = option(
        (), "Columns of free text, learned as words and word pairs.", metavar="NAMES", fixed=True
    )
    sparse: tuple[str, ...] = option(
        (), "Columns or objects in which an absent number is zero, not missing.", metavar="NAMES", fixed=True
    )
    classes: tuple[str, ...] = option(
        (), "Fix the labels; for logistic, negative then positive.", metavar="LABELS", fixed=True
    )
    id: str | None = option(None, "The column that identifies an event.", metavar="NAME", fixed=True)
    time: str | None = option(None, "The column that holds an event's time.", metavar="NAME", fixed=True)
    weight: str | None = option(None, "The column that holds an event's weight.", metavar="NAME", fixed=True)
    offset: str | None = option(
        None, "A column that is added to the margin, such as the logarithm of an exposure.", metavar="NAME", fixed=True
    )
    by: tuple[str, ...] | None = option(
        None, "Keep a model for each value of this column, or each combination of these.", metavar="NAMES", fixed=True
    )
    lag: tuple[str, ...] = option(
        (),
        "Also learn from a column's or the target's value so many events or so long ago, for the same --by key.",
        metavar="NAME:WHEN",
        fixed=True,
    )
    rolling: tuple[str, ...] = option(
        (), "Likewise from its mean over the last so many events, or so long.", metavar="NAME:WHEN", fixed=True
    )
    max_history: int = option(10_000_000, "How many events --lag and --rolling keep, over all keys.", metavar="N")
    missing: tuple[str, ...] = option(
        (), "More spellings of a missing value, such as -200.", metavar="MARKERS", fixed=True
    )
    commas: Literal["thousands", "decimal"] | None = option(
        None, "What the comma is in a string such as 1,234 outside a table, which is never guessed.", fixed=True
    )
    date_order: Literal["dmy", "mdy", "ymd"] | None = option(
        None, "How to read a date such as 10/03/2004, which is never guessed.", metavar="ORDER", fixed=True
    )
    cross: tuple[str, ...] = option((), "Also learn the product of two columns.", metavar="A:B", fixed=True)
    poly: tuple[str, ...] = option((), "Also learn powers of these columns.", metavar="NAMES", fixed=True)
    degree: int = option(2, "The highest power for --poly.", metavar="N", fixed=True)
    bins: tuple[str, ...] = option(
        (), "Also learn a weight for each range of these columns' values.", metavar="NAMES", fixed=True
    )
    expand: bool = option(False, "Choose bins and crosses automatically.", fixed=True)
    max_categories: int | None = option(
        None,
        "How many categories and words have names. Others are hashed until idle ones make way. "
        "Default: 262144, or 32768 for softmax.",
        metavar="N",
        fixed=True,
    )
    unwrap: str | None = option(None, "The event is the object at this path, such as payload.after.", metavar="PATH")
    derive: tuple[str, ...] = option(
        (), "Add a column from a SQL expression, such as size=ln(area).", metavar="NAME=EXPR", commas=False
    )
    where: str | None = option(None, "Keep only the records for which this SQL expression holds.", metavar="EXPR")

    def __post_init__(self) -> None:
        object.__setattr__(self, "by", self.by or None)
        _ = self.shaping  # Making it refuses a wrong option.
        if self.max_categories is not None and not 1 <= self.max_categories <= 1 << 26:
            raise UsageError(f"--max-categories is {self.max_categories}, not between 1 and {1 << 26}")
        if not 2 <= self.degree <= MAX_DEGREE:
            raise UsageError(f"--degree is {self.degree}, not between 2 and {MAX_DEGREE}")
        if self.degree != 2 and not self.poly:
            raise UsageError("--degree needs --poly, with the columns to raise; --poly '*' takes all")
        if len(self.cross) > MAX_CROSSES:
            raise UsageError(f"there are {len(self.cross)} crosses, past the limit of {MAX_CROSSES}; use * in names")
        for cross, sides in zip(self.cross, self.crosses, strict=True):
            if len(sides) != 2 or not all(sides):
                raise UsageError(f"write --cross {quoted(cross)} as two names, A:B; ? stands for a colon in a name")
        for role, name in self.roles.items():
            if role != "target" and name == self.target:
                raise UsageError(
                    f"{quoted(name)} is both --target and {flag(role.split()[0])}; name another column for one"
                )
        self._check_history()

    def _check_history(self) -> None:
        if not 100 <= self.max_history <= 1 << 30:
            raise UsageError(f"--max-history is {self.max_history}, not between 100 and {1 << 30}")
        if self.max_history != FeatureSettings.max_history and not self.spans:
            raise UsageError("--max-history needs --lag or --rolling")
        if len(self.spans) > MAX_SPANS:
            raise UsageError(f"--lag and --rolling give {len(self.spans)} features, past the limit of {MAX_SPANS}")
        for span in self.spans:
            if span.is_time and self.time is None:
                raise UsageError(f"{span} needs --time, with the column of the events' times")
            if not span.is_time and span.length > self.max_history // 2:
                raise UsageError(f"{span} needs a --max-history of at least {2 * span.length:.0f}")

    @property
    def spans(self) -> list[Lookback]:
        """In one order, however the options list them."""
        found = {Lookback.parse(option, text) for option in ("lag", "rolling") for text in getattr(self, option)}
        return sorted(found, key=lambda span: (span.column, span.option, span.is_time, span.length, span.written))

    @property
    def roles(self) -> dict[str, str]:
        """Each role's column. The later columns of `--by` have the roles `by 2`, `by 3` and so on."""
        single = {role: name for role in ROLES if isinstance(name := getattr(self, role), str)}
        return single | dict(zip(self.key_roles, self.by or (), strict=True))

    @property
    def key_roles(self) -> list[str]:
        return [f"by {at + 1}" if at else "by" for at in range(len(self.by or ()))]

    @property
    def shaping(self) -> Shaping:
        return Shaping.of(self.unwrap, self.where, self.derive)

    @property
    def decimal_mark(self) -> int:
        """As a byte, or 0 if it is not known."""
        return {None: 0, "thousands": ord("."), "decimal": ord(",")}[self.commas]

    @property
    def crosses(self) -> tuple[tuple[str, ...], ...]:
        return tuple(tuple(side.strip() for side in cross.split(":")) for cross in self.cross)
