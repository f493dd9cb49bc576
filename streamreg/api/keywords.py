"""The settings of a model as keyword arguments."""

import inspect
import re
from collections.abc import Callable, Container, Iterable, Mapping
from typing import Any

from streamreg.api.direct import DirectModel
from streamreg.api.labels import spell
from streamreg.features.settings import FeatureSettings
from streamreg.learners.per_key.settings import KeySettings
from streamreg.learners.settings import ModelSettings
from streamreg.models.model import Model
from streamreg_base.errors import UsageError
from streamreg_base.options import as_values, build, fields, refuse_unknown

FIELDS = {field.name: field for group in (ModelSettings, FeatureSettings, KeySettings) for field in fields(group)}
DEFAULTS = {name: None if field.default == () else field.default for name, field in FIELDS.items()}
"""None stands for no names, since river cannot clone an empty tuple."""
_PEERS_KEYWORDS = {
    **dict.fromkeys(("l2", "alpha"), "penalty"),
    "l1": "penalty, with l1_ratio=1",
    **dict.fromkeys(("lr", "eta0", "learning_rate"), "no step size, or an optimizer with step_size"),
}


def constructor(defaults: Mapping[str, Any], then: Callable[[Any], None] | None = None) -> Callable[..., None]:
    """An `__init__` that stores these keywords, with the signature in which river and scikit-learn look for them."""

    def __init__(self: Any, **options: Any) -> None:
        for name in options.keys() & _PEERS_KEYWORDS.keys():
            raise UsageError(f'{type(self).__name__}: there is no option "{name}"; use {_PEERS_KEYWORDS[name]}')
        refuse_unknown(options, defaults, type(self).__name__)
        vars(self).update({**defaults, **options})
        if then:
            then(self)

    keyword = inspect.Parameter.KEYWORD_ONLY
    parameters = [inspect.Parameter(name, keyword, default=default) for name, default in defaults.items()]
    instance = inspect.Parameter("self", inspect.Parameter.POSITIONAL_OR_KEYWORD)
    __init__.__signature__ = inspect.Signature([instance, *parameters])  # type: ignore[attr-defined]
    __init__.__doc__ = "\n".join(f"{name}: {FIELDS[name].metadata['help']}" for name in defaults)
    return __init__


def as_config(options: Mapping[str, Any]) -> dict[str, Any]:
    """As a config file would give them: no None, any collection as a tuple, and classes as text."""
    values = {name: tuple(value) if _is_collection(value) else value for name, value in options.items()}
    if isinstance(values.get("classes"), tuple):
        values["classes"] = tuple(map(spell, values["classes"]))
    return {name: value for name, value in values.items() if value is not None}


def model_settings(options: Mapping[str, Any]) -> ModelSettings:
    try:
        return build(ModelSettings, as_config(options))
    except UsageError as error:
        raise in_keywords(error) from None


def new_model(options: Mapping[str, Any]) -> DirectModel:
    try:
        features, bounds = build(FeatureSettings, as_config(options)), build(KeySettings, as_config(options))
        direct = DirectModel(Model(features, model_settings(options), {}, bounds), {})
        if direct.model.needs_times and features.time is None:
            raise UsageError("a --horizon that is a time needs --time, with the column of the events' times")
    except UsageError as error:
        raise in_keywords(error) from None
    direct.name_classes(class_objects(options))
    return direct


def class_objects(options: Mapping[str, Any]) -> list[Any]:
    return list(options["classes"]) if _is_collection(options.get("classes")) else []


def options_of(model: Model) -> dict[str, Any]:
    values = as_values(model.settings) | as_values(model.features) | as_values(model.key_settings)
    return {name: None if value == () else value for name, value in values.items()}


def in_keywords(error: UsageError, known: Container[str] = FIELDS) -> UsageError:
    """The message with `step_size` for `--step-size`."""

    def keyword(flag: re.Match[str]) -> str:
        return name if (name := flag[1].replace("-", "_")) in known else flag[0]

    return UsageError(re.sub(r"--([a-z][a-z0-9-]*)", keyword, str(error)))


def _is_collection(value: object) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping)
