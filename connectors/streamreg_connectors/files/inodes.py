"""What the system knows of a file beyond `os.stat`."""

import ctypes
import fcntl
import os
import signal
import struct

_libc = ctypes.CDLL(None)
_statx = getattr(_libc, "statx", None)
_AT_EMPTY_PATH, _STATX_BTIME = 0x1000, 0x800
_STATX = struct.Struct("=I76xqI164x")
"""Linux's `struct statx`: the mask of the fields that are filled, and the birth time's seconds and nanoseconds."""
_NETWORK_FILE_SYSTEMS = 0x6969, 0xFF534D42, 0xFE534D42
"""NFS, CIFS and SMB2, which refuse a lease even if there is no writer."""


def birth_time(descriptor: int) -> int:
    """In nanoseconds, or 0 if the file system does not tell. It tells apart files that had one inode in turn."""
    if _statx is None:
        return round(getattr(os.fstat(descriptor), "st_birthtime", 0) * 1e9)
    buffer = ctypes.create_string_buffer(_STATX.size)
    failed = _statx(descriptor, b"", _AT_EMPTY_PATH, _STATX_BTIME, buffer)
    mask, seconds, nanoseconds = _STATX.unpack(buffer.raw)
    return 0 if failed or not mask & _STATX_BTIME else int(seconds * 10**9 + nanoseconds)


def has_writer(descriptor: int) -> bool:
    """Whether a process is known to have the file open for writing. Linux then refuses its owner a read lease."""
    try:
        # Should a writer come while the lease is held, the default signal would end this process.
        fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    except BlockingIOError:
        return _file_system(descriptor) not in _NETWORK_FILE_SYSTEMS
    except (OSError, AttributeError):
        pass
    return False


def _file_system(descriptor: int) -> int:
    buffer = ctypes.create_string_buffer(256)
    return 0 if _libc.fstatfs(descriptor, buffer) else int(struct.unpack_from("=I", buffer.raw)[0])
