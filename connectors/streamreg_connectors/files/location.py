"""The files that a path, a glob or a folder names."""

import fnmatch
import functools
import glob
import logging
import os
import re
from pathlib import Path

from streamreg_base.errors import printable
from streamreg_connectors.files.content import Stamp

logger = logging.getLogger(__name__)

_UNFINISHED = (".tmp", ".part", ".partial", ".crdownload", ".crc", ".swp", "~")
_COMPRESSED = re.compile(r"\.(gz|zst|bz2|xz)$")
_ROTATED = re.compile(
    r"(?P<base>.+?)(?:\.(?P<age>\d{1,4})|[._-]\d{4}-?\d\d-?\d\d[\d_T-]*)(?P<extension>\.[A-Za-z]+)??(\.(gz|zst|bz2|xz))?"
)


class Location:
    def __init__(self, text: str) -> None:
        self.path = os.path.abspath(os.path.expanduser(text))  # noqa: PTH100, PTH111
        self.is_folder = Path(self.path).is_dir()
        self.is_glob = not os.path.lexists(self.path) and glob.escape(text) != text
        if self.is_glob and not Path(os.path.expanduser(text)).is_absolute():  # noqa: PTH111
            self.path = os.path.normpath(os.path.join(glob.escape(str(Path.cwd())), text))  # noqa: PTH118

    def files(self) -> list[str]:
        """In name order. Some may not be regular files."""
        return self.listing()[0]

    def listing(self) -> tuple[list[str], list[str]]:
        """The files, and the folders in which a new one may appear."""
        if not self.is_glob and not self.is_folder:
            return [self.path], [str(Path(self.path).parent)]
        roots = glob.glob(self.path, recursive=True) if self.is_glob else [self.path]  # noqa: PTH207
        files, folders = set(roots), set()
        trees = {root: Path(root).resolve() for root in sorted(roots) if os.path.isdir(root)}  # noqa: PTH112
        entered = list(trees.values())
        for root in trees:
            files.remove(root)
            for folder, subfolders, names in os.walk(root, onerror=_report_unlisted, followlinks=True):
                named = sorted(filter(_is_data, subfolders))
                subfolders[:] = [name for name in named if _leads_further(Path(folder, name), entered)]
                folders.add(folder)
                files.update(f"{folder}{os.sep}{name}" for name in names if _is_data(name))
        for parent in Path(self.path).parents if self.is_glob else ():
            folders.update(glob.glob(str(parent), recursive=True))  # noqa: PTH207
            if "*" not in str(parent) and "?" not in str(parent):
                break
        return sorted(files), sorted(folders)

    def covers(self, path: str) -> bool:
        """Whether a file at this absolute path would be read, now or once it exists."""
        if not self.is_glob and not self.is_folder:
            return path == self.path
        pattern = Path(self.path if self.is_glob else glob.escape(self.path)).parts
        return matches(Path(path).parts, pattern)

    def would_read(self, path: str | os.PathLike[str]) -> bool:
        """As `covers`, but also if the file would be read under another name, through a link."""
        real = Location(os.path.realpath(self.path))
        if self.covers(os.path.abspath(path)) or real.covers(os.path.realpath(path)):  # noqa: PTH100
            return True
        stamp = Stamp.of(os.fspath(path))
        return stamp is not None and any(Stamp.of(file) == stamp for file in self.files())


def rotated_from(path: str) -> str | None:
    """The name that a file like `x.log.2.gz`, `x.log-20240131` or `x.1.log` would have had before it was rotated."""
    folder, name = os.path.split(path)
    match = _ROTATED.fullmatch(name)
    return match and os.path.join(folder, match["base"] + (match["extension"] or ""))  # noqa: PTH118


def uncompressed_name(path: str) -> str:
    return _COMPRESSED.sub("", path)


def earlier_names(path: str) -> list[str]:
    """The names, without a folder, that a file may have had before it was rotated or compressed."""
    name = Path(path).name
    return [*filter(None, [rotated_from(name)]), *(name[: cut.start()] for cut in re.finditer(r"(?<=.)[._-]", name))]


def is_named_as_rotated(path: str, home: str) -> bool:
    """Whether `path` is named like a rotated `home`: `x.log.1` in any folder, `x.log.gz` or `x.log.old` beside it."""
    file, original = Path(path), Path(home)
    if file.parent != original.parent:
        return rotated_from(file.name) == original.name
    # Without an extension, `x-2` is more likely the next part after `x`.
    known_form = home in (rotated_from(path), uncompressed_name(path))
    return path != home and (known_form or (bool(original.suffix) and original.name in earlier_names(path)))


def rotation_order(path: str) -> tuple[int, str]:
    """Sorts a name's rotated files from the oldest: by falling number, or by rising date."""
    match = _ROTATED.fullmatch(Path(path).name)
    return -int((match and match["age"]) or 0), path


def _leads_further(subfolder: Path, entered: list[Path]) -> bool:
    """A link is followed, and its target added to `entered`, unless that is within or above a folder being read."""
    if not os.path.islink(subfolder):  # noqa: PTH114  # Path's own raises an error if it may not look.
        return True
    target = subfolder.resolve()
    if any(target.is_relative_to(tree) or tree.is_relative_to(target) for tree in entered):
        return False
    entered.append(target)
    return True


def _report_unlisted(error: OSError) -> None:
    if not isinstance(error, FileNotFoundError | NotADirectoryError):  # Those mean that it has just gone.
        _report_once(error.filename, error.strerror)


@functools.lru_cache(1000)
def _report_once(folder: str, cause: str) -> None:
    logger.error("the folder %s is passed over: %s", printable(folder), cause)


def _is_data(name: str) -> bool:
    """Hidden files, markers such as `_SUCCESS`, and files that are still being copied hold no events."""
    return not name.startswith((".", "_")) and not name.endswith(_UNFINISHED)


def matches(parts: tuple[str, ...], pattern: tuple[str, ...]) -> bool:
    """Whether a path fits a glob, or is a data file in a folder that does. Both are split at their slashes."""
    if not pattern:
        return all(map(_is_data, parts))
    if not parts:
        return False
    visible = not parts[0].startswith(".") or pattern[0].startswith(".")
    if pattern[0] == "**":
        return matches(parts, pattern[1:]) or (visible and matches(parts[1:], pattern))
    return visible and fnmatch.fnmatchcase(parts[0], pattern[0]) and matches(parts[1:], pattern[1:])
