"""Asks a job to promote a model, through its folder: whoever may write its checkpoints may do so, and nobody else."""

from pathlib import Path

_NAME = "promote"


def request_promotion(folder: Path, model: str) -> None:
    partial = folder / f".{_NAME}.new"
    partial.write_text(model, encoding="utf-8")
    partial.replace(folder / _NAME)


def requested_promotion(folder: Path) -> str | None:
    try:
        return (folder / _NAME).read_text(encoding="utf-8", errors="replace")
    except FileNotFoundError:
        return None


def finish_promotion(folder: Path, model: str) -> None:
    """A request for another model may have come during the checkpoint, and it stands."""
    if requested_promotion(folder) == model:
        (folder / _NAME).unlink(missing_ok=True)
