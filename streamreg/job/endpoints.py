"""Picks the connector for an address."""

import hashlib
import os
import re
from collections.abc import Mapping
from pathlib import Path

from streamreg.engine.outputs import DEAD_LETTER, PREDICTIONS
from streamreg.engine.settings import OutputSettings
from streamreg.features.settings import FeatureSettings
from streamreg.job.options import Options
from streamreg.learners.settings import ModelSettings
from streamreg_base.errors import UsageError, printable
from streamreg_base.options import flag
from streamreg_connectors.files.settings import FileSettings
from streamreg_connectors.files.sink import FileSink
from streamreg_connectors.files.source import FileSource
from streamreg_connectors.kafka.settings import SCHEME, KafkaSettings, parse_url
from streamreg_connectors.sink import Sink
from streamreg_connectors.source import Source

DEFAULT_FOLDERS = Path("streamreg-state")
DEAD_LETTER_NAME, DEAD_LETTER_BYTES = "rejected.jsonl", 32 << 20


def is_topic(location: object) -> bool:
    return isinstance(location, str) and location.startswith(SCHEME)


def make_source(
    location: str | Source, options: Options, group: str | None = None, share: tuple[int, int] = (0, 1)
) -> Source:
    if isinstance(location, Source):
        return location
    if is_topic(location):
        from streamreg_connectors.kafka.source import KafkaSource

        return KafkaSource(location, options[KafkaSettings], group, share)
    return FileSource(location, options[FileSettings], share)


def sink_locations(options: Options, folder: Path | None) -> dict[str, str]:
    """By role."""
    settings = options[OutputSettings]
    default = folder and str(folder / DEAD_LETTER_NAME)
    locations = {PREDICTIONS: settings.predictions, DEAD_LETTER: settings.dead_letter or default}
    return {role: location for role, location in locations.items() if location}


def make_sink(role: str, location: str, options: Options) -> Sink:
    settings = options[OutputSettings]
    if is_topic(location):
        from streamreg_connectors.kafka.sink import KafkaSink

        return KafkaSink(location, options[KafkaSettings])
    if role == DEAD_LETTER and not settings.dead_letter:
        return FileSink(location, overwrite=True, max_bytes=DEAD_LETTER_BYTES)
    return FileSink(location, settings.overwrite)


def refuse_loops(location: str | Source, source: Source, written: Mapping[str, str]) -> None:
    """A job must not read what it writes, nor write two things to one file. `written` is by option."""
    files: dict[str, str] = {}
    for option, place in written.items():
        if is_topic(place):
            loops = is_topic(location) and bool({*parse_url(place).topics} & {*parse_url(str(location)).topics})
        else:
            loops = place != "-" and isinstance(source, FileSource) and source.would_read(place)
            twin = files.setdefault(os.path.realpath(place), option)
            if twin != option and place != os.devnull:
                raise UsageError(f"{flag(twin)} and {flag(option)} are both {printable(place)}; give each its own")
        if loops:
            raise UsageError(
                f"the source would read {flag(option)} {printable(place)} as events; put it somewhere else"
            )


def default_folder(location: str, options: Options) -> Path:
    """Named from the source, the target and the model, but not from the brokers, which may change."""
    what = "+".join(parse_url(location).topics) if is_topic(location) else os.path.abspath(location)  # noqa: PTH100
    parts = [what, options[FeatureSettings].target or "", options[ModelSettings].model]
    readable = re.sub(r"[^\w.+]+", "-", "-".join([Path(what).name[:40], parts[1][:40], parts[2]]), flags=re.ASCII)
    return DEFAULT_FOLDERS / f"{readable.strip('-.')}-{hashlib.sha256(repr(parts).encode()).hexdigest()[:6]}"
