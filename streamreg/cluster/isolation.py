"""Keeps a Ray that is started on this machine from contacting any other, which by default it does."""

import contextlib
import ipaddress
import os
import secrets
import site
import socket
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

LOOPBACK_ONLY = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
"""Despite its name, also on Linux. Else Ray listens on the address that routes towards a public DNS server."""
NO_STATISTICS = {"RAY_USAGE_STATS_ENABLED": "0"}
_TOKEN = secrets.token_hex(32)
"""Keeps this machine's other users from running code through Ray. A process can have only one."""
_LONGEST_FOLDER = 16
"""Ray's sockets lie deep in its folder, and their paths have at most about 100 bytes."""


def is_loopback(address: str) -> bool:
    host = address.rpartition(":")[0].strip("[]")
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


@contextlib.contextmanager
def environment(variables: Mapping[str, str]) -> Iterator[None]:
    earlier = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in earlier.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


@contextlib.contextmanager
def isolated() -> Iterator[tuple[str, dict[str, str]]]:
    """A private folder for Ray's files, and the environment variables to start it with."""
    parent = tempfile.gettempdir() if len(tempfile.gettempdir()) <= _LONGEST_FOLDER else "/tmp"
    with (
        tempfile.TemporaryDirectory(prefix="streamreg-", dir=parent, ignore_cleanup_errors=True) as home,
        socket.create_server(("127.0.0.1", 0)) as dead_end,
    ):
        # Without this file in HOME, Ray asks the metadata services of three clouds which one it is on.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}\n")
        variables = {
            "HOME": home,
            # Ray may report even that its statistics are off.
            "RAY_USAGE_STATS_REPORT_URL": f"http://127.0.0.1:{dead_end.getsockname()[1]}/",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": _TOKEN,
            # Ray would lower the workers' priority, and on a busy machine they would starve.
            "RAY_worker_niceness": "0",
            # The user's packages and compiled kernels are still under the real HOME.
            "PYTHONUSERBASE": site.getuserbase(),
            "XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"),  # noqa: PTH111
        }
        yield home, variables | LOOPBACK_ONLY | NO_STATISTICS
