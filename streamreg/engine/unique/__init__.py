"""`--unique`: takes each value of some columns once."""

from typing import TYPE_CHECKING

from streamreg.engine.settings import UniqueSettings
from streamreg.models.model import Model

if TYPE_CHECKING:
    from streamreg.engine.unique.repeats import RepeatFilter


def repeat_filter(settings: UniqueSettings, model: Model) -> "RepeatFilter | None":
    """None without `--unique`, and the filter's code is then not loaded."""
    if not settings.unique:
        return None
    from streamreg.engine.unique.repeats import RepeatFilter

    return RepeatFilter(settings, model.encoder.roles)
