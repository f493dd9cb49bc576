"""Matches the names in the options to a batch's columns."""

import functools
import logging
import re
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from streamreg.features.settings import ROLES, FeatureSettings
from streamreg_base.errors import UsageError, listing, quoted
from streamreg_base.options import flag, suggestion
from streamreg_base.unicode import compose
from streamreg_connectors.source import RECORD_PARTS, Reading

log = logging.getLogger(__name__)

MAX_COLUMNS = 10_000
"""The most numbers that are centred, and so cost time in every event."""

PARTS = {
    "hour": tuple(map(str, range(24))),
    "weekday": ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"),
    "month": ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"),
}
"""The categories that a timestamp gives, with their values."""

_LISTS = ("features", "categorical", "text", "sparse", "ignore", "cross", "poly", "bins", "lag", "rolling")
NAMING_OPTIONS = (*ROLES, *_LISTS)

IGNORED, ROLE, PLAIN, SPARSE, CATEGORICAL, TEXT = range(6)
"""What the options make of a name. From PLAIN on, it is a feature."""
_MAX_REMEMBERED = 1 << 17

ENVELOPE = "_envelope."
"""Begins the names of a record's fields outside `--unwrap`."""


class ColumnRoles(NamedTuple):
    roles: dict[str, str]
    """The column for each role that has one."""
    features: list[str]


class Roles:
    """Names match regardless of case and outer spaces. A pattern also matches all that is nested under it."""

    def __init__(self, settings: FeatureSettings, classifies: bool, full_calendar: bool) -> None:
        self.settings, self.classifies, self.full_calendar = settings, classifies, full_calendar
        self._parts = tuple(PARTS) if full_calendar else ("hour", "weekday")
        self._special = {fold(name) for name in settings.roles.values()}
        spelled = ("id", *settings.key_roles, *["target"] * classifies)
        self._spelled = {fold(name) for role, name in settings.roles.items() if role in spelled}
        self._kinds: dict[str, int] = {}
        spans = settings.spans
        self._of_history = {fold(span.name) for span in spans}
        self.lagged = sorted({fold(span.column) for span in spans if not self.is_target(span.column)})
        """The columns, but for the target, that `--lag` and `--rolling` read. They need not be features."""
        # Worked out once, as one event with a long vector brings more names than are remembered.
        chosen = [fold(name) for name in settings.features]
        self._chosen = _expression(settings.features) if chosen else None
        self._times = {name.rpartition(".")[0] for name in chosen if name.rpartition(".")[2] in self._parts}
        self._parents = {name[:at] for name in chosen for at, letter in enumerate(name) if letter == "."}
        lists = settings.ignore, settings.text, settings.categorical, settings.sparse
        declared = zip((IGNORED, TEXT, CATEGORICAL, SPARSE), lists, strict=True)
        self._declared = [(kind, _expression(patterns)) for kind, patterns in declared if patterns]
        self._asides = RECORD_PARTS, ENVELOPE
        """The prefixes of what comes beside an event, such as a Kafka key. It is no feature unless it is named."""
        named = [
            name for option in _LISTS if option not in ("ignore", "lag", "rolling") for name in self._named_by(option)
        ]
        self._named_asides = tuple(name for name in named if fold(name).startswith(self._asides))
        self.stand_ins = _stand_ins(settings) - set(map(fold, named))
        """The folded names of columns that would be features, but that a derived role is made from."""
        self.time_parts = self._asked_of_time() if settings.time is not None and full_calendar else ()
        """The parts of the `--time` column that are features."""
        self.predicts_by_time = bool(self.time_parts) or any(span.is_time for span in spans)
        for option in ("text", "cross", "poly", "bins"):
            for name in self._named_by(option):
                if not _is_pattern(name) and (self._find_kind(name) == ROLE or matches(settings.ignore, name)):
                    raise UsageError(f"{flag(option)} names {quoted(name)}, which another option makes no feature")

    def __reduce__(self) -> tuple[Any, ...]:
        return roles_of, (self.settings, self.classifies, self.full_calendar)

    def reading(self, batch_size: int) -> Reading:
        listed = (name for option in _LISTS for name in self._named_by(option) if not _is_pattern(name))
        names = (*self.settings.roles.values(), *listed)
        forms = (
            form for name in names for form in dict.fromkeys(unicodedata.normalize(f, name) for f in ("NFC", "NFD"))
        )
        return Reading(self.is_wanted, self.is_verbatim, tuple(forms), batch_size, self.settings.commas == "decimal")

    def kind(self, name: str) -> int:
        kind = self._kinds.get(name)
        if kind is None:
            if len(self._kinds) >= _MAX_REMEMBERED:
                self._kinds = {}
            kind = self._find_kind(name)
            if len(name) <= 256:
                self._kinds[name] = kind
        return kind

    @functools.cached_property
    def goes_by_namespace(self) -> bool:
        """Whether the options treat all names alike that are the same up to a `^`, such as `user^age` and `user^id`."""
        listed = [name for option in _LISTS for name in self._named_by(option)]
        names = (*listed, *self._special, *self._of_history, *self.stand_ins)
        return not any("^" in name or _is_pattern(name.rstrip("*")) for name in names)

    def is_target(self, name: str) -> bool:
        """Where no option names it, as in Python, the target is `y`."""
        return fold(name) == fold(self.settings.target or "y")

    def gives_part(self, column: str, part: str) -> bool:
        """Whether this part of a timestamp in the column is a feature."""
        return part in self._parts and self.kind(f"{column}.{part}") >= PLAIN

    def is_wanted(self, name: str) -> bool:
        """A map is wanted if `--features` names one of its keys."""
        return self.kind(name) != IGNORED or fold(name) in self._parents or fold(name) in self.lagged

    def is_verbatim(self, name: str) -> bool:
        return fold(name) in self._spelled or self.kind(name) >= CATEGORICAL

    def holds_names(self, name: str) -> bool:
        """Whether the options make even `NA` a value of this column."""
        is_key = fold(name) in (fold(own) for own in (self.settings.id, *(self.settings.by or ())) if own)
        return is_key or self.kind(name) == CATEGORICAL

    def layout(self, names: Sequence[str], marked: Mapping[str, str]) -> ColumnRoles:
        """`marked` holds the roles that the format gives, which the options override."""
        roles = dict(marked) | {role: found[0] for role, found in self.spellings(names).items()}
        return ColumnRoles(roles, [name for name in names if self.kind(name) >= PLAIN and name not in roles.values()])

    def spellings(self, names: Sequence[str]) -> dict[str, list[str]]:
        """For each role that has any, the names that match it, the exact one first."""
        special = sorted(name for name in names if self.kind(name) == ROLE)
        found = {
            role: sorted((name for name in special if fold(name) == fold(wanted)), key=wanted.__ne__)
            for role, wanted in self.settings.roles.items()
        }
        return {role: own for role, own in found.items() if own}

    def check_header(self, names: Sequence[str], where: str, only: Collection[str] = NAMING_OPTIONS) -> None:
        """Refuse a header that lacks a column that these options name, or that has too many."""
        spellings, roles = self.spellings(names), {name: role for role, name in self.settings.roles.items()}
        for option in only:
            for name in self._named_by(option):
                twins = spellings.get(roles[name], []) if option in ROLES else []
                found = twins if option in ROLES else _is_pattern(name) or _has(names, name)
                if not found:
                    hint = suggestion(name, names) or "."
                    raise UsageError(
                        f"{where} has no column {quoted(name)} for {flag(option)}{hint} It has: {listing(names)}"
                    )
                if len(twins) > 1 and name not in twins:
                    choices = " or ".join(map(quoted, twins))
                    raise UsageError(f"{where}: {flag(option)} {quoted(name)} could be {choices}; spell it exactly")
        if len(names) > MAX_COLUMNS and (count := sum(self.kind(name) == PLAIN for name in names)) > MAX_COLUMNS:
            raise UsageError(
                f"{where} has {count:,} columns, past the limit of {MAX_COLUMNS:,}. Choose some with --features, "
                "or learn them as sparse features, where empty is zero, with --sparse '*'"
            )

    def absent(self, option: str, names: Sequence[str]) -> list[str]:
        """The names that an option gives which are none of these columns."""
        return [name for name in self._named_by(option) if not (_is_pattern(name) or _has(names, name))]

    def warn_of_absent(self, events: int) -> None:
        """Without a header a name may yet come, so none is refused. But a misspelt `--ignore` can leak the label."""
        met = list(self._kinds)
        for option in NAMING_OPTIONS:
            for name in self._named_by(option) if option not in ("target", "sparse") else ():
                if not (_is_pattern(name) or any(matches((name,), own) for own in met)):
                    hint = suggestion(name, met) or "."
                    log.warning(
                        "None of the first %d events has %s, which %s names%s", events, quoted(name), flag(option), hint
                    )

    @property
    def needed_to_predict(self) -> tuple[str, ...]:
        """The options whose columns a table must have to be predicted."""
        return ("by", "offset", *["time"] * self.predicts_by_time)

    def _asked_of_time(self) -> tuple[str, ...]:
        """Only a name under the column asks, as `at.hour` or `at.*` does. A plain `*` does not."""
        time = self.settings.time or ""
        named = (name for option in ("features", "categorical", "cross") for name in self._named_by(option))
        asking = tuple(name for name in named if fold(name).startswith(f"{fold(time)}."))
        return tuple(part for part in PARTS if matches(asking, f"{time}.{part}") and self.gives_part(time, part))

    def _named_by(self, option: str) -> Sequence[str]:
        """The columns that the events must bring for it."""
        names = getattr(self.settings, option) or ()
        if option == "cross":
            names = [side for sides in self.settings.crosses for side in sides]
        elif option in ("lag", "rolling"):
            names = [own.column for own in self.settings.spans if own.option == option]
            names = [name for name in dict.fromkeys(names) if not self.is_target(name)]
        return [names] if isinstance(names, str) else [name for name in names if fold(name) not in self._of_history]

    def _find_kind(self, name: str) -> int:
        folded = fold(name)
        if folded in self._special:  # Another spelling of the target is no feature either, or it would leak.
            return ROLE
        if folded in self._of_history:
            return PLAIN
        if folded in self.stand_ins or (folded.startswith(self._asides) and not matches(self._named_asides, name)):
            return IGNORED
        if self._chosen and not (self._chosen.fullmatch(folded) or folded in self._times):
            return IGNORED
        for kind, expression in self._declared:
            if expression.fullmatch(folded):
                return kind
        return PLAIN


@functools.lru_cache(maxsize=16)
def roles_of(settings: FeatureSettings, classifies: bool, full_calendar: bool = True) -> Roles:
    """Copies of a model share one, with what it has remembered.

    A model of checkpoint format 1 lacks the `full_calendar`: its dates give no month, and its `--time` no part.
    """
    return Roles(settings, classifies, full_calendar)


def _stand_ins(settings: FeatureSettings) -> set[str]:
    """The columns that `--derive` makes the target from, which would leak it, and those it copies into another role."""
    roles, found = set(map(fold, settings.roles.values())), set[str]()
    leaking = {fold(settings.target or "")}
    for name, text in reversed(settings.shaping.derive):
        if fold(name) in roles | leaking:
            from streamreg.features.shape.expression import formula_of

            expression = formula_of(name, text).expression
            if fold(name) in leaking:
                leaking.update(map(fold, expression.columns))
            elif expression.is_copy:
                found.update(map(fold, expression.columns))
    return (found | leaking) - roles - {""}


def fold(name: str) -> str:
    return compose(name.casefold()).strip()


def matches(patterns: tuple[str, ...], name: str) -> bool:
    return bool(patterns) and _expression(patterns).fullmatch(fold(name)) is not None


def _is_pattern(name: str) -> bool:
    return "*" in name or "?" in name


def _has(names: Sequence[str], wanted: str) -> bool:
    """A name may also be something within a column: the hour of a time, or a key of a map."""
    return any(matches((wanted,), name) or fold(wanted).startswith(f"{fold(name)}.") for name in names)


@functools.lru_cache(maxsize=256)
def _expression(patterns: tuple[str, ...]) -> re.Pattern[str]:
    # Not fnmatch: brackets are common in column names.
    choices = (re.escape(fold(pattern)).replace(r"\*", ".*").replace(r"\?", ".") for pattern in patterns)
    return re.compile(rf"(?:{'|'.join(choices)})(?:[.^].*)?", re.DOTALL)
