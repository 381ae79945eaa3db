"""Finding and opening a dataset's files, within limits."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache

from ..errors import UserError
from .labels import role

MEGABYTE = 2**20
MAX_JSON_BYTES = 2048 * MEGABYTE
MAX_LIST_BYTES = 256 * MEGABYTE
MAX_LABEL_BYTES = 16 * MEGABYTE  # the labels of one image
MAX_YAML_BYTES = 1 * MEGABYTE
MAX_FOLDER_DEPTH = 12

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".mpo", ".png", ".bmp", ".tif", ".tiff", ".webp", ".avif"),
    *(".gif", ".jp2", ".ppm", ".pgm", ".heic", ".heif"),
)


def walk(folder: str, above: tuple[str, ...] = ()) -> Iterator[str]:
    """Every visible file below a folder, in order. Links are followed, but not in circles."""
    real = os.path.realpath(folder)
    if real in above or len(above) > MAX_FOLDER_DEPTH:
        return
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    except OSError as error:
        raise UserError(f"{folder}: {error.strerror}") from None
    for entry in entries:
        if entry.name.startswith(".") or entry.name in ("__MACOSX", "lost+found", "@eaDir"):
            continue
        if os.path.isdir(entry) if entry.is_symlink() else entry.is_dir():
            yield from walk(entry.path, (*above, real))
        else:
            yield entry.path


def names_in(folder: str) -> list[str]:
    readable = os.path.isdir(folder) and os.access(folder, os.R_OK)
    return sorted(name for name in os.listdir(folder) if name[0] != ".") if readable else []


def is_image(path: str) -> bool:
    return path.lower().endswith(IMAGE_SUFFIXES)


def stem(path: str) -> str:
    return os.path.splitext(os.path.basename(path))[0]


def short_names(paths: list[str]) -> list[str]:
    """The files' stems or, if those repeat, their paths from the folder that holds them all."""
    stems = [stem(path) for path in paths]
    if len(set(stems)) == len(stems):
        return stems
    common = os.path.commonpath({os.path.dirname(path) for path in paths})
    return [path[len(common) :].lstrip(os.sep) for path in paths]


def fold(name: str) -> str:
    """A file name as Windows and macOS compare it: whatever its case and its form of accents."""
    return unicodedata.normalize("NFC", name).lower()


def is_absolute(path: str) -> bool:
    """On any system: labels are often written on another."""
    return re.match(r"/|[A-Za-z]:/", path) is not None


def split_folder(folder: str, root: str) -> str | None:
    """The first folder on the way down from the root that is named like a split."""
    return next((part for part in folder[len(root) :].split(os.sep) if role(part)), None)


def by_split(paths: Iterable[str], root: str) -> dict[str, list[str]]:
    """Files grouped by the split that their folders name, or else under "all"."""
    split_of = cache(lambda folder: split_folder(folder, root) or "all")
    groups = defaultdict(list)
    for path in paths:
        groups[split_of(os.path.dirname(path))].append(path)
    return groups


class Finder:
    """Looks files up as the system that the labels were written on would have."""

    def __init__(self) -> None:
        self._listings: dict[str, dict[str, str]] = {}

    def __call__(self, path: str) -> str | None:
        path = os.path.normpath(path)
        if os.path.exists(path):
            return path
        parent, name = os.path.split(path)
        if parent not in self._listings:
            folder = self(parent) if name and parent and len(path) < 1024 else None
            names = names_in(folder) if folder else []
            self._listings[parent] = {fold(n): os.path.join(folder or "", n) for n in names}
        return self._listings[parent].get(fold(name))


def read_bytes(path: str, limit: int) -> bytes:
    try:
        if not os.path.isfile(path):
            raise UserError(f"{path}: there is no such file")
        if os.path.getsize(path) > limit:
            raise UserError(f"{path}: larger than the limit of {limit // MEGABYTE:,} MB")
        with open(path, "rb") as file:
            return file.read()
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}") from None


def read_text(path: str, limit: int) -> str:
    data = read_bytes(path, limit)
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise UserError(f"{path}, line {line}: not UTF-8 text; save it as UTF-8") from None


def read_lines(path: str, limit: int) -> list[tuple[int, str]]:
    """The numbered lines that are neither blank nor comments."""
    lines = enumerate(map(str.strip, read_text(path, limit).splitlines()), 1)
    return [(index, line) for index, line in lines if line and not line.startswith("#")]


def mentions(path: str, pattern: bytes) -> bool:
    """Whether a file's start matches: tells label files from others without parsing them."""
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return False
    with open(path, "rb") as file:
        return re.search(pattern, file.read(65536)) is not None
