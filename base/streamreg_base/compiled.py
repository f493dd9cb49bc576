"""The one way to compile a function with numba, with a disk cache that is never stale."""

import contextlib
import fcntl
import functools
import hashlib
import logging
import pickle
import re
import sys
import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar, cast

import llvmlite.binding
import numba
import numpy as np
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher
from numba.extending import register_jitable

from streamreg_base.inlining import InlinedCompiler

log = logging.getLogger(__name__)

F = TypeVar("F", bound=Callable[..., Any])

i64 = cast(Callable[[Any], int], np.int64)
"""A cast in compiled code, which the type checker takes for a plain integer."""
u64 = np.uint64
"""An unsigned index spares compiled code the test for a negative one."""

_PROJECT_IMPORT = re.compile(rb"^from (streamreg[\w.]*) import (\([^)]*|.*)", re.MULTILINE)
_OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_STARTED = time.time()
_CHECKSUM_BYTES = 4
_LONGEST_WAIT = 120.0
"""Seconds to wait for another process that compiles the same function. It may have been suspended."""


class _CheckedFiles(IndexDataCacheFile):  # type: ignore[misc]
    """A function's machine code: one file for each signature, behind a checksum. One that fails it counts as missing.

    numba neither syncs nor checks its files, and damaged machine code crashes the process or computes something else.
    A file's name says all that its code depends on, so there is no index for two processes to race over.
    """

    def __init__(self, folder: str, function_name: str) -> None:
        self._folder, self._function_name = Path(folder), function_name

    def save(self, key: Any, data: Any) -> None:
        # Unpickling an inlined function's environment imports its module, and numba's are slow to import. Those
        # without constants are never read.
        *result, environments = data
        needed = [own for own in environments if own.consts or not own.globals["__name__"].startswith("numba.")]
        path, pickled = self.path(key), self._dump((*result, needed))
        with self._open_for_write(str(path)) as file:
            file.write(self._checksum(path, pickled) + pickled)

    def load(self, key: Any) -> Any:
        path = self.path(key)
        try:
            stored = memoryview(path.read_bytes())
        except OSError:
            return None
        checksum, pickled = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
        return pickle.loads(pickled) if checksum == self._checksum(path, pickled) else None

    def path(self, key: Any) -> Path:
        digest = hashlib.sha256(repr((key, numba.__version__, llvmlite.__version__)).encode()).hexdigest()[:16]
        return self._folder / f"{self._function_name}.{digest}.nbc"

    @staticmethod
    def _checksum(path: Path, pickled: bytes | memoryview) -> bytes:
        return zlib.crc32(pickled, zlib.crc32(path.name.encode())).to_bytes(_CHECKSUM_BYTES)


class _Cache(FunctionCache):  # type: ignore[misc]
    """numba's disk cache, but quicker to load from. A full disk or a damaged file only costs a compilation."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        # numba would add a subfolder named after the source's path, so each install would compile everything again.
        chosen = numba.config.CACHE_DIR
        folder = chosen if chosen and Path(chosen) in Path(self.cache_path).parents else self.cache_path
        self._cache_file = _CheckedFiles(folder, self._impl.filename_base)

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Loads only the machine code.

        numba would first import its whole compiler, and scipy. It would also parse the function's LLVM bitcode, which
        is needed only to compile a caller. Those were half of the start-up.
        """
        codegen = context.codegen()
        if (stored := self._cache_file.load(self._index_key(signature, codegen))) is None:
            return None
        (name, kind, (machine_code, bitcode)), function, *rest = stored
        # numba finds a symbol only if it has seen it in the bitcode.
        codegen._engine._defined_symbols |= {function.llvm_func_name, function.llvm_cpython_wrapper_name}
        no_bitcode = llvmlite.binding.parse_assembly("").as_bitcode()
        loaded = self._impl.rebuild(context, ((name, kind, (machine_code, no_bitcode)), function, *rest))
        loaded.library._get_module_for_linking = functools.cache(lambda: llvmlite.binding.parse_bitcode(bitcode))
        return loaded

    def save_overload(self, signature: Any, data: Any) -> None:
        with contextlib.suppress(OSError):
            super().save_overload(signature, data)

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        # The name says the rest. numba would pickle the closure, which is slow and differs once bytecode is cached.
        return signature, codegen.magic_tuple()

    def path(self, signature: Any, context: Any) -> Path:
        return self._cache_file.path(self._index_key(signature, context.codegen()))


class CompiledFunction(CPUDispatcher):  # type: ignore[misc]
    """Of the processes that need the same code at once, one compiles it and the others load the result."""

    _cache: Any

    def cache_file(self, signature: Any) -> Path | None:
        """Where the code is or will be. None if no folder for it is writable."""
        if not isinstance(self._cache, _Cache):  # Made only now, as numba writes a file to try the folder.
            with contextlib.suppress(RuntimeError):
                self._cache = _Cache(self.py_func)
        return self._cache.path(signature, self.targetctx) if isinstance(self._cache, _Cache) else None

    def compile(self, signature: Any) -> Any:
        with global_compiler_lock:
            path = self.cache_file(signature)
            if tuple(signature) in self.overloads or (path and path.exists()):
                return super().compile(signature)
            _announce(path and path.parent)
            log.debug("Compiling %s.%s%s", self.py_func.__module__, self.py_func.__name__, signature)
            with _locked(path.with_suffix(".lock")) if path else contextlib.nullcontext():
                return _on_large_stack(super().compile, signature)


def _on_large_stack(function: Callable[[Any], Any], argument: Any) -> Any:
    """CPython maps and unmaps 16 KB each time that calls cross the end of its stack, and numba's do so constantly.

    That is a sixth of a compilation. The large frame of this function gets a block with room for all of numba's too.
    """
    return function(argument)


_on_large_stack.__code__ = _on_large_stack.__code__.replace(co_stacksize=1 << 16)


_announced = False


def _announce(folder: Path | None) -> None:
    global _announced
    if not _announced:
        _announced = True
        later = "Later runs load the result." if folder else "To keep the result, name a folder in $NUMBA_CACHE_DIR."
        log.info("Compiling for this processor, which takes some seconds. %s", later)


@contextlib.contextmanager
def _locked(path: Path) -> Iterator[None]:
    """The lock only saves work, so the block runs even if it cannot be had. The system frees it if the holder dies."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):
            file, deadline = stack.enter_context(path.open("w")), time.monotonic() + _LONGEST_WAIT
            while time.monotonic() < deadline:
                try:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                except BlockingIOError:
                    time.sleep(0.02)
        try:
            yield
        finally:
            with contextlib.suppress(OSError):
                path.unlink()


def compiled(
    function: F,
    *,
    variant: str = "",
    modules: Sequence[str] = (),
    fastmath: frozenset[str] = frozenset(),
    holds_gil: bool = False,
) -> F:
    """Compile a function that Python calls. It releases the GIL unless it `holds_gil`, and divides as numpy does.

    It counts no references, which makes loops that pass arrays to other functions two to five times as fast. So it
    cannot allocate ("NRT required but not enabled"): let the caller make the arrays.

    A closure made by a factory must name the parts it closes over in `variant`. Those that its own module does not
    import must come from `modules`.
    """
    # numba checks only the function's own file, and cannot tell two closures apart, unless the name differs.
    sources = b"".join(map(_fingerprint, (function.__module__, *modules)))
    digest = hashlib.sha256(variant.encode() + sources).hexdigest()[:16]
    function.__qualname__ = f"{function.__name__}_{digest}"
    options = {"nopython": True, "nogil": not holds_gil, "fastmath": set(fastmath) or False, **_OPTIONS}
    return cast(F, CompiledFunction(function, targetoptions=options))


def jitable(function: F) -> F:
    """A plain Python function that compiled code can call too. It must not allocate or return arrays."""
    return cast(F, register_jitable(pipeline_class=InlinedCompiler, forceinline=True, **_OPTIONS)(function))


@functools.cache
def _fingerprint(module: str) -> bytes:
    """A hash of a module's source and of every project module that it imports from, however indirectly."""
    path = Path(sys.modules[module].__file__ or "")
    source = path.read_bytes()
    digest = hashlib.sha256(source)
    if path.stat().st_ctime > _STARTED:  # After an upgrade, old code in memory must not be stored under the new name.
        digest.update(b"replaced")
    for package, names in _PROJECT_IMPORT.findall(source):
        submodules = [f"{package.decode()}.{name}" for name in re.findall(r"\w+", names.decode())]
        for imported in [name for name in submodules if name in sys.modules] or [package.decode()]:
            digest.update(_fingerprint(imported) if imported in sys.modules else b"")
    return digest.digest()
