"""Has a second process compile a job's learners while the job itself compiles its readers and its scores.

The two meet only in the cache of compiled code, so if the second one fails, the job compiles its learners itself.
"""

import contextlib
import gc
import pickle
import subprocess
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

import numpy as np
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
                # Or they would be compiled only after the wait for the learners, with one core idle.
                self._stack.enter_context(ThreadPoolExecutor(1, "compile")).submit(_compile_scores, self._options)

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


def _compile_scores(options: "Options") -> None:
    """By scoring one made-up event."""
    from streamreg.engine.scorekeeper import SERVED, Scorekeeper
    from streamreg.features.encode.batch import EncodedBatch
    from streamreg.features.settings import FeatureSettings
    from streamreg.learners.settings import ModelSettings
    from streamreg.metrics.settings import MetricSettings
    from streamreg.models.model import MAIN, Model
    from streamreg.models.predictions import Predictions
    from streamreg_base.rows import Rows

    classes = () if options[ModelSettings].task == "regression" else ("0", "1")
    model = Model(FeatureSettings(target="y", classes=classes), ModelSettings("logistic" if classes else "linear"))
    rows = Rows(np.empty((1, 0)), np.zeros(2, np.int64), np.empty(0, np.int32), np.empty(0))
    batch = EncodedBatch(np.arange(1), rows, np.ones(1), np.ones(1), model.encoder.shape, classes, None)
    said = Predictions.plain(np.full((1, len(classes) or 1), 0.5))
    scores = Scorekeeper(model, MetricSettings())
    scores.score(batch, {MAIN: said})
    scores.live[SERVED].rolling(positive=1)
    model.choose(said.values, classes)


if __name__ == "__main__":
    gc.set_threshold(200_000, 20, 20)
    for arguments in pickle.load(sys.stdin.buffer):
        compile_loop(*arguments)
