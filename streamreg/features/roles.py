"""Matches the names in the options to a batch's columns."""

import functools
import re
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from streamreg.features.settings import ROLES, FeatureSettings
from streamreg_connectors.errors import UsageError, listing, quoted
from streamreg_connectors.options import flag, suggestion
from streamreg_connectors.source import Reading

NAMING_OPTIONS = (*ROLES, "features", "categorical", "ignore")


class Layout(NamedTuple):
    roles: dict[str, str]
    """The column for each role that has one."""
    plain: list[str]
    categorical: list[str]
    """Both are sorted, so that the order of a file's columns changes nothing."""


class Roles:
    """Names match regardless of case and outer spaces. A pattern also matches all that is nested under it."""

    def __init__(self, settings: FeatureSettings, classifies: bool) -> None:
        self.settings = settings
        self._special = {_fold(name) for name in settings.roles.values()}
        spelled = ("id", "by", "target") if classifies else ("id", "by")
        self._spelled = {_fold(name) for role, name in settings.roles.items() if role in spelled}

    def reading(self, batch_size: int) -> Reading:
        settings = self.settings
        names = (*settings.roles.values(), *settings.features, *settings.ignore, *settings.categorical)
        return Reading(self.is_wanted, self.is_verbatim, tuple(n for n in names if not _is_pattern(n)), batch_size)

    def is_wanted(self, name: str) -> bool:
        return _fold(name) in self._special or self.is_feature(name)

    def is_verbatim(self, name: str) -> bool:
        return _fold(name) in self._spelled or _matches(self.settings.categorical, name)

    def is_feature(self, name: str) -> bool:
        chosen = not self.settings.features or _matches(self.settings.features, name)
        return chosen and not _matches(self.settings.ignore, name)

    def keeps_term(self, name: str) -> bool:
        """Whether a term's column is a feature."""
        column = name.partition("=")[0]
        return _fold(column) not in self._special and self.is_feature(column)

    def layout(self, names: Sequence[str], marked: Mapping[str, str]) -> Layout:
        """`marked` holds the roles that the format gives, which the options override."""
        roles = dict(marked)
        for role, wanted in self.settings.roles.items():
            found = [wanted] if wanted in names else [name for name in names if _fold(name) == _fold(wanted)]
            if found:
                roles[role] = min(found)
        # Another spelling of the target is no feature either, or it would leak the label.
        rest = (name for name in names if name not in roles.values() and _fold(name) not in self._special)
        features = sorted(filter(self.is_feature, rest))
        categorical = {name for name in features if _matches(self.settings.categorical, name)}
        return Layout(roles, [name for name in features if name not in categorical], sorted(categorical))

    def check_header(self, names: Sequence[str], where: str, only: Collection[str] = NAMING_OPTIONS) -> None:
        """Refuse a header that lacks a column that these options name."""
        wanted = []
        for option in only:
            value = getattr(self.settings, option) or ()
            wanted += [
                (option, name) for name in ([value] if isinstance(value, str) else value) if not _is_pattern(name)
            ]
        for option, name in wanted:
            found = [column for column in names if _matches((name,), column)]
            if not found:
                hint = suggestion(name, names) or "."
                raise UsageError(
                    f"{where} has no column {quoted(name)} for {flag(option)}{hint} It has: {listing(names)}"
                )
            twins = [column for column in found if _fold(column) == _fold(name)]
            if option in self.settings.roles and len(twins) > 1 and name not in twins:
                raise UsageError(
                    f"{where}: {flag(option)} {quoted(name)} could be {' or '.join(map(quoted, twins))}; spell it exactly"
                )


def _fold(name: str) -> str:
    return name.strip().casefold()


def _is_pattern(name: str) -> bool:
    return "*" in name or "?" in name


def _matches(patterns: tuple[str, ...], name: str) -> bool:
    return bool(patterns) and _expression(patterns).fullmatch(_fold(name)) is not None


@functools.cache
def _expression(patterns: tuple[str, ...]) -> re.Pattern[str]:
    # Not fnmatch: brackets are common in column names.
    choices = (re.escape(_fold(pattern)).replace(r"\*", ".*").replace(r"\?", ".") for pattern in patterns)
    return re.compile(rf"(?:{'|'.join(choices)})(?:[.^].*)?", re.DOTALL)
