"""A file as an object of an S3 server on loopback, for the speed table. Needs SeaweedFS's `weed` on the PATH."""

import contextlib
import os
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from unittest import mock

from tests.s3 import ENVIRONMENT, S3Server


@contextlib.contextmanager
def uploaded(paths: Sequence[Path]) -> Iterator[dict[Path, str]]:
    """Each file's address. Meanwhile the environment points at the server, and at nothing else."""
    with (
        mock.patch.dict(os.environ, ENVIRONMENT),
        tempfile.TemporaryDirectory() as folder,
        S3Server(folder) as server,
        mock.patch.dict(os.environ, server.environment(server.url)),
    ):
        for path in paths:
            server.put(f"events/{path.name}", path.read_bytes())
        yield {path: server.address(f"events/{path.name}") for path in paths}
