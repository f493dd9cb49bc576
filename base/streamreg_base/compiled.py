"""The one way to compile a function with numba, with a disk cache that is never stale."""

import contextlib
import functools
import hashlib
import pickle
import re
import sys
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.extending import register_jitable

from streamreg_base.inlining import InlinedCompiler

F = TypeVar("F", bound=Callable[..., Any])

i64 = cast(Callable[[Any], int], np.int64)
"""A cast in compiled code, which the type checker takes for a plain integer."""
u64 = np.uint64
"""An unsigned index spares compiled code the test for a negative one."""

_PROJECT_IMPORT = re.compile(rb"^from (streamreg[\w.]*) import (\([^)]*|.*)", re.MULTILINE)
_CHECKSUM_BYTES = 4


class _CheckedFiles(IndexDataCacheFile):  # type: ignore[misc]
    """A function's machine code: one file for each signature, behind a checksum. One that fails it counts as missing.

    numba neither syncs nor checks its files, and damaged machine code crashes the process or computes something else.
    A file's name says all that its code depends on, so there is no index for two processes to race over.
    """

    def __init__(self, folder: str, function_name: str) -> None:
        self._folder, self._function_name = Path(folder), function_name

    def save(self, key: Any, data: Any) -> None:
        path, pickled = self._path(key), self._dump(data)
        with self._open_for_write(str(path)) as file:
            file.write(self._checksum(path, pickled) + pickled)

    def load(self, key: Any) -> Any:
        path = self._path(key)
        try:
            stored = memoryview(path.read_bytes())
        except OSError:
            return None
        checksum, pickled = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
        return pickle.loads(pickled) if checksum == self._checksum(path, pickled) else None

    def _path(self, key: Any) -> Path:
        digest = hashlib.sha256(repr((key, numba.__version__)).encode()).hexdigest()[:16]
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
        # numba would first import its whole compiler, and scipy: two fifths of the start-up, for code that is ready.
        return self._load_overload(signature, context)

    def save_overload(self, signature: Any, data: Any) -> None:
        with contextlib.suppress(OSError):
            super().save_overload(signature, data)

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        # The name says the rest. numba would pickle the closure, which is slow and differs once bytecode is cached.
        return signature, codegen.magic_tuple()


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
    flags = set(fastmath) or False
    dispatcher = numba.njit(
        nogil=not holds_gil, error_model="numpy", fastmath=flags, _nrt=False, no_cfunc_wrapper=True
    )(function)
    with contextlib.suppress(RuntimeError):  # No folder for the cache is writable.
        dispatcher._cache = _Cache(function)
    return cast(F, dispatcher)


def jitable(function: F) -> F:
    """A plain Python function that compiled code can call too. It must not allocate or return arrays."""
    options = {"error_model": "numpy", "forceinline": True, "_nrt": False, "no_cfunc_wrapper": True}
    return cast(F, register_jitable(pipeline_class=InlinedCompiler, **options)(function))


@functools.cache
def _fingerprint(module: str) -> bytes:
    """A hash of a module's source and of every project module that it imports from, however indirectly."""
    source = Path(sys.modules[module].__file__ or "").read_bytes()
    digest = hashlib.sha256(source)
    for package, names in _PROJECT_IMPORT.findall(source):
        submodules = [f"{package.decode()}.{name}" for name in re.findall(r"\w+", names.decode())]
        for imported in [name for name in submodules if name in sys.modules] or [package.decode()]:
            digest.update(_fingerprint(imported))
    return digest.digest()
