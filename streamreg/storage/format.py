"""A checkpoint's bytes: a tree of JSON values and arrays, as one checksummed safetensors file."""

import errno
import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
from numpy.typing import NDArray

from streamreg_base.errors import UsageError

VERSION = 2
_ARRAY = "$array"

Tree = dict[str, Any]


class DamagedError(UsageError):
    """The bytes are not a whole checkpoint."""


def save(path: Path, tree: Tree) -> None:
    """Straight from the arrays: a copy would double the memory, and no request could be answered while it was made."""
    arrays: dict[str, NDArray[Any]] = {}

    def set_aside(value: object) -> object:
        if isinstance(value, Mapping):
            return dict(value)
        if isinstance(value, np.generic):
            return value.item()
        if not isinstance(value, np.ndarray):
            raise TypeError(f"a checkpoint cannot hold a {type(value).__name__}")
        name = str(len(arrays))
        # safetensors saves a strided array wrongly, without a word.
        arrays[name] = np.asarray(value, order="C")
        return {_ARRAY: name}

    text = json.dumps({"version": VERSION, "state": tree}, default=set_aside)
    try:
        safetensors.numpy.save_file(arrays, path, {"streamreg": text, "sha256": _digest(text, arrays)})
    except safetensors.SafetensorError as error:
        raise OSError(errno.EIO, str(error).rpartition(": ")[2]) from None


def load(path: Path) -> Tree:
    path.open("rb").close()  # To safetensors, any file that it cannot open is missing.
    try:
        with safetensors.safe_open(path, "np", backend="pread") as file:
            metadata = file.metadata()
            text, digest, arrays = metadata["streamreg"], metadata["sha256"], file.get_tensors()
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError):
        raise DamagedError(f"{path} is cut short, damaged, or not a streamreg checkpoint") from None
    # Every version shares this checksum, so a flipped bit is never taken for a newer format.
    if digest != _digest(text, arrays):
        raise DamagedError(f"{path} is damaged: its checksum does not match")
    content = json.loads(text, object_hook=lambda node: arrays[node[_ARRAY]] if node.keys() == {_ARRAY} else node)
    if content["version"] > VERSION:
        raise UsageError(
            f"{path} has checkpoint format {content['version']}, and this streamreg reads up to {VERSION}; upgrade it"
        )
    state: Tree = content["state"]
    if content["version"] < VERSION:
        from streamreg.storage.migrations import migrate

        migrate(state, content["version"])
    return state


def _digest(text: str, arrays: dict[str, NDArray[Any]]) -> str:
    digest = hashlib.sha256(text.encode(errors="replace"))
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype.str} {array.shape}".encode())
        digest.update(array.reshape(-1).view(np.uint8).data)
    return digest.hexdigest()
