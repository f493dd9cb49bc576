"""Runs the workers as Ray actors. Ray places them, carries their calls and restarts them."""

import contextlib
import functools
import logging
import os
import socket
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from typing import Any

from streamreg.cluster.isolation import LOOPBACK_ONLY, NO_STATISTICS, environment, is_loopback, isolated
from streamreg.cluster.worker import Setup, Worker
from streamreg_base.errors import StreamregError, printable

_CONNECT_SECONDS = 10
_QUIET = {"log_to_driver": False, "configure_logging": False}


class _Actor(Worker):
    def __init__(self, setup: Setup, folder: str, log_level: int) -> None:
        super().__init__(setup)
        self.take_over_process(folder, log_level)


class WorkerPool:
    def __init__(self, ray: Any, setups: Sequence[Setup]) -> None:
        self._ray, self.size = ray, len(setups)
        # Besides the round, one thread is for `hurry`, and the others for calls that wait for a late round to end.
        kind = ray.remote(num_cpus=1, max_restarts=-1, max_concurrency=4, scheduling_strategy="SPREAD")(_Actor)
        process = os.getcwd(), logging.getLogger("streamreg").getEffectiveLevel()  # noqa: PTH109
        self._actors = [kind.remote(setup, *process) for setup in setups]

    def broadcast(self, value: object) -> object:
        """Send it to each node once. Returns the reference to pass in calls."""
        return self._ray.put(value)

    def call(self, index: int, method: str, *arguments: object) -> Future[Any]:
        """A method of `Worker`. The result is None if the worker dies."""
        errors = self._ray.exceptions
        lost = errors.RayActorError, errors.ObjectLostError, errors.OutOfMemoryError
        return self._outcome(index, getattr(self._actors[index], method).remote(*arguments), lost)

    def ping(self, index: int) -> Future[Any]:
        """Done once the worker is running and free, however often it must be restarted."""
        return self._outcome(index, self._actors[index].ping.options(max_task_retries=-1).remote(), ())

    def close(self) -> None:
        for actor in self._actors:
            self._ray.kill(actor)

    def _outcome(self, index: int, reference: Any, lost: tuple[type[BaseException], ...]) -> Future[Any]:
        outcome: Future[Any] = Future()

        def settle(call: Future[Any]) -> None:
            error = call.exception()
            cause = getattr(error, "cause", error)
            if error is None or isinstance(error, lost):
                outcome.set_result(None if error else call.result())
            elif isinstance(cause, StreamregError):
                outcome.set_exception(cause)
            else:
                outcome.set_exception(StreamregError(f"worker {index} failed: {_last_line(error)}"))

        reference.future().add_done_callback(settle)
        return outcome


@contextlib.contextmanager
def actors(address: str | None, setups: Sequence[Setup]) -> Iterator[WorkerPool]:
    with connection(address, len(setups)) as ray, contextlib.closing(WorkerPool(ray, setups)) as pool:
        yield pool


@contextlib.contextmanager
def connection(address: str | None, cpus: int) -> Iterator[Any]:
    """Ray, joined to the cluster at `address` or else to a new one here. A Ray that is already running is kept."""
    with contextlib.ExitStack() as stack:
        folder, variables = None, NO_STATISTICS | (LOOPBACK_ONLY if address and is_loopback(address) else {})
        if address is None:
            folder, variables = stack.enter_context(isolated())
        stack.enter_context(environment(variables))
        import ray
        from ray._private import ray_constants

        if not ray.is_initialized():
            if LOOPBACK_ONLY.items() <= variables.items():  # Ray reads it at import, which may have been long ago.
                stack.enter_context(_replaced(ray_constants, "ENABLE_RAY_CLUSTER", False))
            stack.callback(ray.shutdown)
            with _signals_left_to_job():
                _connect(ray, address, folder, cpus)
        yield ray


@contextlib.contextmanager
def _signals_left_to_job() -> Iterator[None]:
    """A job that is told to stop needs Ray to merge its last round, so the signal must not end Ray.

    Ray would install a handler that exits, and start its processes in the job's process group, which a shell or
    `timeout` signals as a whole. On Linux they die with the job in any group; elsewhere Ray finds them by the group.
    """
    from ray._private import services, utils

    start = functools.partial(services.ConsolePopen, process_group=0 if sys.platform == "linux" else None)
    with _replaced(utils, "set_sigterm_handler", lambda _: None), _replaced(services, "ConsolePopen", start):
        yield


@contextlib.contextmanager
def _replaced(module: object, name: str, value: object) -> Iterator[None]:
    earlier = getattr(module, name)
    setattr(module, name, value)
    try:
        yield
    finally:
        setattr(module, name, earlier)


def _connect(ray: Any, address: str | None, folder: str | None, cpus: int) -> None:
    logging.getLogger("ray").setLevel(logging.ERROR)
    try:
        if address:
            if address != "auto":  # Ray would keep trying for minutes, without a word.
                host, _, port = address.rpartition(":")
                socket.create_connection((host.strip("[]"), int(port)), _CONNECT_SECONDS).close()
            ray.init(address, **_QUIET)
        else:
            # With no TPU to describe, Ray does not ask the cloud's metadata service about one.
            own = {"num_cpus": cpus, "num_gpus": 0, "resources": {"TPU": 0}, "include_dashboard": False}
            ray.init("local", _temp_dir=folder, **own, **_QUIET)
    except Exception as error:  # Ray's errors share no base.
        what = f"cannot join the Ray cluster at --ray {address}" if address else "cannot start Ray"
        raise StreamregError(f"{what}: {_last_line(error)}") from None


def _last_line(error: BaseException) -> str:
    return printable((str(error).strip() or repr(error)).splitlines()[-1])
