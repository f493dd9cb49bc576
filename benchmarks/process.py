"""Times a whole process."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from typing import NamedTuple

STREAMREG = (sys.executable, "-m", "streamreg")
VOWPAL = (sys.executable, "-m", "vowpalwabbit", "--quiet")
ONE_CORE = ("taskset", "-c", "0")

# A child's peak memory starts from its parent's, so a small process stands between this one and the command.
_SPAWN = """
import os, sys, time
began = time.perf_counter()
_, status, usage = os.wait4(os.spawnvp(os.P_NOWAIT, sys.argv[2], sys.argv[2:]), 0)
with open(sys.argv[1], "w") as file:
    print(time.perf_counter() - began, usage.ru_utime + usage.ru_stime, usage.ru_maxrss, file=file)
sys.exit(os.waitstatus_to_exitcode(status))
"""


class Cost(NamedTuple):
    wall: float
    cpu: float
    megabytes: float
    stdout: str


def piped(path: object, command: Sequence[object]) -> list[object]:
    return ["sh", "-c", 'cat "$0" | "$@"', path, *command]


def measure(command: Sequence[object], **environment: str) -> Cost:
    with tempfile.NamedTemporaryFile("r") as figures:
        arguments = [sys.executable, "-S", "-c", _SPAWN, figures.name, *map(str, command)]
        # The peers were installed with their bytecode, so a checkout must be allowed to keep its own.
        variables = os.environ | {"PYTHONDONTWRITEBYTECODE": ""} | environment
        done = subprocess.run(arguments, capture_output=True, text=True, env=variables)
        if done.returncode:
            raise RuntimeError(f"{' '.join(map(str, command))} failed:\n{done.stderr}")
        wall, cpu, peak = map(float, figures.read().split())
    return Cost(wall, cpu, peak / (1e6 if sys.platform == "darwin" else 1e3), done.stdout)
