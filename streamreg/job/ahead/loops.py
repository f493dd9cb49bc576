"""Has a second process compile a job's learners while the job itself compiles its readers.

The two meet only in the cache of compiled code, so if the second one fails, the job compiles its learners itself.
"""

import contextlib
import gc
import pickle
import subprocess
import sys
import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from numba.core import event

from streamreg.learners.kernel import kernel_of
from streamreg.learners.loop import SIGNATURE, compile_loop, loop_function
from streamreg.learners.registry import make_learner

if TYPE_CHECKING:
    from streamreg.job.options import Options


@contextlib.contextmanager
def compiling_beside(options: "Options") -> Iterator[None]:
    """It does nothing until this process first has to compile, so a start from the cache pays nothing."""
    with contextlib.ExitStack() as stack, event.install_listener("numba:compile", _FirstCompilation(options, stack)):
        yield


class _FirstCompilation(event.Listener):  # type: ignore[misc]
    def __init__(self, options: "Options", stack: contextlib.ExitStack) -> None:
        self._options, self._stack, self._has_come = options, stack, False

    def on_start(self, compilation: Any) -> None:
        if self._has_come:
            return
        self._has_come = True
        if missing := _missing_loops(self._options, compilation.data["dispatcher"]):
            with contextlib.suppress(OSError):
                command, nowhere = [sys.executable, "-P", "-m", __name__], subprocess.DEVNULL
                process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=nowhere, stderr=nowhere)
                threading.Thread(target=process.wait, daemon=True).start()  # Or it would linger as a zombie.
                self._stack.callback(process.wait)
                self._stack.callback(process.kill)
                assert process.stdin
                with process.stdin:
                    process.stdin.write(pickle.dumps(missing))

    def on_end(self, compilation: Any) -> None:
        pass


def _missing_loops(options: "Options", under_way: object) -> list[tuple[Any, ...]]:
    """The arguments of `compile_loop` for those that are worth another process. None are, with a single core."""
    from streamreg.engine.feed import DECODERS
    from streamreg.features.settings import FeatureSettings
    from streamreg.learners.per_key.kernel import keyed_kernel
    from streamreg.learners.settings import ModelSettings

    make_kernel, missing = keyed_kernel if options[FeatureSettings].by else kernel_of, []
    for learner in map(make_learner, (options[ModelSettings], *options.challengers().values())):
        function = loop_function(make_kernel, learner.recipe, learner.make_rule)
        file = function.cache_file(SIGNATURE)
        if function is not under_way and file and not file.exists():
            missing.append((make_kernel, learner.recipe, learner.make_rule))
    return missing if DECODERS > 1 else []


if __name__ == "__main__":
    gc.set_threshold(200_000, 20, 20)
    for arguments in pickle.load(sys.stdin.buffer):
        compile_loop(*arguments)
