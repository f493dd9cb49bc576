"""Where a job reads, writes and keeps its state, by its options."""

import hashlib
import os
import re
from collections.abc import Mapping
from pathlib import Path

from streamreg.engine.commit import EVENTS, LABELS
from streamreg.engine.outputs import ANOMALIES, DEAD_LETTER, PREDICTIONS
from streamreg.engine.settings import CheckpointSettings, LabelSettings, OutputSettings
from streamreg.features.settings import FeatureSettings
from streamreg.job.options import Options
from streamreg.learners.settings import ModelSettings
from streamreg_base.errors import UsageError, printable
from streamreg_base.options import flag
from streamreg_connectors.endpoint import Endpoint
from streamreg_connectors.sink import Sink
from streamreg_connectors.source import Source

DEFAULT_FOLDERS = Path("streamreg-state")
DEAD_LETTER_NAME, DEAD_LETTER_BYTES = "rejected.jsonl", 32 << 20


def source_endpoints(location: str | Source, options: Options) -> dict[str, Endpoint]:
    """By role."""
    labels = options[LabelSettings].labels
    return {EVENTS: options.endpoint(location)} | ({LABELS: options.endpoint(labels)} if labels else {})


def sink_endpoints(options: Options, folder: Path | None) -> dict[str, Endpoint]:
    """By role."""
    settings = options[OutputSettings]
    default = folder and str(folder / DEAD_LETTER_NAME)
    addresses = {PREDICTIONS: settings.predictions, DEAD_LETTER: settings.dead_letter or default}
    addresses[ANOMALIES] = settings.anomalies
    return {role: options.endpoint(address) for role, address in addresses.items() if address}


def make_sink(role: str, endpoint: Endpoint, options: Options) -> Sink:
    if role == DEAD_LETTER and not options[OutputSettings].dead_letter:
        return endpoint.sink(overwrite=True, max_bytes=DEAD_LETTER_BYTES)
    return endpoint.sink(options[OutputSettings].overwrite)


def refuse_loops(source: Endpoint, written: Mapping[str, Endpoint]) -> None:
    """A job must not read what it writes, nor write two things to one file. `written` is by option."""
    files: dict[str, str] = {}
    for option, sink in written.items():
        name = printable(sink.address)
        twin = files.setdefault(os.path.realpath(sink.address), option) if sink.file else option
        if twin != option and sink.address != os.devnull:
            raise UsageError(f"{flag(twin)} and {flag(option)} are both {name}; give each its own")
        if source.would_read(sink):
            raise UsageError(f"the source would read {flag(option)} {name} as events; put it somewhere else")


def checkpoint_path(location: str | Source, options: Options) -> Path | None:
    """A job that reads a topic or a followed file always has one, named from the source, the target and the model."""
    if checkpoint := options[CheckpointSettings].checkpoint:
        return Path(checkpoint)
    name = next((own.state_name for own in source_endpoints(location, options).values() if own.state_name), None)
    if name is None:
        return None
    parts = [name, options[FeatureSettings].target or "", options[ModelSettings].model]
    readable = re.sub(r"[^\w.+]+", "-", "-".join([Path(name).name[:40], parts[1][:40], parts[2]]), flags=re.ASCII)
    return DEFAULT_FOLDERS / f"{readable.strip('-.')}-{hashlib.sha256(repr(parts).encode()).hexdigest()[:6]}"
